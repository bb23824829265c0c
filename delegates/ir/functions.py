"""Float32 functions as formulas of plain arithmetic, good to a few units in the last place."""

import math
from collections.abc import Callable, Sequence

from .expr import Expr, fma, literal, maximum, minimum, select

_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375  # the first has few bits, so n * it is exact
_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in the low bits
_BIAS = 127
_SIGN = -(2**31)

# Near-minimax fits of (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2, and of erfc(x) * e^(x^2) / t with t = 1 / (1 + x / 2).
_EXP_SERIES = (0.00139336504, 0.00836318012, 0.0416664649, 0.16666577, 0.500000001)
_ERFC_SERIES = (
    -0.0579435811,
    0.27935907,
    -0.476999494,
    0.267113867,
    -0.0195887597,
    0.199927214,
    0.24374696,
    0.282294008,
    0.282090683,
)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The coefficients run from the highest power down."""
    total = literal(coefficients[0], x.type)
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def _with_sign_of(magnitude: Expr, x: Expr) -> Expr:
    return (magnitude.bits_as("int32") | (x.bits_as("int32") & _SIGN)).bits_as("float32")


def _split_exp(x: Expr) -> tuple[Expr, Expr]:
    """With x = n * ln(2) + r: n plus the bias of a float's exponent, in the low bits; and r."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER + _BIAS)
    n = shifted - (_ROUNDER + _BIAS)
    return shifted.bits_as("int32"), fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))


def _small_exp(r: Expr) -> Expr:
    return _polynomial(r, (*_EXP_SERIES, 1.0, 1.0))


def _power_of_two(biased: Expr) -> Expr:
    return (biased << 23).bits_as("float32")


def _exp(x: Expr) -> Expr:
    bits, r = _split_exp(minimum(maximum(x, -104.0), 89.0))
    twice_biased = (bits + _BIAS) & 511
    # Two factors, as 2^n itself can be out of range when the answer is not.
    return _small_exp(r) * _power_of_two(twice_biased >> 1) * _power_of_two(twice_biased - (twice_biased >> 1))


def _exp_of_negative(x: Expr) -> Expr:
    """For x <= 0. Answers too small for a normal float become zero."""
    bits, r = _split_exp(maximum(x, -88.0))
    return _small_exp(r) * _power_of_two(bits)


def _expm1_of_negative(x: Expr) -> Expr:
    bits, r = _split_exp(maximum(x, -88.0))
    scale = _power_of_two(bits)
    return fma(fma(r * r, _polynomial(r, _EXP_SERIES), r), scale, scale - 1.0)


def _logistic(x: Expr) -> Expr:
    bits, r = _split_exp(minimum(maximum(-x, -88.0), 89.0))  # where 2^n becomes zero, and infinity
    return 1.0 / fma(_small_exp(r), _power_of_two(bits), 1.0)


def _tanh(x: Expr) -> Expr:
    e = _expm1_of_negative(abs(x) * -2.0)
    return _with_sign_of(abs(e / (e + 2.0)), x)


def _erfc(x: Expr) -> Expr:
    t = 1.0 / fma(abs(x), 0.5, 1.0)
    tail = _polynomial(t, _ERFC_SERIES) * t * _exp_of_negative(-(x * x))
    return select(x < 0.0, 2.0 - tail, tail)


def _log(x: Expr) -> Expr:
    is_tiny = x < 2.0**-126
    bits = select(is_tiny, x * 2.0**23, x).bits_as("int32")
    exponent = (bits - 0x3F3504F3) >> 23  # so that the rest lies between sqrt(1/2) and sqrt(2)
    m = (bits - (exponent << 23)).bits_as("float32")
    n = select(is_tiny, exponent - 23, exponent).to("float32")
    s = (m - 1.0) / (m + 1.0)  # log(m) = 2 * atanh(s)
    value = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, s * _polynomial(s * s, (2 / 9, 2 / 7, 2 / 5, 2 / 3, 2.0))))
    special = select(x.equals(0.0), literal(-math.inf, x.type), select(x < 0.0, literal(math.nan, x.type), x))
    return select((x > 0.0) & (x < math.inf), value, special)


def _round(x: Expr) -> Expr:
    """Ties go to even."""
    size = abs(x)
    return select(size < 2.0**23, _with_sign_of(size + 2.0**23 - 2.0**23, x), x)


def _floor(x: Expr) -> Expr:
    nearest = _round(x)
    return select(x < nearest, nearest - 1.0, nearest)


FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": _exp,
    "exp_of_negative": _exp_of_negative,
    "expm1_of_negative": _expm1_of_negative,
    "logistic": _logistic,
    "tanh": _tanh,
    "erfc": _erfc,
    "log": _log,
    "round": _round,
    "floor": _floor,
}
