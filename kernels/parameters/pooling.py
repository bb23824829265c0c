"""Ops that combine the cells of a sliding window, and their inverse."""

from typing import Literal, NamedTuple

import numpy as np

from ...schema import Array
from ..arithmetic.activation import Bounds
from ..arithmetic.taps import cells_inside
from ..arithmetic.window import Window

PoolKind = Literal["average", "max", "l2"]
INDEX_NUDGE = 0.1  # MediaPipe adds this to float indices, so that truncating them is safe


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
    window: Window  # the pooling's: its `size` is our output, its `outputs` our input
