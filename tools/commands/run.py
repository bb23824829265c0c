"""`run`: from a user's files to answers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from ...models.inputs import Input
from ...models.inputs.feed import Progress
from ...models.predictor import Answers, Prediction, Predictor
from ...models.session import Session, real_values
from ...models.settings import FilePath, Settings
from ...models.tasks.summary import summarize
from ..output.saving import Saver
from .preset_trials import agreed_answers, presets_to_try

_WARMUPS = _RUNS = 10


@dataclass(frozen=True)
class QuickBench:
    largest: float | None  # in the first output
    position: int | None
    load_ms: float
    mean_ms: float
    runs: int
    warmups: int
    threads: int
    backends: list[str]  # those that ran a node


@dataclass(frozen=True)
class Run:
    predictions: list[Prediction]
    bench: QuickBench | None
    written: list[str]
    assumed: list[str]
    warnings: list[str]


def run(
    model: FilePath | bytes,
    *inputs: Input,
    output: FilePath | None = None,
    bench: bool = False,
    each: Callable[[Prediction], None] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Run:
    """Runs a model on files or arrays, and decodes its outputs.

    `output` saves a drawing, a video or the arrays. `bench` also times the model. If `each` is given, it gets the
    predictions as they come and they are not kept, so a long input takes constant memory. `progress` is called with
    the number of frames that have been read, and about how many there are.
    """
    predictions: list[Prediction] = []

    def take(answers: Answers) -> None:
        for prediction in answers.predictions():
            (each or predictions.append)(prediction)

    return replace(
        run_in_blocks(model, inputs, Settings(**settings), take, output, bench, progress), predictions=predictions
    )


def run_in_blocks(
    model: FilePath | bytes,
    inputs: Sequence[Input],
    settings: Settings,
    take: Callable[[Answers], None],
    output: FilePath | None = None,
    bench: bool = False,
    progress: Progress | None = None,
) -> Run:
    """As `run`, but `take` gets the answers a block at a time, and decodes only those that it needs."""
    session = Session(model, settings)
    given = [item for each in inputs for item in (each.values() if isinstance(each, Mapping) else [each])]
    saver = None if output is None else Saver(output, len(session.outputs), [model, *given])
    with closing(saver) if saver else nullcontext():
        for block in _answers(Predictor(session), inputs, progress, needs_scores=bool(saver and not saver.draws)):
            for answers in (block[k : k + 1] for k in range(len(block))) if saver and saver.draws else [block]:
                take(answers)
                if saver:
                    saver.add(answers)
        written = saver.finish() if saver else []
    timing = _quick_bench(session) if bench else None
    return Run([], timing, written, list(session.notes.assumed), list(session.notes.warnings))


def _answers(
    predictor: Predictor, inputs: Sequence[Input], progress: Progress | None, needs_scores: bool
) -> Iterator[Answers]:
    """A classifier whose pixel scaling is unknown can still answer, if every preset gives the same class."""
    feed = predictor.feed(inputs)
    if feed.description.task.value.name == "classes" and not needs_scores and (presets := presets_to_try(feed)):
        return agreed_answers(predictor, inputs, presets, progress)
    return predictor.answers(feed, progress)


def _quick_bench(session: Session) -> QuickBench:
    """Times the model on the last frame."""
    from ..profiling.timing import measure

    inputs, outputs = session.last_frame
    first = (
        summarize(session.outputs[0], real_values(session.outputs[0].tensor, outputs[0])[None])[0] if outputs else None
    )
    largest, position = (first.max, first.argmax) if first else (None, None)
    session.feed(inputs)
    mean_ms = measure(session.invoke, _RUNS, _WARMUPS).mean_ms
    backends = sorted(set(session.backends().values()))
    return QuickBench(largest, position, session.load_ms, mean_ms, _RUNS, _WARMUPS, session.settings.threads, backends)
