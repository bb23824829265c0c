"""All that a worker needs, and what it does with one file."""

import hashlib
import threading
from dataclasses import dataclass, replace
from typing import Any

from ...models.files import File
from ...models.inputs.features import Preprocessor
from ...models.labels import Labels
from ...models.predictor import Predictor
from ...models.session import Session
from ...models.settings import Notes, Settings
from ..plain import explain, plain, to_json

_CANNOT_CHANGE_THE_ANSWER = ("backend", "threads", "registry", "labels", "features")  # these two count by their content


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

    def predictor(self) -> Predictor:
        return Predictor(Session(self.model, self.settings), self.labels)

    @property
    def digest(self) -> str:
        """Equal for jobs that give the same answers. Defaults are left out, so that a new setting changes nothing."""
        defaults, given = (
            plain(Settings(rounding="litert")),  # the default of the first results
            plain(replace(self.settings, **{name: getattr(Settings, name) for name in _CANNOT_CHANGE_THE_ANSWER})),
        )
        chosen = sorted((name, value) for name, value in given.items() if value != defaults[name])
        names = sorted(self.labels.names.items()) if self.labels else None
        models = self.model + (self.settings.features if isinstance(self.settings.features, bytes) else b"")
        return "j" + hashlib.sha256(models + to_json([chosen, names]).encode()).hexdigest()[:11]


def portable_settings(session: Session) -> Settings:
    """With the preprocessor's bytes in place of its path, since a worker may share no disk."""
    if session.settings.features is None:
        return session.settings
    return replace(session.settings, features=Preprocessor(session).content)


class Worker:
    """Runs files. Each thread loads the model once."""

    def __init__(self, job: Job) -> None:
        self._job, self._local = job, threading.local()

    def run(self, file: File | str) -> Outcome:
        """`file` may be a path. A fault in the file is its outcome; one in the job is raised."""
        if not hasattr(self._local, "predictor"):
            self._local.predictor = self._job.predictor()
        predictor: Predictor = self._local.predictor
        notes = predictor.session.notes = Notes()
        try:
            predictions = predictor.predict([file if isinstance(file, File) else File.read(file)])
            return Outcome([plain(prediction) for prediction in predictions], None, notes)
        except Exception as error:  # whatever one file does to a decoder, the others go on
            return Outcome([], explain(error), notes)
