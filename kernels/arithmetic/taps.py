"""Sliding windows without the taps that only ever see padding, so that a huge window or dilation costs nothing."""

from dataclasses import replace

import numpy as np

from ...schema import Array
from .window import Window, WindowAxis, windows_of


def live_taps(axis: WindowAxis) -> range:
    """The run of taps outside of which none meets the input."""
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
