"""exp, log, 1 / (1 + x) and 1 / sqrt(x) in fixed point, with LiteRT's exact results.

Values are int32 numbers held in int64 arrays.
"""

import numpy as np
from numpy.typing import ArrayLike

from ...schema import Array
from .fixed_point import INT32_MAX, Multiplier, high_mul, rounding_shift, saturating_shift
from .stand_ins import as_array, bit_length

_ONE_THIRD = 715827883  # with 31 fraction bits, as are the next two
_EXP_OF_MINUS_AN_EIGHTH = 1895147668
_EXP_OF_MINUS_POWERS = (1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242)  # of 1/4, 1/2, ... 16
FORTY_EIGHT_SEVENTEENTHS, THIRTY_TWO_SEVENTEENTHS = 1515870810, 1010580540  # with 29 fraction bits
_LOG_2, _SQRT_HALF, _CENTRE = 1488522236, 1518500250, 1805811301  # with 31; the centre is 2**-0.25
_PADE = (117049297, 1057819769, 127690142, 638450708)  # with k = 2**0.25: 11k/240, 2/k - k, k/20 and k/4

_HALF_SQRT_2 = 1518500250  # with 31 fraction bits


def exp_of_negative(x: ArrayLike, fraction_bits: int) -> Array:
    """exp(x) with 31 fraction bits, for x <= 0 with `fraction_bits`."""
    value = as_array(x, np.int64)
    quarter = 1 << (fraction_bits - 2)
    rest = value % quarter - quarter
    result = _exp_within_a_quarter(rest << (31 - fraction_bits))
    quarters = (rest - value) // quarter
    for bit, factor in enumerate(_EXP_OF_MINUS_POWERS):
        result = np.where(quarters >> bit & 1, high_mul(result, factor), result)
    return np.where(value == 0, INT32_MAX, result)


def _exp_within_a_quarter(x: Array) -> Array:
    """exp(x) for -1/4 <= x < 0, as four terms of the Taylor series about -1/8."""
    offset = x + 2**28
    square = high_mul(offset, offset)
    cube, fourth = high_mul(square, offset), high_mul(square, square)
    higher_terms = rounding_shift(high_mul(rounding_shift(fourth, 2) + cube, _ONE_THIRD) + square, 1)
    return _EXP_OF_MINUS_AN_EIGHTH + high_mul(_EXP_OF_MINUS_AN_EIGHTH, offset + higher_terms)


def two_over_one_plus(x: ArrayLike) -> Array:
    """2 / (1 + x) with 29 fraction bits, for 0 <= x < 1 with 31: three steps of Newton's method."""
    half_sum = (as_array(x, np.int64) + 2**31) >> 1
    estimate = FORTY_EIGHT_SEVENTEENTHS + high_mul(half_sum, -THIRTY_TWO_SEVENTEENTHS)
    for _ in range(3):
        estimate = estimate + saturating_shift(high_mul(estimate, 2**29 - high_mul(half_sum, estimate)), 2)
    return estimate


def one_over_one_plus(x: ArrayLike) -> Array:
    """1 / (1 + x) for 0 <= x < 1, both with 31 fraction bits."""
    return saturating_shift(two_over_one_plus(x), 1)


def leading_one_at(x: Array, position: int) -> Array:
    """Shifts each positive integer, either way, until its highest bit is at this position."""
    shift = position + 1 - bit_length(x)
    return as_array((x << np.maximum(shift, 0)) >> np.maximum(-shift, 0))


def log_of_at_least_one(x: Array, fraction_bits: int) -> Array:
    """log(x) with 26 fraction bits, for x >= 1 with `fraction_bits`.

    x is split as r * sqrt(2)**n with r in [sqrt(1/2), 1), and a Padé approximant about 2**-0.25 gives log(r).
    """
    excess = np.maximum(bit_length(x) - 31, 0)  # a sum can outgrow int32
    value = x >> excess
    bits, bits_of_less = bit_length(value), bit_length(high_mul(value, _SQRT_HALF))
    r = np.minimum(
        saturating_shift(high_mul(value << (31 - bits), _SQRT_HALF), 1), saturating_shift(value, 31 - bits_of_less)
    )
    quarter_powers = np.maximum(4 * bits - 3, 4 * bits_of_less - 1) + 4 * (excess - fraction_bits)
    return saturating_shift(high_mul(quarter_powers << 23, _LOG_2) + _log_near_centre(r), 1)


def _log_near_centre(r: Array) -> Array:
    """log(r * 2**0.25) with 25 fraction bits."""
    mean, gap = (r + _CENTRE + 1) >> 1, 2 * (r - _CENTRE)
    square = high_mul(gap, gap)
    cubic, constant, quadratic, linear = _PADE
    numerator = high_mul(gap, r) + high_mul(high_mul(gap, square), cubic)
    denominator_less_one = high_mul(mean, constant + gap + high_mul(quadratic, square)) + high_mul(linear, gap)
    return high_mul(rounding_shift(numerator, 6), one_over_one_plus(denominator_less_one))


def inverse_sqrt(values: Array) -> Multiplier:
    """One multiplier for each int32 value. Values under 1 count as 1."""
    value = np.clip(values, 1, INT32_MAX)
    pairs = (31 - bit_length(value)) // 2 - 1  # of bits, to bring the value into [2**27, 2**29)
    half = rounding_shift((value << (2 * pairs + 2)) >> 3, 1)
    estimate = as_array(2**28)  # 1, with 28 fraction bits
    for _ in range(5):  # Newton's method: x = 1.5 x - value / 2 * x**3
        cube = saturating_shift(high_mul(high_mul(estimate, estimate), estimate), 6)
        estimate = saturating_shift(high_mul(3 * 2**27, estimate) - high_mul(half, cube), 3)
    exponent = pairs - 11
    mantissa = high_mul(estimate, _HALF_SQRT_2) << np.maximum(exponent, 0)
    return Multiplier(np.where(value == 1, INT32_MAX, mantissa), np.minimum(exponent, 0))
