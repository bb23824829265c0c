"""Figures that describe any output."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ...schema import Array
from ..inputs.pictures import View
from ..labels import Labels
from ..session import Port, Session
from .answers import Summary
from .task import Task, rounded

_MOST_VALUES_LISTED = 16


class Summaries(Task):
    """`choices` are the tasks that the outputs might be for."""

    name = "summary"
    has_classes = is_worth_drawing = False

    def __init__(
        self, session: Session, outputs: Sequence[Port], labels: Labels | None, choices: Sequence[str] = ()
    ) -> None:
        super().__init__(session, outputs, labels)
        self._to_try = " or ".join(f"--task {name}" for name in choices)

    def draw(self, values: Sequence[Array], view: View) -> Image.Image:
        if self._to_try:
            raise ValueError(f"there is nothing to draw, as it is not clear what the outputs mean. Try {self._to_try}.")
        return super().draw(values, view)

    def decode(self, values: Sequence[Array], view: View | None) -> list[Summary]:
        if self._to_try:
            self.session.notes.warn(f"it is not clear what the outputs mean, so this is a summary. Try {self._to_try}.")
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
