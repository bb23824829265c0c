"""What a convolution's kernel can do to its sums by itself: scale them, add a number and clamp."""

import math
from typing import NamedTuple

import numpy as np

from ...kernels.arithmetic.fixed_point import INT32_MAX, INT32_MIN, Multiplier, round_half_away
from ...schema import Array
from ..ir.expr import RANGES, Expr
from ..ir.operations import Scaling

# Nearer to one than this, a product that is shifted by only one bit could overflow as the zero point is added.
_LARGEST_MANTISSA_FOR_ONE_BIT = 2**31 - 2**11


class Activation(NamedTuple):
    """The formula clamp(result, low, high) + offset."""

    low: float
    high: float
    offset: int


def activation_of(formula: Expr) -> Activation | None:
    """None if the formula does anything else."""
    if formula.op == "result":
        low, high = formula.range if formula.type == "int32" else (-math.inf, math.inf)
        return Activation(low, high, 0)
    numbers = [arg.value for arg in formula.args[1:] if arg.is_number and not math.isnan(arg.value)]
    if not numbers or len(numbers) != len(formula.args) - 1 or not (inner := activation_of(formula.args[0])):
        return None
    if formula.op == "add" and formula.fits(*RANGES["int16"]):
        return inner._replace(offset=inner.offset + numbers[0])
    bounds = {"clamp": numbers, "max": [numbers[0], math.inf], "min": [-math.inf, numbers[0]]}.get(formula.op)
    if bounds is None:
        return None
    low, high = (min(max(end, bounds[0] - inner.offset), bounds[1] - inner.offset) for end in inner[:2])
    return Activation(low, high, inner.offset)


class Requantization(NamedTuple):
    """The numbers for `requantize` in `kernels/finish.h`. There is one of each for all channels, or one a channel."""

    rounding: str
    multipliers: Array
    shifts: Array


def requantization_of(scaling: Scaling, activation: Activation) -> Requantization | None:
    """None unless `requantize` gives the right byte for every possible sum."""
    if scaling is None or activation.high - activation.low > 255 or abs(activation.offset) > 255:
        return None
    multiplier = scaling if isinstance(scaling, Multiplier) else Multiplier.of(scaling)
    vanishes = multiplier.mantissa.reshape(-1) == 0  # half of any sum, shifted by 32 bits, rounds to zero too
    mantissas = np.where(vanishes, 2**30, multiplier.mantissa.reshape(-1))
    bits = np.where(vanishes, 32, -multiplier.exponent.reshape(-1))
    has_room = (bits > 1) | ((bits == 1) & (mantissas <= _LARGEST_MANTISSA_FOR_ONE_BIT))
    if not np.all(has_room & (mantissas >= 2**30) & (bits <= 32)):
        return None
    if isinstance(scaling, Multiplier):
        rounding = "ROUND_RECTIFIED" if activation.low >= 0 else "ROUND_TWICE"
    else:
        rounding, factors = "ROUND_ONCE", np.reshape(scaling, -1)
        nearest = mantissas.copy()
        for change in (1, -1, 0):  # where the nearest mantissa is wrong for some sum, its neighbour is usually right
            if (is_right := _agrees(factors, mantissas, bits, activation)).all():
                break
            mantissas = np.where(is_right, mantissas, np.clip(nearest + change, 2**30, INT32_MAX))
        else:
            return None
    if np.ptp(mantissas) == 0 and np.ptp(bits) == 0:
        mantissas, bits = mantissas[:1], bits[:1]
    return Requantization(rounding, (2 * mantissas - 2**32).astype(np.int32), (bits - 1).astype(np.uint8))


def _agrees(factors: Array, mantissas: Array, bits: Array, activation: Activation) -> Array:
    """For each channel, whether rounding once in fixed point gives what float64 does.

    Both are monotonic in the sum. So they agree everywhere if they agree around each sum at which the result changes.
    """
    low, high = activation[:2]
    with np.errstate(all="ignore"):
        steps = np.nan_to_num((np.arange(low, high) + 0.5) / factors[:, None]).clip(INT32_MIN, INT32_MAX)
    sums = (steps.astype(np.int64)[..., None] + np.arange(-2, 3)).clip(INT32_MIN, INT32_MAX)
    factors, mantissas, bits = (each[:, None, None] for each in (factors, mantissas, bits))
    ours = ((sums * mantissas >> (30 + bits)) + 1) >> 1
    return np.asarray((ours.clip(low, high) == round_half_away(sums * factors).clip(low, high)).all(axis=(1, 2)))
