"""Body keypoints, in MoveNet's two layouts."""

from collections.abc import Sequence

from PIL import Image

from ...schema import Array
from ..inputs.pictures import View
from .answers import Keypoint
from .skeletons import COCO, draw_people
from .task import Task, locate, rounded

_POINTS = 3 * len(COCO.joints)  # y, x and a score for each
_POINTS_AND_BOX = _POINTS + 5  # the last is the person's score


class Poses(Task):
    name = "pose"
    has_classes = False
    usual_resize = "letterbox"
    usual_preset = "raw"

    def is_likely(self) -> bool:
        shape = self.outputs[0].shape if len(self.outputs) == 1 and self.layout else ()
        return shape[-2:] == (len(COCO.joints), 3) or shape == (1, 6, _POINTS_AND_BOX)

    def decode(self, values: Sequence[Array], view: View | None) -> list[Keypoint]:
        shape, threshold = values[0].shape if values else (), self.threshold
        if shape[-1:] == (_POINTS_AND_BOX,):
            rows = values[0].reshape(-1, _POINTS_AND_BOX)
            people = rows[rows[:, -1] >= threshold, :_POINTS]
        elif shape[-2:] == (len(COCO.joints), 3):
            people = values[0]
        else:
            raise self.misfit("a first output of [1, 1, 17, 3] or [1, 6, 56]")
        return [
            Keypoint(person, joint, rounded(score), *locate(view, x, y))
            for person, points in enumerate(people.reshape(-1, len(COCO.joints), 3))
            for joint, (y, x, score) in zip(COCO.joints, points, strict=True)
            if score >= threshold
        ]

    def draw(self, values: Sequence[Array], view: View) -> Image.Image:
        return draw_people(view.picture, self.decode(values, view), COCO)
