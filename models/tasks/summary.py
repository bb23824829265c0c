"""Figures that describe any output."""

from collections.abc import Sequence

import numpy as np

from ...schema import Array
from ..inputs.pictures import View
from ..labels import Labels
from ..session import Port, Session
from .answers import Summary
from .task import Task, rounded

MOST_VALUES_LISTED = 16
_FEWEST_LOGITS = 10


class Summaries(Task):
    """`choices` are the tasks that the outputs might be for."""

    name = "summary"
    has_classes = is_worth_drawing = False

    def __init__(
        self, session: Session, outputs: Sequence[Port], labels: Labels | None, choices: Sequence[str] = ()
    ) -> None:
        super().__init__(session, outputs, labels)
        self.to_try = " or ".join(f"--task {name}" for name in choices)
        # A few numbers that are computed from other numbers are mostly a regression, which needs no warning.
        self.is_doubtful = bool(choices) and (self.layout is not None or outputs[0].tensor.size >= _FEWEST_LOGITS)

    def made_picture(self, values: Sequence[Array], view: View | None) -> None:
        if self.to_try:
            raise ValueError(f"there is nothing to draw, as it is not clear what the outputs mean. Try {self.to_try}.")
        raise ValueError("the task is summary, so there is nothing to draw. Save the arrays as .npz instead.")

    def decode_many(self, values: Sequence[Array], views: Sequence[View | None]) -> Sequence[Sequence[Summary]]:
        if self.is_doubtful:
            self.session.notes.warn(f"it is not clear what the outputs mean, so this is a summary. Try {self.to_try}.")
        by_output = [summarize(port, each, self.settings.top) for port, each in zip(self.outputs, values, strict=True)]
        return [[summaries[k] for summaries in by_output] for k in range(len(views))]


@np.errstate(all="ignore")
def summarize(port: Port, frames: Array, top: int = 5) -> list[Summary]:
    """A summary for each frame along the first axis. Complex numbers count by their magnitude."""
    flat, about = frames.reshape(len(frames), -1), (port.name, port.tensor.type, frames.shape[1:])
    count, size = flat.shape
    listed = [list(map(_plain, row)) for row in flat.tolist()] if size <= MOST_VALUES_LISTED else [None] * count
    if flat.dtype.hasobject or not size:
        return [Summary(*about, None, None, None, None, row, None) for row in listed]
    numbers = (np.abs(flat) if flat.dtype.kind == "c" else flat).astype(float)
    is_number = ~np.isnan(numbers)
    least, most = np.fmin.reduce(numbers, axis=1), np.fmax.reduce(numbers, axis=1)
    mean = numbers.sum(axis=1, where=is_number) / is_number.sum(axis=1)
    is_long_vector = size > MOST_VALUES_LISTED and size == max(frames.shape[1:])
    largest = np.argsort(-numbers, axis=1, kind="stable")[:, :top].tolist() if is_long_vector else [None] * count
    figures = (each.tolist() for each in (least, most, mean, (numbers == most[:, None]).argmax(axis=1)))
    return [
        Summary(*about, rounded(low), rounded(high), rounded(middle), position, row, best)
        if low == low  # it is NaN only if all the values are
        else Summary(*about, None, None, None, None, row, None)
        for low, high, middle, position, row, best in zip(*figures, listed, largest, strict=True)
    ]


def _plain(item: object) -> float | str:
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    return rounded(item) if isinstance(item, float) else item if isinstance(item, int) else str(item)
