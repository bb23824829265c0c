"""The range and histogram of a tensor's real values, over one turn of its graph or several."""

from typing import Any, NamedTuple

import numpy as np

from ...kernels import Tensor
from ...models.session import real_values
from ...schema import Array
from .clamping import Clamped

_BINS = 32


class _Histogram(NamedTuple):
    low: float
    high: float
    counts: Array


class Ranges:
    def __init__(self) -> None:
        self._histograms: list[_Histogram] = []
        self._clamped: list[Clamped | None] = []  # each share times its number of values
        self._size = self._not_finite = 0

    def add(self, tensor: Tensor, clamped: Clamped | None = None) -> None:
        """What the tensor holds now."""
        if tensor.dtype.kind in "Oc" or not tensor.size or tensor.array.shape != tensor.shape:
            return
        real = real_values(tensor, tensor.array).astype(np.float64)
        finite = real[np.isfinite(real)]
        self._size, self._not_finite = self._size + real.size, self._not_finite + real.size - finite.size
        self._clamped.append(clamped and Clamped(clamped.low * real.size, clamped.high * real.size))
        if finite.size:
            low, high = float(finite.min()), float(finite.max())
            self._histograms.append(_Histogram(low, high, np.bincount(_bins(finite, low, high), minlength=_BINS)))

    def facts(self) -> dict[str, Any]:
        found: dict[str, Any] = {"notFinite": self._not_finite}
        if self._histograms:
            low, high = min(each.low for each in self._histograms), max(each.high for each in self._histograms)
            counts, centres = np.zeros(_BINS, int), (np.arange(_BINS) + 0.5) / _BINS
            for each in self._histograms:
                np.add.at(counts, _bins(each.low * (1 - centres) + each.high * centres, low, high), each.counts)
            found |= {"min": low, "max": high, "histogram": counts.tolist()}
        known = [each for each in self._clamped if each is not None]
        if known and len(known) == len(self._clamped):
            found |= {
                "clippedLow": sum(each.low for each in known) / self._size,
                "clippedHigh": sum(each.high for each in known) / self._size,
            }
        return found


def _bins(values: Array, low: float, high: float) -> Array:
    """Halves cannot overflow when subtracted."""
    return np.asarray(((values / 2 - low / 2) / (high / 2 - low / 2 or 1) * _BINS).astype(int).clip(0, _BINS - 1))
