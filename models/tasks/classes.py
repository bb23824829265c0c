"""The best classes of a classifier."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ...schema import Array
from ..inputs.pictures import View
from .answers import Class
from .drawing import Canvas
from .task import Task, rounded


class Classes(Task):
    name = "classes"

    def is_likely(self) -> bool:
        if len(self.outputs) != 1 or self.outputs[0].tensor.dtype.kind not in "fiuV":
            return False
        [port] = self.outputs
        shape = port.shape[1:] if len(port.shape) > 1 and self.layout else port.shape
        is_vector = bool(shape) and math.prod(shape) == max(shape) > 1
        is_from_picture = self.layout is not None and len(port.shape) == 2
        return is_vector and (bool(self.labels) or is_from_picture or "SOFTMAX" in self.session.last_op(port))

    def decode(self, values: Sequence[Array], view: View | None) -> list[Class]:
        if not values or values[0].squeeze().ndim > 1 or values[0].dtype.kind not in "fiu":
            raise self.misfit("a first output with one score for each class")
        scores = values[0].ravel().astype(float)
        best = np.argsort(-scores, kind="stable")[: self.settings.top].tolist()
        return [Class(number, self.label(number, scores.size), rounded(scores[number])) for number in best]

    def draw(self, values: Sequence[Array], view: View) -> Image.Image:
        canvas = Canvas(view.picture)
        for line, found in enumerate(self.decode(values, view)):
            canvas.legend(line, f"{found.score:.2f} {found.label or f'#{found.number}'}", found.number)
        return canvas.picture
