"""Segmentation: a class for every pixel."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ...schema import Array, Shape
from ..inputs.pictures import View
from .answers import Segment
from .drawing import Canvas
from .task import Task, rounded

_MOST_CLASSES = 256
_COARSEST_STRIDE = 8  # anything coarser is more likely a map of features


class Masks(Task):
    name = "mask"

    def is_likely(self) -> bool:
        layout = self.layout
        if layout is None or len(self.outputs) != 1 or len(shape := self.outputs[0].signature) not in (3, 4):
            return False
        height, width, channels = self._channels_last(shape[1:])
        is_fine = all(
            0 < side <= got * _COARSEST_STRIDE or side == got
            for side, got in ((layout.height, height), (layout.width, width))
        )
        if not is_fine or not 0 < channels <= _MOST_CLASSES:
            return False
        # One or three channels of plain numbers are as likely a depth map or a picture.
        return channels not in (1, 3) or self.session.last_op(self.outputs[0]) in ("ARG_MAX", "SOFTMAX", "LOGISTIC")

    def decode(self, values: Sequence[Array], view: View | None) -> list[Segment]:
        mask, classes = self._mask(values, view)
        numbers, areas = np.unique(mask[mask >= 0], return_counts=True)
        found = sorted(zip(numbers.tolist(), areas.tolist(), strict=True), key=lambda pair: -pair[1])
        return [Segment(number, self._label(number, classes), rounded(area / areas.sum())) for number, area in found]

    def draw(self, values: Sequence[Array], view: View) -> Image.Image:
        canvas = Canvas(view.picture)
        canvas.tint(self._mask(values, view)[0])
        for line, found in enumerate(found for found in self.decode(values, view) if found.number):
            canvas.legend(line, found.label or f"class {found.number}", found.number)
        return canvas.picture

    def _is_channels_first(self) -> bool:
        return self.layout is not None and "CHW" in self.layout.order

    def _channels_last(self, shape: Shape) -> Shape:
        return (*shape, 1) if len(shape) == 2 else (*shape[1:], shape[0]) if self._is_channels_first() else shape

    def _mask(self, values: Sequence[Array], view: View | None) -> tuple[Array, int]:
        """The class of each pixel of the picture, -1 where the model did not look, and the number of classes."""
        if not values or values[0].ndim not in (3, 4) or values[0].dtype.kind not in "fiub" or not values[0].size:
            raise self.misfit("a first output with a class, or scores, for each pixel")
        scores = values[0][0]
        scores = (
            scores[..., None]
            if scores.ndim == 2
            else np.moveaxis(scores, 0, -1)
            if self._is_channels_first()
            else scores
        )
        if scores.shape[-1] > 1:
            mask, classes = scores.argmax(axis=-1), scores.shape[-1]
        elif scores.dtype.kind == "f":
            mask, classes = scores[..., 0] > 0.5, 1
        else:
            mask, classes = scores[..., 0], self._classes_before_arg_max()
        return (_on_picture(mask.astype(np.int32), view) if view else mask.astype(np.int32)), classes

    def _classes_before_arg_max(self) -> int:
        node, _ = self.session.origin(self.outputs[0])
        if node and node.op == "ARG_MAX":
            return node.input(0).shape[1 if self._is_channels_first() else -1]
        return max(self.labels.names) + 1 if self.labels else 0

    def _label(self, number: int, classes: int) -> str | None:
        if classes != 1:
            return self.label(number, classes)
        # A single score tells the foreground from the rest.
        return (self.label(0, 1) or "foreground") if number else "background"


def _on_picture(mask: Array, view: View) -> Array:
    across, down = mask.shape[1] / view.width, mask.shape[0] / view.height
    to_mask = (across, 0, -view.left * across, 0, down, -view.top * down)
    return np.asarray(Image.fromarray(mask).transform(view.picture.size, Image.Transform.AFFINE, to_mask, fillcolor=-1))
