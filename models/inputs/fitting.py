"""Gives an array the shape and type of an input, or says why it cannot have them."""

import math
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from ...kernels.arithmetic.quantization import integer_range, quantized_steps
from ...schema import Array, Shape
from ..session import Port, Session, real_values
from ..settings import Notes

_KEEP_THE_ORDER = ("QUANTIZE", "DEQUANTIZE", "CAST", "RESHAPE", "EXPAND_DIMS", "SQUEEZE")
_MIX_ROWS = ("BATCH_MATMUL", "CUMSUM", "GATHER", "REVERSE_V2", "STRIDED_SLICE", "WHILE")


def split_frames(values: Array, port: Port, notes: Notes) -> Array:
    """The array as [frames, *an input's shape]. Axes may be merged or split, but values never change places."""
    if not values.size and 0 not in port.shape:
        raise ValueError("it holds no values")
    for candidate in (values, values[None], values[..., None], values[None, ..., None]):
        if _matches(candidate.shape, port.signature):
            return candidate[None]
    size, ours, theirs = math.prod(port.shape), _strides(values.shape), _strides(port.shape)
    is_one_frame = values.size == size and (ours <= theirs | {size} or theirs <= ours | {size})
    is_stack = values.ndim > 1 and math.prod(values.shape[1:]) == size and theirs <= ours
    if is_one_frame or is_stack or (size and values.size % size == 0 and ours <= theirs | {size}):
        return values.reshape(-1, *port.shape)
    if len(port.shape) == 4 and values.ndim in (3, 4):
        batch = values.reshape(-1, *values.shape[-3:])
        for moved in (np.moveaxis(batch, 1, 3), np.moveaxis(batch, 3, 1)):
            if _matches(moved.shape[1:], port.signature[1:]) and port.shape[0] == 1 and min(batch.shape[1::2]) <= 4:
                notes.assume(f"channels moved, from {list(values.shape)} to {list(moved.shape)}")
                return moved[:, None]
    raise ValueError(f"its shape is {list(values.shape)}, which does not fit input {port}.{_hint(values.shape, size)}")


def _matches(shape: Shape, signature: Shape) -> bool:
    return len(shape) == len(signature) and all(want in (-1, have) for have, want in zip(shape, signature, strict=True))


def _strides(shape: Shape) -> set[int]:
    """How many values there are in a row, in a plane and so on, but not in the whole array."""
    return {1, *accumulate(reversed(shape[1:]), mul)}


def _hint(shape: Shape, size: int) -> str:
    if len(shape) != 2:
        return ""
    if shape[0] == size != shape[1] - 1:
        return " Rows and columns may be swapped: each row should be one sample."
    extra = " Is one column a label or an index?" if shape[1] == size + 1 else ""
    return f" A sample has {size} values, and each row has {shape[1]}.{extra}"


def takes_one_row_at_a_time(port: Port, session: Session) -> bool:
    """Whether an input's free first axis counts separate samples. In a table it might count the steps of a sequence."""
    if len(port.shape) < 2 or port.signature[0] != -1 or port.shape[0] != 1 or -1 in port.signature[1:]:
        return False
    if len(port.shape) > 2:
        return all(output.signature[:1] == (-1,) or output.shape[:1] == (1,) for output in session.outputs)
    follows = {port.index}
    for node in session.executor.nodes:
        if node.op != "SHAPE" and any(tensor and tensor.index in follows for tensor in node.inputs):
            shapes = [(tensor.spec.shape[:1], (tensor.spec.shape_signature or ())[:1]) for tensor in node.outputs]
            if node.op in _MIX_ROWS or any(shape != ((1,), (-1,)) for shape in shapes):
                return False
            follows.update(tensor.index for tensor in node.outputs)
    return True


def note_flattening(given: Shape, port: Port, session: Session) -> None:
    """Says how a table of features went into a flat input, because its rows and columns may be the wrong way round."""
    size, rows = math.prod(port.shape), _long_axes(given)
    if len(_long_axes(port.signature)) != 1 or -1 in port.signature[1:] or len(rows) < 2 or rows[-1] >= size:
        return
    while math.prod(rows[1:]) >= size:
        rows = rows[1:]  # that axis counts frames
    if size % math.prod(rows[1:]):
        return
    rows = (size // math.prod(rows[1:]), *rows[1:])
    done = f"values of shape {list(rows)} were flattened row by row, for input {port}"
    reshaped = (_long_axes(tensor.spec.shape) for tensor in session.unchanged(port, _KEEP_THE_ORDER))
    if (inner := next((shape for shape in reshaped if len(shape) > 1), rows)) == rows:
        session.notes.assume(done)
    else:
        advice = "Transpose them." if inner == rows[::-1] else "Check their order."
        session.notes.warn(f"{done}, but the model reshapes them to {list(inner)}. {advice}")


def _long_axes(shape: Shape) -> Shape:
    return tuple(size for size in shape if size > 1)


def to_stored(values: Array, port: Port, notes: Notes | None = None) -> Array:
    """Real numbers in the input's own type. With `notes`, it warns of values that are lost."""
    tensor, notes = port.tensor, notes or Notes()
    if tensor.type == "string":
        items = [bytes(item) if isinstance(item, bytes) else str(item).encode() for item in values.flat]
        return np.array(items, object).reshape(values.shape)
    if values.dtype.kind in "SUOMm" or values.dtype.names:
        sample = max(map(str, values.flat), key=lambda text: text.strip("+-.0123456789") != "", default="")
        raise ValueError(f"input {port} takes numbers, and it holds text or records, such as {sample[:40]!r}")
    if values.dtype.kind == "c" and tensor.dtype.kind != "c":
        raise ValueError(f"it holds complex numbers, and input {port} takes real ones")
    if values.dtype.kind == "f" and np.isnan(values).any():
        notes.warn(f"the values for input {port.name!r} include NaN")
    if not port.quantization:
        return exactly(values, tensor.dtype)
    steps, (low, high) = quantized_steps(values, port.quantization), integer_range(tensor.type)
    # One step over is no loss: a range of -1 to 1 commonly ends just short of 1.
    if ((steps < low - 1) | (steps > high + 1)).any():
        least, most = (tensor.scale * (end - tensor.zero_point) for end in (low, high))
        notes.warn(f"some values were clipped: input {port.name!r} holds only {least:.4g} to {most:.4g}")
    return np.asarray(np.clip(steps, low, high), tensor.dtype)


def exactly(values: Array, dtype: np.dtype[Any]) -> Array:
    """Converts values to a type. Floats may be rounded, but any other change of a value is an error."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
    lost = converted != values if dtype.kind in "biu" else np.isinf(converted) & ~np.isinf(values)
    if lost.any():
        raise ValueError(f"it holds {values[lost].flat[0]}, which is not a value of type {dtype}")
    if dtype.kind in "iu" and values.dtype == np.float64 and (np.abs(values) >= 2**53).any():
        raise ValueError(
            f"it holds a number near {np.abs(values).max():.3g}, which loses digits when it is read as a float. "
            f"Pass such numbers as a .npy file of {dtype}, or as JSON that has only integers."
        )
    return converted


def converted(stored: Array, source: Port, target: Port) -> Array:
    """The same real numbers, as another tensor stores them."""
    return stored if source.stores_like(target) else to_stored(real_values(source.tensor, stored), target)


def zeros(port: Port) -> Array:
    return to_stored(np.zeros(port.shape, bytes if port.tensor.type == "string" else np.float32), port)


def random_values(port: Port, rng: "np.random.Generator") -> Array:
    """Small or quantized integers take any value. Wider ones are often indices, so they take 0 or 1."""
    dtype, shape = port.tensor.dtype, port.trial_shape
    if dtype.hasobject:
        return np.full(shape, b"", object)
    if dtype.kind in "iu" and (port.quantization or dtype.itemsize <= 2):
        return np.asarray(rng.integers(*integer_range(port.tensor.type), shape, endpoint=True), dtype)
    return np.asarray(rng.integers(0, 2, shape) if dtype.kind in "biu" else rng.random(shape)).astype(dtype)
