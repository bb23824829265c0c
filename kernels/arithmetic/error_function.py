"""erf and erfc for arrays, which NumPy lacks: the standard library's values on a grid, and Taylor series between."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from ...schema import Array

_POINTS_PER_UNIT = 512
_LIMIT = 11  # past it, erfc is 0 or 2 to within 1e-53


def erf(x: Array) -> Array:
    """In float64, good to about 1e-13."""
    at_grid_point, rise = _from_nearest_point(math.erf, x)
    return np.asarray(at_grid_point + rise)


def erfc(x: Array) -> Array:
    """1 - erf(x), without losing the small values."""
    at_grid_point, rise = _from_nearest_point(math.erfc, x)
    return np.asarray(at_grid_point - rise)


@cache
def _on_grid(function: Callable[[float], float]) -> Array:
    last = _LIMIT * _POINTS_PER_UNIT
    return np.array([function(k / _POINTS_PER_UNIT) for k in range(-last, last + 1)])


def _from_nearest_point(function: Callable[[float], float], x: Array) -> tuple[Array, Array]:
    """The function at the nearest grid point, and how much erf rises from there to x."""
    limited = np.clip(np.asarray(x, np.float64), -_LIMIT, _LIMIT)
    nearest = np.rint(np.nan_to_num(limited) * _POINTS_PER_UNIT)
    point = nearest / _POINTS_PER_UNIT
    step, square = limited - point, point * point
    slope = 2 / math.sqrt(math.pi) * np.exp(-square)
    rise = slope * step * (1 - step * (point - step * (2 * square - 1) / 3))
    return _on_grid(function).take(nearest.astype(np.intp) + _LIMIT * _POINTS_PER_UNIT), rise
