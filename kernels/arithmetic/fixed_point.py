"""Multiplying integers by real numbers the way LiteRT does. Values are int32 numbers held in int64 arrays."""

import numpy as np
from numpy.typing import ArrayLike

from ...schema import Array
from ...system.records import record
from .stand_ins import as_array

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def round_half_away(x: ArrayLike) -> Array:
    """C's round(), in the type of `x`. NumPy's own rounds halves to even."""
    whole = np.trunc(x)
    return as_array(whole + np.trunc((x - whole) * 2))


def wrap32(x: ArrayLike) -> Array:
    """What an int32 register would hold."""
    return as_array(x).astype(np.int32).astype(np.int64)


def high_mul(a: ArrayLike, b: ArrayLike) -> Array:
    """The product of two Q31 numbers, with ties rounded up."""
    return as_array(np.minimum((np.multiply(a, b, dtype=np.int64) + 2**30) >> 31, INT32_MAX))


def high_mul16(a: ArrayLike, b: ArrayLike) -> Array:
    """The product of two Q15 numbers, with ties rounded up."""
    return as_array(np.minimum((np.multiply(a, b, dtype=np.int64) + 2**14) >> 15, 2**15 - 1))


def rounding_shift(x: ArrayLike, bits: ArrayLike) -> Array:
    """x / 2**bits, with ties rounded away from zero."""
    value, count = as_array(x, np.int64), as_array(bits, np.int64)
    return as_array((value + ((1 << count) >> 1) - ((value < 0) & (count > 0))) >> count)


def saturating_shift(x: ArrayLike, bits: ArrayLike) -> Array:
    """x * 2**bits, kept inside int32."""
    return as_array(np.clip(as_array(x, np.int64) << as_array(bits, np.int64), INT32_MIN, INT32_MAX))


@record
class Multiplier:
    """A real number, or one for each channel of the last axis, as mantissa * 2**(exponent - 31)."""

    mantissa: Array  # int64
    exponent: Array  # int64

    @classmethod
    def of(cls, real: ArrayLike) -> "Multiplier":
        fraction, exponent = np.frexp(as_array(real, np.float64))
        mantissa = round_half_away(fraction * 2**31).astype(np.int64)
        overflows = mantissa == 2**31
        exponent = exponent.astype(np.int64) + overflows
        vanishes = exponent < -31
        return cls(np.where(vanishes, 0, mantissa >> overflows), np.where(vanishes, 0, exponent))

    @property
    def mantissa16(self) -> Array:
        """The mantissa cut to 15 bits."""
        return as_array(np.minimum((self.mantissa + 2**15) >> 16, 2**15 - 1))

    @property
    def real(self) -> Array:
        """The number itself, which float64 holds exactly."""
        return as_array(self.mantissa * 2.0 ** (self.exponent - 31))

    def apply(self, x: ArrayLike, *, ties_up: bool = False) -> Array:
        """Scales int32 values. This rounds twice: after the product, and after the shift.

        The shift rounds ties away from zero; with `ties_up`, as LiteRT's fast matrix product does.
        """
        left, right = np.maximum(self.exponent, 0), np.maximum(-self.exponent, 0)
        product = high_mul(wrap32(as_array(x, np.int64) << left) if left.any() else x, self.mantissa)
        return as_array((product + (1 << right >> 1)) >> right) if ties_up else rounding_shift(product, right)

    def apply_wide(self, x: ArrayLike) -> Array:
        """Scales int64 accumulators, with one rounding and a 15-bit mantissa."""
        bits = 15 - self.exponent
        return as_array((as_array(x, np.int64) * self.mantissa16 + (1 << (bits - 1))) >> bits)
