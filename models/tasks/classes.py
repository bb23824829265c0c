"""The best classes of a classifier."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ...schema import Array
from ...schema.metadata.standard import packed_names
from ...system.caching import cached_property
from ..inputs.pictures import View
from ..settings import Resize
from .answers import Class
from .calibration import Calibration
from .drawing import Canvas
from .task import MisfitError, Task, rounded

_FEWEST_LOGITS = 10  # fewer plain numbers are as likely measurements, such as an angle or a box
_NOT_PROBABILITIES = ("FULLY_CONNECTED", "CONV_2D", "BATCH_MATMUL", "ADD", "MEAN", "TANH")  # as a last op


class Classes(Task):
    name = "classes"
    exported_as = "classify"
    is_worth_drawing = False

    @property
    def resize(self) -> Resize:
        return "crop" if self.session.export else "stretch"

    @cached_property
    def _calibration(self) -> Calibration | None:
        return Calibration.stated(self.session, self.outputs[:1])

    def is_likely(self) -> bool:
        if not self.is_possible():
            return False
        [port] = self.outputs
        return not (self._is_in_doubt(math.prod(port.shape)) and self.session.last_op(port) in _NOT_PROBABILITIES)

    def is_possible(self) -> bool:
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
        if self._is_in_doubt(scores.size) and ((scores < 0) | (scores > 1)).any():
            raise MisfitError("the outputs are not probabilities, and have no labels. To rank them, try --task classes")
        if self._calibration:
            scores = self._calibration.apply(scores, np.arange(scores.size), self.session.notes)
        best = np.argsort(-scores, kind="stable")[: self.settings.top].tolist()
        return [Class(number, self.label(number, scores.size), rounded(scores[number])) for number in best]

    def draw(self, values: Sequence[Array], view: View) -> Image.Image:
        canvas = Canvas(view.picture)
        for line, found in enumerate(self.decode(values, view)):
            canvas.legend(line, f"{found.score:.2f} {found.label or f'#{found.number}'}", found.number)
        return canvas.picture

    def _is_in_doubt(self, count: int) -> bool:
        """Whether nothing but their values could show that so few numbers from a picture are scores."""
        if self.settings.task or self.labels or count >= _FEWEST_LOGITS or not self.layout:
            return False
        has_files = bool(packed_names(self.session.model))  # such as labels that could not be read
        return not has_files and "SOFTMAX" not in self.session.last_op(self.outputs[0])
