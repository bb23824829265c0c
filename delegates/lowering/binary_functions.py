"""POW, ATAN2, FLOOR_DIV and FLOOR_MOD on float32, as formulas of plain arithmetic.

All but ATAN2 work in float64, so that a result which is a whole number comes out whole.
"""

import math

from ..ir.expr import Expr, call, check, literal, maximum, minimum, select
from ..ir.float_functions import polynomial, with_sign_of

_ROUNDER = 1.5 * 2**52  # adding this to a float64 leaves the nearest integer in the low bits
_BIAS, _FRACTION_BITS = 1023, 52
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_QUOTIENT_BITS = 28  # so that a quotient times a float32 is exact in float64


def _nearest(x: Expr) -> Expr:
    """For a float64 under 2^51 in size."""
    return x + _ROUNDER - _ROUNDER


def _log2(size: Expr) -> Expr:
    """The float64 logarithm of a float32 that is positive and finite."""
    bits = size.to("float64").bits_as("int64")
    exponent = (bits - _SQRT_HALF_BITS) >> _FRACTION_BITS  # so that the rest lies between sqrt(1/2) and sqrt(2)
    m = (bits - (exponent << _FRACTION_BITS)).bits_as("float64")
    s = (m - 1.0) / (m + 1.0)  # log(m) = 2 * atanh(s)
    series = polynomial(s * s, [2 / math.log(2) / n for n in range(15, 0, -2)])
    return s * series + exponent.to("int32").to("float64")


def _exp2(x: Expr) -> Expr:
    """The float32 power, for a float64."""
    x = minimum(maximum(x, -200.0), 200.0)
    shifted = x + (_ROUNDER + _BIAS)
    rest = x - (shifted - (_ROUNDER + _BIAS))
    series = polynomial(rest, [math.log(2) ** n / math.factorial(n) for n in range(10, -1, -1)])
    return (series * (shifted.bits_as("int64") << _FRACTION_BITS).bits_as("float64")).to("float32")


def float_power(x: Expr, y: Expr) -> Expr:
    """As C's pow, including its special cases."""
    size = abs(x)
    special = select(size.equals(0.0), literal(-math.inf, x.type), size).to("float64")
    value = _exp2(select((size > 0.0) & (size < math.inf), _log2(size), special) * y.to("float64"))
    value = select(size.equals(1.0) & y.equals(y), literal(1, x.type), value)
    is_whole = call("round", y).equals(y)
    is_odd = is_whole & ~call("round", y * 0.5).equals(y * 0.5)
    value = select(is_odd, with_sign_of(value, x), value)
    value = select((x < 0.0) & (size < math.inf) & ~is_whole, literal(math.nan, x.type), value)
    return select(x.equals(1.0) | y.equals(0.0), literal(1, x.type), value)


def atan2(y: Expr, x: Expr) -> Expr:
    """As C's atan2, to a few units in the last place."""
    is_steep = abs(x) < abs(y)
    small, large = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    ratio = select(small.equals(large), (small > 0.0).to(x.type), small / large)  # two zeros, or two infinities
    is_far = ratio > math.tan(math.pi / 8)
    t = select(is_far, (ratio - 1.0) / (ratio + 1.0), ratio)
    angle = t * polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in range(8, -1, -1)])
    angle = select(is_far, angle + math.pi / 4, angle)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    return with_sign_of(abs(select(x.bits_as("int32") < 0, math.pi - angle, angle)), y)


def float_floor_division(a: Expr, b: Expr) -> Expr:
    is_zero = (b.bits_as("int32") << 1).equals(0)  # a comparison of floats could take a denormal for zero
    quotient = a.to("float64") / check(b, ~is_zero, "the divisor holds a zero").to("float64")
    nearest = _nearest(quotient)
    # A larger quotient is rounded to float32 far more coarsely than its fraction could affect.
    is_small = (abs(quotient) < 2.0**51) & ~quotient.equals(0.0)
    return select(is_small, select(quotient < nearest, nearest - 1.0, nearest), quotient).to(a.type)


def float_floor_remainder(a: Expr, b: Expr) -> Expr:
    """It is exact at any magnitude: a long division takes off 28 bits of the quotient at a time, of at most 277."""
    rest, divisor = a.to("float64"), b.to("float64")
    reciprocal = 1.0 / divisor
    for shift in range(9 * _QUOTIENT_BITS, -1, -_QUOTIENT_BITS):
        rest -= _nearest(rest * (reciprocal * 2.0**-shift)) * (divisor * 2.0**shift)
    rest = select(abs(b).equals(math.inf) & (abs(a) < math.inf), a.to("float64"), rest)
    moved = select((rest < 0.0) ^ (b < 0.0), rest + divisor, rest).to(a.type)
    return select(rest.equals(0.0), with_sign_of(literal(0, a.type), b), moved)
