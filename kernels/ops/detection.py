"""The last step of an SSD detector: from offsets and scores for every anchor to a short list of boxes."""

import heapq
from functools import reduce

import numpy as np

from ...schema import Array
from ..arithmetic.boxes import Scored, best_first, real_values, suppress
from ..checks import (
    integer_option,
    number_option,
    require,
    require_quantized,
    require_rank,
    require_shape,
    require_type,
)
from ..node import Node
from ..parameters import DescribedKernel
from ..parameters.reduce import DetectionParameters
from ..registry import custom

_FEW_CLASSES = 16  # NumPy reduces a short last axis slowly, so up to here it is quicker to go column by column


@custom("TFLite_Detection_PostProcess")
class DetectionPostProcess(DescribedKernel):
    """Decodes an SSD detector's boxes and drops overlapping ones; gives boxes, classes, scores and their count."""

    def prepare(self, node: Node) -> None:
        self._read_options(node)
        self._check_inputs(node)
        rows = self.max_detections * self.classes_per_box
        for output, shape in zip(node.expect_outputs(4), [(1, rows, 4), (1, rows), (1, rows), (1,)], strict=True):
            require_type(output, ["float32"], "an output")
            output.resize(shape)

    def _read_options(self, node: Node) -> None:
        options = node.options
        self.max_detections = integer_option(options, "max_detections")
        self.classes = integer_option(options, "num_classes")
        self.classes_per_box = integer_option(options, "max_classes_per_detection")
        self.boxes_per_class = integer_option(options, "detections_per_class", 100)
        self.is_per_class = bool(options.get("use_regular_nms", False))
        self.least_score = np.float32(number_option(options, "nms_score_threshold", 0))
        self.most_overlap = np.float32(number_option(options, "nms_iou_threshold"))
        self.scales = np.array([[number_option(options, f"{axis}_scale")] for axis in "yxhw"], np.float32)
        require(self.max_detections >= 0, f"max_detections is {self.max_detections}, and cannot be negative")
        require(
            min(self.classes, self.classes_per_box) > 0, "num_classes and max_classes_per_detection must be positive"
        )
        require(self.boxes_per_class > 0 or not self.is_per_class, "detections_per_class must be positive")
        require(0 < self.most_overlap <= 1, f"nms_iou_threshold is {self.most_overlap}, and should be in (0, 1]")

    def _check_inputs(self, node: Node) -> None:
        offsets, scores, anchors = node.expect_inputs(3)
        for tensor in node.inputs:
            require_type(tensor, ["float32", "uint8", "int8", "int16"], "an input")
            if tensor.type != "float32":
                require_quantized(tensor)
        require_rank(offsets, 3, "the box tensor")
        batch, count, width = offsets.shape
        require(batch == 1, f"it takes one image at a time, and the batch size is {batch}")
        require(width >= 4, f"the box tensor is {offsets}, and should have 4 or more values for each anchor")
        require_shape(anchors, (count, 4), "the anchor tensor")
        require(
            scores.shape in ((1, count, self.classes), (1, count, self.classes + 1)),
            f"the scores are {scores}, and should be [1, {count}, {self.classes}], or one wider for a background class",
        )

    def describe(self, node: Node) -> DetectionParameters | None:
        anchors, has_class_limit = node.input(2), self.is_per_class and self.boxes_per_class < self.max_detections
        if self.classes_per_box > 1 or has_class_limit or not anchors.is_constant:
            return None
        priors = real_values(anchors, anchors.array).T
        if (priors[2:] < 0).any():
            return None
        thresholds = float(self.least_score), float(self.most_overlap)
        return DetectionParameters(
            self.classes, self.is_per_class, self.max_detections, *thresholds, self.scales, priors
        )

    def eval(self, node: Node) -> None:
        scores = node.input(1).array[0, :, -self.classes :]
        found = self._per_class(node, scores) if self.is_per_class else self._across_classes(node, scores)
        count, ranks = found[1].shape
        rows_per_box = 1 if self.is_per_class else self.classes_per_box
        for output, values in zip(node.outputs, found, strict=False):
            output.array[...] = 0
            rows = output.array[0, : count * rows_per_box]
            rows.reshape(count, rows_per_box, *rows.shape[1:])[:, :ranks] = values
        node.outputs[3].array[0] = count

    def _across_classes(self, node: Node, scores: Array) -> tuple[Array, Array, Array]:
        """Suppresses boxes by their best score. Returns the kept boxes, and their best classes and scores."""
        best = reduce(np.maximum, scores.T) if self.classes <= _FEW_CLASSES else scores.max(axis=1)
        kept, boxes = suppress(
            best_first(real_values(node.input(1), best), self.least_score),
            lambda anchors: (self._decode(node, anchors), np.zeros_like(anchors)),
            self.most_overlap,
            limit=self.max_detections,
            limit_per_group=self.max_detections,
        )
        rows = real_values(node.input(1), scores[kept])
        classes = _best_classes(rows, min(self.classes_per_box, self.classes))
        return boxes.T[:, None], classes, np.take_along_axis(rows, classes, axis=1)

    def _per_class(self, node: Node, scores: Array) -> tuple[Array, Array, Array]:
        """Suppresses boxes within each class separately, so one box may be kept for several classes."""
        count, pairs = len(scores), real_values(node.input(1), scores.T.reshape(-1))
        kept, boxes = suppress(
            best_first(pairs, self.least_score),
            lambda batch: (self._decode(node, batch % count), batch // count),
            self.most_overlap,
            limit=min(self.max_detections, self.boxes_per_class * self.classes),
            limit_per_group=self.boxes_per_class,
        )
        return boxes.T[:, None], kept[:, None] // count, pairs[kept, None]

    def _decode(self, node: Node, chosen: Array) -> Array:
        """The corners of these anchors' boxes."""
        offsets, _, anchors = node.inputs
        moves = real_values(offsets, offsets.array[0].take(chosen, 0)[:, :4]).T.astype(np.float64) / self.scales
        priors = real_values(anchors, anchors.array.take(chosen, 0)).T
        require(not (priors[2:] < 0).any(), "an anchor has a negative height or width")
        centres = (moves[:2] * priors[2:] + priors[:2]).astype(np.float32)
        halves = (0.5 * np.exp(moves[2:]) * priors[2:]).astype(np.float32)
        return np.ascontiguousarray(np.concatenate([centres - halves, centres + halves]))


def _best_classes(rows: Array, count: int) -> Array:
    if count == 1:
        return np.asarray(rows.argmax(axis=1)[:, None])
    return np.array([_heap_ranking(row, count) for row in rows.tolist()], np.intp).reshape(-1, count)


def _heap_ranking(scores: list[float], count: int) -> list[int]:
    """Finds the best classes with a heap, so that ties are broken as in LiteRT. Quantized scores often tie."""
    entries = [Scored(score, label) for label, score in enumerate(scores)]
    heap = entries[:count]
    heapq.heapify(heap)
    for entry in entries[count:]:
        heapq.heappushpop(heap, entry)
    return [heapq.heappop(heap).owner for _ in range(count)][::-1]
