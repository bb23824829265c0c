"""Ops that pool or resize images."""

from typing import Literal, NamedTuple

import numpy as np

from ...schema import Array
from ...system.caching import cached_property
from ...system.records import record
from ..arithmetic.fixed_point import round_half_away
from ..arithmetic.quantization import Bounds
from ..arithmetic.window import Window, cells_inside

PoolKind = Literal["average", "max", "l2"]
INDEX_NUDGE = 0.1  # MediaPipe adds this to float indices, so that truncating them is safe

BilinearForm = Literal["float", "fixed", "rounded", "truncated"]  # the last two are uint8's, in float32
FIXED_BITS = 10  # fraction bits of a position, for int8 and int16
_ONE = 1 << FIXED_BITS


class PoolParameters(NamedTuple):
    kind: PoolKind
    window: Window
    bounds: Bounds

    def cell_counts(self) -> Array:
        """How many cells of each window are inside the image, as [height, width, 1]."""
        return np.outer(*map(cells_inside, self.window))[:, :, None]


class ArgmaxPoolParameters(NamedTuple):
    window: Window
    bounds: Bounds


class UnpoolParameters(NamedTuple):
    window: Window  # The window of the pooling that is undone, so `size` and `outputs` trade places.


class Blend(NamedTuple):
    """Output i is input[low[i]] * (1 - fraction[i]) + input[high[i]] * fraction[i]."""

    low: Array
    high: Array
    fraction: Array  # may lie outside [0, 1] at an edge, where low is high


@record
class ResizeAxis:
    """Where each output of one axis lies in the input. The arrays are made when first read."""

    size: int  # of the input
    outputs: int
    align_corners: bool
    half_pixel_centers: bool

    @property
    def _spans(self) -> tuple[int, int]:
        ends = int(self.align_corners and self.outputs > 1)
        return self.size - ends, self.outputs - ends

    @property
    def _positions(self) -> Array:
        source, target = map(np.float32, self._spans)
        centres = np.arange(self.outputs, dtype=np.float32) + np.float32(0.5 * self.half_pixel_centers)
        return np.asarray(centres * (source / target))

    def _inside(self, indices: Array) -> Array:
        return np.asarray(np.minimum(np.maximum(indices.astype(np.int64), 0), self.size - 1))  # quicker than `clip`

    @cached_property
    def nearest(self) -> Array:
        return self._inside(round_half_away(self._positions) if self.align_corners else np.floor(self._positions))

    @cached_property
    def blend(self) -> Blend:
        """With float32 fractions."""
        positions = self._positions - np.float32(0.5 * self.half_pixel_centers)
        low = self._inside(np.floor(positions))
        return Blend(low, self._inside(np.ceil(positions)), positions - low.astype(np.float32))

    @cached_property
    def fixed_blend(self) -> Blend:
        """With integer fractions of FIXED_BITS."""
        source, target = self._spans
        step = (_ONE * source + target // 2) // target
        positions = np.arange(self.outputs, dtype=np.int64) * step + (step // 2 - _ONE // 2) * self.half_pixel_centers
        low = self._inside(positions // _ONE)
        return Blend(low, self._inside(-(-positions // _ONE)), positions - _ONE * low)


class NearestNeighborParameters(NamedTuple):
    rows: ResizeAxis
    columns: ResizeAxis


class BilinearParameters(NamedTuple):
    rows: ResizeAxis
    columns: ResizeAxis
    form: BilinearForm
