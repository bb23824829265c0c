"""The best classes of a classifier."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...schema import Array
from ...schema.metadata import packed_names
from ..inputs.pictures import View
from ..settings import Resize
from .answers import Class
from .calibration import Calibration
from .task import MisfitError, Task, rounded

_FEWEST_LOGITS = 10  # fewer plain numbers are as likely measurements, such as an angle or a box


class Classes(Task):
    name = "classes"
    exported_as = "classify"
    is_drawn = False

    @property
    def resize(self) -> Resize:
        return "crop" if self.session.export else "stretch"

    @cached_property
    def _calibration(self) -> Calibration | None:
        return Calibration.stated(self.session, self.outputs[:1])

    def is_likely(self) -> bool:
        if len(self.outputs) != 1 or self.outputs[0].tensor.dtype.kind not in "fiuV":
            return False
        [port] = self.outputs
        has_softmax = "SOFTMAX" in self.session.last_op(port)
        if not port.shape:  # left out of the file
            return has_softmax
        shape = port.shape[1:] if len(port.shape) > 1 and self.layout else port.shape
        is_vector = math.prod(shape) == max(shape) > 1
        is_from_picture = self.layout is not None and len(port.shape) == 2
        return is_vector and (bool(self.labels) or is_from_picture or has_softmax)

    def decode(self, values: Sequence[Array], view: View | None) -> list[Class]:
        if not values or values[0].squeeze().ndim > 1 or values[0].dtype.kind not in "fiu":
            raise self.misfit("a first output with one score for each class")
        scores = values[0].ravel().astype(float)
        if self._could_be_measurements(scores):
            raise MisfitError("the outputs are not probabilities, and have no labels. To rank them, try --task classes")
        if self._calibration:
            scores = self._calibration.apply(scores, np.arange(scores.size), self.session.notes)
        best = np.argsort(-scores, kind="stable")[: self.settings.top].tolist()
        return [Class(number, self.label(number, scores.size), rounded(scores[number])) for number in best]

    def _could_be_measurements(self, scores: Array) -> bool:
        if self.settings.task or self.labels or self._calibration or not self.layout or scores.size >= _FEWEST_LOGITS:
            return False
        has_softmax = "SOFTMAX" in self.session.last_op(self.outputs[0])
        is_out_of_range = bool(((scores < 0) | (scores > 1)).any())
        return is_out_of_range and not has_softmax and not packed_names(self.session.model)  # such as unread labels
