"""`run`: from a user's files to answers."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Any

from ...models.inputs import Input
from ...models.language.layout import is_language_model
from ...models.predictor import Prediction, Predictor
from ...models.session import Session, real_values
from ...models.settings import FilePath, Settings
from ...models.tasks.summary import summarize
from ..output.saving import Saver
from ..profiling.timing import Progress, measure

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

    `output` saves a drawing, a video or the arrays. `bench` also times the model. If `each` is given, predictions go to
    it as they come and are not kept, so a long stream takes constant memory. `progress` is told of the frames read.
    """
    session = Session(model, Settings(**settings))
    if is_language_model(session.model):
        _refuse_prompts(inputs)
    session.progress = progress or session.progress
    sources = [
        model,
        *(item for given in inputs for item in (given.values() if isinstance(given, Mapping) else [given])),
    ]
    saver = None if output is None else Saver(output, len(session.outputs), sources)
    predictions: list[Prediction] = []
    with closing(saver) if saver else nullcontext():
        for prediction in Predictor(session).predict(inputs):
            (each or predictions.append)(prediction)
            if saver:
                saver.add(prediction)
    written = saver.finish() if saver else []
    timing = _quick_bench(session) if bench else None
    return Run(predictions, timing, written, list(session.notes.assumed), list(session.notes.warnings))


def _refuse_prompts(inputs: Sequence[Input]) -> None:
    for given in inputs:
        if isinstance(given, str) and not any(map(os.path.exists, (given, given.partition("=")[2]))):
            raise ValueError(
                f"there is no file {given!r}. If that is a prompt for this language model, add --tokenizer with its "
                "tokenizer's file or folder; from Python, use featherlite.LanguageModel."
            )


def _quick_bench(session: Session) -> QuickBench:
    """On the last frame, which the inputs still hold."""
    summaries = [summarize(port, real_values(port.tensor, port.tensor.array)) for port in session.outputs[:1]]
    largest, position = (summaries[0].max, summaries[0].argmax) if summaries else (None, None)
    mean_ms = measure(session.invoke, _RUNS, _WARMUPS).mean_ms
    backends = sorted(set(session.backends().values()))
    return QuickBench(largest, position, session.load_ms, mean_ms, _RUNS, _WARMUPS, session.settings.threads, backends)
