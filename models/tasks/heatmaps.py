"""Keypoints from heatmaps: each channel is highest where its point is."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ...schema import Array
from ..inputs.pictures import View
from .answers import Keypoint
from .maps import MapTask
from .skeletons import COCO, Skeleton, draw_people
from .task import locate, rounded, sigmoid

_JOINTS = len(COCO.joints)


class Heatmaps(MapTask):
    """PoseNet has a second output, with offsets in pixels from its coarse cells: all the y, and then all the x."""

    name = "heatmaps"

    def is_likely(self) -> bool:
        shapes = [port.shape for port in self.outputs] if self.layout else []
        return any(shape[3:] == (_JOINTS,) and (*shape[:3], 2 * _JOINTS) in shapes for shape in shapes)

    def is_possible(self) -> bool:
        return self.could_be_heatmaps()

    def decode(self, values: Sequence[Array], view: View | None) -> list[Keypoint]:
        maps = self._maps(values)
        height, width, count = maps.shape
        flat = np.nan_to_num(maps.reshape(-1, count).astype(float), nan=-np.inf)
        (rows, columns), scores = np.divmod(flat.argmax(axis=0), width), flat.max(axis=0)
        x, y = (columns + 0.5) / width, (rows + 0.5) / height
        if self.is_likely():
            offsets = next(array[0] for array in values if array.shape[3:] == (2 * _JOINTS,))
            (across, down), joints = self.input_size, np.arange(_JOINTS)
            x = (columns * (across - 1) / max(1, width - 1) + offsets[rows, columns, joints + _JOINTS]) / across
            y = (rows * (down - 1) / max(1, height - 1) + offsets[rows, columns, joints]) / down
        if (maps < -1).any():
            self.session.notes.assume("the heatmaps hold logits, so a score is the sigmoid of a peak")
            scores = sigmoid(scores)
        self.session.notes.assume("there is one person or thing in the picture, with each keypoint at its map's peak")
        return [
            Keypoint(0, joint, rounded(scores[k]), *locate(view, x[k], y[k]))
            for k, joint in enumerate(self._skeleton(count).joints)
            if scores[k] >= self.threshold
        ]

    def draw(self, values: Sequence[Array], view: View) -> Image.Image:
        return draw_people(view.picture, self.decode(values, view), self._skeleton(self._maps(values).shape[2]))

    def _maps(self, values: Sequence[Array]) -> Array:
        if self.is_likely():
            return next(array for array in values if array.shape[3:] == (_JOINTS,))[0, ...]
        return self.first_map(values, "a score for each keypoint")

    def _skeleton(self, count: int) -> Skeleton:
        names = tuple(self.label(number, count) or f"point {number}" for number in range(count))
        if self.labels and len(set(names)) == count:
            return Skeleton(names)
        return COCO if count == _JOINTS else Skeleton.numbered(count)
