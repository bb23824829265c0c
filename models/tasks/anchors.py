"""Detectors whose boxes are offsets from a table of anchors: one in the metadata, or MediaPipe's fixed grids."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from ...schema import Array, ModelError
from ...schema.metadata import anchor_table
from ...schema.metadata.anchor_table import AnchorTable
from ...system.caching import cached_property
from ..inputs.pictures import Letterbox, View
from ..settings import Preset
from .answers import Detection
from .calibration import sigmoid
from .detector import Detector, corners_of, is_crowded, suppress
from .skeletons import Skeleton
from .task import MisfitError

_MOST_OVERLAP = 0.3
# For each of MediaPipe's networks, how many anchors each cell has, by the stride of its grid.
_GRIDS = ({8: 2, 16: 6}, {16: 2, 32: 6}, {4: 1}, {8: 2, 16: 2, 32: 6})


class Anchors(Detector):
    """The metadata has the anchors. A row of offsets is y, x, height and width, then y and x for each keypoint."""

    name, evidence = "anchors", ("metadata", "from its table of anchors")

    @cached_property
    def _table(self) -> AnchorTable:
        if not self.is_evident():
            raise self.misfit("an anchor table in the model's metadata")
        try:
            return anchor_table.read_anchor_table(self.session.metadata)
        except ModelError as error:
            raise MisfitError(f"the model's table of anchors cannot be used: {error}") from error

    def check_metadata(self) -> None:
        super().check_metadata()
        _ = self.is_evident() and self._table

    def is_evident(self) -> bool:
        return anchor_table.KEY in self.session.metadata.custom and len(self.outputs) == 2

    def decode(self, values: Sequence[Array], view: View | None) -> list[Detection]:
        table, (offsets, by_class) = self._table, self._offsets_and_scores(values)
        columns = table.keypoint_columns
        if len(offsets) != len(table.anchors) or offsets.shape[1] < max(4, columns[-1] + 2 if columns else 0):
            raise self.misfit(f"a box and scores for each of the {len(table.anchors)} anchors")
        pairs = offsets[:, [[column + 1, column] for column in (0, 2, *columns)]]
        corners, points = _place(pairs, table)
        numbers, scores = by_class.argmax(axis=1), by_class.max(axis=1)
        scores = sigmoid(scores) if table.has_logits else scores
        if self.calibration:
            scores = self.calibration.apply(scores, numbers, self.session.notes)
        found = []
        for rank, (k, *_) in enumerate(suppress(self.ranked(scores, corners), corners, numbers * 0, _MOST_OVERLAP)):
            one = self.detection(int(numbers[k]), by_class.shape[1], scores[k], corners[k], view)
            found.append(self.with_keypoints(one, rank, points[k], view) if columns else one)
        return found

    def _offsets_and_scores(self, values: Sequence[Array]) -> tuple[Array, Array]:
        if any(array.ndim != 3 or not array.size or array.shape[1] != values[0].shape[1] for array in values):
            raise self.misfit("two outputs with a row for each anchor")
        width = self._table.keypoint_columns.stop if self._table.keypoint_columns else 4
        widths, names = [array.shape[2] for array in values], [port.metadata.name for port in self.outputs]
        is_reversed = names[1] == "location" if widths[0] == widths[1] else widths[1] == width
        return (values[1][0], values[0][0]) if is_reversed else (values[0][0], values[1][0])


class _Blaze(Detector):
    """A row of offsets is x, y, width and height, and then x and y for each keypoint, all in the input's pixels."""

    usual_threshold, letterbox = 0.5, Letterbox(level=0)
    thing: ClassVar[str]
    joints: ClassVar[tuple[str, ...]]
    usual_resize = "letterbox"
    preset: ClassVar[Preset] = "signed"

    @cached_property
    def _table(self) -> AnchorTable | None:
        layout, shapes = self.layout, sorted(port.shape[1:] for port in self.outputs)
        if layout is None or layout.width < 0 or layout.height < 0:
            return None
        for grids in _GRIDS:
            sides = [(math.ceil(layout.width / s), math.ceil(layout.height / s), each) for s, each in grids.items()]
            count = sum(map(math.prod, sides))
            if shapes == [(count, 1), (count, 4 + 2 * len(self.joints))]:
                anchors = np.vstack([_grid(*side) for side in sides])
                return AnchorTable(anchors, (layout.width, layout.height) * 2, range(4, shapes[1][1], 2))
        return None

    def is_evident(self) -> bool:
        return self._table is not None

    def skeleton(self, number: int, count: int) -> Skeleton:
        return Skeleton(self.joints)

    def decode(self, values: Sequence[Array], view: View | None) -> list[Detection]:
        if self._table is None:
            raise self.misfit(f"outputs such as [1, 896, {4 + 2 * len(self.joints)}] and [1, 896, 1]")
        logits, offsets = sorted((array[0] for array in values), key=lambda array: array.shape[1])
        (corners, points), scores = _place(offsets.reshape(len(offsets), -1, 2), self._table), sigmoid(logits[:, 0])
        if is_crowded(scores, self.usual_threshold):
            raise MisfitError(f"most of its anchors claim a {self.thing}, as when quantization has lost the scores")
        found: list[Detection] = []
        for group in suppress(self.ranked(scores, corners), corners, np.zeros(len(scores)), _MOST_OVERLAP):
            # MediaPipe blends the candidates for one thing, where others drop all but the best.
            weights = scores[group] + np.finfo(float).tiny
            box, blended = (np.average(part[group], axis=0, weights=weights) for part in (corners, points))
            one = self.detection(0, 1, scores[group[0]], box, view)
            found.append(self.with_keypoints(replace(one, label=one.label or self.thing), len(found), blended, view))
        return found


class Faces(_Blaze):
    name, thing = "face", "face"
    joints = ("right eye", "left eye", "nose tip", "mouth", "right ear", "left ear")


class Palms(_Blaze):
    name, thing = "palm", "palm"
    joints = ("wrist", "index MCP", "middle MCP", "ring MCP", "pinky MCP", "thumb CMC", "thumb MCP")
    preset = "unit"


class Bodies(_Blaze):
    """The box is around the face. Each pair of keypoints is the centre of a circle, and a point on it."""

    name, thing = "body", "person"
    joints = ("between the hips", "edge of the body", "between the shoulders", "edge of the upper body")


def _grid(across: int, down: int, each: int) -> Array:
    """The centre of every cell has `each` anchors, which are as large as the input."""
    y, x, _ = np.indices((down, across, each)).reshape(3, -1) + 0.5
    return np.stack([x / across, y / down, np.ones_like(x), np.ones_like(x)], axis=1)


def _place(pairs: Array, table: AnchorTable) -> tuple[Array, Array]:
    """From each anchor's pairs of x and y (a centre, a size, and keypoints) to corners and points."""
    centres, sizes = table.anchors[:, None, :2], table.anchors[:, None, 2:]
    with np.errstate(all="ignore"):
        points = centres + sizes * pairs / table.scales[:2]
        relative = pairs[:, 1] / table.scales[2:]
        extents = sizes[:, 0] * (np.exp(relative) if table.has_log_sizes else relative)
    return corners_of(np.hstack([points[:, 0], extents])), points[:, 2:]
