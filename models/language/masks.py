"""Writes the masks that say which positions each token may attend to."""

import math

import numpy as np

from ...schema import Array
from .layout import Window

# What a mask holds for a position that is seen, and for one that is hidden. Back ends skip those of -1e9 or less.
_VALUES = {"bool": (True, False), "float32": (0.0, -1e30), "float16": (0.0, -math.inf)}


class CausalMask:
    """A row for each token, and a column for each position. Only what changes is written, as a cache may be long."""

    def __init__(self, rows: Array) -> None:
        self._rows, (self._seen, self._hidden) = rows, _VALUES[rows.dtype.name]
        self._triangle = np.where(np.tri(len(rows), dtype=bool), self._seen, self._hidden).astype(rows.dtype)
        self._start: int | None = None  # of the last feed, unless that was stopped part way

    def feed(self, start: int) -> None:
        rows, before, end = self._rows, self._start, start + len(self._rows)
        self._start = None
        rows[:, before or 0 : start] = self._seen
        rows[:, start:end] = self._triangle
        rows[:, end : None if before is None else before + len(rows)] = self._hidden
        self._start = start


class LocalMask:
    """For layers that see a sliding window, and keep their keys and values in a ring."""

    def __init__(self, rows: Array, window: Window) -> None:
        self._rows, self._window, self._values = rows, window, _VALUES[rows.dtype.name]

    def feed(self, start: int) -> None:
        (length, width), (size, ring) = self._rows.shape, self._window
        own = np.arange(start, start + length)
        # A graph either attends to the ring and then to its own tokens, or first writes those into the ring.
        newest = start - 1 if width > ring else own[-1]
        held = np.concatenate([newest - (newest - np.arange(ring)) % ring, own])[:width]  # each column's position
        is_seen = (held >= np.maximum(own - size + 1, 0)[:, None]) & (held <= own[:, None])
        self._rows[...] = np.where(is_seen, *self._values)
