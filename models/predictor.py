"""From a user's files to answers: feeds a model, carries its state along, and decodes what comes out."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from ..schema import Array
from ..system.caching import cached_property
from .files import File
from .inputs import Feed, Frame, FrameSet, Input
from .inputs.fitting import to_stored
from .inputs.implied import completed
from .inputs.matching import likely_state
from .inputs.pictures import View
from .inputs.reading import Reader
from .inputs.second_guess import warn_if_presets_differ
from .inputs.text import Tokenizer
from .labels import Labels, packed_labels, read_labels
from .session import Port, Session, real_values
from .tasks import MisfitError, Summaries, Task, choose_task
from .tasks.answers import Class, Finding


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
        """The input picture, with the boxes, mask or keypoints on it, or the picture that the model made."""
        values = [self.outputs[port.name] for port in self._task.outputs]
        return self._task.draw(values, self._view) if self._view else self._task.draw_alone(values)


class Predictor:
    def __init__(self, session: Session, labels: Labels | None = None) -> None:
        session.require_supported()
        session.find_output_shapes()
        self.session, self._given_labels = session, labels
        self._tasks: dict[frozenset[Port], Task] = {}
        self._likely_state = frozenset(likely_state(session.inputs, session.outputs).values())
        self._tokenizer, self._has_checked_guess = Tokenizer(session), False

    @cached_property
    def labels(self) -> Labels | None:
        if self._given_labels is None and (path := self.session.settings.labels) is not None:
            return read_labels(File.read(path))
        return self._given_labels or packed_labels(self.session, self.session.outputs)

    @property
    def usual_task(self) -> Task:
        """That of a model fed through its main input."""
        return self._task(self._likely_state)

    @cached_property
    def reader(self) -> Reader:
        outputs = [port for port in self.session.outputs if port not in self._likely_state]
        task = choose_task(self.session, outputs, labels=None)
        return Reader(self.session, task.resize, task.preset, task.padding, task.takes_earlier_mask)

    def feed(self, inputs: Sequence[Input]) -> Feed:
        return Feed(self.reader, completed(inputs, self.session, self._tokenizer))

    def first_values(self, inputs: Sequence[Input]) -> list[Array]:
        """Stored values for one run, for tools that need no more."""
        return self.first_frames(inputs)[1]

    def first_frames(self, inputs: Sequence[Input]) -> tuple[FrameSet, list[Array]]:
        """The frames of the first run, and the stored values for every input."""
        feed = self.feed(inputs)
        frame_sets = iter(feed)
        first = next(frame_sets)
        if next(frame_sets, None):
            self.session.notes.assume(f"only the first frame is used: {first.main.source}")
        return first, feed.values(first)

    def predict(self, inputs: Sequence[Input]) -> Iterator[Prediction]:
        """Starts from fresh state, and carries it from each frame to the next."""
        session, feed = self.session, self.feed(inputs)
        task = self._task(frozenset(feed.state.values()))
        if session.settings.labels is not None and not task.has_classes:
            session.notes.warn("the labels were not used, as the outputs do not look like classes (--task)")
        state: dict[Port, Array] = {}
        has_memory = session.is_stateful
        for count, frames in enumerate(feed):
            if has_memory and (count == 0 or session.settings.reset):
                session.runtime.reset_variables()
            if task.name == "classes" and frames.main.view and not has_memory and not feed.state:
                self._check_guess_once(task, feed, frames)
            stored = dict(zip(session.outputs, session.run(feed.values(frames, state)), strict=True))
            real = {port: real_values(port.tensor, values) for port, values in stored.items()}
            if not session.settings.reset:
                state = {port: to_stored(real[output], port) for port, output in feed.state.items()}
                if count == 1 and (has_memory or state):
                    session.notes.assume("the model's state carries over from frame to frame (--reset clears it)")
            self._warn_of_nan(real)
            for source, outputs in _by_sample(frames.main, real):
                used, found = self._decode(task, [outputs[port.name] for port in task.outputs], frames.main.view)
                yield Prediction(source, used.name, found, outputs, used, frames.main.view)

    def _decode(self, task: Task, values: list[Array], view: View | None) -> tuple[Task, Sequence[Finding]]:
        """Where the values contradict a task that the user did not ask for, they get a summary."""
        try:
            return task, task.decode(values, view)
        except MisfitError as error:
            if self.session.settings.task:
                raise
            self.session.notes.warn(f"this is only a summary: {error}")
        summaries = Summaries(self.session, task.outputs, self.labels)
        return summaries, summaries.decode(values, view)

    def _check_guess_once(self, task: Task, feed: Feed, frames: FrameSet) -> None:
        port = next(port for port, frame in frames.by_port.items() if frame is frames.main)

        def top_class(values: Array) -> tuple[int, str]:
            others = FrameSet({**frames.by_port, port: replace(frames.main, values=values)})
            stored = self.session.run(feed.values(others))[0]
            scores = real_values(task.outputs[0].tensor, stored)[: 1 if stored.ndim > 1 else None]
            best = task.decode([scores], None)[0]
            assert isinstance(best, Class)
            return best.number, f"{best.label or f'#{best.number}'} {best.score:.3g}"

        if not self._has_checked_guess:
            self._has_checked_guess = True
            with suppress(MisfitError):
                warn_if_presets_differ(self.session, port, frames.main.values, task.preset, top_class)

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
