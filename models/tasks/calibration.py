"""Score calibration from TFLite metadata: a sigmoid for each class, which makes scores comparable between classes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schema import Array
from ...schema.metadata.standard import ScoreCalibration, packed_file
from ..files import File
from ..session import Port, Session
from ..settings import Notes

_TINY = 1e-16  # keeps logarithms finite
_TRANSFORMS = (
    lambda scores: scores,
    lambda scores: np.log(scores.clip(_TINY)),
    lambda scores: np.log(scores.clip(_TINY)) - np.log((1 - scores).clip(_TINY)),
)
_NO_SIGMOID = [0, 0, 0, math.inf]  # every score is below its lowest, and so gets the default


def sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(float))))


class Calibration(NamedTuple):
    metadata: ScoreCalibration
    sigmoids: Array  # by class: scale, slope, offset, and the lowest score that is calibrated

    @classmethod
    def stated(cls, session: Session, outputs: Sequence[Port]) -> "Calibration | None":
        metadata = next((port.metadata.calibration for port in outputs if port.metadata.calibration), None)
        if metadata is None:
            return None
        try:
            if not 0 <= metadata.transform < len(_TRANSFORMS):
                raise ValueError(f"its transformation, {metadata.transform}, is unknown")
            lines = File(metadata.file, packed_file(session.model, metadata.file)).text().splitlines()
            return cls(metadata, np.array([*map(_sigmoid_of, lines), _NO_SIGMOID], float))
        except ValueError as error:
            raise ValueError(f"the model's score calibration cannot be used: {error}") from error

    def apply(self, scores: Array, numbers: Array, notes: Notes) -> Array:
        """`numbers` are the classes that the scores are for."""
        notes.assume(f"scores are calibrated by {self.metadata.file}, packed in the model")
        scale, slope, offset, lowest = self.sigmoids[numbers.clip(-1, len(self.sigmoids) - 1)].T
        calibrated = scale * sigmoid(slope * _TRANSFORMS[self.metadata.transform](scores.astype(float)) + offset)
        return np.where(scores < lowest, self.metadata.default_score, calibrated)


def _sigmoid_of(line: str) -> list[float]:
    if not line.strip():
        return _NO_SIGMOID
    numbers = [float(cell) for cell in line.split(",")]
    if len(numbers) not in (3, 4) or not np.isfinite(numbers[:3]).all() or numbers[0] < 0:
        raise ValueError(f"{line[:40]!r} is not a scale, a slope, an offset and perhaps a lowest score")
    return [*numbers, -math.inf][:4]
