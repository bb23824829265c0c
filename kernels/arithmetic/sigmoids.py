"""The integer forms of logistic and tanh. There are three, and each rounds differently.

- `logistic16` and `tanh16` are the int16 ops. They interpolate in one table of the logistic curve, and give Q15.
- `logistic8` and `tanh8` are TensorFlow Lite Micro's int8 ops, which use 32-bit fixed point where LiteRT uses a table.
- `logistic_table` and `tanh_table` are for the gates of LiteRT's integer LSTMs. They follow the same steps as the
  functions in transcendental.py, but round each product to 16 bits, and give Q15.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ...schema import Array
from .fixed_point import INT32_MAX, Multiplier, high_mul16, round_half_away, rounding_shift, saturating_shift
from .stand_ins import as_array, entries_at
from .transcendental import exp_of_negative, one_over_one_plus, two_over_one_plus

# LiteRT's table lies one above the rounded curve at these entries.
_RAISED = (
    *(4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40, 41, 43, 44, 45, 46),
    *(49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255),
)
CURVE = round_half_away(65536 / (1 + np.exp(-np.arange(256) / 24))).astype(np.int64)
"""65536 * logistic(j / 24)."""
CURVE[list(_RAISED)] += 1

Q12_MULTIPLIER = 3
"""Brings an input of scale 2**-12 to the curve's own scale, 2**-12 / 3."""

_FRACTION_BITS = 27

ONE = 2**15 - 1
EVERY_INT16 = np.arange(2**16).astype(np.int16).astype(np.int64)
"""All int16 values, ordered so that a table built from them can be indexed by the value, even a negative one."""

_ONE_THIRD, _EXP_OF_MINUS_AN_EIGHTH = 10923, 28918
_EXP_OF_MINUS_POWERS = (25520, 19875, 12055, 4435, 600, 11, 0)  # of 1/4, 1/2, ... 16
_48_OVER_17, _32_OVER_17 = 23130, 15420  # with 13 fraction bits


def input_scaling(scale: float) -> tuple[int, int]:
    """The `multiplier` and `shift` for an input of this scale."""
    multiplier, shift = scale * 4096 * Q12_MULTIPLIER, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    return min(math.trunc(multiplier), 2**31 - 1), shift


def logistic16(values: ArrayLike, multiplier: int = Q12_MULTIPLIER, shift: int = 0) -> Array:
    """By default the input has scale 2**-12. The result is int64."""
    x = _rescaled(values, multiplier, shift)
    y = _interpolate(np.abs(x), fraction_bits=9, ceiling=32767 << 10)
    return as_array(np.where(x >= 0, y + 512, 2**25 - y + 511) >> 10)


def tanh16(values: ArrayLike, multiplier: int = Q12_MULTIPLIER, shift: int = 0) -> Array:
    """As `logistic16`, through tanh(x) = 2 * logistic(2x) - 1."""
    x = _rescaled(values, multiplier, shift)
    y = _interpolate(np.abs(x), fraction_bits=8, ceiling=65535 << 8)
    return as_array(np.where(x >= 0, y - 2**23 + 128, 2**23 - y + 127) >> 8)


def _rescaled(values: ArrayLike, multiplier: int, shift: int) -> Array:
    return as_array((as_array(values, np.int64) * multiplier + (1 << shift >> 1)) >> shift)


def _interpolate(x: Array, fraction_bits: int, ceiling: int) -> Array:
    index, fraction = x >> fraction_bits, x & ((1 << fraction_bits) - 1)
    left, right = entries_at(CURVE, index), entries_at(CURVE, index + 1)
    return np.where(index >= 255, ceiling, (left << fraction_bits) + fraction * (right - left))


def logistic8(steps: Array, scale: float) -> Array:
    """`steps` are the inputs minus their zero point. The output has scale 1/256 and zero point -128."""
    return _saturating(_logistic, steps, scale)


def tanh8(steps: Array, scale: float) -> Array:
    """`steps` are the inputs minus their zero point. The output has scale 1/128 and zero point 0."""
    return _saturating(_tanh, steps, scale)


def _saturating(curve: Callable[[Array], Array], steps: Array, scale: float) -> Array:
    multiplier = Multiplier.of(scale * 2**_FRACTION_BITS)
    radius = int(15 * 2.0 ** (_FRACTION_BITS - int(multiplier.exponent)))
    inside = np.clip(curve(multiplier.apply(steps)), -128, 127)
    return np.select([steps <= -radius, steps >= radius], [-128, 127], inside)


def _logistic(x: Array) -> Array:
    upper = one_over_one_plus(exp_of_negative(-np.abs(x), _FRACTION_BITS))
    return rounding_shift(np.select([x > 0, x < 0], [upper, INT32_MAX - upper], 2**30), 23) - 128


def _tanh(x: Array) -> Array:
    doubled = exp_of_negative(-np.abs(x), _FRACTION_BITS - 1)
    return rounding_shift(np.sign(x) * saturating_shift(two_over_one_plus(doubled) - 2**29, 2), 24)


def saturate16(x: Array) -> Array:
    return as_array(np.minimum(np.maximum(x, -(2**15)), ONE))


def lstm_logistic(x: Array) -> Array:
    """For int16 inputs with 12 fraction bits."""
    upper = saturate16(_two_over_one_plus(_exp_of_minus(np.abs(x), 12)) << 1)
    return np.where(x > 0, upper, np.where(x < 0, ONE - upper, 2**14))


def lstm_tanh(x: Array, fraction_bits: int) -> Array:
    """Through tanh(x) = 2 / (1 + exp(-2x)) - 1."""
    upper = saturate16((_two_over_one_plus(_exp_of_minus(np.abs(x), fraction_bits - 1)) - 2**13) << 2)
    return as_array(np.sign(x) * upper)


@cache
def logistic_table() -> Array:
    return lstm_logistic(EVERY_INT16)


@cache
def tanh_table(fraction_bits: int) -> Array:
    return lstm_tanh(EVERY_INT16, fraction_bits)


def _exp_of_minus(x: Array, fraction_bits: int) -> Array:
    quarters, rest = (x - 1) >> (fraction_bits - 2), (x - 1) & ((1 << (fraction_bits - 2)) - 1)
    offset = 2**12 - ((rest + 1) << (15 - fraction_bits))
    square = high_mul16(offset, offset)
    tail = high_mul16(rounding_shift(high_mul16(square, square), 2) + high_mul16(square, offset), _ONE_THIRD)
    series = saturate16(offset + rounding_shift(tail + square, 1))
    result = saturate16(_EXP_OF_MINUS_AN_EIGHTH + high_mul16(_EXP_OF_MINUS_AN_EIGHTH, series))
    for bit, factor in enumerate(_EXP_OF_MINUS_POWERS):
        result = np.where(quarters >> bit & 1, high_mul16(result, factor), result)
    return np.where(quarters >> len(_EXP_OF_MINUS_POWERS), 0, result)


def _two_over_one_plus(x: Array) -> Array:
    """With 13 fraction bits. Every step stays an int16, so that a compiled formula needs only 32 bits."""
    half_sum = (x + 2**15) >> 1
    estimate = _48_OVER_17 + high_mul16(half_sum, -_32_OVER_17)
    for _ in range(3):
        error = saturate16(2**13 - high_mul16(half_sum, estimate))
        estimate = saturate16(estimate + saturate16(high_mul16(estimate, error) << 2))
    return estimate
