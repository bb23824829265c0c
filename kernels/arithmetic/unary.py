"""Quantized functions of one input. Each rule maps raw values, as int64, to the output's raw values."""

import numpy as np

from ...schema import Array
from ...system.caching import cached_property
from ...system.records import record
from ..checks import require
from ..tensor import Tensor
from .fixed_point import Multiplier, high_mul16, rounding_shift
from .quantization import Bounds, OutputScaling, clamp, require_symmetric, type_bounds
from .tables import RealFunction, lookup16, table8, table16

_INT16 = Bounds(-(2**15), 2**15 - 1)


class Tabulated:
    """A real function through LiteRT's lookup tables. The table is built when it is first used."""

    def __init__(self, function: RealFunction, source: Tensor, target: Tensor) -> None:
        self.function, self.source, self.target = function, source, target
        self.is_interpolated = source.type == "int16"
        require_symmetric(target)

    @cached_property
    def table(self) -> Array:
        if self.is_interpolated:
            return table16(self.function, self.source, self.target)
        return table8(self.function, self.source, self.target, self.target.dtype)

    def __call__(self, raw: Array) -> Array:
        return lookup16(self.table, raw) if self.is_interpolated else self.table.take(raw & 255)


@record
class Rescaled:
    """The same real number on the output's scale, inside its bounds."""

    input_zero_point: int
    output: OutputScaling

    def __call__(self, raw: Array) -> Array:
        return self.output(raw - self.input_zero_point)


@record
class QuantizedLeakyRelu:
    input_zero_point: int
    positive: OutputScaling
    negative: Multiplier  # for the size of alpha
    alpha_sign: int

    def __call__(self, raw: Array) -> Array:
        x = raw - self.input_zero_point
        return np.where(x >= 0, self.positive(x), self.positive.finish(self.alpha_sign * self.negative.apply(x)))


@record
class QuantizedHardSwish:
    """x times a ramp from 0 at x = -3 to 1 at x = 3, all in int16."""

    input_zero_point: int
    to_ramp: Multiplier  # brings 3 to 2**15
    output: OutputScaling

    @classmethod
    def of(cls, source: Tensor, target: Tensor, precision: type[np.float32 | np.float64]) -> "QuantizedHardSwish":
        fine_scale = precision(source.scale) / 128
        to_output = Multiplier.of(fine_scale / precision(target.scale))
        require(to_output.exponent <= 0, "the input's scale should be under 128 times the output's")
        output = OutputScaling(to_output, target.zero_point, type_bounds(target))
        return cls(source.zero_point, Multiplier.of(fine_scale / precision(3 / 2**15)), output)

    def __call__(self, raw: Array) -> Array:
        fine = (raw - self.input_zero_point) * 128
        product = self._ramp(fine) * high_mul16(fine, self.output.multiplier.mantissa16)
        truncated = np.sign(product) * (np.abs(product) >> 15)
        return self.output.finish(rounding_shift(truncated, -self.output.multiplier.exponent))

    def _ramp(self, fine: Array) -> Array:
        mantissa, exponent = self.to_ramp.mantissa16, int(self.to_ramp.exponent)
        if exponent > 0:
            signed = clamp(2 * high_mul16(clamp(fine << min(exponent - 1, 16), _INT16), mantissa), _INT16)
        else:
            signed = rounding_shift(high_mul16(fine, mantissa), -exponent)
        return np.asarray((signed + 2**15) >> 1)
