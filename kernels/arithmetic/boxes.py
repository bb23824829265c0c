"""Overlap between boxes, and the choice of the best boxes that overlap little.

Boxes are float32 arrays whose first axis holds ymin, xmin, ymax and xmax.
"""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from ...schema import Array
from ..tensor import Tensor

_BATCH = 96  # candidates compared at once; the work grows with its square
_FIRST_SORT = 512


class Scored(float):
    """A score that remembers its owner, and compares as the score alone.

    In `heapq`, equal scores then come out in the same order as from the C++ heaps that LiteRT uses.
    """

    __slots__ = ("owner",)
    owner: int

    def __new__(cls, score: float, owner: int) -> "Scored":
        scored = super().__new__(cls, score)
        scored.owner = owner
        return scored


def ordered_corners(corners: Array) -> Array:
    """Boxes, from any two opposite corners of each."""
    return np.concatenate([np.minimum(corners[:2], corners[2:]), np.maximum(corners[:2], corners[2:])])


def overlap(first: Array, second: Array) -> Array:
    """Intersection over union, broadcast over the later axes. A box with no area overlaps nothing."""
    height = np.minimum(first[2], second[2]) - np.maximum(first[0], second[0])
    width = np.minimum(first[3], second[3]) - np.maximum(first[1], second[1])
    shared = np.maximum(height, 0) * np.maximum(width, 0)
    return np.asarray(np.fmax(shared / (_area(first) + _area(second) - shared), 0))  # fmax turns 0 / 0 into 0


def _area(boxes: Array) -> Array:
    return np.asarray((boxes[2] - boxes[0]) * (boxes[3] - boxes[1]))


def best_first(scores: Array, threshold: np.float32) -> Iterator[Array]:
    """Batches of the positions that reach the threshold, by falling score and then by position.

    Callers seldom need more than the first few hundred, so the rest are sorted only on demand.
    """
    waiting, count = scores >= threshold, _FIRST_SORT
    while (values := scores[waiting]).size:
        cutoff = np.partition(values, -count)[-count] if count < values.size else threshold
        top = np.flatnonzero(waiting & (scores >= cutoff))
        ranked = top[np.argsort(-scores[top], kind="stable")]
        for start in range(0, ranked.size, _BATCH):
            yield ranked[start : start + _BATCH]
        waiting[top] = False
        count *= 8


def suppress(
    batches: Iterator[Array],
    describe: Callable[[Array], tuple[Array, Array]],
    most_overlap: np.float32,
    limit: int,
    limit_per_group: int,
) -> tuple[Array, Array]:
    """Keeps each candidate in turn, unless it overlaps a kept one of its group by too much.

    `describe` gives the boxes and groups of a batch. The result is the kept candidates and their boxes.
    """
    kept, boxes, groups = np.empty(0, np.intp), np.empty((4, 0), np.float32), np.empty(0, np.intp)
    counts: Counter[int] = Counter()
    while kept.size < limit and (batch := next(batches, None)) is not None:
        new_boxes, new_groups = describe(batch)
        if kept.size:
            free = ~_clashes(boxes, groups, new_boxes, new_groups, most_overlap).any(axis=0)
            batch, new_boxes, new_groups = batch[free], new_boxes[:, free], new_groups[free]
        clashes = _clashes(new_boxes, new_groups, new_boxes, new_groups, most_overlap)
        chosen = _greedy(clashes, new_groups, counts, limit_per_group)[: limit - kept.size]
        kept, groups = np.append(kept, batch[chosen]), np.append(groups, new_groups[chosen])
        boxes = np.append(boxes, new_boxes[:, chosen], axis=1)
    return kept, boxes


def _clashes(boxes: Array, groups: Array, others: Array, other_groups: Array, most_overlap: np.float32) -> Array:
    return np.asarray((overlap(boxes[:, :, None], others) > most_overlap) & (groups[:, None] == other_groups))


def _greedy(clashes: Array, groups: Array, counts: Counter[int], limit_per_group: int) -> list[int]:
    chosen, dropped = [], np.zeros(len(groups), bool)
    for position, group in enumerate(groups.tolist()):
        if not dropped[position] and counts[group] < limit_per_group:
            chosen.append(position)
            counts[group] += 1
            dropped |= clashes[position]
    return chosen


def real_values(tensor: Tensor, values: Array) -> Array:
    """Some of a tensor's values as real numbers. This stays in float32, which is exact here and quicker."""
    if tensor.type == "float32":
        return values
    return np.asarray((values.astype(np.float32) - tensor.zero_point) * tensor.scale)
