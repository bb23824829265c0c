"""Lays out blocks in one arena, so that blocks alive at the same time never overlap.

The largest block goes first. Each takes the lowest gap that it fits in, among the blocks already placed whose
lifetimes meet its own. Those are found through buckets of time, which keeps long graphs close to linear.
"""

from collections import defaultdict
from collections.abc import Sequence

from ..delegates import Block
from ..kernels.tensor import ALIGNMENT

_STEPS_PER_BUCKET = 16


def plan_arena(blocks: Sequence[Block]) -> tuple[list[int], int]:
    """Each block's offset, and the size of the arena."""
    offsets, total = [0] * len(blocks), 0
    placed: defaultdict[int, list[tuple[int, int, int, int]]] = defaultdict(list)
    for index in sorted(range(len(blocks)), key=lambda k: -blocks[k].size):
        size, first, last = blocks[index]
        size += -size % ALIGNMENT
        buckets = range(first // _STEPS_PER_BUCKET, last // _STEPS_PER_BUCKET + 1)
        taken = {
            (start, end) for k in buckets for start, end, born, dies in placed[k] if born <= last and first <= dies
        }
        offset = 0
        for start, end in sorted(taken):
            if start - offset >= size:
                break
            offset = max(offset, end)
        for bucket in buckets:
            placed[bucket].append((offset, offset + size, first, last))
        offsets[index], total = offset, max(total, offset + size)
    return offsets, total
