"""All that a worker needs, and what it does with one file."""

import hashlib
import os
import threading
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ...kernels.registry_file import FileRegistry
from ...models.files import File
from ...models.inputs.features import Preprocessor
from ...models.labels import Labels
from ...models.predictor import Predictor
from ...models.session import Session
from ...models.settings import Notes, Settings
from ..output.plain import explain, plain, to_json
from .corrections import correction

MAX_FILE_MIB = 256

_CANNOT_CHANGE_THE_ANSWER = ("backend", "threads", "registry")
_COUNTED_BY_CONTENT = ("labels", "vocabulary", "features")


@dataclass(frozen=True)
class Outcome:
    """A file has either predictions or an error."""

    predictions: list[dict[str, Any]]
    error: str | None
    notes: Notes


@dataclass(frozen=True)
class Job:
    model: bytes
    settings: Settings
    labels: Labels | None
    correction: str | None = None  # how its answers differ from the first release's
    max_file_mib: float = field(default=MAX_FILE_MIB, kw_only=True)

    @classmethod
    def of(cls, predictor: Predictor) -> "Job":
        session, settings = predictor.session, portable_settings(predictor.session)
        if settings.threshold == predictor.usual_task.usual_threshold:
            settings = replace(settings, threshold=None)
        return cls(bytes(session.model.content or b""), settings, predictor.labels, correction(predictor))

    def predictor(self) -> Predictor:
        return Predictor(Session(self.model, self.settings), self.labels)

    @property
    def digest(self) -> str:
        """Equal for jobs that give the same answers. Defaults are left out, so that a new setting changes nothing."""
        left_out = {name: getattr(Settings, name) for name in (*_CANNOT_CHANGE_THE_ANSWER, *_COUNTED_BY_CONTENT)}
        defaults, given = (
            plain(Settings(rounding="litert")),  # the default of the first results
            plain(replace(self.settings, **left_out)),
        )
        chosen = sorted((name, value) for name, value in given.items() if value != defaults[name])
        if isinstance(registry := self.settings.registry, FileRegistry):
            chosen.append(("registry", hashlib.sha256(registry.source).hexdigest()))
        names = sorted(self.labels.names.items()) if self.labels else None
        files = [file for file in (self.settings.features, self.settings.vocabulary) if isinstance(file, bytes)]
        choices = to_json([chosen, names, *["corrected"] * bool(self.correction)]).encode()
        return "j" + hashlib.sha256(b"".join([self.model, choices, *files])).hexdigest()[:11]

    def read(self, path: File | str) -> File:
        """One input, whole. Every worker holds one, so a large file is refused by its size."""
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


def portable_settings(session: Session) -> Settings:
    """With files' bytes in place of their paths, since a worker may share no disk."""
    settings = session.settings
    if settings.features is not None:
        settings = replace(settings, features=Preprocessor(session).content)
    if not isinstance(settings.vocabulary, bytes | None):
        settings = replace(settings, vocabulary=File.read(settings.vocabulary).content)
    return settings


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
        """`file` may be a path. A fault in the file is its outcome; one in the job is raised."""
        predictor = self.load()
        notes = predictor.session.notes = Notes()
        try:
            predictions = predictor.predict([self._job.read(file)])
            return Outcome([plain(prediction) for prediction in predictions], None, notes)
        except Exception as error:  # whatever one file does to a decoder, the others go on
            return Outcome([], explain(error), notes)
