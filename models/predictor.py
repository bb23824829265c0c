"""From a user's files to answers: feeds a model, carries its state along, and decodes what comes out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from PIL import Image

from ..schema import Array
from .files import File
from .inputs import Feed, Frame, Input
from .inputs.fitting import to_stored
from .inputs.matching import likely_state
from .inputs.pictures import View
from .inputs.reading import Reader
from .labels import Labels, packed_labels, read_labels
from .session import Port, Session, real_values
from .tasks import Task, choose_task
from .tasks.answers import Finding


@dataclass(frozen=True)
class Prediction:
    """The answer for one picture, row or window of sound."""

    source: str
    task: str
    found: Sequence[Finding]
    outputs: dict[str, Array] = field(repr=False)  # real numbers, by name
    _task: Task = field(repr=False)
    _view: View | None = field(repr=False)

    def draw(self) -> Image.Image:
        """The input picture, with the boxes, mask or keypoints on it."""
        if self._view is None:
            raise ValueError("there is nothing to draw on, as the input is not a picture")
        return self._task.draw([self.outputs[port.name] for port in self._task.outputs], self._view)


class Predictor:
    def __init__(self, session: Session, labels: Labels | None = None) -> None:
        session.require_supported()
        self.session, self._given_labels = session, labels
        self._tasks: dict[frozenset[Port], Task] = {}
        state = likely_state(session.inputs, session.outputs).values()
        usual = choose_task(session, [port for port in session.outputs if port not in state], None)
        self.reader = Reader(session, usual.resize, usual.preset)

    @cached_property
    def labels(self) -> Labels | None:
        if self._given_labels is None and (path := self.session.settings.labels) is not None:
            return read_labels(File.read(path))
        return self._given_labels or packed_labels(self.session, self.session.outputs)

    def feed(self, inputs: Sequence[Input]) -> Feed:
        return Feed(self.reader, inputs)

    def first_values(self, inputs: Sequence[Input]) -> list[Array]:
        """Stored values for one run, for tools that need no more."""
        feed = self.feed(inputs)
        frame_sets = iter(feed)
        first = next(frame_sets)
        if next(frame_sets, None):
            self.session.notes.assume(f"only the first frame is used: {first.main.source}")
        return feed.values(first)

    def predict(self, inputs: Sequence[Input]) -> Iterator[Prediction]:
        """Starts from fresh state, and carries it from each frame to the next."""
        session, feed = self.session, self.feed(inputs)
        task = self._task(frozenset(feed.state.values()))
        if session.settings.labels is not None and task.name in ("summary", "pose"):
            session.notes.warn("the labels were not used, as the outputs do not look like classes (--task)")
        state: dict[Port, Array] = {}
        has_memory = session.is_stateful
        for count, frames in enumerate(feed):
            if has_memory and (count == 0 or session.settings.reset):
                session.runtime.reset_variables()
            stored = dict(zip(session.outputs, session.run(feed.values(frames, state)), strict=True))
            real = {port: real_values(port.tensor, values) for port, values in stored.items()}
            if not session.settings.reset:
                state = {port: to_stored(real[output], port) for port, output in feed.state.items()}
                if count == 1 and (has_memory or state):
                    session.notes.assume("the model's state carries over from frame to frame (--reset clears it)")
            self._warn_of_nan(real)
            for source, outputs in _by_sample(frames.main, real):
                found = task.decode([outputs[port.name] for port in task.outputs], frames.main.view)
                yield Prediction(source, task.name, found, outputs, task, frames.main.view)

    def _task(self, state: frozenset[Port]) -> Task:
        if state not in self._tasks:
            outputs = [port for port in self.session.outputs if port not in state]
            self._tasks[state] = choose_task(self.session, outputs, self.labels)
        return self._tasks[state]

    def _warn_of_nan(self, outputs: dict[Port, Array]) -> None:
        for port, values in outputs.items():
            if values.dtype.kind in "fc" and np.isnan(values).any():
                self.session.notes.warn(f"output {port.name!r} holds NaN: check the input's values, type and scaling")


def _by_sample(frame: Frame, outputs: dict[Port, Array]) -> Iterator[tuple[str, dict[str, Array]]]:
    """Splits a batch, if every output has a row for each sample. A picture's batch holds only copies of it."""
    rows = len(frame.values) if frame.view and frame.values.ndim == 4 else frame.samples
    if rows < 2 or any(values.shape[:1] != (rows,) for values in outputs.values()):
        yield frame.source, {port.name: values for port, values in outputs.items()}
        return
    for row in range(frame.samples):
        source = f"{frame.source}, row {row + 1}" if frame.samples > 1 else frame.source
        yield source, {port.name: values[row : row + 1] for port, values in outputs.items()}
