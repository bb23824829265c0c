"""A job holds everything that a worker needs. A worker runs the job's model on one file at a time."""

import hashlib
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ...kernels.registry_file import FileRegistry
from ...models.files import File
from ...models.inputs.features import Preprocessor
from ...models.labels import Labels
from ...models.predictor import Feed, Predictor
from ...models.session import Session
from ...models.settings import Notes, Settings
from ..output.plain import explain, plain, to_json

MAX_FILE_MIB = 256
_EXAMPLES = 8

_CANNOT_CHANGE_THE_ANSWER = ("backend", "threads")
_COUNTED_BY_CONTENT = ("registry", "labels", "vocabulary", "features")


@dataclass(frozen=True)
class Outcome:
    """A file has either predictions or an error."""

    predictions: list[dict[str, Any]]
    error: str | None
    notes: Notes
    sha256: str | None = None  # of the content that was run
    seconds: float = 0  # how long it took, if it succeeded


@dataclass(frozen=True)
class Job:
    model: bytes
    settings: Settings
    labels: Labels | None
    max_file_mib: float = field(default=MAX_FILE_MIB, kw_only=True)

    @classmethod
    def of(cls, predictor: Predictor) -> "Job":
        session, settings = predictor.session, portable_settings(predictor.session)
        if settings.threshold == predictor.description.task.value.usual_threshold:
            settings = replace(settings, threshold=None)
        labels = predictor.description.labels
        return cls(bytes(session.model.content or b""), settings, labels.value if labels else None)

    def predictor(self) -> Predictor:
        return Predictor(Session(self.model, self.settings), self.labels)

    def given_settings(self) -> dict[str, Any]:
        """The settings that can change an answer and differ from their defaults. A file is given by its digest."""
        settings, defaults = self.settings, Settings()
        left_out = {name: getattr(defaults, name) for name in (*_CANNOT_CHANGE_THE_ANSWER, *_COUNTED_BY_CONTENT)}
        values = plain(vars(settings) | left_out)
        given = {name: values[name] for name, default in plain(defaults).items() if values[name] != default}
        kernels = settings.registry.source if isinstance(settings.registry, FileRegistry) else None
        files = {"registry": kernels, "vocabulary": settings.vocabulary, "features": settings.features}
        return given | {name: _sha256(content) for name, content in files.items() if isinstance(content, bytes)}

    def id(self) -> str:
        """A digest of the model, labels and settings. Defaults are left out, so a new setting changes no job's id."""
        labels = sorted(self.labels.names.items()) if self.labels else None
        parts = [_sha256(self.model), sorted(self.given_settings().items()), labels]
        return "j" + _sha256(to_json(parts).encode())[:11]  # the letter keeps a spreadsheet from reading a number

    def read(self, path: File | str) -> File:
        """Reads a whole input file. Every worker holds one in memory, so a large file is refused before it is read."""
        if isinstance(path, File):
            return path
        if os.path.isdir(path):  # only a folder that could not be listed is among the files
            try:
                os.scandir(path).close()
            except OSError as error:
                raise ValueError(f"cannot list the folder {path}: {error.strerror}") from error
        with suppress(OSError):  # reading it says what is wrong
            if (mib := os.path.getsize(path) / 2**20) > self.max_file_mib:
                raise ValueError(f"{path} has {mib:.1f} MiB, and the most is {self.max_file_mib:g} (--max-file-mib)")
        return File.read(path)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def sha256_of_file(path: str) -> str | None:
    """None if the file cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def portable_settings(session: Session) -> Settings:
    """The settings with the content of files in place of their paths, since a worker may be on another machine."""
    settings = session.settings
    if settings.features is not None:
        settings = replace(settings, features=bytes(Preprocessor(settings).session.model.content or b""))
    if not isinstance(settings.vocabulary, bytes | None):
        settings = replace(settings, vocabulary=File.read(settings.vocabulary).content)
    return settings


def check_workers(workers: int | None, cluster: str | None) -> None:
    if workers is not None and (workers < 1 or cluster):
        raise ValueError("--workers must be at least 1, and does not go with --cluster, which has its own")


def typical_feed(predictor: Predictor, paths: Iterable[str]) -> Feed | None:
    """Matches a file with the commonest suffix. A job asks only what that needs, so a stray file cannot stop it."""
    counts, examples = Counter[str](), dict[str, list[File]]()
    for file in map(File, paths):
        counts[file.suffix] += 1
        if counts[file.suffix] <= _EXAMPLES:
            examples.setdefault(file.suffix, []).append(file)
    for file in examples[counts.most_common(1)[0][0]] if counts else ():
        with suppress(ValueError):  # a faulty file gets its own error when it is run
            feed = predictor.feed([file])
            feed.description.questions(feed.kinds)
            return feed
    return None


class Worker:
    """Runs files. Each thread loads the model once."""

    def __init__(self, job: Job) -> None:
        self._job, self._local = job, threading.local()

    def load(self) -> Predictor:
        if not hasattr(self._local, "predictor"):
            self._local.predictor = self._job.predictor()
        predictor: Predictor = self._local.predictor
        return predictor

    def run(self, file: File | str) -> Outcome:
        """`file` may be a path. An error in the file becomes its outcome, and an error in the job is raised."""
        predictor = self.load()
        notes = predictor.session.notes = Notes()
        sha256, started = None, time.perf_counter()
        try:
            file = self._job.read(file)
            sha256 = _sha256(file.content)
            predictions = list(map(plain, predictor.predict([file])))
            return Outcome(predictions, None, notes, sha256, time.perf_counter() - started)
        except Exception as error:  # whatever one file does to a decoder, the other files still run
            return Outcome([], explain(error), notes, sha256)
