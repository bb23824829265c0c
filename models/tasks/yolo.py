"""YOLO heads: raw ones, which leave thresholding and suppression to the caller, and end-to-end ones, which do not."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import ClassVar, NamedTuple

import numpy as np

from ...schema import Array, Shape
from ...system.caching import cached_property
from ..inputs.pictures import View
from ..settings import Resize
from .answers import Detection
from .detector import Detector, corners_of, is_crowded, suppress
from .task import MisfitError

MOST_OVERLAP = 0.45
_STRIDES = (4, 8, 16, 32, 64)
_SELECTED_ROWS = 300  # of an end-to-end head, unless its export chose otherwise
_LARGEST_FRACTION = 2  # a centre beyond this is in pixels
# Ultralytics' published pose and oriented-box models look like detectors of 52 and 16 classes.
POSE_COLUMNS, ORIENTED_COLUMNS = 56, 20


class Candidates(NamedTuple):
    """A row for each."""

    boxes: Array  # centre x, centre y, width and height, as fractions of the input
    numbers: Array
    scores: Array
    extras: Array  # the columns after the scores: keypoints, an angle, or the weights of masks
    classes: int
    is_selected: bool  # by the model, so that no suppression is left to do


class Yolo(Detector):
    """A raw row is a centre, a size, a score for each class, and extras. A selected one has corners, score, class."""

    usual_preset = "unit"
    first_class: ClassVar[int] = 4  # the column
    usual_extras: ClassVar[int] = 0
    selects_corners: ClassVar[bool] = True

    @property
    def resize(self) -> Resize:
        return "stretch" if self.session.export and self.session.export.is_detr else "letterbox"

    def decode(self, values: Sequence[Array], view: View | None) -> Sequence[Detection]:
        return [found for found, _ in self.detections(self.candidates(values), view)]

    def detections(self, candidates: Candidates, view: View | None) -> list[tuple[Detection, Array]]:
        """Each with its extras."""
        boxes, numbers, scores, extras, classes, is_selected = candidates
        corners = corners_of(boxes)
        kept = list(self.ranked(scores, corners))
        if not is_selected:
            kept = [group[0] for group in suppress(np.array(kept), corners, numbers, MOST_OVERLAP)]
        found = [(self.detection(int(numbers[k]), classes, scores[k], corners[k], view), extras[k]) for k in kept]
        return [(d, extra) for d, extra in found if d.box[0] < d.box[2] and d.box[1] < d.box[3]]  # not all in padding

    def candidates(self, values: Sequence[Array]) -> Candidates:
        head = next((array for array in values if array.ndim == 3 and array.dtype.kind in "fiu" and array.size), None)
        if head is None:
            raise self._misfit()
        rows = head[0].astype(np.float32)
        with np.errstate(all="ignore"):
            return self._selected(rows) if self.is_selected(head.shape) else self._raw(rows)

    def is_selected(self, shape: Shape) -> bool:
        export, extras = self.session.export, self.extra_columns
        if len(shape) != 3 or shape[2] != 6 + extras:
            return False
        if export is None or export.is_end_to_end:
            return bool(export) or shape[1] == _SELECTED_ROWS
        return export.is_detr or shape[1] != 4 + export.classes + extras  # older exports do not say

    @property
    def extra_columns(self) -> int:
        return self.usual_extras

    @property
    def head_shape(self) -> Shape:
        return next((port.shape for port in self.outputs if len(port.shape) == 3), ())

    @cached_property
    def anchors_per_cell(self) -> int | None:
        """A raw head has one or three candidates for each cell of several grids, each half as fine as the last."""
        layout = self.layout
        if layout is None or not self.head_shape:
            return None
        cells = [math.ceil(layout.height / stride) * math.ceil(layout.width / stride) for stride in _STRIDES]
        totals = {sum(cells[first : last + 1]) for first, last in combinations(range(len(cells)), 2)}
        columns, candidates = sorted(self.head_shape[1:])
        return next((k for k in (1, 3) if candidates / k in totals and columns > self.first_class), None)

    @cached_property
    def joined_widths(self) -> list[int]:
        """Of the parts that the graph joins into a raw head: its boxes, its scores, and any extras."""
        if len(self.outputs) != 1 or not self.anchors_per_cell:
            return []
        node, _ = self.session.origin(self.outputs[0])
        parts = node.inputs if node and node.op == "CONCATENATION" else []
        widths = [
            math.prod(part.spec.shape) // max(self.head_shape[1:]) // self.head_shape[0] for part in parts if part
        ]
        return widths if widths[:1] == [4] and sum(widths) == min(self.head_shape[1:]) else []

    def in_fractions(self, pairs: Array, are_pixels: bool) -> Array:
        """The last axis has x and y, once or more. Ultralytics' own exports mostly give fractions; others, pixels."""
        return pairs / np.tile(self.input_size, pairs.shape[-1] // 2) if are_pixels and self.layout else pairs

    def _raw(self, rows: Array) -> Candidates:
        export, extras = self.session.export, self.extra_columns
        is_stated = export is not None and export.task == self.exported_as
        width = 4 + export.classes + extras if export and is_stated else min(rows.shape)
        if width not in rows.shape or width <= self.first_class + extras:
            raise self._misfit()
        rows = rows if rows.shape[1] == width else rows.T
        end = width - extras
        by_class = rows[:, self.first_class : end] * rows[:, 4 : self.first_class].prod(axis=1, keepdims=True)
        scores = by_class.max(axis=1)
        is_guess = not is_stated and not self.joined_widths
        if (is_guess and is_crowded(scores, self.usual_threshold)) or (np.abs(rows[:, 4:end] - 0.5) > 0.6).any():
            self._doubt("its columns of scores hold something else")
        boxes = self.in_fractions(rows[:, :4], are_pixels=bool((rows[:, :2] > _LARGEST_FRACTION).any()))
        return Candidates(boxes, by_class.argmax(axis=1), scores, rows[:, end:], by_class.shape[1], is_selected=False)

    def _selected(self, rows: Array) -> Candidates:
        export, rows = self.session.export, rows[np.isfinite(rows).all(axis=1)]
        boxes, scores, numbers = rows[:, :4], rows[:, 4], np.rint(rows[:, 5]).astype(int)
        if (np.abs(scores - 0.5) > 0.6).any() or (not export and (np.abs(rows[:, 5] - numbers.clip(0)) > 0.01).any()):
            self._doubt("its fifth and sixth columns are not a score and a class")
        if self.selects_corners and not (export and export.is_detr):
            boxes = np.hstack([boxes[:, :2] + boxes[:, 2:], 2 * (boxes[:, 2:] - boxes[:, :2])]) / 2
        boxes = self.in_fractions(boxes, are_pixels=bool((boxes[:, :2] > _LARGEST_FRACTION).any()))
        classes = export.classes if export else max(self.labels.names) + 1 if self.labels else 0
        return Candidates(boxes, numbers, scores, rows[:, 6:], classes, is_selected=True)

    def _doubt(self, reason: str) -> None:
        text = f"the output has the shape of --task {self.name}, but {reason}"
        if not self.settings.task:
            raise MisfitError(f"{text}. Try that, --task yolo-pose or --task yolo-obb")
        self.session.notes.warn(text)

    def _misfit(self) -> MisfitError:
        extras = self.extra_columns
        return self.misfit(f"an output of boxes and scores, such as [1, {84 + extras}, 8400] or [1, 300, {6 + extras}]")


class YoloEndToEnd(Yolo):
    name, exported_as = "yolo-end2end", "detect"

    def is_likely(self) -> bool:
        return len(self.outputs) == 1 and self.layout is not None and super().is_selected(self.head_shape)

    def is_possible(self) -> bool:
        return len(self.outputs) == 1 and self.layout is not None and self.is_selected(self.head_shape)

    def is_selected(self, shape: Shape) -> bool:
        return shape[2:] == (6,)

    def _raw(self, rows: Array) -> Candidates:
        raise self.misfit("an output with rows of corners, a score and a class, such as [1, 300, 6]")


class _RawOnly(Yolo):
    def is_selected(self, shape: Shape) -> bool:
        return False

    @property
    def is_row_major(self) -> bool:
        return self.head_shape[1] > self.head_shape[2]


class YoloV5(_RawOnly):
    name = "yolov5"
    first_class = 5  # after a score for there being any object

    def is_likely(self) -> bool:
        return len(self.outputs) == 1 and self.anchors_per_cell == 3 and self.is_row_major


class YoloV8(_RawOnly):
    name, exported_as = "yolov8", "detect"

    def is_possible(self) -> bool:
        anchors = self.anchors_per_cell if len(self.outputs) == 1 else None
        return anchors == 1 or (anchors is not None and not self.is_row_major)

    def is_likely(self) -> bool:
        if not self.is_possible():
            return False
        columns = min(self.head_shape[1:])
        has_as_many_labels = self.labels is not None and len(self.labels.names) == columns - 4
        if len(self.joined_widths) in (2, 3):
            return len(self.joined_widths) == 2 or has_as_many_labels
        return has_as_many_labels or columns not in (POSE_COLUMNS, ORIENTED_COLUMNS)
