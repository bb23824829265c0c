"""Lays out blocks in one arena, so that blocks alive at the same time never overlap.

The largest block goes first. Each takes the lowest gap that it fits in, among the blocks already placed whose
lifetimes meet its own. Those are found through buckets of time, which keeps long graphs close to linear.

Two shortcuts keep any graph close to linear, at the cost of some reuse. A block that lives very long gets space of
its own. A block with very many neighbours goes on top of them, without a search for a gap.
"""

from collections import defaultdict
from collections.abc import Sequence

from ..delegates import Block
from ..kernels.tensor import ALIGNMENT

_STEPS_PER_BUCKET = 16
_LONGEST_SHARED_LIFE = 1024  # steps
_MOST_NEIGHBOURS = 2048


def plan_arena(blocks: Sequence[Block]) -> tuple[list[int], int]:
    """Each block's offset, and the size of the arena."""
    offsets, shared, unshared = [0] * len(blocks), _SharedSpace(), []
    for index in sorted(range(len(blocks)), key=lambda k: -blocks[k].size):
        size, first, last = blocks[index]
        size += -size % ALIGNMENT
        if last - first > _LONGEST_SHARED_LIFE:
            unshared.append((index, size))
        else:
            offsets[index] = shared.place(size, first, last)
    total = max(shared.tops.values(), default=0)
    for index, size in unshared:
        offsets[index], total = total, total + size
    return offsets, total


class _SharedSpace:
    def __init__(self) -> None:
        self.tops: defaultdict[int, int] = defaultdict(int)  # by bucket
        self._placed: defaultdict[int, list[tuple[int, int, int, int]]] = defaultdict(list)

    def place(self, size: int, first: int, last: int) -> int:
        buckets = range(first // _STEPS_PER_BUCKET, last // _STEPS_PER_BUCKET + 1)
        crowds = [self._placed[bucket] for bucket in buckets]
        if sum(map(len, crowds)) > _MOST_NEIGHBOURS:
            offset = max(self.tops[bucket] for bucket in buckets)
        else:
            met = [
                (start, end) for crowd in crowds for start, end, born, dies in crowd if born <= last and first <= dies
            ]
            offset = _lowest_gap(met, size)
        entry = offset, offset + size, first, last
        for bucket, crowd in zip(buckets, crowds, strict=True):
            crowd.append(entry)
            self.tops[bucket] = max(self.tops[bucket], offset + size)
        return offset


def _lowest_gap(taken: list[tuple[int, int]], size: int) -> int:
    offset = 0
    for start, end in sorted(taken):
        if start - offset >= size:
            break
        if end > offset:
            offset = end
    return offset
