"""Quantized arithmetic on two inputs. Each rule maps raw values, as int64, to the output's raw values."""

import numpy as np

from ...schema import Array
from ...system.records import record
from ..tensor import Tensor
from .fixed_point import Multiplier, high_mul, high_mul16, rounding_shift, saturating_shift
from .quantization import Bounds, InputScaling, OutputScaling, clamp
from .stand_ins import bit_length
from .transcendental import one_over_one_plus


def common_scale(first: Tensor, second: Tensor, left_shift: int) -> tuple[InputScaling, InputScaling, float]:
    """How each input reaches a scale on which the two can be added, and that scale."""
    scale = 2 * max(first.scale, second.scale)
    a, b = (InputScaling(x.zero_point, left_shift, Multiplier.of(x.scale / scale)) for x in (first, second))
    return a, b, scale / 2**left_shift


def truncating_divide(a: Array, b: Array) -> Array:
    """C's division: integers round toward zero."""
    return np.asarray((a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b)


@record
class QuantizedSum:
    first: InputScaling
    second: InputScaling
    sign: int  # of the second input
    output: OutputScaling

    def __call__(self, a: Array, b: Array) -> Array:
        return self.output(self.first(a) + self.sign * self.second(b))


@record
class PowerOfTwoSum:
    """An int16 sum whose scales are all powers of two, so that shifting right is all the rescaling it needs."""

    first_shift: int
    second_shift: int
    sign: int
    bounds: Bounds

    def __call__(self, a: Array, b: Array) -> Array:
        total = rounding_shift(a, self.first_shift) + self.sign * rounding_shift(b, self.second_shift)
        return clamp(total, self.bounds)


@record
class QuantizedSquaredDifference:
    first: InputScaling
    second: InputScaling
    output: OutputScaling

    def __call__(self, a: Array, b: Array) -> Array:
        return self.output(np.square(self.first(a) - self.second(b)))


@record
class QuantizedProduct:
    first_zero_point: int
    second_zero_point: int
    output: OutputScaling

    def __call__(self, a: Array, b: Array) -> Array:
        return self.output((a - self.first_zero_point) * (b - self.second_zero_point))


@record
class NarrowingProduct:
    """int16 by int16 into 8 bits. LiteRT takes the inputs as Q15 and the output as Q7, whatever their scales."""

    zero_point: int
    bounds: Bounds

    def __call__(self, a: Array, b: Array) -> Array:
        return clamp(rounding_shift(high_mul16(a, b), 8) + self.zero_point, self.bounds)


@record
class QuantizedQuotient:
    """Multiplies by the divisor's reciprocal, with both moved up to fill 32 bits."""

    first_zero_point: int
    second_zero_point: int
    output: OutputScaling

    def __call__(self, a: Array, b: Array) -> Array:
        divisor = b - self.second_zero_point
        dividend = (a - self.first_zero_point) * np.sign(divisor)
        divisor = np.maximum(np.abs(divisor), 1)
        divisor_bits = bit_length(divisor)
        reciprocal = one_over_one_plus((divisor << (32 - divisor_bits)) - 2**31)
        headroom = 31 - bit_length(np.where(dividend < 0, ~dividend, dividend))
        quotient = high_mul(high_mul(dividend << headroom, reciprocal), self.output.multiplier.mantissa)
        exponent = self.output.multiplier.exponent + 1 - divisor_bits - headroom
        steps = rounding_shift(saturating_shift(quotient, np.clip(exponent, 0, 31)), np.clip(-exponent, 0, 62))
        return self.output.finish(steps)


@record
class QuantizedPrelu:
    input_zero_point: int
    alpha_zero_point: int
    positive: OutputScaling
    negative: OutputScaling  # of the input times alpha

    def __call__(self, raw: Array, alpha: Array) -> Array:
        x = raw - self.input_zero_point
        return np.where(x >= 0, self.positive(x), self.negative(x * (alpha - self.alpha_zero_point)))
