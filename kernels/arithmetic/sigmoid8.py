"""TensorFlow Lite Micro's int8 logistic and tanh, which use fixed-point arithmetic where LiteRT uses a table."""

from collections.abc import Callable

import numpy as np

from ...schema import Array
from .fixed_point import INT32_MAX, Multiplier, rounding_shift, saturating_shift
from .transcendental import exp_of_negative, one_over_one_plus, two_over_one_plus

_FRACTION_BITS = 27


def logistic8(steps: Array, scale: float) -> Array:
    """For inputs less their zero point. The output has scale 1/256 and zero point -128."""
    return _saturating(_logistic, steps, scale)


def tanh8(steps: Array, scale: float) -> Array:
    """For inputs less their zero point. The output has scale 1/128 and zero point 0."""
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
