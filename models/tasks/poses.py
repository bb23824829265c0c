"""Body keypoints, in MoveNet's two layouts."""

from collections.abc import Sequence

from PIL import Image

from ...schema import Array
from ..inputs.pictures import View
from .answers import Keypoint
from .drawing import Canvas
from .task import Task, locate, rounded

_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_SIDES = ("left", "right")
_JOINTS = ("nose", *(f"{side} {joint}" for joint in _PAIRED for side in _SIDES))  # COCO's order
_LIMBS = ("eye ear", "shoulder elbow", "elbow wrist", "shoulder hip", "hip knee", "knee ankle")
_BONES = (
    *(tuple(f"{side} {joint}" for joint in limb.split()) for side in _SIDES for limb in _LIMBS),
    *(("nose", f"{side} eye") for side in _SIDES),
    *((f"left {joint}", f"right {joint}") for joint in ("shoulder", "hip")),
)
_POINTS = 3 * len(_JOINTS)  # y, x and a score for each
_POINTS_AND_BOX = _POINTS + 5  # the last is the person's score


class Poses(Task):
    name = "pose"
    resize = "letterbox"
    preset = "raw"

    def is_likely(self) -> bool:
        shape = self.outputs[0].shape if len(self.outputs) == 1 and self.layout else ()
        return shape[-2:] == (len(_JOINTS), 3) or shape == (1, 6, _POINTS_AND_BOX)

    def decode(self, values: Sequence[Array], view: View | None) -> list[Keypoint]:
        shape, threshold = values[0].shape if values else (), self.settings.threshold
        if shape[-1:] == (_POINTS_AND_BOX,):
            rows = values[0].reshape(-1, _POINTS_AND_BOX)
            people = rows[rows[:, -1] >= threshold, :_POINTS]
        elif shape[-2:] == (len(_JOINTS), 3):
            people = values[0]
        else:
            raise self.misfit("a first output of [1, 1, 17, 3] or [1, 6, 56]")
        return [
            Keypoint(person, joint, rounded(score), *locate(view, x, y))
            for person, points in enumerate(people.reshape(-1, len(_JOINTS), 3))
            for joint, (y, x, score) in zip(_JOINTS, points, strict=True)
            if score >= threshold
        ]

    def draw(self, values: Sequence[Array], view: View) -> Image.Image:
        canvas = Canvas(view.picture)
        points = {(found.person, found.label): (found.x, found.y) for found in self.decode(values, view)}
        for (person, joint), point in points.items():
            for start, end in _BONES:
                if start == joint and (person, end) in points:
                    canvas.line(point, points[person, end], person)
        for (person, _), point in points.items():
            canvas.dot(point, person)
        return canvas.picture
