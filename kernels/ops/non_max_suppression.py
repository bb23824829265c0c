"""Non-max suppression: LiteRT's builtins, and TensorFlow's Flex ops.

Unlike the builtins, the Flex ops keep a box whose overlap exactly equals the limit.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from ...schema import Array
from ...schema.model.node_def import decode_node_def
from ..arithmetic.boxes import Scored, best_first, ordered_corners, overlap, suppress
from ..checks import known_int, require, require_rank, require_shape, require_single, require_type
from ..node import Kernel, Node
from ..registry import builtin, custom
from ..tensor import Tensor

_INPUT_COUNTS = {f"FlexNonMaxSuppressionV{version}": count for version, count in {2: 4, 3: 5, 4: 5, 5: 6}.items()}


@builtin("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
class NonMaxSuppression(Kernel):
    """Picks boxes by score and drops those that overlap a picked one; V5 can also lower their scores."""

    def prepare(self, node: Node) -> None:
        self.is_soft = len(node.slots) == 6
        boxes, scores, limit, *settings = node.expect_inputs(6 if self.is_soft else 5)
        *lists, count = node.expect_outputs(3 if self.is_soft else 2)
        for tensor in (boxes, scores, *settings, *lists[1:]):
            require_type(tensor, ["float32"], f"tensor {tensor.index}")
        for tensor in (lists[0], count):
            require_type(tensor, ["int32"], f"tensor {tensor.index}")
        for tensor in settings:
            require_single(tensor, "a threshold or sigma")
        require_rank(scores, 1, "the score tensor")
        require_shape(boxes, (scores.size, 4), "the box tensor")
        count.resize(())
        self.limit = known_int(limit, "the largest number of boxes")
        for output in lists:
            output.resize([self.limit])

    def eval(self, node: Node) -> None:
        corners, scores, _, *settings = (tensor.array for tensor in node.inputs)
        overlap_limit, score_limit = settings[0].item(), settings[1].item()
        sigma = settings[2].item() if self.is_soft else 0.0
        require(sigma >= 0, f"sigma is {sigma}, and cannot be negative")
        boxes = ordered_corners(corners.T)
        picks = list(islice(soft_picks(boxes, scores, overlap_limit, score_limit, sigma), self.limit))
        *lists, count = node.outputs
        for column, output in enumerate(lists):
            output.array[...] = 0
            output.array[: len(picks)] = [pick[column] for pick in picks]
        count.array[...] = len(picks)


def soft_picks(
    boxes: Array, scores: Array, overlap_limit: float, score_limit: float, sigma: float
) -> Iterator[tuple[int, float]]:
    """Each picked box and its score. Scores are lowered only as they reach the top of the heap, as in LiteRT."""
    heap: list[Scored] = []
    for index in np.flatnonzero(scores > score_limit).tolist():
        heapq.heappush(heap, Scored(-scores.item(index), index))
    dropped, seen = np.zeros(len(scores), bool), np.zeros(len(scores), np.intp)
    fades: list[Array] = []  # for each pick, the factor on every box's score
    while heap:
        top = heapq.heappop(heap)
        index = top.owner
        if dropped[index]:
            continue
        score = np.float32(-top)
        for fade in reversed(fades[seen[index] :]):
            score *= fade[index]
        seen[index] = len(fades)
        if score == -top:
            yield index, float(score)
            shares = overlap(boxes[:, index], boxes)
            dropped |= shares >= overlap_limit
            dropped[index] = True
            if sigma > 0:
                fades.append(np.exp(np.float32(-0.5 / sigma) * shares * shares, dtype=np.float64).astype(np.float32))
        if score > score_limit:  # The picked box goes back on the heap too, since that changes the order of later ties.
            heapq.heappush(heap, Scored(-float(score), index))


def _require_types(floats: Sequence[Tensor], thresholds: Sequence[Tensor], integers: Sequence[Tensor]) -> None:
    for tensors, type in (((*floats, *thresholds), "float32"), (integers, "int32")):
        for tensor in tensors:
            require_type(tensor, [type], f"tensor {tensor.index}")
    for tensor in thresholds:
        require_single(tensor, "a threshold or sigma")


def _survivors(
    corners: Array, scores: Array, most_overlap: float, score_limit: float, limit: int, limit_per_class: int
) -> tuple[Array, Array]:
    """The kept boxes and their classes, best first, for [boxes, classes, 4] corners and [boxes, classes] scores."""

    def describe(candidates: Array) -> tuple[Array, Array]:
        box, group = np.divmod(candidates, scores.shape[1])
        return ordered_corners(corners[box, group].T), group

    require(0 <= most_overlap <= 1, f"the overlap threshold is {most_overlap:g}, and should be from 0 to 1")
    batches = best_first(scores.ravel(), np.nextafter(np.float32(score_limit), np.float32(np.inf)))
    kept, _ = suppress(batches, describe, np.float32(most_overlap), limit, limit_per_class)
    return kept // scores.shape[1], kept % scores.shape[1]


@custom(*_INPUT_COUNTS)
class FlexNonMaxSuppression(Kernel):
    """Picks boxes by score and drops those that overlap a picked one; V5 can lower their scores instead."""

    def prepare(self, node: Node) -> None:
        boxes, scores, limit, *thresholds = node.expect_inputs(_INPUT_COUNTS[node.op])
        outputs = node.expect_outputs({"V4": 2, "V5": 3}.get(node.op[-2:], 1))
        self.lists, self.counts = (outputs[:-1], outputs[-1:]) if len(outputs) > 1 else (outputs, ())
        _require_types([boxes, scores, *self.lists[1:]], thresholds, [limit, outputs[0], *self.counts])
        require_rank(scores, 1, "the score tensor")
        require_shape(boxes, (scores.size, 4), "the box tensor")
        require_single(limit, "the largest number of boxes")
        self.is_padded = bool(decode_node_def(node.spec.custom_options).get("pad_to_max_output_size"))
        for output in self.counts:
            output.resize(())
        for output in self.lists:
            if self.is_padded:
                output.resize([known_int(limit, "the largest number of boxes")])
            else:
                output.make_dynamic()

    def eval(self, node: Node) -> None:
        corners, scores = node.input(0).array, node.input(1).array
        limit, most_overlap, *more = (tensor.array.item() for tensor in node.inputs[2:])
        score_limit, sigma = more[0] if more else -np.inf, more[1] if len(more) > 1 else 0.0
        require(min(limit, sigma) >= 0, "neither the largest number of boxes nor sigma can be negative")
        if sigma:
            picks = list(islice(soft_picks(ordered_corners(corners.T), scores, np.inf, score_limit, sigma), limit))
            kept, kept_scores = np.array(picks).reshape(-1, 2).T
        else:
            kept, _ = _survivors(corners[:, None], scores[:, None], most_overlap, score_limit, limit, limit)
            kept_scores = scores[kept]
        for output, values in zip(self.lists, (kept, kept_scores), strict=False):
            if self.is_padded:
                output.array[: len(kept)], output.array[len(kept) :] = values, 0
            else:
                output.assign(values)
        for output in self.counts:
            output.array[...] = len(kept)


@custom("FlexCombinedNonMaxSuppression")
class CombinedNonMaxSuppression(Kernel):
    """Non-max suppression within each class. Gives each image's best boxes, scores, classes and count."""

    def prepare(self, node: Node) -> None:
        boxes, scores, per_class, total, *thresholds = node.expect_inputs(6)
        *lists, counts = node.expect_outputs(4)
        _require_types([boxes, scores, *lists], thresholds, [per_class, total, counts])
        require_rank(scores, 3, "the score tensor")
        batch, count, classes = scores.shape
        shapes = (batch, count, 1, 4), (batch, count, classes, 4)
        require(boxes.shape in shapes, f"the boxes are {boxes}, and should be {list(shapes[0])} or {list(shapes[1])}")
        self.per_class, rows = (known_int(limit, "a number of boxes") for limit in (per_class, total))
        require(min(self.per_class, rows) > 0, "the largest numbers of boxes should be at least 1")
        attributes = decode_node_def(node.spec.custom_options)
        self.is_clipped = bool(attributes.get("clip_boxes", True))
        if attributes.get("pad_per_class"):
            rows = min(rows, self.per_class * classes)
        for output, shape in zip(node.outputs, [(rows, 4), (rows,), (rows,), ()], strict=True):
            output.resize((batch, *shape))

    def eval(self, node: Node) -> None:
        all_corners, all_scores, _, _, most_overlap, score_limit = (tensor.array for tensor in node.inputs)
        kept_corners, kept_scores, kept_classes, counts = (tensor.array for tensor in node.outputs)
        for output in node.outputs:
            output.array.fill(0)
        for item, scores in enumerate(all_scores if all_scores.size else ()):
            corners = np.broadcast_to(all_corners[item], (*scores.shape, 4))
            limits = kept_scores.shape[1], self.per_class
            box, group = _survivors(corners, scores, most_overlap.item(), score_limit.item(), *limits)
            counts[item], rows = len(box), (item, slice(len(box)))
            kept_corners[rows], kept_scores[rows], kept_classes[rows] = corners[box, group], scores[box, group], group
        if self.is_clipped:
            np.clip(kept_corners, 0, 1, out=kept_corners)
