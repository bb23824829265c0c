"""The functions that recipes can name. Each fills `out` from the recipe's inputs and arguments."""

from collections.abc import Callable
from functools import reduce
from typing import TypeVar

import numpy as np

from ...kernels.arithmetic.linear import blockwise_real_weights
from ...kernels.arithmetic.quantization import dequantize
from ...schema import Array, Quantization
from ...schema.model.values import unpack_bits

_F = TypeVar("_F", bound=Callable[..., None])
_BYTES_AT_ONCE = 2**17  # so that the copies made on the way stay in cache
MAKERS: dict[str, Callable[..., None]] = {}


def maker(function: _F) -> _F:
    """Lets a recipe name this function. Its module must be one that a warm start imports."""
    MAKERS[function.__name__] = function
    return function


@maker
def converted(out: Array, values: Array) -> None:
    out[...] = values


@maker
def reinterpreted(out: Array, values: Array) -> None:
    out[...] = values.view(out.dtype)


@maker
def concatenated(out: Array, *parts: Array) -> None:
    np.concatenate(parts, out=out)


@maker
def unpacked(out: Array, packed: Array, *, type_name: str) -> None:
    """Integers of two or four bits, each in a byte of its own."""
    out[...] = unpack_bits(packed, type_name, out.size).reshape(out.shape)


@maker
def dequantized(out: Array, steps: Array, scales: Array, zero_points: Array | None = None, *, axis: int) -> None:
    zero_points = np.zeros(scales.shape, np.int64) if zero_points is None else zero_points
    out[...] = dequantize(steps, Quantization(scales, zero_points, axis))


@maker
def dequantized_by_block(out: Array, steps: Array, scales: Array, zero_points: Array | None = None) -> None:
    out[...] = blockwise_real_weights(steps, scales, zero_points)


@maker
def scaled_by_row(out: Array, steps: Array, scales: Array) -> None:
    from ...kernels.arithmetic.recurrent import times_row_scales  # few models need it

    out[...] = times_row_scales(steps, scales)


@maker
def weight_sums(out: Array, weights: Array, block_scales: Array | None = None, *, bits: int) -> None:
    """Each output's sum. With fewer than 8 `bits`, the weights are bytes that hold several signed ones each."""
    at_once = max(_BYTES_AT_ONCE * len(out) // weights.size, 1)
    rows = weights.reshape(len(out), -1)
    for part in (slice(start, start + at_once) for start in range(0, len(out), at_once)):
        values = rows[part]
        if bits < 8:  # each field goes to the top of a byte, and comes down with its sign
            values = reduce(np.add, ((values * (1 << up)).view(np.int8) >> (8 - bits) for up in range(0, 8, bits)))
        if block_scales is None:
            values.sum(axis=1, dtype=np.int32, out=out[part])
        else:
            blocks = values.reshape(len(values), block_scales.shape[1], -1).astype(np.float32)
            out[part] = (np.einsum("ijk->ij", blocks) * block_scales[part].astype(np.float64)).sum(axis=1)


@maker
def mixed_rows(out: Array, weights: Array, *, factors: tuple[float, ...]) -> None:
    """A filter's rows, each times its factor, added into one row."""
    out[:, 0] = sum(weights[:, row] * np.float64(factor) for row, factor in enumerate(factors) if factor)


@maker
def filled(out: Array, *, value: float) -> None:
    out[...] = value


@maker
def counting(out: Array) -> None:
    out[...] = np.arange(out.size)


@maker
def staggered(out: Array, weights: Array, *, step: int, fill: int) -> None:
    """Copies of a filter, one after another along its outputs. Each lies `step` taps further across.

    The gaps hold `fill`. Among floats they hold -0.0 instead, which no weight then equals (see `Filter.has_gaps`).
    """
    outputs, _, width, _ = weights.shape
    out[...] = -0.0 if out.dtype.kind == "f" else fill
    for copy in range(len(out) // outputs):
        out[copy * outputs : (copy + 1) * outputs, :, copy * step : copy * step + width] = weights + 0
