"""Fetches the next block's weights while this block's are in use, so that large layers do not wait for memory."""

from collections.abc import Callable

from ..emit.llvm import Value

_LINE = 64
_READ, _SECOND_CACHE, _DATA = 0, 2, 1  # the arguments of llvm.prefetch, which never faults


class Prefetcher:
    """Spreads the fetches evenly over all the steps of the `tiles` that use one block."""

    def __init__(self, tiles: Value, bytes_per_step: int) -> None:
        self._position = tiles.f.stack_memory(8)
        self._advance = (tiles + (bytes_per_step - 1)).binary("udiv", tiles.max(1)).min(_LINE)

    def start_at(self, weights: Value) -> None:
        self._position.store(weights)

    def take(self, steps: int) -> Callable[[Value], object]:
        """Claims the fetches for some steps, and returns what issues the one for a step."""
        f, first = self._position.f, self._position.load("ptr")
        self._position.store(first.at(self._advance * steps))
        how = [f.constant(number, "i32") for number in (_READ, _SECOND_CACHE, _DATA)]
        return lambda step: f.call("llvm.prefetch.p0", [first.at(step * self._advance), *how], "void")
