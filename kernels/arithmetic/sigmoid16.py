"""The int16 logistic and tanh: one table of the logistic curve, with linear interpolation. Outputs are Q15."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ...schema import Array
from .fixed_point import round_half_away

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
    return np.asarray(np.where(x >= 0, y + 512, 2**25 - y + 511) >> 10)


def tanh16(values: ArrayLike, multiplier: int = Q12_MULTIPLIER, shift: int = 0) -> Array:
    """As `logistic16`, through tanh(x) = 2 * logistic(2x) - 1."""
    x = _rescaled(values, multiplier, shift)
    y = _interpolate(np.abs(x), fraction_bits=8, ceiling=65535 << 8)
    return np.asarray(np.where(x >= 0, y - 2**23 + 128, 2**23 - y + 127) >> 8)


def _rescaled(values: ArrayLike, multiplier: int, shift: int) -> Array:
    return np.asarray((np.asarray(values, np.int64) * multiplier + (1 << shift >> 1)) >> shift)


def _interpolate(x: Array, fraction_bits: int, ceiling: int) -> Array:
    index, fraction = x >> fraction_bits, x & ((1 << fraction_bits) - 1)
    left, right = CURVE.take(index, mode="clip"), CURVE.take(index + 1, mode="clip")
    return np.where(index >= 255, ceiling, (left << fraction_bits) + fraction * (right - left))
