"""The logistic and tanh of LiteRT's integer LSTMs, computed wholly in 16-bit fixed point. Results are Q15.

They take the steps of the 32-bit functions in transcendental.py, with each product rounded to 16 bits.
"""

from functools import cache

import numpy as np

from ...schema import Array
from .fixed_point import high_mul16, rounding_shift

ONE = 2**15 - 1
EVERY_INT16 = np.arange(2**16).astype(np.int16).astype(np.int64)
"""In an order that lets a table built on it be indexed by the value itself, negative or not."""

_ONE_THIRD, _EXP_OF_MINUS_AN_EIGHTH = 10923, 28918
_EXP_OF_MINUS_POWERS = (25520, 19875, 12055, 4435, 600, 11, 0)  # of 1/4, 1/2, ... 16
_48_OVER_17, _32_OVER_17 = 23130, 15420  # with 13 fraction bits


def saturate16(x: Array) -> Array:
    return np.asarray(np.minimum(np.maximum(x, -(2**15)), ONE))


@cache
def logistic_table() -> Array:
    """For inputs with 12 fraction bits."""
    upper = saturate16(_two_over_one_plus(_exp_of_minus(np.abs(EVERY_INT16), 12)) << 1)
    return np.select([EVERY_INT16 > 0, EVERY_INT16 < 0], [upper, ONE - upper], 2**14)


@cache
def tanh_table(fraction_bits: int) -> Array:
    """Through tanh(x) = 2 / (1 + exp(-2x)) - 1."""
    upper = saturate16((_two_over_one_plus(_exp_of_minus(np.abs(EVERY_INT16), fraction_bits - 1)) - 2**13) << 2)
    return np.asarray(np.sign(EVERY_INT16) * upper)


def _exp_of_minus(x: Array, fraction_bits: int) -> Array:
    quarters, rest = np.divmod(x - 1, 1 << (fraction_bits - 2))
    offset = 2**12 - ((rest + 1) << (15 - fraction_bits))
    square = high_mul16(offset, offset)
    tail = high_mul16(rounding_shift(high_mul16(square, square), 2) + high_mul16(square, offset), _ONE_THIRD)
    series = offset + rounding_shift(tail + square, 1)
    result = saturate16(_EXP_OF_MINUS_AN_EIGHTH + high_mul16(_EXP_OF_MINUS_AN_EIGHTH, series))
    for bit, factor in enumerate(_EXP_OF_MINUS_POWERS):
        result = np.where(quarters >> bit & 1, high_mul16(result, factor), result)
    return np.where(quarters >> len(_EXP_OF_MINUS_POWERS), 0, result)


def _two_over_one_plus(x: Array) -> Array:
    """With 13 fraction bits."""
    half_sum = (x + 2**15) >> 1
    estimate = _48_OVER_17 + high_mul16(half_sum, -_32_OVER_17)
    for _ in range(3):
        estimate = estimate + saturate16(high_mul16(estimate, 2**13 - high_mul16(half_sum, estimate)) << 2)
    return estimate
