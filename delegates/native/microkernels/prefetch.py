"""Fetches weights before they are needed, so that large layers do not wait for memory."""

from collections.abc import Callable
from typing import Literal

from ..emit.llvm import Value

Fetch = Literal["never", "ahead", "next block"]
"""Weights that are used once are fetched a little ahead. While a block serves many tiles, the next block is fetched."""

_LINE = 64
_AHEAD = 4096
_READ, _SECOND_CACHE, _DATA = 0, 2, 1  # the arguments of llvm.prefetch, which never faults


def fetch(address: Value, size: int = 1) -> None:
    how = [address.f.constant(number, "i32") for number in (_READ, _SECOND_CACHE, _DATA)]
    for line in range(0, size, _LINE):
        address.f.call("llvm.prefetch.p0", [address.at(line), *how], "void")


def fetch_ahead(address: Value, size: int) -> None:
    fetch(address.at(_AHEAD), size)


class Prefetcher:
    """Spreads the fetches evenly over all the steps of the `tiles` that use one block."""

    def __init__(self, tiles: Value, bytes_per_step: int) -> None:
        self._position = tiles.f.stack_memory(8)
        self._advance = (tiles + (bytes_per_step - 1)).binary("udiv", tiles.max(1)).min(_LINE)

    def start_at(self, weights: Value) -> None:
        self._position.store(weights)

    def take(self, steps: int) -> Callable[[Value], object]:
        """Claims the fetches for some steps, and returns what issues the one for a step."""
        first = self._position.load("ptr")
        self._position.store(first.at(self._advance * steps))
        return lambda step: fetch(first.at(step * self._advance))
