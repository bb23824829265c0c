"""exp(x) and 1 / (1 + x) in fixed point, to LiteRT's bits. Values are int32 numbers held in int64 arrays."""

import numpy as np
from numpy.typing import ArrayLike

from ...schema import Array
from .fixed_point import INT32_MAX, high_mul, rounding_shift, saturating_shift

_ONE_THIRD = 715827883  # with 31 fraction bits, as are the next two
_EXP_OF_MINUS_AN_EIGHTH = 1895147668
_EXP_OF_MINUS_POWERS = (1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242)  # of 1/4, 1/2, ... 16
_48_OVER_17, _32_OVER_17 = 1515870810, 1010580540  # with 29 fraction bits


def exp_of_negative(x: ArrayLike, fraction_bits: int) -> Array:
    """exp(x) with 31 fraction bits, for x <= 0 with `fraction_bits`."""
    value = np.asarray(x, np.int64)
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
    half_sum = (np.asarray(x, np.int64) + 2**31) >> 1
    estimate = _48_OVER_17 + high_mul(half_sum, -_32_OVER_17)
    for _ in range(3):
        estimate = estimate + saturating_shift(high_mul(estimate, 2**29 - high_mul(half_sum, estimate)), 2)
    return estimate


def one_over_one_plus(x: ArrayLike) -> Array:
    """1 / (1 + x) for 0 <= x < 1, both with 31 fraction bits."""
    return saturating_shift(two_over_one_plus(x), 1)


def bit_length(x: ArrayLike) -> Array:
    """How many bits each integer in [0, 2**53) needs."""
    return np.asarray(np.frexp(np.asarray(x, np.float64))[1], np.int64)
