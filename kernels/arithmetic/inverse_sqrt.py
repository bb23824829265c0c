"""1 / sqrt(x) in fixed point, to LiteRT's bits."""

import numpy as np

from ...schema import Array
from .fixed_point import INT32_MAX, Multiplier, high_mul, rounding_shift, saturating_shift
from .transcendental import bit_length

_HALF_SQRT_2 = 1518500250  # with 31 fraction bits


def inverse_sqrt(values: Array) -> Multiplier:
    """One multiplier for each int32 value. Values under 1 count as 1."""
    value = np.clip(values, 1, INT32_MAX)
    pairs = (31 - bit_length(value)) // 2 - 1  # of bits, to bring the value into [2**27, 2**29)
    half = rounding_shift((value << (2 * pairs + 2)) >> 3, 1)
    estimate = np.full_like(half, 2**28)  # 1, with 28 fraction bits
    for _ in range(5):  # Newton's method: x = 1.5 x - value / 2 * x**3
        cube = saturating_shift(high_mul(high_mul(estimate, estimate), estimate), 6)
        estimate = saturating_shift(high_mul(3 * 2**27, estimate) - high_mul(half, cube), 3)
    exponent = pairs - 11
    mantissa = high_mul(estimate, _HALF_SQRT_2) << np.maximum(exponent, 0)
    return Multiplier(np.where(value == 1, INT32_MAX, mantissa), np.minimum(exponent, 0))
