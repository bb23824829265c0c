"""Which function of `kernels/` runs a convolution, the order of its weights, and the memory that it works in."""

import numpy as np

from ...schema import Array
from ..ir.operations import Convolve

_BLOCK_BYTES = 16 * 4  # the sums of `BLOCK` channels
_TILE_BYTES = 4 * _BLOCK_BYTES + 32
_TAP_BYTES = 8
_MOST_PIXELS = 4
_MODEST_COLUMNS = 2560  # bytes that the columns may always take, however small the source's rows are


def weight_offset(operation: Convolve) -> int:
    """What the kernel adds to each weight, which is stored as int8."""
    return 128 * (operation.filter.weights.type == "uint8") - operation.filter.weight_zero_point


def is_dense_layer(operation: Convolve) -> bool:
    """Whether one run of whole, aligned words gives the only pixel. Nothing then needs to be widened first."""
    source = operation.source
    is_one_pixel = source.shape[:3] == operation.out.shape[:3] == (1, 1, 1) and not operation.is_depthwise
    is_plain = all(axis.taps == 1 and not axis.before for axis in operation.window) and not weight_offset(operation)
    return is_one_pixel and is_plain and source.type == "int8" and source.size % 4 == source.offset % 4 == 0


def kernel_for(operation: Convolve) -> tuple[str, list[str]]:
    """The function's name, and the files that it needs."""
    kind = "dense" if is_dense_layer(operation) else "depthwise" if operation.is_depthwise else "convolve"
    if operation.source.type == "float32":
        return f"{kind}_floats", ["layer.h", "convolve_floats.h"]
    return kind + "_int16" * (operation.source.type == "int16"), ["layer.h", "finish.h", f"{kind}.h"]


def workspace_bytes(operation: Convolve, steps: int) -> int:
    down, across = operation.window
    if operation.source.type == "float32":
        return 0
    if is_dense_layer(operation):
        return 4 * operation.out.size if steps > 1 else _BLOCK_BYTES
    if operation.is_depthwise:
        return _BLOCK_BYTES * pixels_at_once(operation) + _TAP_BYTES * down.taps * across.taps
    return _TILE_BYTES + _column_bytes(operation) * pixels_at_once(operation)


def pixels_at_once(operation: Convolve) -> int:
    """Four pixels at once are a fifth faster than two, but take twice the memory. A row is cut into equal groups."""
    if operation.is_depthwise:
        return min(operation.out.shape[2], _MOST_PIXELS)
    window_rows = operation.window[0].taps * operation.source.shape[2] * operation.source.shape[3]
    most = min(max(max(_MODEST_COLUMNS, window_rows) // _column_bytes(operation), 2), _MOST_PIXELS)
    width = operation.out.shape[2]
    return -(-width // -(-width // most))


def _runs(operation: Convolve) -> tuple[int, int]:
    """How many runs of adjacent values a window has, and the length of each. `fill_columns` follows the same rule."""
    (down, across), source = operation.window, operation.source
    taps = across.taps if across.dilation == 1 and source.strides[2] == source.shape[3] else 1
    return down.taps * across.taps // taps, taps * source.shape[3]


def _column_bytes(operation: Convolve) -> int:
    count, length = _runs(operation)
    return 2 * count * (length + -length % 4)


def packed_weights(operation: Convolve, weights: Array, steps: int) -> Array:
    """From [outputs, height, width, inputs] to the order that the top of the kernel's file describes."""
    outputs = len(weights)
    weights = (weights ^ 128).view(np.int8) if weights.dtype == np.uint8 else weights
    weights = weights.astype(np.float32) if weights.dtype.kind == "f" else weights
    if operation.is_depthwise:
        return weights.reshape(outputs, -1).T
    if operation.source.type == "float32":
        padded = np.pad(weights.reshape(outputs, -1), [(0, -outputs % 4), (0, 0)])
        return padded.reshape(len(padded) // 4, 4, -1).transpose(0, 2, 1)
    if is_dense_layer(operation):
        parts, whole = weights.reshape(outputs, steps, -1).transpose(1, 0, 2), outputs - outputs % 4
        fours = parts[:, :whole].reshape(steps, whole // 4, 4, parts.shape[2] // 4, 4).transpose(0, 1, 3, 2, 4)
        return np.concatenate([fours.reshape(steps, -1), parts[:, whole:].reshape(steps, -1)], axis=1)
    count, length = _runs(operation)
    padded = np.pad(weights.reshape(outputs, count, length), [(0, outputs % 2), (0, 0), (0, -length % 4)])
    return padded.reshape(len(padded) // 2, 2, -1, 2, 2).transpose(0, 2, 4, 3, 1)
