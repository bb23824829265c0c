"""Lays out blocks in one arena, so that blocks alive at the same time never overlap.

The largest block goes first. Each takes the lowest gap that it fits in, among the blocks already placed whose
lifetimes overlap its own. We call those its neighbours, and find them quickly by dividing time into buckets.

Two shortcuts keep the planning time close to linear for any graph, at the cost of some reuse. A block that lives very
long gets space of its own. A block with very many neighbours goes above them all, without a search for a gap.
"""

from collections import defaultdict
from collections.abc import Sequence

from ..delegates import Block
from ..kernels.budget import Budget
from ..kernels.memory import ALIGNMENT, aligned_bytes
from ..schema import Array

_TICKS_PER_BUCKET = 16
_LONGEST_SHARED_LIFE = 1024  # ticks
_MOST_NEIGHBOURS = 2048


class Arena:
    """One segment's memory. New plans reuse it, because new pages cost far more than a small model's run."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._charged = budget, 0
        self._memory: Array | None = None

    def take(self, size: int) -> Array:
        self._budget.exchange(self._charged, size)
        self._charged = size
        if self._memory is None or not 0 <= self._memory.size - size <= self._budget.spare_bytes:
            self._memory = None  # so that the old and the new are not held at once
            self._memory = aligned_bytes(size)
        return self._memory

    def release(self) -> None:
        """Stops counting the memory against the limits, until the next `take`."""
        self._budget.exchange(self._charged, 0)
        self._charged = 0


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
        buckets = range(first // _TICKS_PER_BUCKET, last // _TICKS_PER_BUCKET + 1)
        crowds = [self._placed[bucket] for bucket in buckets]
        if sum(map(len, crowds)) > _MOST_NEIGHBOURS:
            offset = max(self.tops[bucket] for bucket in buckets)
        else:
            met = [
                (start, end) for crowd in crowds for start, end, born, dies in crowd if born <= last and first <= dies
            ]
            offset = lowest_gap(met, size)
        entry = offset, offset + size, first, last
        for bucket, crowd in zip(buckets, crowds, strict=True):
            crowd.append(entry)
            self.tops[bucket] = max(self.tops[bucket], offset + size)
        return offset


def lowest_gap(taken: list[tuple[int, int]], size: int) -> int:
    offset = 0
    for start, end in sorted(taken):
        if start - offset >= size:
            break
        if end > offset:
            offset = end
    return offset
