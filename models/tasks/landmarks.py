"""Keypoints that a model gives as coordinates: MoveNet's poses, and MediaPipe's landmarks."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...schema import Array
from ...system.caching import cached_property
from ..inputs.pictures import Letterbox, View
from ..session import Port
from .answers import Keypoint, Landmark
from .calibration import sigmoid
from .face_mesh import refine
from .skeletons import BLAZE_POSE, COCO, HAND, Skeleton
from .task import Task, locate, rounded

if TYPE_CHECKING:
    from .drawing import Canvas

_POINTS_AND_BOX = 3 * len(COCO.joints) + 5
_CONTOUR, _IRIS = 71, 5
_EYE = Skeleton((*(f"contour {k}" for k in range(_CONTOUR)), "iris centre", *(f"iris {k}" for k in range(1, _IRIS))))
# A model is known by the sizes of its outputs: the points and, for most, a score that says if the thing is there.
_KINDS: dict[tuple[int, ...], tuple[str, Skeleton]] = {
    (1404, 1, 160, 142, 142, 10, 10): ("face with attention", Skeleton.numbered(478)),
    (1404, 1): ("face", Skeleton.numbered(468)),
    (1434, 1): ("face", Skeleton.numbered(478)),
    (63, 1): ("hand", HAND),
    (195, 1): ("body", BLAZE_POSE),
    (3 * _CONTOUR, 3 * _IRIS): ("eye", _EYE),
}


class Poses(Task):
    """MoveNet gives y, x and a score for each joint. With several people, each also has a box and a score."""

    name, usual_resize, preset = "pose", "letterbox", "raw"
    has_classes = False

    def is_evident(self) -> bool:
        shape = self.outputs[0].shape if len(self.outputs) == 1 and self.layout else ()
        return shape[-2:] == (len(COCO.joints), 3) or shape == (1, 6, _POINTS_AND_BOX)

    def decode(self, values: Sequence[Array], view: View | None) -> list[Keypoint]:
        shape = values[0].shape if values else ()
        if shape[-1:] == (_POINTS_AND_BOX,):
            rows = values[0].reshape(-1, _POINTS_AND_BOX)
            people = rows[rows[:, -1] >= self.threshold, : 3 * len(COCO.joints)]
        elif shape[-2:] == (len(COCO.joints), 3):
            people = values[0]
        else:
            raise self.misfit("a first output of [1, 1, 17, 3] or [1, 6, 56]")
        return [
            Keypoint(person, joint, rounded(score), *locate(view, x, y))
            for person, points in enumerate(people.reshape(-1, len(COCO.joints), 3))
            for joint, (y, x, score) in zip(COCO.joints, points, strict=True)
            if score >= self.threshold
        ]

    def draw(self, canvas: "Canvas", found: Sequence[Keypoint], values: Sequence[Array], view: View) -> None:
        COCO.draw_people(canvas, found)


class Landmarks(Task):
    """These models take a crop around one face, eye, hand or body. A point is x, y and z in the input's pixels.

    The points of a body also have logits for being visible and for being in the frame.
    """

    name = "landmarks"
    usual_threshold, letterbox = 0.5, Letterbox(level=0)
    has_classes = False
    usual_resize = "letterbox"
    preset = "unit"

    @cached_property
    def _kind(self) -> tuple[str, Skeleton] | None:
        sizes = [math.prod(port.shape) for port in self.outputs] if self.layout else []
        return next((kind for needed, kind in _KINDS.items() if set(needed) <= set(sizes)), None)

    def is_evident(self) -> bool:
        return self._kind is not None

    def decode(self, values: Sequence[Array], view: View | None) -> list[Landmark]:
        if self._kind is None:
            raise self.misfit("the outputs of one of MediaPipe's face, iris, hand or pose landmark models")
        (kind, skeleton), (width, height) = self._kind, self.input_size(view)
        self.session.notes.assume(f"the picture is cropped to one upright {kind.split()[0]}, as such models need")
        named = sorted(zip(self.outputs, values, strict=True), key=lambda pair: _place(pair[0]))
        by_size: dict[int, list[Array]] = {}
        for _, array in named:
            by_size.setdefault(array.size, []).append(array.ravel().astype(float))
        presence = by_size.get(1, [np.ones(1)])[0]
        flag = next((port for port, array in named if array.size == 1), None)
        presence = sigmoid(presence) if flag and self.session.last_op(flag) != "LOGISTIC" else presence
        if not presence[0] >= self.threshold:
            return []
        points = _points(kind, by_size)[: len(skeleton.joints)]
        scores = sigmoid(points[:, 3]) if kind == "body" else presence.repeat(len(points))
        depths = np.round(points[:, 2] / width * (view.width if view else 1), 1 if view else 4)
        return [
            Landmark(0, joint, rounded(score), *locate(view, x / width, y / height), float(z))
            for joint, score, (x, y), z in zip(skeleton.joints, scores, points[:, :2], depths, strict=True)
            if score >= self.threshold
        ]

    def draw(self, canvas: "Canvas", found: Sequence[Landmark], values: Sequence[Array], view: View) -> None:
        assert self._kind
        self._kind[1].draw_people(canvas, found)


def _place(port: Port) -> tuple[bool, str]:
    """Converters number the outputs in MediaPipe's order, where "world" points, in metres, follow those in pixels."""
    return "world" in f"{port.name} {port.tensor.name}".lower(), port.tensor.name


def _points(kind: str, by_size: dict[int, list[Array]]) -> Array:
    match kind:
        case "face with attention":
            return refine(by_size[1404][0], lips=by_size[160][0], eyes=by_size[142], irises=by_size[10])
        case "face":
            return (by_size.get(1404) or by_size[1434])[0].reshape(-1, 3)
        case "hand":
            return by_size[63][0].reshape(-1, 3)
        case "body":
            return by_size[195][0].reshape(-1, 5)
        case _:
            return np.concatenate([by_size[3 * _CONTOUR][0], by_size[3 * _IRIS][0]]).reshape(-1, 3)
