"""MediaPipe's landmark models, which take a crop around one face, eye, hand or body."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ...schema import Array
from ...system.caching import cached_property
from ..inputs.pictures import View
from .answers import Landmark
from .face_mesh import refine
from .skeletons import BLAZE_POSE, HAND, Skeleton, draw_people
from .task import Task, locate, rounded, sigmoid

_CONTOUR, _IRIS = 71, 5
_EYE = Skeleton((*(f"contour {k}" for k in range(_CONTOUR)), "iris centre", *(f"iris {k}" for k in range(1, _IRIS))))
# Each kind by the sizes of the outputs that it must have: the points, and mostly a score for the thing being there.
_KINDS: dict[tuple[int, ...], tuple[str, Skeleton]] = {
    (1404, 1, 160, 142, 142, 10, 10): ("face with attention", Skeleton.numbered(478)),
    (1404, 1): ("face", Skeleton.numbered(468)),
    (1434, 1): ("face", Skeleton.numbered(478)),
    (63, 1): ("hand", HAND),
    (195, 1): ("body", BLAZE_POSE),
    (3 * _CONTOUR, 3 * _IRIS): ("eye", _EYE),
}


class Landmarks(Task):
    """A point is x, y and z in the input's pixels. A body's also have logits for being visible and being in frame."""

    name = "landmarks"
    usual_threshold, padding = 0.5, 0
    has_classes = False
    usual_resize = "letterbox"
    usual_preset = "unit"

    @cached_property
    def _kind(self) -> tuple[str, Skeleton] | None:
        sizes = [math.prod(port.shape) for port in self.outputs] if self.layout else []
        return next((kind for needed, kind in _KINDS.items() if set(needed) <= set(sizes)), None)

    def is_likely(self) -> bool:
        return self._kind is not None

    def decode(self, values: Sequence[Array], view: View | None) -> list[Landmark]:
        if self._kind is None:
            raise self.misfit("the outputs of one of MediaPipe's face, iris, hand or pose landmark models")
        (kind, skeleton), (width, height) = self._kind, self.input_size
        self.session.notes.assume(f"the picture is cropped to one upright {kind.split()[0]}, as such models need")
        # Where outputs have one size, converters number them in MediaPipe's order, whatever order the file has.
        named = sorted(zip(self.outputs, values, strict=True), key=lambda pair: pair[0].tensor.name)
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

    def draw(self, values: Sequence[Array], view: View) -> Image.Image:
        points = self.decode(values, view)
        assert self._kind
        return draw_people(view.picture, points, self._kind[1])


def _points(kind: str, by_size: dict[int, list[Array]]) -> Array:
    match kind:
        case "face with attention":
            return refine(by_size[1404][0], lips=by_size[160][0], eyes=by_size[142], irises=by_size[10])
        case "face":
            return (by_size.get(1404) or by_size[1434])[0].reshape(-1, 3)
        case "hand":  # the same points may be there in metres too
            return max(by_size[63], key=lambda points: np.abs(points).max()).reshape(-1, 3)
        case "body":
            return by_size[195][0].reshape(-1, 5)
        case _:
            return np.concatenate([by_size[3 * _CONTOUR][0], by_size[3 * _IRIS][0]]).reshape(-1, 3)
