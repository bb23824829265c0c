"""Segmentation: a class for every pixel."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ...schema import Array
from ..inputs.pictures import View
from ..settings import Resize
from .answers import Segment
from .drawing import Canvas
from .maps import MapTask, on_picture
from .task import rounded

_MOST_CLASSES = 256


class Masks(MapTask):
    name, exported_as = "mask", "semantic"

    @property
    def resize(self) -> Resize:
        return "letterbox" if self.session.export else "stretch"

    @property
    def takes_earlier_mask(self) -> bool:
        return self.layout is not None and self.layout.channels == 4  # as in MediaPipe's hair segmenter

    def is_possible(self) -> bool:
        return self.map_shape is not None and self.map_shape[2] <= _MOST_CLASSES

    def is_likely(self) -> bool:
        if self.map_shape is None or not self.is_possible():
            return False
        channels, port = self.map_shape[2], self.outputs[0]
        if self.last_op in ("ARG_MAX", "SOFTMAX") or (self.labels and len(self.labels.names) == channels > 1):
            return True
        if channels == 1:  # plain numbers are as likely a depth map, and bytes a grey picture
            is_whole = port.tensor.type in ("bool", "int32", "int64") and not port.quantization
            return is_whole or self.last_op == "LOGISTIC"
        return channels != 3 and not self.could_be_heatmaps()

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

    def _mask(self, values: Sequence[Array], view: View | None) -> tuple[Array, int]:
        """The class of each pixel of the picture, -1 where the model did not look, and the number of classes."""
        scores = self.first_map(values, "a class, or scores,")
        if scores.shape[-1] > 1:
            mask, classes = scores.argmax(axis=-1), scores.shape[-1]
        elif scores.dtype.kind == "f" and self.last_op != "ARG_MAX":
            mask, classes = scores[..., 0] > 0.5, 1
        else:
            mask, classes = scores[..., 0], self._classes_before_arg_max()
        return (on_picture(mask.astype(np.int32), view) if view else mask.astype(np.int32)), classes

    def _classes_before_arg_max(self) -> int:
        node, _ = self.session.origin(self.outputs[0])
        if node and node.op == "ARG_MAX":
            return node.input(0).shape[1 if self.is_channels_first else -1]
        return max(self.labels.names) + 1 if self.labels else 0

    def _label(self, number: int, classes: int) -> str | None:
        if classes != 1:
            return self.label(number, classes)
        # A single score tells the foreground from the rest.
        return (self.label(0, 1) or "foreground") if number else "background"
