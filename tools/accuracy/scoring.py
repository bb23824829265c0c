"""What a worker does with one labelled sample: it gives each model's best classes for the whole of it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...models.inputs import Input
from ...models.inputs.matching import likely_state
from ...models.labels import Labels
from ...models.predictor import Prediction, Predictor
from ...models.session import Port, Session
from ...models.settings import Settings
from ...models.tasks.answers import Class
from ...models.tasks.task import rounded
from ...schema import Array
from ..comparing.model_pairs import FollowerReader, leader_first
from ..jobs.job import Job

TOP = 5


def score_port(session: Session) -> Port:
    """The first output that is not state."""
    state = likely_state(session.inputs, session.outputs).values()
    port = next((port for port in session.outputs if port not in state), None)
    if port is None or not session.inputs:
        raise ValueError("evaluate needs a classifier, and this model has no input or no output")
    is_vector = port.tensor.dtype.kind in "fiuV" and math.prod(port.shape) == max(port.shape, default=1)
    if not is_vector or (math.prod(port.shape) < 2 and session.last_op(port) != "LOGISTIC"):
        raise ValueError(f"evaluate needs a score for each class, or one from a LOGISTIC, and the model gives {port}")
    return port


def class_count(session: Session) -> int:
    """A single score is the chance of the second of two classes."""
    return max(2, math.prod(score_port(session).shape))


@dataclass(frozen=True)
class ScoringJob(Job):
    other: tuple[bytes, Settings] | None = None

    def predictor(self) -> Predictor:
        sides = [(self.model, self.settings), *([self.other] if self.other else [])]
        return Scorer([Session(model, replace(settings, task="summary")) for model, settings in sides], self.labels)


class Scorer(Predictor):
    """Gives one prediction for each session, all from the same preprocessed input."""

    def __init__(self, sessions: Sequence[Session], labels: Labels | None) -> None:
        super().__init__(sessions[0], labels)
        self._sides = [Predictor(session, labels) for session in sessions]
        if len(sessions) > 1:
            leader, follower = (self._sides[sessions.index(session)] for session in leader_first(*sessions))
            follower.reader = FollowerReader(follower.session, leader=leader.reader)

    def predict(self, inputs: Sequence[Input]) -> Iterator[Prediction]:
        for side in self._sides:
            side.session.notes, port = self.session.notes, score_port(side.session)
            rows = []
            for last in side.predict(inputs):
                rows.append(last.outputs[port.name].ravel().astype(float))
            scores = self._over_all_frames(np.stack(rows))
            if np.isnan(scores).any():
                raise ValueError("its scores include NaN")
            best = np.argsort(-scores, kind="stable")[:TOP].tolist()
            yield replace(last, found=[Class(number, None, rounded(scores[number])) for number in best])

    def _over_all_frames(self, rows: Array) -> Array:
        is_single = rows.shape[1] == 1
        if len(rows) > 1:
            self.session.notes.assume(
                f"a sample of several frames gets their {'highest' if is_single else 'mean'} score"
            )
        return np.array([1 - rows.max(), rows.max()]) if is_single else np.asarray(rows.mean(axis=0))
