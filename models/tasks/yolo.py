"""YOLO heads: raw ones, which leave thresholding and suppression to the caller, and end-to-end ones, which do not."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import ClassVar, NamedTuple

import numpy as np

from ...schema import Array, Shape
from ...system.caching import cached_property
from ..inputs.pictures import Letterbox, View
from ..session import Port
from ..settings import Fact, Preset, Resize, Units
from .answers import Detection
from .detector import Detector, corners_of, is_crowded, suppress
from .task import MisfitError
from .units import units_in_graph

MOST_OVERLAP = 0.45
_STRIDES = (4, 8, 16, 32, 64)
_SELECTED_ROWS = 300  # of an end-to-end head, unless its export chose otherwise
_COARSEST_STEP = 0.5
# Ultralytics' published pose and oriented-box models look like detectors of 52 and 16 classes.
POSE_COLUMNS, ORIENTED_COLUMNS = 56, 20


class Candidates(NamedTuple):
    """Each array has a row for each candidate box."""

    boxes: Array  # centre x, centre y, width and height, as fractions of the input
    numbers: Array
    scores: Array
    extras: Array  # the columns after the scores: keypoints, an angle, or the weights of masks
    classes: int
    is_selected: bool  # by the model, so that no suppression is left to do


class Yolo(Detector):
    """A raw row is a centre, a size, a score for each class, and extras. A selected one has corners, score, class."""

    preset: ClassVar[Preset | None] = "unit"
    first_class: ClassVar[int] = 4  # the column
    selects_corners: ClassVar[bool] = True

    @property
    def resize(self) -> Resize:
        return "stretch" if self.session.export and self.session.export.is_detr else "letterbox"

    def decode(self, values: Sequence[Array], view: View | None) -> Sequence[Detection]:
        return [found for found, _ in self.detections(self.candidates(values, view), view)]

    def detections(self, candidates: Candidates, view: View | None) -> list[tuple[Detection, Array]]:
        """Each detection, with the extra columns of its row."""
        boxes, numbers, scores, extras, classes, is_selected = candidates
        corners = corners_of(boxes)
        kept = list(self.ranked(scores, corners))
        if not is_selected:
            kept = [group[0] for group in suppress(np.array(kept, int), corners, numbers, MOST_OVERLAP)]
        found = [(self.detection(int(numbers[k]), classes, scores[k], corners[k], view), extras[k]) for k in kept]
        return [(d, extra) for d, extra in found if d.box[0] < d.box[2] and d.box[1] < d.box[3]]  # not all in padding

    def candidates(self, values: Sequence[Array], view: View | None) -> Candidates:
        head = next((array for array in values if array.ndim == 3 and array.dtype.kind in "fiu" and array.size), None)
        if head is None:
            raise self._misfit()
        self._require_fine_steps()
        rows = np.asarray(head[0], np.float32)
        with np.errstate(all="ignore"):
            return self._selected(rows, view) if self.is_selected(head.shape) else self._raw(rows, view)

    def is_selected(self, shape: Shape) -> bool:
        export, extras = self.session.export, self.extra_columns
        if len(shape) != 3 or shape[2] != 6 + extras:
            return False
        if export is None or export.is_end_to_end:
            return bool(export) or shape[1] == _SELECTED_ROWS
        return export.is_detr or shape[1] != 4 + export.classes + extras  # older exports do not say

    @property
    def extra_columns(self) -> int:
        return 0

    @cached_property
    def head(self) -> Port | None:
        return next((port for port in self.outputs if len(port.shape) == 3), None)

    @property
    def head_shape(self) -> Shape:
        return self.head.shape if self.head else ()

    @cached_property
    def anchors_per_cell(self) -> int | None:
        """A raw head has one or three candidates for each cell of several grids, each half as fine as the last."""
        if self.layout is None or not self.head_shape:
            return None
        width, height = self.trial_size
        cells = [math.ceil(height / stride) * math.ceil(width / stride) for stride in _STRIDES]
        totals = {sum(cells[first : last + 1]) for first, last in combinations(range(len(cells)), 2)}
        columns, candidates = sorted(self.head_shape[1:])
        return next((k for k in (1, 3) if candidates / k in totals and columns > self.first_class), None)

    @cached_property
    def joined_widths(self) -> list[int]:
        """The widths of the parts that the graph joins into a raw head: its boxes, its scores, and any extras."""
        if len(self.outputs) != 1 or not self.anchors_per_cell:
            return []
        node, _ = self.session.origin(self.outputs[0].tensor)
        parts = node.inputs if node and node.op == "CONCATENATION" else []
        candidates = self.head_shape[0] * max(self.head_shape[1:])
        widths = [math.prod(part.spec.shape) // candidates for part in parts if part]
        return widths if widths[:1] == [4] and sum(widths) == min(self.head_shape[1:]) else []

    @cached_property
    def units(self) -> Fact[Units] | None:
        """The units of the boxes. None if nothing says."""
        session, export = self.session, self.session.export
        if self.settings.box_units:
            return Fact(self.settings.box_units, "flag", "--box-units")
        if self.head and self.layout and (found := units_in_graph(session, self.head.tensor, max(self.trial_size))):
            return Fact(found, "graph", "from the strides and divisors of its head")
        if export:
            in_pixels = self.is_channels_first and self.is_selected(self.head_shape) and not export.is_detr
            return Fact("pixels" if in_pixels else "fractions", "metadata", "as in Ultralytics' exports of its kind")
        return None

    def questions(self) -> list[str]:
        if self.units or not (self.head and self.layout):
            return []
        return [
            "the model does not say whether its boxes are in pixels or in fractions of the input. Add --box-units "
            "pixels or --box-units fractions. To see how large the output's values are, add --task summary."
        ]

    def in_fractions(self, rows: Array, view: View | None, units: Units | None = None) -> Array:
        """Each row has x and y, once or more, by default in the boxes' units. Unknown units are left as they are."""
        is_in_pixels = (units or (self.units and self.units.value)) == "pixels"
        return rows / np.tile(self.input_size(view), rows.shape[1] // 2) if is_in_pixels and self.layout else rows

    def _raw(self, rows: Array, view: View | None) -> Candidates:
        export, extras = self.session.export, self.extra_columns
        is_stated = export is not None and export.task == self.exported_as
        width = 4 + export.classes + extras if export and is_stated else min(rows.shape)
        if width not in rows.shape or width <= self.first_class + extras:
            raise self._misfit()
        rows = rows if rows.shape[1] == width else rows.T
        end = width - extras
        columns = rows[:, 4:end]
        if self._gives_percentages:
            self.session.notes.assume("the model's scores run to 100, so they are divided by 100")
            columns = columns / 100
        by_class = columns[:, self.first_class - 4 :]
        scores = by_class.max(axis=1) * columns[:, : self.first_class - 4].prod(axis=1)
        is_unconfirmed = not is_stated and not self.joined_widths
        least, most = np.fmin.reduce(columns, None), np.fmax.reduce(columns, None)
        if least < -0.1 or most > 1.1:
            reason = f"its scores run from {least:.3g} to {most:.3g}, and not from 0 to 1"
            self._doubt(reason + ", so they may be percentages that run to 100" * bool(least > -2 and most < 105))
        elif is_unconfirmed and is_crowded(scores, self.usual_threshold):
            self._doubt("its columns of scores hold something else", ". Try that, --task yolo-pose or --task yolo-obb")
        kept = np.flatnonzero(scores >= self.threshold)
        boxes, numbers = self._boxes(rows[:, :4], view)[kept], by_class[kept].argmax(axis=1)
        return Candidates(boxes, numbers, scores[kept], rows[kept, end:], by_class.shape[1], is_selected=False)

    def _boxes(self, boxes: Array, view: View | None) -> Array:
        return self.in_fractions(boxes, view)

    @cached_property
    def _gives_percentages(self) -> bool:
        """Some exports multiply the scores by 100, so that they can share a quantized output with boxes in pixels."""
        products = (node for port in self.outputs for node in self.session.joined_parts(port) if node.op == "MUL")
        factors = (values for node in products for values in self.session.constant_operands(node))
        return any(np.allclose(values, 100, rtol=0.01) for values in factors)

    def _require_fine_steps(self) -> None:
        head = self.head or self.outputs[0]
        step = max(head.tensor.scale, self.session.origin(head.tensor)[1].scale)
        if step >= _COARSEST_STEP * (100 if self._gives_percentages else 1):
            raise MisfitError(
                f"output {head.name!r} is quantized with a step of {step:.2g}, which cannot hold a score from 0 to 1. "
                "Export the model again with its boxes as fractions of the input, or with its head left in float."
            )

    def _selected(self, rows: Array, view: View | None) -> Candidates:
        export, rows = self.session.export, rows[np.isfinite(rows).all(axis=1)]
        boxes, scores, numbers = rows[:, :4], rows[:, 4], np.rint(rows[:, 5]).astype(int)
        if (np.abs(scores - 0.5) > 0.6).any() or (not export and (np.abs(rows[:, 5] - numbers.clip(0)) > 0.01).any()):
            self._doubt("its fifth and sixth columns are not a score and a class")
        if self.selects_corners and not (export and export.is_detr):
            boxes = np.hstack([boxes[:, :2] + boxes[:, 2:], 2 * (boxes[:, 2:] - boxes[:, :2])]) / 2
        boxes = self._boxes(boxes, view)
        classes = export.classes if export else max(self.labels.names) + 1 if self.labels else 0
        return Candidates(boxes, numbers, scores, rows[:, 6:], classes, is_selected=True)

    def _doubt(self, reason: str, advice: str = "") -> None:
        text = f"the output has the shape of --task {self.name}, but {reason}"
        if not self.settings.task:
            raise MisfitError(text + advice)
        self.session.notes.warn(text)

    def _misfit(self) -> MisfitError:
        extras = self.extra_columns
        return self.misfit(f"an output of boxes and scores, such as [1, {84 + extras}, 8400] or [1, 300, {6 + extras}]")


class YoloEndToEnd(Yolo):
    name, exported_as = "yolo-end2end", "detect"

    def is_evident(self) -> bool:
        return len(self.outputs) == 1 and self.layout is not None and super().is_selected(self.head_shape)

    def is_possible(self) -> bool:
        return len(self.outputs) == 1 and self.layout is not None and self.is_selected(self.head_shape)

    def is_selected(self, shape: Shape) -> bool:
        return shape[2:] == (6,)

    def _raw(self, rows: Array, view: View | None) -> Candidates:
        raise self.misfit("an output with rows of corners, a score and a class, such as [1, 300, 6]")


class _RawOnly(Yolo):
    def is_selected(self, shape: Shape) -> bool:
        return False

    @property
    def is_row_major(self) -> bool:
        return self.head_shape[1] > self.head_shape[2]

    @property
    def class_count(self) -> int | None:
        return min(self.head_shape[1:]) - self.first_class if self.anchors_per_cell else None

    @property
    def has_a_row_for_each_cell(self) -> bool:
        """YOLOX, YOLOv6 and some exports of YOLOv8 all have this shape, with different columns."""
        return len(self.outputs) == 1 and self.anchors_per_cell == 1 and self.is_row_major


class YoloV5(_RawOnly):
    name = "yolov5"
    first_class = 5  # after a score for there being any object

    def is_evident(self) -> bool:
        return len(self.outputs) == 1 and self.anchors_per_cell == 3 and self.is_row_major

    def is_possible(self) -> bool:
        return self.has_a_row_for_each_cell


class YoloX(_RawOnly):
    """Its rows are as in YOLOv5, but a centre is an offset from a cell and a size is a logarithm, both in cells.

    Its releases differ in how they scale pixels, so it has no preset.
    """

    name, preset, letterbox = "yolox", None, Letterbox(is_centred=False)
    first_class = 5

    @cached_property
    def units(self) -> Fact[Units]:
        return Fact("pixels", "graph", "once they are decoded from YOLOX's grids")

    def is_possible(self) -> bool:
        return self.has_a_row_for_each_cell

    def is_evident(self) -> bool:
        """The boxes come straight from convolutions, where other heads do arithmetic on them."""
        parts = {node.op for node in self.session.joined_parts(self.outputs[0])} if self.is_possible() else set()
        return parts == {"CONV_2D", "LOGISTIC"}

    def _boxes(self, boxes: Array, view: View | None) -> Array:
        (width, height), cells = self.input_size(view), np.zeros((0, 3))
        for stride in _STRIDES[1:]:
            if len(cells) < len(boxes):
                rows, columns = np.indices((math.ceil(height / stride), math.ceil(width / stride))).reshape(2, -1)
                cells = np.vstack([cells, np.stack([columns, rows, np.full(len(rows), stride)], axis=1)])
        if len(cells) != len(boxes):
            raise self.misfit("a row for each cell of grids with strides of 8, 16 and 32")
        pixels = np.hstack([boxes[:, :2] + cells[:, :2], np.exp(boxes[:, 2:])]) * cells[:, 2:]
        return self.in_fractions(pixels, view)


class YoloV8(_RawOnly):
    name, exported_as = "yolov8", "detect"

    def is_possible(self) -> bool:
        anchors = self.anchors_per_cell if len(self.outputs) == 1 else None
        return anchors == 1 or (anchors is not None and not self.is_row_major)

    def is_evident(self) -> bool:
        if not self.is_possible():
            return False
        columns = min(self.head_shape[1:])
        has_as_many_labels = self.labels is not None and len(self.labels.names) == columns - 4
        if len(self.joined_widths) in (2, 3):
            return len(self.joined_widths) == 2 or has_as_many_labels
        return has_as_many_labels or not (self.is_row_major or columns in (POSE_COLUMNS, ORIENTED_COLUMNS))
