"""Float32 functions as formulas of plain arithmetic, good to a few units in the last place."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from .expr import Expr, apply, fma, literal, maximum, minimum, select

_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375  # the first has few bits, so n * it is exact
_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in the low bits
_BIAS = 127
_SIGN = -(2**31)

# A near-minimax fit of (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2.
_EXP_SERIES = (0.00139336504, 0.00836318012, 0.0416664649, 0.16666577, 0.500000001)
# Likewise of (2^r - 1) / r for |r| <= 1 / 2, and of (log2(tail(a)) + 1) / a, where tail is the normal distribution's.
_EXP2_SERIES = (0.00132647423, 0.00967151798, 0.0555073376, 0.24022242, 0.693146978)
_ROUGH_EXP2_SERIES = (0.055009031, 0.24221125, 0.69328295)
_TAIL_SERIES = (
    -1.76184582e-06,
    2.62844732e-05,
    -0.000122629743,
    -0.000294300104,
    0.00727511412,
    -0.0526479425,
    -0.45915597,
    -1.15111159,
)
# Cephes's fits of (sin(r) - r) / r^3 and (cos(r) - 1 + r^2 / 2) / r^4, in powers of r^2, for |r| <= pi / 4.
_SIN_SERIES = (-1.9515295891e-4, 8.3321608736e-3, -1.6666654611e-1)
_COS_SERIES = (2.443315711809948e-5, -1.388731625493765e-3, 4.166664568298827e-2)
# 1 / (2 * pi) in 32-bit words, starting with its whole part.
_TURNS_PER_RADIAN = (0, 0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410, 0x7F9458EA)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The coefficients run from the highest power down."""
    total = literal(coefficients[0], x.type)
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def with_sign_of(magnitude: Expr, x: Expr) -> Expr:
    return (magnitude.bits_as("int32") | (x.bits_as("int32") & _SIGN)).bits_as("float32")


def _split_exp(x: Expr) -> tuple[Expr, Expr]:
    """With x = n * ln(2) + r: n plus the bias of a float's exponent, in the low bits; and r."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER + _BIAS)
    n = shifted - (_ROUNDER + _BIAS)
    return shifted.bits_as("int32"), fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))


def _small_exp(r: Expr) -> Expr:
    return polynomial(r, (*_EXP_SERIES, 1.0, 1.0))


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
    return fma(fma(r * r, polynomial(r, _EXP_SERIES), r), scale, scale - 1.0)


def _logistic(x: Expr) -> Expr:
    bits, r = _split_exp(minimum(maximum(-x, -88.0), 89.0))  # where 2^n becomes zero, and infinity
    return 1.0 / fma(_small_exp(r), _power_of_two(bits), 1.0)


def _tanh(x: Expr) -> Expr:
    e = _expm1_of_negative(abs(x) * -2.0)
    return with_sign_of(abs(e / (e + 2.0)), x)


def _exp2_of_negative(x: Expr) -> Expr:
    """For x <= 0, to two parts in 10^7. Answers too small for a normal float become zero."""
    x = maximum(x, -float(_BIAS))
    shifted = x + (_ROUNDER + _BIAS)
    r = x - (shifted - (_ROUNDER + _BIAS))
    return polynomial(r, (*_EXP2_SERIES, 1.0)) * _power_of_two(shifted.bits_as("int32"))


def _share(x: Expr, series: Sequence[float] = _EXP2_SERIES) -> Expr:
    """e^x for x <= 0, as attention needs it. The error is small beside 1, but not always beside a tiny answer."""
    x = maximum(x, -88.0)
    shifted = fma(x, 1 / math.log(2), _ROUNDER + _BIAS)
    r = fma(x, 1 / math.log(2), (_ROUNDER + _BIAS) - shifted)
    return polynomial(r, (*series, 1.0)) * _power_of_two(shifted.bits_as("int32"))


def _gelu(x: Expr) -> Expr:
    """relu(x) - |x| * tail(|x|), to within 10^-7. By 11 the tail is zero."""
    size = minimum(abs(x), 11.0)
    tail = _exp2_of_negative(polynomial(size, (*_TAIL_SERIES, -1.0)))
    return fma(-maximum(-x, size), tail, maximum(x, 0.0))  # so that minus infinity gives NaN, as in LiteRT


def _log(x: Expr) -> Expr:
    is_tiny = x < 2.0**-126
    bits = select(is_tiny, x * 2.0**23, x).bits_as("int32")
    exponent = (bits - 0x3F3504F3) >> 23  # so that the rest lies between sqrt(1/2) and sqrt(2)
    m = (bits - (exponent << 23)).bits_as("float32")
    n = select(is_tiny, exponent - 23, exponent).to("float32")
    s = (m - 1.0) / (m + 1.0)  # log(m) = 2 * atanh(s)
    value = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, s * polynomial(s * s, (2 / 9, 2 / 7, 2 / 5, 2 / 3, 2.0))))
    special = select(x.equals(0.0), literal(-math.inf, x.type), select(x < 0.0, literal(math.nan, x.type), x))
    return select((x > 0.0) & (x < math.inf), value, special)


def _unsigned_half(word: Expr) -> Expr:
    return (word >> 1) & ~_SIGN


def _turns_per_radian_from(position: Expr) -> list[Expr]:
    """96 bits of _TURNS_PER_RADIAN as three words, from a bit position below 160."""
    words = [literal(word, "int32") for word in _TURNS_PER_RADIAN[:4]]
    for first in range(1, 5):
        is_earlier = position < 32 * first
        words = [select(is_earlier, word, _TURNS_PER_RADIAN[first + k]) for k, word in enumerate(words)]
    shift = position & 31
    return [(high << shift) | (_unsigned_half(low) >> (shift ^ 31)) for high, low in pairwise(words)]


def _split_angle(size: Expr) -> tuple[Expr, Expr]:
    """With size = n * pi / 2 + r and |r| <= pi / 4: n in the two low bits; and r.

    This is Payne and Hanek's reduction, which is exact at any magnitude. It is done in integers because a formula
    can count on neither a fused multiply-add nor float64, and has no branch to keep it for rare huge angles.
    """
    bits = size.bits_as("int32")
    mantissa = (bits & (2**23 - 1)) | 2**23
    # size = mantissa * 2^(exponent - 23). The bits of 1 / (2 * pi) that we skip would only add whole turns.
    first, second, third = _turns_per_radian_from((bits >> 23) - (_BIAS + 23 - 32))
    middle, last = _unsigned_half(second), _unsigned_half((second << 31) | _unsigned_half(third))  # 31 bits each
    carry = apply("high_mul", mantissa, middle)
    turns = mantissa * first + carry  # in units of 2^-32, so whole turns wrap away
    rest = mantissa * middle - (carry << 31) + apply("high_mul", mantissa, last)  # in units of 2^-63
    r = fma(rest.to("float32"), 2.0**-29, (turns << 2).to("float32")) * (2 * math.pi / 2**34)
    is_large = size >= 0.5
    return select(is_large, (turns + 2**29) >> 30, 0), select(is_large, r, size)


def _shifted_sine(size: Expr, quarter_turns: int) -> Expr:
    """sin(size + quarter_turns * pi / 2), for size >= 0."""
    n, r = _split_angle(size)
    n, square = n + quarter_turns, r * r
    sine = fma(polynomial(square, _SIN_SERIES) * square, r, r)
    value = select((n & 1).equals(0), sine, polynomial(square, (*_COS_SERIES, -0.5, 1.0)))
    return select(size < math.inf, _times_sign_of(value, n << 30), math.nan)


def _times_sign_of(x: Expr, integer: Expr) -> Expr:
    return (x.bits_as("int32") ^ (integer & _SIGN)).bits_as("float32")


def _sin(x: Expr) -> Expr:
    return _times_sign_of(_shifted_sine(abs(x), 0), x.bits_as("int32"))


def _cos(x: Expr) -> Expr:
    return _shifted_sine(abs(x), 1)


def _round(x: Expr) -> Expr:
    """Ties go to even."""
    size = abs(x)
    return select(size < 2.0**23, with_sign_of(size + 2.0**23 - 2.0**23, x), x)


def _floor(x: Expr) -> Expr:
    nearest = _round(x)
    return select(x < nearest, nearest - 1.0, nearest)


FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": _exp,
    "exp_of_negative": _exp_of_negative,
    "expm1_of_negative": _expm1_of_negative,
    "logistic": _logistic,
    "tanh": _tanh,
    "gelu": _gelu,
    "share": _share,
    "rough_share": lambda x: _share(x, _ROUGH_EXP2_SERIES),  # to one part in 10^4
    "log": _log,
    "sin": _sin,
    "cos": _cos,
    "round": _round,
    "floor": _floor,
}
