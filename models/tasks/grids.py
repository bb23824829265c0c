"""Maps with a score for each class or keypoint at each place: masks, heatmaps and the centroids of objects."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from ...schema import Array
from ..inputs.pictures import View
from .answers import Centroid, Keypoint, Segment
from .calibration import sigmoid
from .drawing import Canvas
from .maps import MapTask, on_picture
from .skeletons import COCO, Skeleton
from .task import locate, rounded

_MOST_CLASSES = 256
_JOINTS = len(COCO.joints)


class Masks(MapTask):
    """Segmentation gives a class number, a score for each class, or one probability, for every pixel."""

    name, exported_as, exported_resize = "mask", "semantic", "letterbox"

    def is_possible(self) -> bool:
        return self.map_shape is not None and self.map_shape[2] <= _MOST_CLASSES

    def is_evident(self) -> bool:
        if self.map_shape is None or self.layout is None or not self.is_possible():
            return False
        channels, port = self.map_shape[2], self.outputs[0]
        is_whole = port.tensor.type in ("bool", "int32", "int64") and not port.quantization
        if self.last_op == "ARG_MAX" or (channels == 1 and is_whole):
            return True
        if self.is_grid:
            return False
        if self.last_op == "SOFTMAX" or (self.labels and len(self.labels.names) == channels > 1):
            return True
        if channels == 1:  # plain numbers are as likely a depth map, and bytes a grey picture
            return self.last_op == "LOGISTIC"
        # Two channels may be motion or colours, unless the input has a channel for an earlier mask. Three may be RGB.
        return (channels > 3 or (channels == 2 and self.layout.channels == 4)) and not self.could_be_heatmaps()

    @property
    def class_count(self) -> int | None:
        return self._class_count(self.map_shape[2]) if self.map_shape else None

    def decode(self, values: Sequence[Array], view: View | None) -> list[Segment]:
        mask, classes = self._mask(values)
        shares = np.outer(*(_shares(count, view, axis) for count, axis in zip(mask.shape, (1, 0), strict=True)))
        numbers = np.unique(mask)
        areas = np.bincount(numbers.searchsorted(mask).ravel(), shares.ravel()) / shares.sum()
        found = sorted(zip(numbers.tolist(), areas.tolist(), strict=True), key=lambda pair: -round(pair[1], 9))
        return [Segment(number, self._label(number, classes), rounded(area)) for number, area in found if area > 1e-9]

    def draw(self, canvas: Canvas, found: Sequence[Segment], values: Sequence[Array], view: View) -> None:
        canvas.tint(on_picture(self._mask(values)[0], view))
        for line, segment in enumerate(segment for segment in found if segment.number):
            canvas.legend(line, segment.label or f"class {segment.number}", segment.number)

    def _mask(self, values: Sequence[Array]) -> tuple[Array, int]:
        """The class of each cell of the map, and the number of classes."""
        scores = self.first_map(values, "a class, or scores,")
        classes, first = self._class_count(scores.shape[-1]), scores[..., 0]
        mask = scores.argmax(axis=-1) if scores.shape[-1] > 1 else first > 0.5 if classes == 1 else first
        return mask.astype(np.int32), classes

    def _class_count(self, channels: int) -> int:
        node, _ = self.session.origin(self.outputs[0].tensor)
        if channels == 1 and node and node.op == "ARG_MAX" and len(shape := node.input(0).shape) > 1:
            return shape[1 if self.is_channels_first else -1]
        if channels > 1 or self.outputs[0].quantization or "float" in self.outputs[0].tensor.type:
            return channels
        return max(self.labels.names) + 1 if self.labels else 0

    def _label(self, number: int, classes: int) -> str | None:
        if classes != 1:
            return self.label(number, classes)
        return (self.label(0, 1) or "foreground") if number else "background"


def _shares(cells: int, view: View | None, axis: int) -> Array:
    """How much of the picture each column (axis 0) or row (axis 1) of a map covers. A letterbox's bars cover none."""
    if view is None:
        return np.ones(cells)
    start, length = (view.top, view.height) if axis else (view.left, view.width)
    return np.diff(np.linspace(start, start + length, cells + 1).clip(0, view.size[axis]))


class Heatmaps(MapTask):
    """Each channel is highest where its keypoint is.

    PoseNet's heatmaps are logits. It has a second output, with offsets in pixels: all the y, and then all the x.
    """

    name = "heatmaps"

    def is_evident(self) -> bool:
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
        if self.is_evident():
            offsets = next(array[0] for array in values if array.shape[3:] == (2 * _JOINTS,))
            (across, down), joints = self.input_size(view), np.arange(_JOINTS)
            x = (columns * (across - 1) / max(1, width - 1) + offsets[rows, columns, joints + _JOINTS]) / across
            y = (rows * (down - 1) / max(1, height - 1) + offsets[rows, columns, joints]) / down
            port = next(port for port in self.outputs if port.shape[3:] == (_JOINTS,))
            scores = scores if self.session.last_op(port) == "LOGISTIC" else sigmoid(scores)
        self.session.notes.assume("there is one person or thing in the picture, with each keypoint at its map's peak")
        return [
            Keypoint(0, joint, rounded(scores[k]), *locate(view, x[k], y[k]))
            for k, joint in enumerate(self._skeleton(count).joints)
            if scores[k] >= self.threshold
        ]

    def draw(self, canvas: Canvas, found: Sequence[Keypoint], values: Sequence[Array], view: View) -> None:
        self._skeleton(self._maps(values).shape[2]).draw_people(canvas, found)

    def _maps(self, values: Sequence[Array]) -> Array:
        if self.is_evident():
            return next(array for array in values if array.shape[3:] == (_JOINTS,))[0, ...]
        return self.first_map(values, "a score for each keypoint")

    def _skeleton(self, count: int) -> Skeleton:
        names = [self.label(number, count) or f"point {number}" for number in range(count)]
        return Skeleton.named(names if self.labels else (), count)


class Centroids(MapTask):
    """FOMO scores each cell of a grid for each class, and class 0 is the background. Touching cells are one object."""

    name, usual_threshold = "centroids", 0.5

    def is_possible(self) -> bool:
        return self.is_grid

    def decode(self, values: Sequence[Array], view: View | None) -> list[Centroid]:
        scores = self.first_map(values, "a score for each class").astype(float)
        height, width, count = scores.shape
        if self.last_op not in ("SOFTMAX", "LOGISTIC"):
            self.session.notes.assume("the grid holds logits, which are turned into probabilities")
            scores = sigmoid(scores) if count == 1 else np.exp(scores - np.logaddexp.reduce(scores, 2, keepdims=True))
        skipped = int(count > 1 and self.labels is not None and len(self.labels.names) == count - 1)  # the background
        found = []
        for number in range(count > 1, count):
            plane, label = scores[..., number], self.label(number - skipped, count - skipped)
            for cells in _touching(plane >= max(self.threshold, 1e-9)):
                weights = plane[tuple(cells.T)]
                y, x = np.average(cells + 0.5, axis=0, weights=weights)
                found.append(Centroid(number, label, rounded(weights.max()), *locate(view, x / width, y / height)))
        return sorted(found, key=lambda each: -each.score)

    def draw(self, canvas: Canvas, found: Sequence[Centroid], values: Sequence[Array], view: View) -> None:
        for each in reversed(found):
            canvas.dot((each.x, each.y), f"{each.label or f'class {each.number}'}: {each.score:.0%}", each.number)


def _touching(marked: Array) -> Iterator[Array]:
    """Groups of marked cells that touch at a side or a corner, as rows and columns."""
    left = dict.fromkeys(map(tuple, np.argwhere(marked).tolist()[::-1]))
    while left:
        group = [left.popitem()[0]]
        for row, column in group:  # it grows as neighbours are found
            for cell in product((row - 1, row, row + 1), (column - 1, column, column + 1)):
                if cell in left:
                    del left[cell]
                    group.append(cell)
        yield np.array(group)
