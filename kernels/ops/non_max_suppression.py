"""NON_MAX_SUPPRESSION_V4 and V5."""

import heapq
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ...schema import Array
from ..arithmetic.boxes import Scored, ordered_corners, overlap
from ..checks import known_int, require, require_rank, require_shape, require_single, require_type
from ..node import Kernel, Node
from ..registry import builtin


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
