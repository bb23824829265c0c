"""When each buffer is in use, by a clock that ticks for each computation and each reading of a condition."""

from collections.abc import Iterable

from ..ir.function import Function
from ..ir.memory import Buffer, View
from ..ir.operations import Body, Computation, If
from ..protocol import Block


def lifetimes_in(function: Function) -> dict[Buffer, Block]:
    timeline = _Timeline()
    timeline.add(function.body)
    blocks: dict[Buffer, Block] = {}
    for buffer, (first, last) in timeline.uses.items():
        # What enters or leaves a loop must outlast every turn. What stays inside is written anew in each.
        for start, end in timeline.loops:
            if first < start <= last or first <= end < last:
                first, last = min(first, start), max(last, end)
        blocks[buffer] = Block(size=buffer.nbytes, first=first, last=last)
    return blocks


class _Timeline:
    def __init__(self) -> None:
        self.uses: dict[Buffer, tuple[int, int]] = {}  # the first tick and the last
        self.loops: list[tuple[int, int]] = []  # likewise
        self._clock = 0

    def add(self, body: Body) -> None:
        for operation in body:
            if isinstance(operation, Computation):
                self._tick([*operation.sources(), operation.out])
            elif isinstance(operation, If):
                self._tick([operation.condition])
                self.add(operation.then)
                self.add(operation.otherwise)
            else:
                start = self._clock
                self.add(operation.test)
                self._tick([operation.condition])
                self.add(operation.body)
                self.loops.append((start, self._clock - 1))

    def _tick(self, views: Iterable[View]) -> None:
        for view in views:
            first = self.uses[view.buffer][0] if view.buffer in self.uses else self._clock
            self.uses[view.buffer] = first, self._clock
        self._clock += 1
