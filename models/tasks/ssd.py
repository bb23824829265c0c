"""Detectors that end in TFLite_Detection_PostProcess."""

from collections.abc import Sequence

import numpy as np

from ...kernels import Node
from ...schema import Array
from ...system.caching import cached_property
from ..inputs.pictures import View
from .answers import Detection
from .detector import Detector

_OP = "TFLite_Detection_PostProcess"
_BOXES, _CLASSES, _SCORES, _COUNT = range(4)  # the op's output slots


class Ssd(Detector):
    name, evidence = "ssd", ("graph", f"it ends in {_OP}")

    @cached_property
    def _roles(self) -> dict[int, tuple[int, Node]]:
        """For each of the op's slots, the position of the model's output that carries it. Files store any order."""
        origins = enumerate(self.session.origin(port.tensor) for port in self.outputs)
        return {node.outputs.index(tensor): (k, node) for k, (node, tensor) in origins if node and node.op == _OP}

    @property
    def class_count(self) -> int | None:
        return self._roles[_BOXES][1].options.get("num_classes") if self.is_evident() else None

    def is_evident(self) -> bool:
        return {_BOXES, _CLASSES, _SCORES} <= self._roles.keys()

    def decode(self, values: Sequence[Array], view: View | None) -> list[Detection]:
        if not self.is_evident():
            raise self.misfit(f"the outputs of a {_OP} op")
        by_slot = {slot: values[position].ravel() for slot, (position, _) in self._roles.items()}
        options = self._roles[_BOXES][1].options
        rows_each = 1 if options.get("use_regular_nms") else options.get("max_classes_per_detection", 1)
        scores = by_slot[_SCORES][: int(by_slot[_COUNT][0]) * rows_each if _COUNT in by_slot else None]
        numbers = by_slot[_CLASSES][: scores.size].astype(int)
        if self.calibration:
            scores = self.calibration.apply(scores, numbers, self.session.notes)
        corners = by_slot[_BOXES].reshape(-1, 4)[:, [1, 0, 3, 2]]
        return [
            self.detection(int(numbers[k]), options["num_classes"], scores[k], corners[k], view)
            for k in np.argsort(-scores, kind="stable")
            if scores[k] >= self.threshold
        ]
