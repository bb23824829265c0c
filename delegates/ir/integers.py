"""The kernels' fixed-point rules, as formulas. The numbers come from the kernels' prepare."""

import numpy as np

from ...kernels.arithmetic.fixed_point import Multiplier
from ...kernels.arithmetic.quantization import Bounds
from ...schema import Array
from .expr import Expr, Operand, apply, clamp, literal, minimum, parameter, select
from .float_functions import with_sign_of


def high_mul(a: Expr, b: Operand) -> Expr:
    return apply("high_mul", a, b)


def rounding_shift(x: Expr, bits: int) -> Expr:
    """x / 2**bits, with ties away from zero."""
    if bits == 0:
        return x
    if bits == 1:
        return (x >> 1) + (x & 1 & ~(x >> 31))
    # Shifting in two steps keeps the sum inside int32.
    return ((((x + (x >> 31)) >> parameter(bits - 1)) + 1) >> 1) if bits < 32 else literal(0, "int32")


def rescale(x: Expr, multiplier: Multiplier) -> Expr:
    """As `Multiplier.apply`, for a single multiplier."""
    mantissa, exponent = multiplier.mantissa.item(), multiplier.exponent.item()
    if exponent > 0:
        x = x << parameter(exponent) if exponent < 32 else literal(0, "int32")
    # A mantissa of one half is common: ADD gives it to the input with the larger scale.
    product = x - (x >> 1) if mantissa == 2**30 else high_mul(x, parameter(mantissa))
    return rounding_shift(product, max(-exponent, 0))


def mantissas_and_shifts(multiplier: Multiplier) -> list[Array]:
    """The last three arguments of `rescale_by`, for each channel."""
    exponent = multiplier.exponent
    return [np.where(exponent < 32, multiplier.mantissa, 0), np.clip(exponent, 0, 31), np.maximum(-exponent, 0)]


def rescale_by(x: Expr, mantissa: Expr, left: Expr, right: Expr) -> Expr:
    """As `Multiplier.apply`, with shifts that may differ from one element to the next."""
    product, rounds = high_mul(x << left, mantissa), minimum(right, 1)
    return (((product + ((product >> 31) & -rounds)) >> (right - rounds)) + rounds) >> rounds


def centred(x: Expr, zero_point: int) -> Expr:
    return x + parameter(-zero_point)


def quantized(steps: Expr, zero_point: int, bounds: Bounds) -> Expr:
    """Clamps and then adds the zero point. In that order, the next op's `centred` can cancel the addition."""
    return clamp(steps, bounds.low - zero_point, bounds.high - zero_point) + parameter(zero_point)


def round_half_away(x: Expr, limit: float = 2.0**30) -> Expr:
    """The nearest int32 to a float, within plus or minus `limit`. NaN gives zero."""
    return nearest_integer(select(x.equals(x), clamp(x, -limit, limit), 0))


def nearest_integer(x: Expr) -> Expr:
    """Rounds a float that fits int32, with ties away from zero. Adding 0.5 would round up the float just below 0.5."""
    just_under_half = literal(float(np.nextafter(0.5, 0, dtype=x.type)), x.type)
    signed = (
        with_sign_of(just_under_half, x) if x.type == "float32" else select(x < 0.0, -just_under_half, just_under_half)
    )
    return (x + signed).to("int32")
