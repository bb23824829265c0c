"""Between real numbers and quantized ones."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ...schema import Array, Quantization, dtype_of
from .fixed_point import round_half_away

_NARROW_RANGES = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1)}


@cache
def integer_range(type_name: str) -> tuple[int, int]:
    limits = np.iinfo(dtype_of(type_name))
    return _NARROW_RANGES.get(type_name, (int(limits.min), int(limits.max)))


def along_axis(quantization: Quantization, rank: int) -> tuple[Array, Array]:
    """The scales and zero points, shaped to broadcast against a tensor of this rank."""
    is_per_channel = quantization.scales.size > 1
    shape = (-1, *[1] * (rank - 1 - quantization.axis)) if is_per_channel else ()
    return quantization.scales.reshape(shape), quantization.zero_points.reshape(shape)


def quantized_steps(real: ArrayLike, quantization: Quantization) -> Array:
    """The nearest step to each real number, before clamping. NaN counts as zero."""
    values = np.asarray(real, np.float32)
    scales, zero_points = along_axis(quantization, values.ndim)
    with np.errstate(all="ignore"):
        steps = round_half_away(np.clip(np.nan_to_num(values / scales), -(2.0**62), 2.0**62))
    return np.asarray(steps.astype(np.int64) + zero_points)


def quantize(real: ArrayLike, quantization: Quantization, type_name: str) -> Array:
    return np.asarray(np.clip(quantized_steps(real, quantization), *integer_range(type_name)), dtype_of(type_name))


def dequantize(values: Array, quantization: Quantization) -> Array:
    scales, zero_points = along_axis(quantization, values.ndim)
    return np.asarray((values.astype(np.int64) - zero_points) * scales.astype(np.float64), np.float32)
