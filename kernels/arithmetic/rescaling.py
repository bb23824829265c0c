"""The two ends of a quantized op: from raw inputs to a working scale, and from there to the output."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ...schema import Array
from ...system.records import record
from ..checks import require
from ..tensor import Tensor
from .activation import Bounds, quantized_bounds
from .fixed_point import Multiplier


def require_symmetric(*tensors: Tensor) -> None:
    """The int16 rules leave no room for a zero point."""
    for tensor in tensors:
        is_symmetric = tensor.type != "int16" or tensor.zero_point == 0
        require(is_symmetric, f"an int16 tensor needs zero point 0 here, and has {tensor.zero_point}")


def power_of_two(scale: float) -> int | None:
    """The exponent, if the scale is close enough to a power of two for LiteRT to take it as one."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def shifted(multiplier: Multiplier, bits: int) -> Multiplier:
    """The multiplier times 2**bits."""
    return Multiplier(multiplier.mantissa, np.asarray(multiplier.exponent + bits))


def clamp(values: ArrayLike, bounds: Bounds) -> Array:
    return np.asarray(np.minimum(np.maximum(values, bounds.low), bounds.high))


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
