"""How threads divide a group's work.

Each thread begins with a portion of its own, which stays in its cache from one group to the next. In a large group,
the last quarter of each thread's work goes in small portions to whoever is free, since a core may be slow or busy.
"""

from typing import NamedTuple

BYTES_PER_CYCLE = 1.5  # that can be fetched behind the arithmetic
_OWN_PARTS, _PARTS = 6, 8  # of a thread's work
_CYCLES_WORTH_A_PORTION = 20_000


class Portion(NamedTuple):
    """From part `start` to part `stop` of the work, which has `parts` in all."""

    start: int
    stop: int
    parts: int

    def edges(self, units: int, bands: int = 1) -> list[int]:
        """Where it starts among that many rows or blocks, and then where each of its bands ends."""
        start, stop, parts = self
        return [units * (start * bands + (stop - start) * band) // (parts * bands) for band in range(bands + 1)]


def equal_portions(threads: int) -> list[Portion]:
    return [Portion(thread, thread + 1, parts=threads) for thread in range(threads)]


def portions_for(threads: int, units: int, cycles: float, weight_bytes: int) -> list[Portion]:
    """In the order in which they are taken. `weight_bytes` is what each portion must read, however small it is."""
    parts = threads * _PARTS
    if threads == 1 or units < parts or cycles / parts < _CYCLES_WORTH_A_PORTION + weight_bytes / BYTES_PER_CYCLE:
        return equal_portions(threads)
    stretches = [(0, _OWN_PARTS), *((part, part + 1) for part in range(_OWN_PARTS, _PARTS))]
    return [
        Portion(first + start, first + stop, parts) for start, stop in stretches for first in range(0, parts, _PARTS)
    ]
