"""Runs every sample on the workers, and counts the answers."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...models.files import File, naming
from ...models.predictor import Predictor
from ...models.session import Session
from ...models.settings import FilePath, Settings
from ...models.tasks.answers import Class
from ...system.cores import usable_cores
from ..accuracy.classes import ModelClasses
from ..accuracy.datasets import Dataset, read_archive, read_folders
from ..accuracy.labelled_tables import read_labelled_table
from ..accuracy.scoring import ScoringJob, class_count
from ..comparing.model_pairs import leader_first
from ..jobs.job import portable_settings
from ..jobs.pools import cluster_pool, local_pool
from ..micro.fit import micro_warnings
from ..profiling.timing import Progress
from .batch import check_workers, gather_notes, in_order
from .compare import is_model, read_against

_MISTAKES_KEPT = 20
_FAILURES_BEFORE_GIVING_UP = 100  # if not one sample has run by then
_SAMPLES_FOR_A_WORKER = 32  # starting a process costs more than fewer would


@dataclass(frozen=True)
class ClassResult:
    number: int
    label: str | None
    samples: int
    recall: float | None  # None for a class that was only ever an answer


@dataclass(frozen=True)
class Mistake:
    sample: str
    number: int  # the right class
    label: str | None
    answer: Class


@dataclass(frozen=True)
class Disagreement:
    sample: str
    number: int  # the right class
    label: str | None
    answer: Class
    other_answer: Class


@dataclass(frozen=True)
class Other:
    name: str
    accuracy: float
    top5_accuracy: float
    differing: list[Disagreement]


@dataclass(frozen=True)
class Failure:
    sample: str
    error: str


@dataclass(frozen=True)
class Evaluation:
    """The figures are over the `samples` that ran. The others are in `failures`."""

    samples: int
    accuracy: float
    top5_accuracy: float
    matching: str  # how the data's classes were matched to the model's
    classes: list[ClassResult]
    confusion: list[list[int]]  # a row for each right class and a column for each answer, both as in `classes`
    mistakes: list[Mistake]  # the surest first
    against: Other | None
    failures: list[Failure]
    assumed: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class _Answered:
    sample: str
    number: int
    best: list[list[Class]]  # for each model


def evaluate(
    model: FilePath | bytes,
    data: FilePath,
    *,
    against: FilePath | Sequence[FilePath] | None = None,
    label_column: str | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Evaluation:
    """Measures a classifier on a folder that has a folder for each class, or on a table or .npz with labels.

    `against` is another model, a rounding or a back end, which gets the same preprocessed input. `workers` and
    `cluster` are as for `batch`.
    """
    check_workers(workers, cluster)
    session = Session(model, Settings(**settings))
    labels, count = Predictor(session).labels, class_count(session)
    other, other_name = _open_other(session, against) if against else (None, "")
    for each in filter(None, (session, other)):
        if each.settings.rounding == "micro":
            session.notes.warnings |= dict.fromkeys(micro_warnings(each.model))
        if not any(-1 in port.signature[1:] for port in each.inputs):
            each.allocate()  # a model that cannot run is one error, and not one for each sample
    classes = ModelClasses(count, labels.for_classes(count, session.notes) if labels else {})
    dataset = _read_dataset(os.fspath(data), session, classes, label_column)
    names = {**dataset.class_names, **{number: label for number, label in classes.labels.items() if label}}

    job = ScoringJob(*_portable(session), labels=None, other=_portable(other) if other else None)
    worthwhile = min(usable_cores() // session.settings.threads, len(dataset.names) // _SAMPLES_FOR_A_WORKER)
    answered, failures = list[_Answered](), list[Failure]()
    with cluster_pool(job, cluster) if cluster else local_pool(job, workers or max(1, worthwhile)) as pool:
        for done, ((sample, outcome), number) in enumerate(zip(in_order(pool, dataset), dataset.classes, strict=True)):
            gather_notes(session.notes, outcome.notes)
            if outcome.error is None:
                best = [[_named(found, names) for found in each["found"]] for each in outcome.predictions]
                answered.append(_Answered(sample, number, best))
            else:
                failures.append(Failure(sample, outcome.error))
            if not answered and len(failures) == min(_FAILURES_BEFORE_GIVING_UP, len(dataset.names)):
                raise ValueError(f"none of the first {len(failures)} samples ran. {failures[0].error}")
            if progress:
                progress(done + 1, len(dataset.names))
    if failures:
        session.notes.warn(f"{len(failures)} of {len(dataset.names)} samples did not run, and are not counted")
    results, confusion = _by_class(answered, names)
    return Evaluation(
        samples=len(answered),
        accuracy=_accuracy(answered, side=0, top=1),
        top5_accuracy=_accuracy(answered, side=0, top=5),
        matching=dataset.matching,
        classes=results,
        confusion=confusion,
        mistakes=_worst_mistakes(answered, names),
        against=_describe_other(other_name, answered, names) if other else None,
        failures=failures,
        assumed=list(session.notes.assumed),
        warnings=list(session.notes.warnings),
    )


def _open_other(session: Session, against: FilePath | Sequence[FilePath]) -> tuple[Session, str]:
    settings, path = read_against(against, session.settings)
    if path is not None and not is_model(path):
        raise ValueError(f"evaluate --against takes another model, a rounding or a back end, and not {path}")
    other = Session(path or bytes(session.model.content or b""), settings)
    leader_first(session, other)  # it refuses two models that take different inputs
    if class_count(other) != class_count(session):
        raise ValueError(f"the model has {class_count(session)} classes, and {path} has {class_count(other)}")
    given = [against] if isinstance(against, str | os.PathLike) else against
    return other, ", ".join(os.fspath(change) for change in given)


def _portable(session: Session) -> tuple[bytes, Settings]:
    return bytes(session.model.content or b""), replace(portable_settings(session), labels=None)


def _read_dataset(path: str, session: Session, classes: ModelClasses, label_column: str | None) -> Dataset:
    file = None if os.path.isdir(path) else File.read(path)
    with naming(path):
        if file and file.suffix in (".csv", ".tsv", ".txt"):
            return read_labelled_table(file, session, classes, label_column)
        if label_column is not None:
            raise ValueError("it is not a table, so --label-column does not apply")
        if file and file.suffix != ".npz":
            raise ValueError("evaluate takes a folder with a folder for each class, or a .csv or .npz with labels")
        return read_archive(file, session, classes) if file else read_folders(path, session, classes)


def _named(found: Mapping[str, Any], names: Mapping[int, str]) -> Class:
    return Class(found["number"], names.get(found["number"]), found["score"])


def _accuracy(answered: Sequence[_Answered], side: int, top: int) -> float:
    return sum(any(found.number == each.number for found in each.best[side][:top]) for each in answered) / len(answered)


def _by_class(answered: Sequence[_Answered], names: Mapping[int, str]) -> tuple[list[ClassResult], list[list[int]]]:
    """Only the classes that occur, in the data or among the answers."""
    pairs = Counter((each.number, each.best[0][0].number) for each in answered)
    totals, numbers = Counter(each.number for each in answered), sorted({number for pair in pairs for number in pair})
    results = [ClassResult(k, names.get(k), totals[k], pairs[k, k] / totals[k] if totals[k] else None) for k in numbers]
    return results, [[pairs[right, answer] for answer in numbers] for right in numbers]


def _worst_mistakes(answered: Sequence[_Answered], names: Mapping[int, str]) -> list[Mistake]:
    wrong = (each for each in answered if each.best[0][0].number != each.number)
    surest = sorted(wrong, key=lambda each: -each.best[0][0].score)[:_MISTAKES_KEPT]
    return [Mistake(each.sample, each.number, names.get(each.number), each.best[0][0]) for each in surest]


def _describe_other(name: str, answered: Sequence[_Answered], names: Mapping[int, str]) -> Other:
    differing = [
        Disagreement(each.sample, each.number, names.get(each.number), each.best[0][0], each.best[1][0])
        for each in answered
        if each.best[0][0].number != each.best[1][0].number
    ]
    return Other(name, _accuracy(answered, side=1, top=1), _accuracy(answered, side=1, top=5), differing)
