"""YOLOv5 and YOLOv8 heads, which leave thresholding and non-maximum suppression to the caller."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import ClassVar

import numpy as np

from ...schema import Array
from ..inputs.pictures import View
from .answers import Detection
from .detector import Detector

_STRIDES = (4, 8, 16, 32, 64)
_MOST_OVERLAP = 0.45
_MOST_DETECTIONS = 300


class _Yolo(Detector):
    """One row for each candidate: centre x, centre y, width, height, and then scores."""

    resize = "letterbox"
    preset = "unit"
    first_class: ClassVar[int]  # the column

    def _anchors_per_cell(self) -> int | None:
        """A head has one or three candidates for each cell of several grids, each half as fine as the last."""
        layout = self.layout
        if layout is None or len(self.outputs) != 1 or len(shape := self.outputs[0].shape) != 3:
            return None
        cells = [math.ceil(layout.height / stride) * math.ceil(layout.width / stride) for stride in _STRIDES]
        totals = {sum(cells[first : last + 1]) for first, last in combinations(range(len(cells)), 2)}
        columns, candidates = sorted(shape[1:])
        return next((k for k in (1, 3) if candidates / k in totals and columns > self.first_class), None)

    def _is_row_major(self) -> bool:
        return self.outputs[0].shape[1] > self.outputs[0].shape[2]

    def decode(self, values: Sequence[Array], view: View | None) -> list[Detection]:
        if not values or values[0].ndim != 3 or min(values[0].shape[1:]) <= self.first_class:
            raise self.misfit("a first output of boxes and class scores, such as [1, 84, 8400] or [1, 25200, 85]")
        rows = values[0][0].astype(np.float32)
        rows = rows if rows.shape[0] >= rows.shape[1] else rows.T
        if (np.abs(rows[:, 4:] - 0.5) > 0.6).any():
            self.session.notes.warn(f"some scores are not from 0 to 1: is this a {self.name} detector? (--task)")
        by_class = rows[:, self.first_class :] * rows[:, 4 : self.first_class].prod(axis=1, keepdims=True)
        numbers, scores, corners = by_class.argmax(axis=1), by_class.max(axis=1), self._corners(rows[:, :4])
        passing = np.flatnonzero((scores >= self.settings.threshold) & np.isfinite(corners).all(axis=1))
        kept = _suppress(passing[np.argsort(-scores[passing], kind="stable")], corners, numbers)
        found = (self.detection(int(numbers[k]), by_class.shape[1], scores[k], corners[k], view) for k in kept)
        return [one for one in found if one.box[0] < one.box[2] and one.box[1] < one.box[3]]  # not all in the padding

    def _corners(self, boxes: Array) -> Array:
        """As fractions of the input. Ultralytics' own export gives those; others give pixels."""
        corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        if self.layout is None or not (boxes[:, :2] > 2).any():
            return corners
        shape = next(port.tensor.shape for port in self.session.inputs if len(port.shape) > 2)
        height, width = shape[-2:] if "CHW" in self.layout.order else shape[-3:-1]
        return corners / (width, height, width, height)


class YoloV5(_Yolo):
    name = "yolov5"
    first_class = 5  # after a score for there being any object

    def is_likely(self) -> bool:
        return self._anchors_per_cell() == 3 and self._is_row_major()


class YoloV8(_Yolo):
    name = "yolov8"
    first_class = 4

    def is_likely(self) -> bool:
        anchors = self._anchors_per_cell()
        return anchors == 1 or (anchors is not None and not self._is_row_major())


def _suppress(ranked: Array, corners: Array, numbers: Array) -> list[int]:
    """Goes down the ranking, and drops each box that overlaps a kept one of its own class too much."""
    areas = (corners[:, 2:] - corners[:, :2]).clip(0).prod(axis=1)
    kept: list[int] = []
    while ranked.size and len(kept) < _MOST_DETECTIONS:
        best, rest = int(ranked[0]), ranked[1:]
        sides = np.minimum(corners[best, 2:], corners[rest, 2:]) - np.maximum(corners[best, :2], corners[rest, :2])
        shared = sides.clip(0).prod(axis=1)
        is_duplicate = shared > _MOST_OVERLAP * (areas[best] + areas[rest] - shared)
        ranked = rest[~is_duplicate | (numbers[rest] != numbers[best])]
        kept.append(best)
    return kept
