"""What the tasks that find boxes share."""

from collections.abc import Sequence

import numpy as np

from ...schema import Array
from ..inputs.pictures import View
from .answers import Detection, Keypoint, KeypointDetection, RotatedDetection
from .drawing import Canvas
from .skeletons import Skeleton
from .task import Task, locate, rounded

MOST_DETECTIONS = 300


class Detector(Task):
    def detection(self, number: int, classes: int, score: float, corners: Array, view: View | None) -> Detection:
        """`corners` are left, top, right and bottom, as fractions of the input."""
        box = (*locate(view, *corners[:2]), *locate(view, *corners[2:]))
        return Detection(number, self.label(number, classes), rounded(score), box)

    def skeleton(self, number: int, count: int) -> Skeleton:
        """The skeleton of a class that has `count` keypoints."""
        return Skeleton.numbered(count)

    def with_keypoints(self, found: Detection, rank: int, points: Array, view: View | None) -> KeypointDetection:
        """Each point is x and y, as fractions of the input, and perhaps a score. Without one, it has the box's."""
        keypoints = (
            Keypoint(rank, joint, rounded(point[2]) if len(point) > 2 else found.score, *locate(view, *point[:2]))
            for joint, point in zip(self.skeleton(found.number, len(points)).joints, points, strict=True)
        )
        return KeypointDetection(**vars(found), keypoints=tuple(keypoints))

    def draw(self, canvas: Canvas, detections: Sequence[Detection], values: Sequence[Array], view: View) -> None:
        for found in reversed(detections):  # the best ends up on top
            caption = f"{found.label or f'class {found.number}'}: {found.score:.0%}"
            if isinstance(found, RotatedDetection):
                canvas.outline(found.corners, caption, found.number)
            else:
                canvas.box(found.box, caption, found.number)
            if isinstance(found, KeypointDetection):
                seen = [point for point in found.keypoints if point.score >= self.threshold]
                self.skeleton(found.number, len(found.keypoints)).draw(canvas, seen, found.number)

    def ranked(self, scores: Array, boxes: Array) -> Array:
        """The positions of the candidates that pass the threshold, best first."""
        passing = np.flatnonzero((scores >= self.threshold) & np.isfinite(boxes).all(axis=1))
        return passing[np.argsort(-scores[passing], kind="stable")]


def is_crowded(scores: Array, threshold: float) -> bool:
    """Most of a picture is background, so scores that are high nearly everywhere mean something else."""
    return bool((scores >= threshold).mean() > 0.5)


def corners_of(boxes: Array) -> Array:
    """Converts centres and sizes to left, top, right and bottom."""
    with np.errstate(all="ignore"):
        return np.hstack([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2])


def _intersection_over_union(box: Array, others: Array) -> Array:
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(axis=1)
    union = (box[2:] - box[:2]).clip(0).prod() + (others[:, 2:] - others[:, :2]).clip(0).prod(axis=1) - shared
    return np.asarray(shared / np.where(union > 0, union, 1))


def suppress(ranked: Array, boxes: Array, numbers: Array, most_overlap: float) -> list[Array]:
    """Goes down the ranking. Each group is a box that is kept, and then those of its class that overlap it too much."""
    groups, rest = list[Array](), ranked
    while rest.size and len(groups) < MOST_DETECTIONS:
        is_same = _intersection_over_union(boxes[rest[0]], boxes[rest]) > most_overlap
        is_same &= numbers[rest] == numbers[rest[0]]
        is_same[0] = True
        groups.append(rest[is_same])
        rest = rest[~is_same]
    return groups
