"""Orders the steps of a body's layers so that few rows are in use at once.

A step runs only when a later one needs its row, so rows flow through many layers, and nothing is computed twice. That
holds a few rows in every layer, which in a deep network can be more than one whole image. So a search cuts the layers
into groups that run one after another, wherever that lowers the peak.
"""

import math
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

import numpy as np

from ...schema import Array
from ..ir.memory import Buffer
from ..passes.uses import can_stop_the_run
from .layers import Layer, row_size

_SEARCH_BUDGET = 300_000  # steps that may be put in order, in all the groups that are tried
_MOST_PIECES_OF_AN_INPUT = 256


class Step(NamedTuple):
    layer: Layer
    number: int


class Piece(NamedTuple):
    """A row of a buffer, or all of one. Each has a lifetime of its own."""

    buffer: Buffer
    start: int  # in bytes, within the buffer
    size: int


class Schedule(NamedTuple):
    steps: list[Step]
    pieces: list[Piece]
    first: Array  # the step at which each piece comes into use
    last: Array


def schedule(layers: Sequence[Layer], split: Set[Buffer], own: Sequence[Buffer]) -> Schedule:
    """`own` has the buffers that this body must find memory for."""
    graph = _Dependencies(layers, split, own)
    total = len(graph.steps)
    # For each possible cut, the lowest peak of the steps before it, and their order.
    best: dict[int, tuple[int, list[int]]] = {0: (0, [])}
    for stop in [*graph.possible_cuts(), total]:
        groups = {start: graph.order(start, stop) for start in best}
        peaks = {start: max(best[start][0], graph.peak(start, order)) for start, order in groups.items()}
        start = min(peaks, key=peaks.__getitem__)
        best[stop] = peaks[start], best[start][1] + groups[start]
    order = best[total][1]
    first, last = graph.lifetimes(order)
    return Schedule([graph.steps[k] for k in order], graph.pieces, first, last)


class _Dependencies:
    """Steps are known by their position in `steps`, which has the order of the function's text."""

    def __init__(self, layers: Sequence[Layer], split: Set[Buffer], own: Sequence[Buffer]) -> None:
        self.steps = [Step(layer, number) for layer in layers for number in range(layer.steps)]
        self._lengths = {buffer: _piece_length(buffer, split) for buffer in own}
        self.pieces = [piece for buffer in own for piece in _pieces_of(buffer, self._lengths[buffer])]
        numbers = {(buffer, start // size): k for k, (buffer, start, size) in enumerate(self.pieces)}
        self._needs: list[list[int]] = []
        touches: list[tuple[int, int]] = []
        writer: dict[tuple[Buffer, int], int] = {}
        readers: dict[tuple[Buffer, int], list[int]] = {}
        latest_check = -1
        for k, step in enumerate(self.steps):
            needs = set()
            for key, is_write in self._touched(step):
                needs |= {writer.get(key, k), *(readers.pop(key, ()) if is_write else ())}
                if is_write:
                    writer[key] = k
                else:
                    readers.setdefault(key, []).append(k)
                if key in numbers:
                    touches.append((numbers[key], k))
            if step.number == 0 and can_stop_the_run(step.layer.operation):  # the first check that fails is reported
                needs.add(k if latest_check < 0 else latest_check)
                latest_check = k + step.layer.steps - 1
            self._needs.append([k - 1] * (step.number > 0) + sorted(needs - {k}))
        self._piece, self._step = np.array(touches, np.intp).reshape(-1, 2).T
        self._sizes = np.array([piece.size for piece in self.pieces], np.int64)
        self._is_input, self._is_output = (
            np.array([piece.buffer.kind == kind for piece in self.pieces], bool) for kind in ("input", "output")
        )

    def _touched(self, step: Step) -> Iterator[tuple[tuple[Buffer, int], bool]]:
        """Each piece, as its buffer and its number there, and whether the step writes it."""
        for access in step.layer.accesses:
            buffer, (low, high), stride = access.view.buffer, access.span(), access.stride
            length = self._lengths.get(buffer, buffer.size)
            for index in access.indices(step.number):
                for number in range((low + index * stride) // length, (high + index * stride) // length + 1):
                    yield (buffer, number), access.is_write

    def order(self, start: int, stop: int) -> list[int]:
        """Of the steps of one group. Those before it are done."""
        order: dict[int, None] = {}
        for goal in self._goals(start, stop):
            waiting = [(goal, iter(self._needs[goal]))]
            while goal not in order:
                if (need := next((k for k in waiting[-1][1] if k >= start and k not in order), None)) is not None:
                    waiting.append((need, iter(self._needs[need])))
                else:
                    order[waiting.pop()[0]] = None
        return list(order)

    def _goals(self, start: int, stop: int) -> list[int]:
        """The steps of the layers that no other layer of the group waits for. Those layers advance together."""
        steps = self.steps
        needed = {
            steps[j].layer for k in range(start, stop) for j in self._needs[k] if steps[j].layer != steps[k].layer
        }

        def progress(k: int) -> float:  # rows that nothing needs come last
            return (steps[k].number + 1) / steps[k].layer.steps + (steps[k].layer in needed)

        return sorted(range(start, stop), key=progress)

    def lifetimes(self, order: Sequence[int] | Array) -> tuple[Array, Array]:
        times = np.argsort(order)[self._step]
        first, last = np.full(len(self.pieces), len(order)), np.zeros(len(self.pieces), np.intp)
        np.minimum.at(first, self._piece, times)
        np.maximum.at(last, self._piece, times)
        first[self._is_input], last[self._is_output] = 0, len(order)
        return first, np.maximum(first, last)

    def peak(self, start: int, group: Sequence[int]) -> int:
        """The most bytes in use while a group runs in this order."""
        order = np.arange(len(self.steps))
        order[start : start + len(group)] = group
        (first, last), changes = self.lifetimes(order), np.zeros(len(order) + 2, np.int64)
        np.add.at(changes, first, self._sizes)
        np.add.at(changes, last + 1, -self._sizes)
        return int(changes.cumsum()[start : start + len(group)].max(initial=0))

    def possible_cuts(self) -> list[int]:
        """A cut may come before any layer that has several steps.

        If there are too many such places, they are divided into stretches, and each stretch offers the one that has
        the fewest bytes in use.
        """
        cuts = [k for k, step in enumerate(self.steps) if k and step.number == 0 and step.layer.steps > 1]
        # The groups between n cuts have about n * n / 6 times all the steps.
        most = math.isqrt(6 * _SEARCH_BUDGET // max(len(self.steps), 1))
        first, last = self.lifetimes(range(len(self.steps)))
        stretches = np.array_split(np.array(cuts), min(most, len(cuts))) if cuts and most else []
        return [min(each.tolist(), key=lambda k: self._sizes[(first < k) & (k <= last)].sum()) for each in stretches]


def _piece_length(buffer: Buffer, split: Set[Buffer]) -> int:
    """In elements."""
    if buffer.kind == "input":
        rows = buffer.size // row_size(buffer)
        return row_size(buffer) * -(-rows // _MOST_PIECES_OF_AN_INPUT)
    return row_size(buffer) if buffer in split else buffer.size


def _pieces_of(buffer: Buffer, length: int) -> list[Piece]:
    size = length * buffer.item_size
    return [Piece(buffer, start, size) for start in range(0, buffer.nbytes, size)]
