"""Streams a user's files through a model: it reads a block of frames, runs them, and hands on their answers."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from ..schema import Array
from ..system.records import record
from .description import Description, describe
from .files import File
from .inputs import Input
from .inputs.blocks import BLOCK_BYTES
from .inputs.feed import Blocks, Progress, lined_up, main_block, random_blocks, read_blocks, with_rate
from .inputs.fitting import converted, zeros
from .inputs.kinds import Kind
from .inputs.pictures import View
from .inputs.reading import Reader
from .inputs.sources import Matcher, Source
from .labels import Labels
from .session import Port, Session, real_values
from .settings import Preset
from .tasks import MisfitError, Summaries, Task
from .tasks.answers import Finding
from .tasks.drawing import Canvas
from .tasks.vectors import Embeddings

if TYPE_CHECKING:
    from PIL.Image import Image

_LONGEST_RUN = 0.05  # seconds; blocks stop growing there, so that a slow model's answers still come as they are made


@dataclass(frozen=True)
class Prediction:
    """The answer for one picture, row or window of sound."""

    source: str
    task: str
    found: Sequence[Finding]
    outputs: dict[str, Array] = field(repr=False)  # real numbers, by name
    _task: Task = field(repr=False)
    _view: View | None = field(repr=False)

    def draw(self) -> "Image":
        """The input picture with the boxes, mask or keypoints on it, or the picture that the model made."""
        from PIL import Image

        task, view, values = self._task, self._view, [self.outputs[port.name] for port in self._task.outputs]
        if (pixels := task.made_picture(values, view)) is not None:
            return Image.fromarray(pixels)
        if view is None or view.still is None:
            raise ValueError("there is nothing to draw on, as the input is not a picture")
        picture = view.still().picture()
        task.draw(Canvas(picture), self.found, values, view)
        return picture


@record
class Answers:
    """The outputs for a block of frames. They are decoded only when `predictions` is called."""

    sources: Sequence[str]
    outputs: dict[str, Array]  # real numbers by name, with a first axis that counts the frames
    task: Task
    views: Sequence[View]
    embeddings: list[tuple[str, Array]]  # the first ones of the whole run, which later ones are compared with
    most_found: int | None = None

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, frames: slice) -> "Answers":
        outputs = {name: values[frames] for name, values in self.outputs.items()}
        return replace(self, sources=self.sources[frames], outputs=outputs, views=self.views[frames])

    def predictions(self) -> Iterator[Prediction]:
        """If the values contradict a task that the user did not ask for, they get a summary."""
        task, values = self.task, [self.outputs[port.name] for port in self.task.outputs]
        views: Sequence[View | None] = self.views or [None] * len(self)
        try:
            found = task.decode_many(values, views)
        except MisfitError as error:
            if task.settings.task:
                raise
            if len(self) > 1:
                yield from chain.from_iterable(self[k : k + 1].predictions() for k in range(len(self)))
                return
            task.session.notes.warn(f"this is only a summary: {error}")
            task = Summaries(task.session, task.outputs, None)
            found = task.decode_many(values, views)
        for k, source in enumerate(self.sources):
            outputs = {name: stacked[k, ...] for name, stacked in self.outputs.items()}
            own = task.compared(source, values[0][k], self.embeddings) if isinstance(task, Embeddings) else found[k]
            yield Prediction(source, task.name, own[: self.most_found], outputs, task, views[k])


@record
class Feed:
    """The user's inputs, matched to the model's. Nothing has been read from them yet."""

    description: Description
    sources: Mapping[Port, Sequence[Source]]
    kinds: Mapping[Port, Mapping[Kind, File | None]]  # the kinds of source that each input gets, with a file of each


class Predictor:
    def __init__(self, session: Session, labels: Labels | None = None, preset: Preset | None = None) -> None:
        """`labels` stand in for --labels. `preset` is used where nothing says how pixels are scaled."""
        session.require_supported()
        self.session, self.labels = session, labels
        # Descriptions and readers are kept, since a worker reads many files in the same way.
        self._describe, self._reader = cache(partial(describe, session, labels, preset)), cache(Reader)
        self.description = self._describe(frozenset())

    def feed(self, inputs: Sequence[Input]) -> Feed:
        """Matches the user's inputs to the model's."""
        state = {port: form.state for port, form in self.description.inputs.items() if form.state}
        matcher = Matcher(self.session, self.description.tokenizer, state)
        sources = matcher.sources(inputs)
        description = self._describe(frozenset(state).intersection(sources))
        kinds = {port: matcher.kinds(port, own) for port, own in sources.items()}
        for port, form in description.inputs.items():
            if form.sound and form.sound.rate_input in sources and "sound" in kinds.get(port, {}):
                told = replace(form, sound=form.sound.told(sources[form.sound.rate_input][0]))
                description = replace(description, inputs={**description.inputs, port: told})
        return Feed(description, sources, kinds)

    def blocks(self, feed: Feed, progress: Progress | None = None, for_answers: bool = True) -> Iterator[Blocks]:
        """Asks for whatever is missing, and then reads the inputs. With no input, it gives seeded random data.

        If no answers will be decoded, nothing is asked about the outputs, and damaged metadata is only a warning.
        """
        session, description = self.session, feed.description
        unfed = [port for port, form in description.inputs.items() if port not in feed.sources and not form.state]
        if feed.sources:
            description.require(feed.kinds, for_answers)
        for damage in description.damage:
            session.notes.warn(damage)
        for port, output in description.state.items():
            session.notes.assume(f"input {port.name!r} is state: it starts at zero, then takes {output.name!r}")
        if not feed.sources:
            return iter([random_blocks(session, unfed)])
        streams = {
            port: read_blocks(self._reader(description.inputs[port]), feed.sources[port], progress)
            for port in session.inputs
            if port in feed.sources
        }
        return (with_rate(blocks, unfed[0], session) if unfed else blocks for blocks in lined_up(streams))

    def frames(self, inputs: Sequence[Input]) -> Iterator[tuple[Blocks, list[Array]]]:
        """For tools that run the model themselves: each frame, and the stored values of every input. State is zero."""
        for blocks in self.blocks(self.feed(inputs), for_answers=False):
            for k in range(len(main_block(blocks))):
                frame = {port: block[k : k + 1] for port, block in blocks.items()}
                yield frame, [frame[p].values[0, ...] if p in frame else zeros(p) for p in self.session.inputs]

    def first_frame(self, inputs: Sequence[Input]) -> tuple[Blocks, list[Array]]:
        frames = self.frames(inputs)
        first = next(frames)
        if next(frames, None):
            self.session.notes.assume(f"only the first frame is used: {main_block(first[0]).sources[0]}")
        return first

    def first_values(self, inputs: Sequence[Input]) -> list[Array]:
        return self.first_frame(inputs)[1]

    def predict(self, inputs: Sequence[Input]) -> Iterator[Prediction]:
        for answers in self.answers(self.feed(inputs)):
            yield from answers.predictions()

    def answers(self, feed: Feed, progress: Progress | None = None) -> Iterator[Answers]:
        return self.run(feed.description, self.blocks(feed, progress))

    def run(self, description: Description, stream: Iterable[Blocks], reset: bool = False) -> Iterator[Answers]:
        """Starts from fresh state, and carries it from each frame to the next unless `reset` or --reset is set."""
        session, task, feedback = self.session, description.task.value, description.state
        reset, has_state = reset or session.settings.reset, session.is_stateful or bool(feedback)
        if description.labels and description.labels.source == "metadata" and task.has_classes:
            session.notes.assume(f"labels from {description.labels.value.source}, packed in the model")
        if session.settings.labels is not None and not task.has_classes:
            session.notes.warn("the labels were not used, as the outputs are not known to be classes (--task)")
        state: dict[Port, Array] = {}
        done, step, embeddings = 0, 1, list[tuple[str, Array]]()
        for blocks in stream:
            main, start = main_block(blocks), 0
            while start < len(main):
                if session.is_stateful and (reset or not done):
                    session.runtime.reset_variables()
                if reset or not done:
                    state = {port: zeros(port)[None] for port in feedback}
                elif has_state:
                    session.notes.assume("the model's state carries over from frame to frame (--reset clears it)")
                frames, started = slice(start, start + step), time.perf_counter()
                given = [blocks[port].values[frames] if port in blocks else state[port] for port in session.inputs]
                stored = dict(zip(session.outputs, session.run_many(given), strict=True))
                state = {port: converted(stored[out][0, ...], out, port)[None] for port, out in feedback.items()}
                outputs = {port.name: self._real(port, values) for port, values in stored.items()}
                answers = Answers(main.sources[frames], outputs, task, main.views[frames], embeddings)
                start, done = start + len(answers), done + len(answers)
                if not (feedback or (reset and has_state) or session.shapes_depend_on_data):
                    most = 4 * BLOCK_BYTES * len(answers) // max(1, sum(k.nbytes for k in (*given, *outputs.values())))
                    is_quick = time.perf_counter() - started < _LONGEST_RUN * len(answers) / step
                    step = max(1, min(most, 4 * step if is_quick or done == 1 else step))
                yield self._by_sample(answers, main.row_sources)

    def _real(self, port: Port, stored: Array) -> Array:
        if port.quantization and port.quantization.scales.size > 1:
            return np.stack([real_values(port.tensor, frame) for frame in stored])  # its axis is that of one frame
        real = real_values(port.tensor, stored)
        if real.dtype.kind in "fc" and np.isnan(real).any():
            self.session.notes.warn(f"output {port.name!r} holds NaN: check the input's values, type and scaling")
        return real

    def _by_sample(self, answers: Answers, row_sources: Sequence[str]) -> Answers:
        """Splits a batch, if every output has a row for each sample. A picture's batch holds only copies of it."""
        picture = answers.task.picture_input or next(iter(self.session.inputs), None) if answers.views else None
        rows = picture.shape[0] if picture and len(picture.shape) == 4 else len(row_sources)
        if rows < 2 or any(values.shape[1:2] != (rows,) for values in answers.outputs.values()):
            return answers
        if answers.views:
            return replace(answers, outputs={name: values[:, :1] for name, values in answers.outputs.items()})
        outputs = {name: values[0, :, None] for name, values in answers.outputs.items()}
        return replace(answers, sources=row_sources, outputs=outputs)
