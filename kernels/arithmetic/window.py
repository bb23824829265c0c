"""The geometry of a window that slides over spatial axes, for convolutions and pooling.

A tap is one position in the window. A tap is live if it meets the input at least once. The others read only padding
and are skipped, so that a huge window or dilation costs nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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


def live_taps(axis: WindowAxis) -> range:
    """The smallest range of taps that includes every tap which meets the input."""
    first = -(((axis.outputs - 1) * axis.stride - axis.before) // axis.dilation)
    last = (axis.size - 1 + axis.before) // axis.dilation
    return range(max(first, 0), min(last + 1, axis.taps))


def live_windows(data: Array, window: Window, fill: float = 0) -> tuple[Array, tuple[slice, ...]]:
    """The windows of [batch, *spatial, channels] as a [batch, *outputs, *taps, channels] view, and the taps in it."""
    live = [live_taps(axis) for axis in window]
    kept = tuple(slice(taps.start, taps.start + len(taps)) for taps in live)
    if not all(live):
        shape = (len(data), *(axis.outputs for axis in window), *map(len, live), data.shape[-1])
        return np.empty(shape, data.dtype), kept
    # Each live window starts at this input position, which is in the padding when negative.
    starts = [taps.start * axis.dilation - axis.before for axis, taps in zip(window, live, strict=True)]
    trimmed = [
        replace(axis, size=axis.size - max(start, 0), taps=len(taps), before=max(-start, 0))
        for axis, taps, start in zip(window, live, starts, strict=True)
    ]
    reached = data[:, *(slice(max(start, 0), None) for start in starts)]
    return np.moveaxis(windows_of(reached, trimmed, fill), len(window) + 1, -1), kept


def tap_slices(axis: WindowAxis, tap: int) -> tuple[slice, slice]:
    """The outputs for which this tap is inside the input, and the inputs that it reads for them."""
    offset = tap * axis.dilation - axis.before
    first = max(-(offset // axis.stride), 0)
    count = max(min((axis.size - 1 - offset) // axis.stride + 1, axis.outputs) - first, 0)
    start = first * axis.stride + offset
    return slice(first, first + count), slice(start, start + count * axis.stride, axis.stride)


def cells_inside(axis: WindowAxis) -> Array:
    """For each output of an undilated window, how many of its taps are inside the input."""
    starts = np.arange(axis.outputs) * axis.stride - axis.before
    return np.minimum(starts + axis.taps, axis.size) - np.maximum(starts, 0)
