"""Converts between real and quantized numbers, rescales between quantizations, and clamps to fused activations."""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...schema import Array, Quantization, dtype_of
from ...system.records import record
from ..checks import require
from ..tensor import Tensor
from .fixed_point import Multiplier, round_half_away
from .stand_ins import as_array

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


class Bounds(NamedTuple):
    """The range that an output is clamped to. For a quantized tensor, it is in quantized steps."""

    low: float
    high: float


UNBOUNDED = Bounds(-math.inf, math.inf)
_REAL_BOUNDS = {
    "RELU": Bounds(0, math.inf),
    "RELU6": Bounds(0, 6),
    "RELU_N1_TO_1": Bounds(-1, 1),
    "RELU_0_TO_1": Bounds(0, 1),
}


def real_bounds(activation: str) -> Bounds:
    return _REAL_BOUNDS.get(activation, UNBOUNDED)


def type_bounds(tensor: Tensor) -> Bounds:
    """The range of an integer tensor's type."""
    limits = np.iinfo(tensor.dtype)
    return Bounds(int(limits.min), int(limits.max))


def quantized_bounds(activation: str, output: Tensor) -> Bounds:
    """The activation's range in the output's steps, inside the range of its type."""
    return _in_steps(real_bounds(activation), output.scale, output.zero_point, output.type)


@lru_cache(maxsize=1024)  # many layers share these
def _in_steps(bounds: Bounds, scale: float, zero_point: int, type_name: str) -> Bounds:
    quantization = Quantization(np.array([scale], np.float32), np.array([zero_point]))
    return Bounds(*quantize(bounds, quantization, type_name).tolist())


def store_clamped(values: Array, bounds: Bounds, out: Array) -> None:
    if bounds == UNBOUNDED:
        out[...] = values
    else:
        np.clip(values, bounds.low, bounds.high, out=out, casting="unsafe")


def require_symmetric(*tensors: Tensor) -> None:
    """The int16 arithmetic would overflow with a zero point other than 0."""
    for tensor in tensors:
        is_symmetric = tensor.type != "int16" or tensor.zero_point == 0
        require(is_symmetric, f"an int16 tensor needs zero point 0 here, and has {tensor.zero_point}")


def power_of_two(scale: float) -> int | None:
    """The exponent, if the scale is close enough to a power of two for LiteRT to take it as one."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def shifted(multiplier: Multiplier, bits: int) -> Multiplier:
    """The multiplier times 2**bits."""
    return Multiplier(multiplier.mantissa, as_array(multiplier.exponent + bits))


def clamp(values: ArrayLike, bounds: Bounds) -> Array:
    return as_array(np.minimum(np.maximum(values, bounds.low), bounds.high))


@record
class InputScaling:
    """Brings an input to a scale that it shares with another. The shift keeps bits that rounding would lose."""

    zero_point: int
    left_shift: int
    multiplier: Multiplier

    def __call__(self, raw: Array) -> Array:
        return self.multiplier.apply((raw - self.zero_point) << self.left_shift)


@record
class OutputScaling:
    """Brings a result to the output's scale, zero point and range."""

    multiplier: Multiplier
    zero_point: int
    bounds: Bounds

    @classmethod
    def of(cls, real: float, output: Tensor, activation: str = "NONE") -> "OutputScaling":
        return cls(Multiplier.of(real), output.zero_point, quantized_bounds(activation, output))

    def __call__(self, values: ArrayLike) -> Array:
        return self.finish(self.multiplier.apply(values))

    def finish(self, steps: Array) -> Array:
        """For values that are already in the output's steps."""
        return clamp(steps + self.zero_point, self.bounds)
