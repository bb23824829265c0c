"""The geometry of a window sliding over spatial axes, for convolutions and pooling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...schema import Array, Shape
from ..checks import require


@dataclass(frozen=True)
class WindowAxis:
    """Output i reads inputs i * stride + tap * dilation - before, for each of `taps` taps."""

    size: int  # of the input
    taps: int
    stride: int
    dilation: int
    before: int
    outputs: int

    @classmethod
    def of(cls, size: int, taps: int, stride: int, dilation: int, padding: str) -> "WindowAxis":
        require(
            min(taps, stride, dilation) >= 1, f"window {taps}, stride {stride}, dilation {dilation}: each must be >= 1"
        )
        extent = (taps - 1) * dilation + 1
        outputs = -(-size // stride) if padding == "SAME" else max((size - extent) // stride + 1, 0)
        return cls(size, taps, stride, dilation, max((outputs - 1) * stride + extent - size, 0) // 2, outputs)

    @classmethod
    def pointwise(cls, size: int) -> "WindowAxis":
        """Each output reads only the input at its own position."""
        return cls(size, 1, 1, 1, 0, size)

    @property
    def is_padded(self) -> bool:
        return self.before > 0 or self.after > 0

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        """How far the last window reaches past the input."""
        return max((self.outputs - 1) * self.stride + self.extent - self.before - self.size, 0)


Window = tuple[WindowAxis, ...]
"""One entry for each spatial axis of a [batch, *spatial, channels] tensor."""


def output_shape(window: Window, batch: int, channels: int) -> Shape:
    return (batch, *(axis.outputs for axis in window), channels)


def windows_of(data: Array, window: Sequence[WindowAxis], fill: float = 0) -> Array:
    """Every window of a [batch, *spatial, channels] array, as a [batch, *outputs, channels, *taps] view."""
    if any(axis.before or axis.after for axis in window):
        data = np.pad(data, [(0, 0), *((axis.before, axis.after) for axis in window), (0, 0)], constant_values=fill)
    spatial = tuple(range(1, len(window) + 1))
    views = sliding_window_view(data, tuple(axis.extent for axis in window), spatial)
    starts = (slice(0, axis.outputs * axis.stride, axis.stride) for axis in window)
    taps = (slice(None, None, axis.dilation) for axis in window)
    return np.asarray(views[:, *starts, :, *taps])
