"""Exact integer matrix products through BLAS, and hybrid products, which first quantize their float inputs.

A float holds every integer up to a limit. If the magnitudes of a sum's terms add up to no more than that limit, each
partial sum is exact, in whatever order BLAS adds them.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ...schema import Array
from ..tensor import Tensor
from .fixed_point import round_half_away

_T = TypeVar("_T")
_MAX_CACHED_VALUES = 2**20  # a larger matrix is converted a chunk at a time, at each product
_CHUNK = 2**17  # values; a chunk stays in cache between its conversion and its use


def exact_type(largest_sum: float) -> np.dtype[Any]:
    """The quickest type that holds every integer up to this magnitude."""
    return np.dtype(np.float32 if largest_sum <= 2**24 else np.float64 if largest_sum <= 2**53 else np.int64)


def largest_distance(dtype: np.dtype[Any], zero_point: ArrayLike = 0) -> int:
    """The most that a value of this integer type can differ from the zero point, or from any of several."""
    limits, zero_points = np.iinfo(dtype), np.asarray(zero_point)
    return max(int(limits.max) - int(zero_points.min()), int(zero_points.max()) - int(limits.min))


def unit_chunks(weights: Array) -> Iterator[slice]:
    """Splits the units of [..., units, depth] weights into runs that are small enough to convert."""
    *batch, units, depth = weights.shape
    step = max(_CHUNK // max(math.prod(batch) * depth, 1), 16)
    return (slice(start, start + step) for start in range(0, units, step))


class IntegerMatrix:
    """Integer weights [..., units, depth], minus their zero point, for inputs no larger than `largest_input`."""

    def __init__(self, weights: Array, largest_input: int = 255, zero_point: int = 0) -> None:
        self.weights = weights
        self.zero_point = zero_point
        self.dtype = exact_type(largest_input * largest_distance(weights.dtype, zero_point) * weights.shape[-1])
        if self.dtype != np.float32:  # real weights are far from the worst case
            rows = (np.abs(self._centered(units)).sum(axis=-1).max(initial=0) for units in unit_chunks(weights))
            self.dtype = exact_type(largest_input * int(max(rows, default=0)))
        self._kept = self._centered(slice(None)) if weights.size <= _MAX_CACHED_VALUES else None

    @property
    def values(self) -> Array:
        """All the weights in `self.dtype`, for sums that are no plain matrix product."""
        return self._centered(slice(None)) if self._kept is None else self._kept

    def product(self, rows: Array) -> Array:
        """[..., rows, depth] whole numbers of any type, times the weights: [..., rows, units] in `self.dtype`."""
        rows = rows.astype(self.dtype, copy=False)
        if self._kept is not None:
            return np.asarray(rows @ self._kept.mT)
        return np.concatenate([rows @ self._centered(units).mT for units in unit_chunks(self.weights)], axis=-1)

    def _centered(self, units: slice) -> Array:
        values = self.weights[..., units, :].astype(self.dtype)
        if self.zero_point:
            values -= self.zero_point
        return values


class FloatMatrix:
    """Float weights [..., units, depth], with the methods of `IntegerMatrix`. They are used in place if they can be."""

    def __init__(self, weights: Array, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.values = weights.astype(dtype, copy=False)

    def product(self, rows: Array) -> Array:
        return np.asarray(rows @ self.values.mT)


Matrix = IntegerMatrix | FloatMatrix


class Derived(Generic[_T]):
    """A value computed from a tensor. It is computed once if the tensor is constant, and at each use otherwise."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._key = tensor, object()

    def get(self, compute: Callable[[Array], _T]) -> _T:
        """`compute` is not kept: it may be a method of this object's owner, and that would make a cycle."""
        values = self._tensor.array
        if not self._tensor.is_constant:
            return compute(values)
        if self._key not in self._tensor.derived:
            self._tensor.derived[self._key] = compute(values)
        kept: _T = self._tensor.derived[self._key]
        return kept


class QuantizedRows(NamedTuple):
    """Rows along the last axis, each with its own scale: real = scale * step."""

    steps: Array  # whole numbers in float32, with the zero point taken off; at most 255 in magnitude
    scales: Array  # float32 [..., 1]


def quantize_rows(rows: Array, asymmetric: bool, ignores_nan: bool = False) -> QuantizedRows:
    """Spreads each float32 row over the range of int8. A row with NaN or infinity gets a scale of NaN.

    With `ignores_nan`, the other values decide the scale, and a NaN becomes the lowest step, as in LiteRT. That suits
    an image, most of whose outputs never read that pixel.
    """
    ends = (np.fmin, np.fmax) if ignores_nan else (np.minimum, np.maximum)
    low, high = (end.reduce(rows, axis=-1, keepdims=True, initial=0) for end in ends)
    steps, scales = _asymmetric(rows, low, high) if asymmetric else _symmetric(rows, np.maximum(-low, high))
    return QuantizedRows(steps, np.where(scales < np.inf, scales, np.float32(np.nan)))


def hybrid_product(rows: QuantizedRows, matrix: IntegerMatrix, weight_scales: ArrayLike) -> Array:
    """The real product, float32 [..., units]. The weights have one scale, or one for each unit."""
    sums = matrix.product(rows.steps).astype(np.float32, copy=False)
    return np.asarray(sums * (rows.scales * np.asarray(weight_scales, np.float32)))


def _symmetric(rows: Array, largest: Array) -> QuantizedRows:
    largest[largest == 0] = 127  # a row of zeros has scale 1
    return QuantizedRows(_nearest(rows * (np.float32(127) / largest), -127, 127), largest / np.float32(127))


def _asymmetric(rows: Array, low: Array, high: Array) -> QuantizedRows:
    wide_scales = np.where(low == high, 1, (high - low).astype(np.float64) / 255)
    below, above = low / wide_scales, high / wide_scales
    # The zero point comes from whichever end gives it with less rounding error.
    zero_points = _nearest(np.where(128 - below < 127 + above, -128 - below, 127 - above), -128, 127)
    zero_points, scales = zero_points.astype(np.float32), wide_scales.astype(np.float32)
    return QuantizedRows(_nearest(rows * (np.float32(1) / scales), -128 - zero_points, 127 - zero_points), scales)


def _nearest(values: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """fmax and fmin drop the NaN that 0 * infinity gives in a row too small to have a scale."""
    return round_half_away(np.fmin(np.fmax(values, low), high))
