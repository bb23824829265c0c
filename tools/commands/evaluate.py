"""`evaluate`: runs every labelled sample, and counts the right answers."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from ...models.files import File, naming
from ...models.inputs import Input
from ...models.inputs.feed import Progress
from ...models.labels import read_labels
from ...models.predictor import Feed
from ...models.session import Session, find_port
from ...models.settings import FilePath, Notes, Preset, Settings
from ...models.tasks.answers import Class
from ...models.tasks.task import rounded
from ...schema import Array
from ...system.cores import usable_cores
from ..accuracy.classes import ModelClasses
from ..accuracy.datasets import Dataset, read_archive, read_folders, sample_shape
from ..accuracy.labelled_tables import read_labelled_table
from ..accuracy.scoring import TOP, Ranking, Scorer, ScoringJob, class_count
from ..jobs.job import check_workers, portable_settings, typical_feed
from .preset_trials import ask_for_preset, presets_to_try

_MISTAKES_KEPT = 20
_FAILURES_BEFORE_GIVING_UP = 100  # if not one sample has run by then
_SAMPLES_FOR_A_WORKER = 32  # starting a process costs more than fewer would
_SAMPLES_FOR_A_PRESET = 100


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
    """A sample that did not run counts as wrong, and is listed in `failures`."""

    samples: int
    accuracy: float
    top5_accuracy: float
    accuracy_without_failures: float
    matching: str  # how the data's classes were matched to the model's
    classes: list[ClassResult]
    confusion: list[list[int]]  # a row for each right class and a column for each answer, both as in `classes`
    mistakes: list[Mistake]  # the surest first
    against: Other | None
    failures: list[Failure]
    assumed: list[str]
    warnings: list[str]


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
    `cluster` are as for `batch`, but the samples of one array are shared among threads, and not processes.
    """
    check_workers(workers, cluster)
    chosen = Settings(**{**settings, "task": "classes"})
    is_table = os.fspath(data).lower().endswith((".npz", ".csv", ".tsv", ".txt"))
    threads = max(chosen.threads, workers or usable_cores()) if is_table and not cluster else chosen.threads
    sessions, other_name = _open_models(model, replace(chosen, threads=threads, labels=None), against)
    scorer, notes = Scorer(sessions), sessions[0].notes
    classes = _model_classes(scorer, chosen.labels, other_name)
    dataset = _read_dataset(os.fspath(data), sessions[0], classes, label_column)
    together = _as_one_input(dataset, scorer)
    _require_description(scorer, dataset, together)
    if together and not cluster:
        rankings = scorer.rank_each_frame(together, len(dataset.names), progress)
        failed = np.flatnonzero(np.any([ranking.numbers[:, 0] < 0 for ranking in rankings], axis=0))
        failures = [Failure(dataset.names[k], "its scores include NaN") for k in failed.tolist()]
        for ranking in rankings:
            ranking.numbers[failed] = -1
    else:
        sides = [
            (bytes(s.model.content or b""), replace(portable_settings(s), threads=chosen.threads)) for s in sessions
        ]
        job = ScoringJob(*sides[0], labels=None, other=sides[1] if against else None)
        rankings, failures = _rank_on_workers(job, dataset, workers, cluster, progress, notes)

    right, count, ranking = dataset.classes, len(dataset.names), rankings[0]
    if len(failures) == count:
        raise ValueError(f"none of the {count} samples ran. {failures[0].error}")
    if failures:
        notes.warn(f"{len(failures)} of {count} samples did not run, and count as wrong")
    names = {**dataset.class_names, **{number: label for number, label in classes.labels.items() if label}}
    results, confusion = _by_class(right, ranking, names)
    return Evaluation(
        samples=count,
        accuracy=ranking.accuracy(right),
        top5_accuracy=ranking.accuracy(right, TOP),
        accuracy_without_failures=int((ranking.numbers[:, 0] == right).sum()) / (count - len(failures)),
        matching=dataset.matching,
        classes=results,
        confusion=confusion,
        mistakes=_worst_mistakes(dataset, ranking, names),
        against=_describe_other(other_name, dataset, rankings, names) if against else None,
        failures=failures,
        assumed=list(notes.assumed),
        warnings=list(notes.warnings),
    )


def _open_models(
    model: FilePath | bytes, settings: Settings, against: FilePath | Sequence[FilePath] | None
) -> tuple[list[Session], str]:
    """The model and any other that it is measured against, with a name for the other."""
    sessions, name = [Session(model, settings)], ""
    if against:
        from .compare import is_model, read_against

        changed, path = read_against(against, settings)
        if path is not None and not is_model(path):
            raise ValueError(f"evaluate --against takes another model, a rounding or a back end, and not {path}")
        sessions.append(Session(path or bytes(sessions[0].model.content or b""), changed))
        name = ", ".join(map(str, [against] if isinstance(against, str | os.PathLike) else against))
    for session in sessions:
        if session.settings.rounding == "micro":
            from ..micro.fit import micro_warnings

            sessions[0].notes.warnings |= dict.fromkeys(micro_warnings(session.model))
        if not any(-1 in port.signature[1:] for port in session.inputs):
            session.allocate()  # a model that cannot run is one error, and not one for each sample
    return sessions, name


def _model_classes(scorer: Scorer, label_file: FilePath | None, other_name: str) -> ModelClasses:
    count, *others = map(class_count, scorer.sides)
    if others and others != [count]:
        raise ValueError(f"the model has {count} classes, and {other_name} has {others[0]}")
    packed = scorer.description.labels
    labels = read_labels(File.read(label_file)) if label_file is not None else packed and packed.value
    if labels and count == 2 and len(labels.names) == 1:  # a single score has the name of what it detects
        return ModelClasses(count, {1: labels.names[min(labels.names)]})
    return ModelClasses(count, labels.for_classes(count, scorer.session.notes) if labels else {})


def _read_dataset(path: str, session: Session, classes: ModelClasses, label_column: str | None) -> Dataset:
    file = None if os.path.isdir(path) else File.at(path)
    with naming(path):
        if file and file.suffix in (".csv", ".tsv", ".txt"):
            return read_labelled_table(file, session, classes, label_column)
        if label_column is not None:
            raise ValueError("it is not a table, so --label-column does not apply")
        if file and file.suffix != ".npz":
            raise ValueError("evaluate takes a folder with a folder for each class, or a .csv or .npz with labels")
        return read_archive(file, session, classes) if file else read_folders(path, session, classes)


def _as_one_input(dataset: Dataset, scorer: Scorer) -> list[Input]:
    """The whole data set as one input, if each of its samples is one frame. Otherwise each sample runs by itself."""
    described, named = scorer.leader.description, {}
    ports = [port for port in scorer.leader.session.inputs if port not in described.state]
    for name, values in dataset.arrays.items():
        port = ports[0] if len(dataset.arrays) == len(ports) == 1 else find_port(name, ports)
        if port is None or scorer.session.settings.shape:
            return []
        is_fixed = -1 not in port.signature or described.inputs[port].takes_one_row_at_a_time
        if not (values.are_pictures or (is_fixed and math.prod(sample_shape(values)) == math.prod(port.shape))):
            return []
        named[str(scorer.leader.session.inputs.index(port))] = values
    return [named] if named else []


def _require_description(scorer: Scorer, dataset: Dataset, together: list[Input]) -> None:
    """Asks for what is unknown. If that is only the scaling of pixels, it first tries each preset on some samples."""
    if dataset.arrays:
        feed: Feed | None = scorer.leader.feed(together or [next(iter(dataset))[1]])
    else:
        feed = typical_feed(scorer.leader, dataset.names)
    if feed is None:
        return
    if not (presets := presets_to_try(feed)):
        feed.description.require(feed.kinds)
        return
    step = -(-len(dataset.names) // _SAMPLES_FOR_A_PRESET)
    chosen: Iterable[File | str]
    chosen = map(dataset.as_file, islice(dataset.rows(), 0, None, step)) if dataset.arrays else dataset.names[::step]
    samples = list(zip(chosen, dataset.classes[::step].tolist(), strict=True))
    results = {name: f"is right on {_trial_accuracy(scorer, name, samples):.1%}" for name in presets}
    raise ask_for_preset(f"{len(samples)} samples", results)


def _trial_accuracy(scorer: Scorer, preset: Preset, samples: Sequence[tuple[File | str, int]]) -> float:
    trial, right = Scorer([scorer.leader.session], preset), 0
    for sample, number in samples:
        with suppress(ValueError):  # a sample that fails counts as wrong
            best = next(trial.predict([sample if isinstance(sample, File) else File.read(sample)])).found[0]
            right += isinstance(best, Class) and best.number == number
    return right / len(samples)


def _rank_on_workers(
    job: ScoringJob, dataset: Dataset, workers: int | None, cluster: str | None, progress: Progress | None, notes: Notes
) -> tuple[list[Ranking], list[Failure]]:
    from ..jobs.pools import cluster_pool, gather_notes, in_order, local_pool

    count, failures = len(dataset.names), list[Failure]()
    rankings = [Ranking(np.full((count, TOP), -1, np.int32), np.zeros(count)) for _ in range(2 if job.other else 1)]
    worthwhile = min(usable_cores() // job.settings.threads, count // _SAMPLES_FOR_A_WORKER)
    with cluster_pool(job, cluster) if cluster else local_pool(job, workers or max(1, worthwhile)) as pool:
        for k, (sample, outcome) in enumerate(in_order(pool, dataset)):
            gather_notes(notes, outcome.notes)
            for ranking, prediction in zip(rankings, outcome.predictions, strict=False):
                found = prediction["found"]
                ranking.numbers[k, : len(found)] = [each["number"] for each in found]
                ranking.score[k] = math.inf if found[0]["score"] is None else found[0]["score"]
            if outcome.error is not None:
                failures.append(Failure(sample, outcome.error))
            if len(failures) == k + 1 == _FAILURES_BEFORE_GIVING_UP:
                raise ValueError(f"none of the first {len(failures)} samples ran. {failures[0].error}")
            if progress:
                progress(k + 1, count)
    return rankings, failures


def _by_class(right: Array, ranking: Ranking, names: Mapping[int, str]) -> tuple[list[ClassResult], list[list[int]]]:
    """Lists only the classes that occur, in the data or among the answers."""
    pairs, totals = Counter(zip(right.tolist(), ranking.numbers[:, 0].tolist(), strict=True)), Counter(right.tolist())
    numbers = sorted({number for pair in pairs for number in pair if number >= 0})
    results = [ClassResult(k, names.get(k), totals[k], pairs[k, k] / totals[k] if totals[k] else None) for k in numbers]
    return results, [[pairs[number, answer] for answer in numbers] for number in numbers]


def _answer(ranking: Ranking, sample: int, names: Mapping[int, str]) -> Class:
    number = int(ranking.numbers[sample, 0])
    return Class(number, names.get(number), rounded(ranking.score[sample]))


def _worst_mistakes(dataset: Dataset, ranking: Ranking, names: Mapping[int, str]) -> list[Mistake]:
    wrong = np.flatnonzero((ranking.numbers[:, 0] != dataset.classes) & (ranking.numbers[:, 0] >= 0))
    surest = wrong[np.argsort(-ranking.score[wrong], kind="stable")[:_MISTAKES_KEPT]]
    return [
        Mistake(dataset.names[k], number, names.get(number), _answer(ranking, k, names))
        for k, number in zip(surest.tolist(), dataset.classes[surest].tolist(), strict=True)
    ]


def _describe_other(name: str, dataset: Dataset, rankings: Sequence[Ranking], names: Mapping[int, str]) -> Other:
    ours, theirs = rankings
    unequal = np.flatnonzero(ours.numbers[:, 0] != theirs.numbers[:, 0])
    differing = [
        Disagreement(dataset.names[k], number, names.get(number), _answer(ours, k, names), _answer(theirs, k, names))
        for k, number in zip(unequal.tolist(), dataset.classes[unequal].tolist(), strict=True)
    ]
    return Other(name, theirs.accuracy(dataset.classes), theirs.accuracy(dataset.classes, TOP), differing)
