"""Outputs that are one vector: the scores of classes, or an embedding."""

import math
import re
from collections.abc import Sequence

import numpy as np

from ...schema import Array
from ..inputs.pictures import View
from .answers import Class, Embedding, Similarity
from .drawing import Canvas
from .task import Task, rounded

_NAMED_FOR_EMBEDDING = re.compile("embed|feature.?vector", re.IGNORECASE)
_MOST_COMPARED = 16  # each embedding is compared with the first ones only, so the work grows linearly


class _Vector(Task):
    is_worth_drawing = False

    @property
    def length(self) -> int | None:
        """None unless the model's only output is one vector of several numbers for each sample."""
        if len(self.outputs) != 1 or self.outputs[0].tensor.dtype.kind not in "fiuV":
            return None
        shape = self.outputs[0].shape
        shape = shape[1:] if len(shape) > 1 and self.layout else shape
        return max(shape) if shape and math.prod(shape) == max(shape) > 1 else None

    def is_possible(self) -> bool:
        return self.length is not None

    def rows(self, values: Sequence[Array], wanted: str) -> Array:
        """The first output of several frames, as [frames, length]."""
        if not values or values[0][0].squeeze().ndim > 1 or values[0].dtype.kind not in "fiu" or not values[0].size:
            raise self.misfit(f"a first output with {wanted}")
        return values[0].reshape(len(values[0]), -1)


class Classes(_Vector):
    name, exported_as, evidence = "classes", "classify", ("graph", "a vector with labels, a softmax or a logistic")
    exported_resize = "crop"

    def is_evident(self) -> bool:
        last_op = self.session.last_op(self.outputs[0]) if len(self.outputs) == 1 else ""
        if self.length is None:
            return "SOFTMAX" in last_op and not self.outputs[0].shape  # the shape depends on the data
        is_row = len(self.outputs[0].shape) <= 2 or self.layout is not None  # [1, 1, 257] is one step of a sequence
        return bool(self.labels) or "SOFTMAX" in last_op or (last_op == "LOGISTIC" and is_row)

    @property
    def class_count(self) -> int | None:
        return None if self.outputs and -1 in self.outputs[0].signature[1:] else self.length

    def ranking(self, values: Sequence[Array]) -> tuple[Array, Array, int]:
        """The numbers and the scores of each frame's best classes, and how many classes there are."""
        scores = self.rows(values, "one score for each class").astype(float)
        if self.calibration:
            scores = self.calibration.apply(scores, np.arange(scores.shape[1]), self.session.notes)
        best = np.argsort(-scores, axis=1, kind="stable")[:, : self.settings.top]
        return best, scores[np.arange(len(best))[:, None], best], scores.shape[1]

    def decode_many(self, values: Sequence[Array], views: Sequence[View | None]) -> list[list[Class]]:
        numbers, scores, count = self.ranking(values)
        return [
            [Class(number, self.label(number, count), rounded(score)) for number, score in zip(*row, strict=True)]
            for row in zip(numbers.tolist(), scores.tolist(), strict=True)
        ]

    def draw(self, canvas: Canvas, found: Sequence[Class], values: Sequence[Array], view: View) -> None:
        for line, each in enumerate(found):
            canvas.legend(line, f"{each.score:.2f} {each.label or f'#{each.number}'}", each.number)


class Embeddings(_Vector):
    name, evidence = "embedding", ("graph", "a vector that is normalized, or is named as an embedding")
    has_classes = False

    def is_evident(self) -> bool:
        if self.length is None:
            return False
        [port], model = self.outputs, self.session.metadata
        names = port.name.rpartition("/")[2], port.metadata.name, port.metadata.description, model.name
        return self.session.last_op(port) == "L2_NORMALIZATION" or any(map(_NAMED_FOR_EMBEDDING.search, names))

    def decode_many(self, values: Sequence[Array], views: Sequence[View | None]) -> list[list[Embedding]]:
        """The findings depend on the earlier frames, so they come from `compared`."""
        return [[] for _ in self.rows(values, "one vector")]

    def compared(self, source: str, values: Array, earlier: list[tuple[str, Array]]) -> list[Embedding]:
        """`earlier` has the first embeddings of the run, scaled to a norm of 1. This one is added if there is room."""
        vector = values.ravel().astype(float)
        norm = float(np.linalg.norm(vector))
        unit = vector / norm if 0 < norm < math.inf else vector * math.nan
        alike = (Similarity(name, round(float(unit @ other), 6)) for name, other in earlier if other.size == unit.size)
        found = Embedding(vector.size, rounded(norm), tuple(alike), list(map(rounded, vector.tolist())))
        if len(earlier) < _MOST_COMPARED:
            earlier.append((source, unit))
        return [found]
