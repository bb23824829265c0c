"""YOLO heads that give more with each box: keypoints, an angle, or a mask."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from ...schema import Array
from ...system.caching import cached_property
from ..inputs.pictures import View
from ..settings import Units
from .answers import Detection, KeypointDetection, MaskDetection, RotatedDetection
from .detector import MOST_DETECTIONS
from .drawing import Canvas
from .maps import on_picture
from .skeletons import COCO, Skeleton
from .task import locate, rounded
from .units import units_in_graph
from .yolo import MOST_OVERLAP, ORIENTED_COLUMNS, POSE_COLUMNS, Yolo

_LARGEST_MEASURED_SIDE = 1024  # a mask's share of a larger picture is measured at this size
_MOST_ROTATED = 3000  # each is compared with all that are better


class YoloPose(Yolo):
    name, exported_as = "yolo-pose", "pose"

    @property
    def _keypoint_shape(self) -> tuple[int, int]:
        if self.session.export and self.session.export.keypoint_shape:
            return self.session.export.keypoint_shape
        return self.joined_widths[2] // 3 if self._joins_keypoints() else len(COCO.joints), 3

    @property
    def extra_columns(self) -> int:
        return math.prod(self._keypoint_shape)

    def _joins_keypoints(self) -> bool:
        return len(self.joined_widths) == 3 and self.joined_widths[2] % 3 == 0

    @cached_property
    def _keypoint_units(self) -> Units | None:
        """Some exports give boxes as fractions, and keypoints as pixels."""
        node = self.session.origin(self.outputs[0].tensor)[0] if len(self.joined_widths) == 3 else None
        return units_in_graph(self.session, node.inputs[-1], max(self.trial_size)) if node else None

    def is_evident(self) -> bool:
        return self._joins_keypoints() and self.joined_widths[2] == 3 * len(COCO.joints)

    def is_possible(self) -> bool:
        is_raw = bool(self.anchors_per_cell) and POSE_COLUMNS in self.head_shape
        return is_raw or self._joins_keypoints() or self.is_selected(self.head_shape)

    def skeleton(self, number: int, count: int) -> Skeleton:
        stated = self.session.export.keypoint_names.get(number, ()) if self.session.export else ()
        return Skeleton.named([name.replace("_", " ") for name in stated], count)

    def decode(self, values: Sequence[Array], view: View | None) -> list[KeypointDetection]:
        found = []
        for rank, (one, extras) in enumerate(self.detections(self.candidates(values, view), view)):
            points = extras.reshape(self._keypoint_shape)
            places = self.in_fractions(points[:, :2], view, self._keypoint_units)
            found.append(self.with_keypoints(one, rank, np.hstack([places, points[:, 2:]]), view))
        return found


class YoloOriented(Yolo):
    name, exported_as = "yolo-obb", "obb"
    extra_columns = 1  # the angle, in radians
    selects_corners = False

    def is_evident(self) -> bool:
        return self.joined_widths[2:] == [1]

    def is_possible(self) -> bool:
        is_raw = bool(self.anchors_per_cell) and ORIENTED_COLUMNS in self.head_shape
        return is_raw or self.is_selected(self.head_shape)

    def decode(self, values: Sequence[Array], view: View | None) -> list[RotatedDetection]:
        fractions, numbers, scores, angles, classes, is_selected = self.candidates(values, view)
        size = np.array(self.input_size(view))
        boxes = np.hstack([fractions * np.tile(size, 2), angles])  # angles hold only in square pixels
        ranked = self.ranked(scores, boxes)[:_MOST_ROTATED]
        found = []
        for k in ranked if is_selected else islice(_unsurpassed(ranked, boxes, numbers), MOST_DETECTIONS):
            corners = (boxes[k, :2] + [[-1, -1], [1, -1], [1, 1], [-1, 1]] @ _half_sides(boxes[k : k + 1])[0]) / size
            around = np.hstack([corners.min(axis=0), corners.max(axis=0)])
            upright = self.detection(int(numbers[k]), classes, scores[k], around, view)
            placed = tuple(locate(view, x, y, is_clipped=False) for x, y in corners)
            angle = math.degrees(math.atan2(placed[1][1] - placed[0][1], placed[1][0] - placed[0][0]))
            found.append(RotatedDetection(**vars(upright), corners=placed, angle=round(angle, 1)))
        return found


def _unsurpassed(ranked: Array, boxes: Array, numbers: Array) -> Iterator[int]:
    """As in Ultralytics, a rotated box gives way to any better one of its class, even one that gave way itself."""
    for position, k in enumerate(ranked):
        better = ranked[:position][numbers[ranked[:position]] == numbers[k]]
        if not (_gaussian_overlap(boxes[k], boxes[better]) >= MOST_OVERLAP).any():
            yield k


def _half_sides(boxes: Array) -> Array:
    """For each box, the vectors from its centre to the middles of two sides."""
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    return np.asarray(np.moveaxis(np.array([[cos, sin], [-sin, cos]]), 2, 0) * boxes[:, 2:4, None] / 2)


def _gaussian_overlap(box: Array, others: Array) -> Array:
    """ProbIoU: one less the Hellinger distance between Gaussians that have the boxes' centres and covariances."""
    sides = _half_sides(np.vstack([box, others]))
    covariances = sides.transpose(0, 2, 1) @ sides / 3 + 1e-6 * np.eye(2)
    mean, gaps = (covariances[0] + covariances[1:]) / 2, others[:, :2] - box[:2]
    with np.errstate(all="ignore"):
        spreads, mean_spreads = np.linalg.det(covariances), np.linalg.det(mean)
        across = gaps[:, ::-1] * (1, -1)  # turning the gap stands in for inverting the 2x2 matrix
        squared_distances = np.einsum("ni,nij,nj->n", across, mean, across) / mean_spreads
        likeness = np.exp(-squared_distances / 8) * (spreads[0] * spreads[1:]) ** 0.25 / np.sqrt(mean_spreads)
    return np.asarray(1 - np.sqrt((1 - likeness).clip(0)))


class YoloSegment(Yolo):
    """A second output has prototypes. A box's mask is where their sum, weighted by its extras, is positive."""

    name, exported_as = "yolo-segment", "segment"

    @property
    def _channel_axis(self) -> int:
        return 1 if self.is_channels_first else 3

    @property
    def extra_columns(self) -> int:
        return next((port.shape[self._channel_axis] for port in self.outputs if len(port.shape) == 4), 0)

    def is_evident(self) -> bool:
        if sorted(len(port.shape) for port in self.outputs) != [3, 4] or self.layout is None:
            return False
        is_raw = self.anchors_per_cell == 1 and min(self.head_shape[1:]) > 4 + self.extra_columns
        return is_raw or self.is_selected(self.head_shape)

    def decode(self, values: Sequence[Array], view: View | None) -> list[MaskDetection]:
        if not self.extra_columns:
            raise self.misfit("an output of boxes, and one of mask prototypes such as [1, 160, 160, 32]")
        whole = view or View(self.input_size(None), 0, 0, *self.input_size(None))
        shrink = min(1, _LARGEST_MEASURED_SIDE / max(whole.size))
        left, top, width, height = (shrink * side for side in whole[1:5])
        size = max(1, round(whole.size[0] * shrink)), max(1, round(whole.size[1] * shrink))
        seen, scale = View(size, left, top, width, height), (shrink, shrink) if view else size
        return [
            MaskDetection(**vars(found), share=rounded(inside.sum() / math.prod(seen.size)))
            for found, _, inside in self._masks(values, view, seen, scale)
        ]

    def draw(self, canvas: Canvas, detections: Sequence[Detection], values: Sequence[Array], view: View) -> None:
        colours = np.zeros(view.size[::-1], np.int32)
        for rank, (_, region, inside) in reversed(list(enumerate(self._masks(values, view, view, (1, 1)), 1))):
            colours[region][inside] = rank
        canvas.tint(colours)
        super().draw(canvas, detections, values, view)

    def _masks(
        self, values: Sequence[Array], view: View | None, seen: View, scale: tuple[float, float]
    ) -> Iterator[tuple[Detection, tuple[slice, slice], Array]]:
        """Each detection, the rows and columns of its box in `seen`, and which pixels there belong to it.

        `scale` converts the positions of a detection to the pixels of `seen`.
        """
        prototypes = next(np.moveaxis(array, self._channel_axis, 3)[0] for array in values if array.ndim == 4)
        for found, weights in self.detections(self.candidates(values, view), view):
            left, top, right, bottom = map(int, np.rint(np.multiply(found.box, scale * 2)).clip(0, seen.size * 2))
            logits = on_picture(prototypes.astype(np.float32) @ weights, seen, (left, top, right, bottom))
            yield found, (slice(top, bottom), slice(left, right)), logits > 0
