"""Gives each labelled sample the best classes of one model, or of two models that get the same input."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...models.inputs import Input
from ...models.inputs.feed import Progress
from ...models.predictor import Answers, Prediction, Predictor
from ...models.session import Port, Session
from ...models.settings import Preset, Settings
from ...models.tasks.answers import Class
from ...models.tasks.task import rounded
from ...schema import Array
from ..comparing.model_pairs import blocks_for, leader_first
from ..jobs.job import Job

TOP = 5


class Ranking(NamedTuple):
    """Each array has a row for each sample."""

    numbers: Array  # the best classes, the best first. They are -1 for a sample that failed.
    score: Array  # of the best class

    @classmethod
    def of(cls, scores: Array) -> "Ranking":
        best = np.argsort(-scores, axis=1, kind="stable")[:, :TOP]
        has_failed = np.isnan(scores).any(axis=1, keepdims=True)
        return cls(np.where(has_failed, -1, best).astype(np.int32), scores[np.arange(len(best)), best[:, 0]])

    def accuracy(self, classes: Array, top: int = 1) -> float:
        return float((self.numbers[:, :top] == classes[:, None]).any(axis=1).mean())


def score_port(predictor: Predictor) -> Port:
    """The first output that is not state."""
    session, port = predictor.session, next(iter(predictor.description.task.value.outputs), None)
    if port is None or not session.inputs:
        raise ValueError("evaluate needs a classifier, and this model has no input or no output")
    is_vector = port.tensor.dtype.kind in "fiuV" and math.prod(port.shape) == max(port.shape, default=1)
    if not is_vector or (math.prod(port.shape) < 2 and session.last_op(port) != "LOGISTIC"):
        raise ValueError(f"evaluate needs a score for each class, or one from a LOGISTIC, and the model gives {port}")
    return port


def class_count(predictor: Predictor) -> int:
    """A single score is the probability of the second of two classes."""
    return max(2, math.prod(score_port(predictor).shape))


@dataclass(frozen=True)
class ScoringJob(Job):
    other: tuple[bytes, Settings] | None = None

    def predictor(self) -> "Scorer":
        sides = [(self.model, self.settings), *([self.other] if self.other else [])]
        return Scorer([Session(model, settings) for model, settings in sides])


class Scorer(Predictor):
    """The inputs are read for the model that leads, and the other gets the same real numbers."""

    def __init__(self, sessions: Sequence[Session], preset: Preset | None = None) -> None:
        super().__init__(sessions[0], preset=preset)
        self.sides = [self, *(Predictor(session, preset=preset) for session in sessions[1:])]
        self.leader = self.sides[sessions.index(leader_first(sessions[0], sessions[-1])[0])]
        self._ports = list(map(score_port, self.sides))

    def predict(self, inputs: Sequence[Input]) -> Iterator[Prediction]:
        """Gives one prediction for each model, for the whole of one sample."""
        for side, port in zip(self.sides, self._ports, strict=True):
            scores = np.concatenate(
                [each.outputs[port.name].reshape(len(each), -1) for each in self._run(side, inputs)]
            )
            if len(scores) > 1:
                which = "highest" if scores.shape[1] == 1 else "mean"
                self.session.notes.assume(f"a sample of several frames gets their {which} score")
            whole = scores.max(axis=0, keepdims=True) if scores.shape[1] == 1 else scores.mean(0, float, keepdims=True)
            [numbers], [score] = Ranking.of(_for_each_class(whole))
            if numbers[0] < 0:
                raise ValueError("its scores include NaN")
            found = [Class(number, None, rounded(score)) for number in numbers.tolist()]
            yield Prediction("", "classes", found, {}, side.description.task.value, None)

    def rank_each_frame(self, inputs: Sequence[Input], count: int, progress: Progress | None) -> list[Ranking]:
        """For `count` samples that are each one frame of an array. They run in blocks, each from fresh state."""
        rankings, done = [], 0
        for side, port in zip(self.sides, self._ports, strict=True):
            parts = []
            for answers in self._run(side, inputs, reset=True):
                parts.append(Ranking.of(_for_each_class(answers.outputs[port.name].reshape(len(answers), -1))))
                if progress:
                    progress((done := done + len(answers)) // len(self.sides), count)
            rankings.append(Ranking(*map(np.concatenate, zip(*parts, strict=True))))
        return rankings

    def _run(self, side: Predictor, inputs: Sequence[Input], reset: bool = False) -> Iterator[Answers]:
        side.session.notes = self.leader.session.notes = self.session.notes
        feed = self.leader.feed(inputs)
        if side is self.leader:
            return side.run(feed.description, side.blocks(feed), reset)
        stream = (blocks_for(side.session, self.leader.session, blocks) for blocks in self.leader.blocks(feed))
        return side.run(side.feed(inputs).description, stream, reset)


def _for_each_class(scores: Array) -> Array:
    return np.hstack([1 - scores, scores]).astype(float) if scores.shape[1] == 1 else scores.astype(float)
