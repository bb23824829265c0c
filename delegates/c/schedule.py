"""Orders the steps of a body's layers so that few rows are in use at once.

A step runs only when a later one needs its row, so rows flow through many layers, and nothing is computed twice. That
holds a few rows in every layer, which in a deep network can be more than one whole image. So a search cuts the layers
into groups that run one after another, wherever that lowers the peak.
"""

from collections.abc import Iterator, Sequence, Set
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...schema import Array
from ..ir.memory import Buffer
from ..passes.uses import can_stop_the_run
from .layers import Layer, row_size

_SEARCH_BUDGET = 300_000  # steps that may be put in order, in all the trials together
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
    cuts: list[int] = []
    best = graph.order(cuts)
    trials = _SEARCH_BUDGET // max(len(best), 1)
    while trials > 0:
        in_use = graph.bytes_in_use(best)
        worth_trying = graph.cuts_near(best, int(in_use.argmax()), int(in_use.max()))
        worth_trying = worth_trying[:: max(-(-len(worth_trying) // max(trials // 2, 1)), 1)]
        trials -= len(worth_trying)
        peaks = {cut: graph.bytes_in_use(graph.order([*cuts, cut])).max() for cut in worth_trying}
        if not peaks or min(peaks.values()) >= in_use.max():
            break
        cuts.append(min(peaks, key=peaks.__getitem__))
        best = graph.order(cuts)
    first, last = graph.lifetimes(best)
    return Schedule([graph.steps[k] for k in best], graph.pieces, first, last)


class _Dependencies:
    """Steps are known by their position in `steps`, which has the order of the function's text."""

    def __init__(self, layers: Sequence[Layer], split: Set[Buffer], own: Sequence[Buffer]) -> None:
        self.steps = [Step(layer, number) for layer in layers for number in range(layer.steps)]
        self._starts = np.cumsum([0, *(layer.steps for layer in layers)]).tolist()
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
        self._unfused = self.bytes_in_use(range(len(self.steps)))

    def _touched(self, step: Step) -> Iterator[tuple[tuple[Buffer, int], bool]]:
        """Each piece, as its buffer and its number there, and whether the step writes it."""
        for access in step.layer.accesses:
            buffer, (low, high), stride = access.view.buffer, access.span(), access.stride
            length = self._lengths.get(buffer, buffer.size)
            for index in access.indices(step.number):
                for number in range((low + index * stride) // length, (high + index * stride) // length + 1):
                    yield (buffer, number), access.is_write

    def order(self, cuts: Sequence[int]) -> list[int]:
        """`cuts` has the numbers of the layers that start a new group."""
        order: list[int] = []
        is_done = [False] * len(self.steps)
        for start, stop in pairwise([0, *(self._starts[cut] for cut in sorted(cuts)), len(self.steps)]):
            for goal in self._goals(start, stop):
                waiting = [(goal, iter(self._needs[goal]))]
                while waiting and not is_done[goal]:
                    if (need := next((k for k in waiting[-1][1] if not is_done[k]), None)) is not None:
                        waiting.append((need, iter(self._needs[need])))
                    else:
                        order.append(waiting.pop()[0])
                        is_done[order[-1]] = True
        return order

    def _goals(self, start: int, stop: int) -> list[int]:
        """The steps of the layers that no other layer of the group waits for. Those layers advance together."""
        steps = self.steps
        needed = {
            steps[j].layer for k in range(start, stop) for j in self._needs[k] if steps[j].layer != steps[k].layer
        }

        def progress(k: int) -> float:  # rows that nothing needs come last
            return (steps[k].number + 1) / steps[k].layer.steps + (steps[k].layer in needed)

        return sorted(range(start, stop), key=progress)

    def lifetimes(self, order: Sequence[int]) -> tuple[Array, Array]:
        times = np.argsort(order)[self._step]
        first, last = np.full(len(self.pieces), len(order)), np.zeros(len(self.pieces), np.intp)
        np.minimum.at(first, self._piece, times)
        np.maximum.at(last, self._piece, times)
        first[self._is_input], last[self._is_output] = 0, len(order)
        return first, np.maximum(first, last)

    def bytes_in_use(self, order: Sequence[int]) -> Array:
        """At each step."""
        (first, last), changes = self.lifetimes(order), np.zeros(len(order) + 2, np.int64)
        np.add.at(changes, first, self._sizes)
        np.add.at(changes, last + 1, -self._sizes)
        return changes.cumsum()[:-1]

    def cuts_near(self, order: Sequence[int], peak_time: int, peak: int) -> list[int]:
        """Those between layers that are under way at the peak, where less than the peak would have to be kept."""
        times = np.argsort(order)
        spans = enumerate(pairwise(self._starts))
        busy = [layer for layer, (start, stop) in spans if times[start] <= peak_time <= times[stop - 1]]
        between = range(min(busy, default=0) + 1, max(busy, default=0) + 1)
        return [layer for layer in between if self._unfused[self._starts[layer]] < peak]


def _piece_length(buffer: Buffer, split: Set[Buffer]) -> int:
    """In elements."""
    if buffer.kind == "input":
        rows = buffer.size // row_size(buffer)
        return row_size(buffer) * -(-rows // _MOST_PIECES_OF_AN_INPUT)
    return row_size(buffer) if buffer in split else buffer.size


def _pieces_of(buffer: Buffer, length: int) -> list[Piece]:
    size = length * buffer.item_size
    return [Piece(buffer, start, size) for start in range(0, buffer.nbytes, size)]
