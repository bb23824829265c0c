"""Hybrid (dynamic-range) arithmetic: float inputs are quantized as they arrive, to meet integer weights."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...schema import Array
from .fixed_point import round_half_away
from .products import IntegerMatrix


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
