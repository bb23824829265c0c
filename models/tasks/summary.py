"""Figures that describe any output."""

from collections.abc import Sequence

import numpy as np

from ...schema import Array
from ..inputs.pictures import View
from ..session import Port
from .answers import Summary
from .task import Task, rounded

_MOST_VALUES_LISTED = 16


class Summaries(Task):
    name = "summary"

    def is_likely(self) -> bool:
        return True

    def decode(self, values: Sequence[Array], view: View | None) -> list[Summary]:
        return [summarize(port, array) for port, array in zip(self.outputs, values, strict=True)]


def summarize(port: Port, values: Array) -> Summary:
    """Complex numbers count by their magnitude."""
    flat, about = values.ravel(), (port.name, port.tensor.type, values.shape)
    listed = [_plain(item) for item in flat.tolist()] if flat.size <= _MOST_VALUES_LISTED else None
    if flat.dtype.hasobject or np.isnan(flat).all():
        return Summary(*about, None, None, None, None, listed)
    numbers = (np.abs(flat) if flat.dtype.kind == "c" else flat).astype(float)
    with np.errstate(all="ignore"):
        least, most, mean = (rounded(figure(numbers)) for figure in (np.nanmin, np.nanmax, np.nanmean))
    return Summary(*about, least, most, mean, int(np.nanargmax(numbers)), listed)


def _plain(item: object) -> float | str:
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    return rounded(item) if isinstance(item, float) else item if isinstance(item, int) else str(item)
