"""Converts a user's values for a tensor, and explains the problem when they do not fit."""

import math
import warnings

import numpy as np
from numpy.typing import ArrayLike

from ..kernels import Tensor
from ..kernels.arithmetic.quantization import integer_range, quantized_steps
from ..schema import Array, Quantization, Shape
from ..schema.types import PACKED_BITS

_FRAMES_TO_THE_USER = 5
_LARGEST_SIZE = 2**31 - 1


def label(tensor: Tensor) -> str:
    return f"tensor {tensor.index} ({tensor.name!r})" if tensor.name else f"tensor {tensor.index}"


def quantization_of(tensor: Tensor) -> Quantization | None:
    """The tensor's quantization, if it has a real one. Converters also write scales of zero, and scales on floats."""
    quantization = tensor.quantization
    return quantization if quantization and tensor.dtype.kind in "iu" and quantization.scales.any() else None


def exact_values(tensor: Tensor, value: ArrayLike) -> Array:
    """The value, which must already have the tensor's type. Its shape is not checked."""
    if tensor.type == "string":
        return _strings(tensor, value)
    values = np.asarray(value)
    if tensor.type.startswith("float8") and values.dtype in (np.int8, np.uint8):
        return values.view(tensor.dtype)
    if values.dtype != tensor.dtype and values.dtype.newbyteorder() != tensor.dtype:
        raise _mismatch(tensor, values, _type_advice(tensor))
    if tensor.type in PACKED_BITS:
        lowest, highest = integer_range(tensor.type)
        if ((values < lowest) | (values > highest)).any():
            raise _mismatch(tensor, values, f"Its values must be from {lowest} to {highest}.")
    return values


def converted_values(tensor: Tensor, value: ArrayLike) -> Array:
    """As `exact_values`, but floats are quantized, and other numbers are cast if that keeps their meaning."""
    if tensor.dtype.hasobject:
        return exact_values(tensor, value)
    values = np.asarray(value)
    is_number = values.dtype.kind in "biuf" or values.dtype.kind == tensor.dtype.kind == "c"
    if values.dtype == tensor.dtype or not is_number:
        return exact_values(tensor, values)
    if quantization := quantization_of(tensor):
        if values.dtype.kind != "f":
            advice = f"Pass floats for real numbers, or {tensor.dtype} for values that are already quantized."
            raise _mismatch(tensor, values, advice)
        return _quantized(tensor, values, quantization)
    with np.errstate(invalid="ignore"):
        cast = values.astype(tensor.dtype)
    if tensor.dtype.kind in "biu" and (cast != values).any():
        raise _mismatch(tensor, values, f"Some of the values are not {tensor.type} numbers; round or clip them first.")
    return exact_values(tensor, cast)


def shape_from(sizes: ArrayLike) -> Shape:
    """As in LiteRT, a size is an int32, and a float loses its fraction."""
    try:
        given = np.array(sizes, object)  # no other type holds every int
        shape = tuple(map(int, given.tolist())) if given.ndim == 1 else None
    except (TypeError, ValueError, OverflowError):
        shape = None
    if shape is None:
        raise ValueError(f"tensor_size should be a list of sizes, and is {sizes!r}")
    if any(abs(size) > _LARGEST_SIZE for size in shape):
        raise ValueError(f"tensor_size is {list(shape)}, and an axis can have at most {_LARGEST_SIZE} items")
    return shape


def fits_signature(tensor: Tensor, shape: Shape) -> bool:
    """Whether the model itself allows this shape: only its dynamic axes differ."""
    signature = tensor.spec.shape_signature or tensor.spec.shape
    return len(shape) == len(signature) and all(want in (-1, got) for want, got in zip(signature, shape, strict=True))


def shape_mismatch(tensor: Tensor, values: Array) -> ValueError:
    return _mismatch(tensor, values, _shape_advice(tensor, values.shape))


def _mismatch(tensor: Tensor, values: Array, advice: str) -> ValueError:
    if values.shape != tensor.shape and not fits_signature(tensor, values.shape):
        advice = " ".join(dict.fromkeys([advice, _shape_advice(tensor, values.shape)]))
    given = f"{values.dtype.name}{list(values.shape)}"
    return ValueError(f"Cannot set {label(tensor)}: it is {tensor}, and the value is {given}. {advice}")


def _type_advice(tensor: Tensor) -> str:
    if quantization_of(tensor):
        scale = (
            f"scale {tensor.scale:.9g} and zero point {tensor.zero_point}" if tensor.scale else "a scale per channel"
        )
        return f"It is quantized, with {scale}: run() quantizes floats for you, and a plain cast would not."
    return f"The type differs: convert the value with .astype({tensor.dtype.name!r})."


def _shape_advice(tensor: Tensor, given: Shape) -> str:
    def fits(shape: Shape) -> bool:
        return shape == tensor.shape or fits_signature(tensor, shape)

    if fits(given):
        return f"Call resize_tensor_input({tensor.index}, {list(given)}) and allocate_tensors() first, or use run()."
    if fits((1, *given)):
        return "The batch axis is missing: pass value[None]."
    if given[:1] == (1,) and fits(given[1:]):
        return "The model takes no batch axis: pass value[0]."
    if len(given) == 4 and fits((given[0], *given[2:], given[1])):
        return "The channel order differs: the model takes channels last (NHWC), so pass value.transpose(0, 2, 3, 1)."
    if len(given) == 4 and fits((given[0], given[3], *given[1:3])):
        return "The channel order differs: the model takes channels first (NCHW), so pass value.transpose(0, 3, 1, 2)."
    if len(given) == tensor.rank > 1 and given[1:] == tensor.shape[1:]:
        return f"The batch size differs: pass {tensor.shape[0]} at a time, or call resize_tensor_input() first."
    if math.prod(given) == tensor.size:
        return "Only the layout differs: reshape or transpose the value."
    return "The shape differs: resize the value, or call resize_tensor_input() if the model allows other shapes."


def _strings(tensor: Tensor, value: ArrayLike) -> Array:
    items = np.asarray(value, object)  # not a NumPy string type, which would drop trailing NULs
    if not all(isinstance(item, str | bytes) for item in items.flat):
        raise _mismatch(tensor, np.asarray(value), "The type differs: pass str or bytes.")
    encoded = [item.encode() if isinstance(item, str) else bytes(item) for item in items.flat]
    return np.array(encoded, object).reshape(items.shape)


def _quantized(tensor: Tensor, real: Array, quantization: Quantization) -> Array:
    if np.isnan(real).any():
        raise _mismatch(tensor, real, "It holds NaN, which no quantized value stands for.")
    lowest, highest = integer_range(tensor.type)
    steps = quantized_steps(real, quantization)
    # The top of a range such as [-1, 1] rounds to one step past the last; that is not worth a warning.
    if clipped := np.count_nonzero((steps < lowest - 1) | (steps > highest + 1)):
        low, high = (tensor.scale * (end - tensor.zero_point) for end in (lowest, highest))
        holds = f", which holds {low:.4g} to {high:.4g}" if tensor.scale else ""
        width = highest - lowest
        far = real[(steps < lowest - width) | (steps > highest + width)]
        # A mask has one huge value, which is meant to be clipped. Zeros are often padding, and fit any scale.
        if 2 * far.size > np.count_nonzero(real) and far.min() != far.max():
            raise ValueError(
                f"most values lie far outside the range of {label(tensor)}{holds}. Scale them as the model expects, "
                "or clip them first if that is what you mean."
            )
        warnings.warn(
            f"values were clipped to fit {label(tensor)}{holds}: {clipped} of {real.size}. "
            "Is the input scaled as the model expects?",
            RuntimeWarning,
            stacklevel=_FRAMES_TO_THE_USER,
        )
    return np.asarray(np.clip(steps, lowest, highest), tensor.dtype)
