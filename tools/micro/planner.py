"""Where TensorFlow Lite Micro's greedy planner puts the tensors and scratch buffers in the arena's head, or start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...interpreter import lowest_gap
from ...schema import Model, called_subgraphs
from .nodes import MicroNode, byte_size, is_constant
from .requests import aligned

_OFFLINE_PLAN = "OfflineMemoryAllocation"
_NEVER = -1
_MOST_TICKS = 100_000  # a subgraph is walked once for each call, so a few nested calls can make very many
_DEEPEST_CALL = 64


@dataclass
class _Buffer:
    size: int
    offset: int | None = None
    is_scratch: bool = False
    first: int = _NEVER
    last: int = _NEVER

    def use(self, tick: int, is_written: bool) -> None:
        self.first, self.last = tick if is_written and self.first == _NEVER else self.first, tick


class Head(NamedTuple):
    size: int
    scratch: int  # how much of it is in use as scratch at the peak
    buffers: int  # how many were placed
    peak: MicroNode | None  # where the most bytes are alive


def offline_offsets(model: Model) -> list[list[int | None]]:
    """For each subgraph and tensor, the offset that a tool has chosen and stored in the model's metadata."""
    stored = model.metadata.get(_OFFLINE_PLAN)
    words = iter([] if stored is None else np.frombuffer(stored[: stored.size // 4 * 4].tobytes(), "<i4")[3:].tolist())
    return [[offset if (offset := next(words, -1)) >= 0 else None for _ in g.tensors] for g in model.subgraphs]


def plan_head(model: Model, scratch: Mapping[MicroNode, Sequence[int]]) -> Head:
    """`scratch` gives the sizes of the scratch buffers of every node, in the order of the nodes."""
    tensors = [
        [
            _Buffer(0 if (offset is None if t.is_variable else is_constant(t)) else aligned(abs(byte_size(t))), offset)
            for t, offset in zip(graph.tensors, offsets, strict=True)
        ]
        for graph, offsets in zip(model.subgraphs, offline_offsets(model), strict=True)
    ]
    for node in scratch:
        if node.op == "VAR_HANDLE":  # its output lies in the kernel's own data
            for index in node.operator.outputs:
                tensors[node.subgraph][index].size = 0
    scratch_buffers = {
        node: [_Buffer(aligned(size), is_scratch=True) for size in sizes] for node, sizes in scratch.items()
    }
    lifetimes = _Lifetimes(model, tensors, scratch_buffers)
    lifetimes.walk(0)
    buffers = [buffer for graph in tensors for buffer in graph if buffer.size]
    buffers += [buffer for each in scratch_buffers.values() for buffer in each]
    alive = np.zeros(len(lifetimes.nodes) + 2, object)
    for buffer in buffers:
        alive[max(buffer.first, 0)] += buffer.size * (buffer.last != _NEVER)
        alive[buffer.last + 1] -= buffer.size * (buffer.last != _NEVER)
    ticks = [tick for tick, node in enumerate(lifetimes.nodes) if node]
    peak = max(ticks, key=alive.cumsum().__getitem__, default=0)
    in_scratch = sum(buffer.size for buffer in buffers if buffer.is_scratch and buffer.first <= peak <= buffer.last)
    return Head(_place(buffers), in_scratch, len(buffers), lifetimes.nodes[peak])


class _Lifetimes:
    """Marks when each buffer is alive. Time advances one tick for each node, and for each call of a subgraph."""

    def __init__(self, model: Model, tensors: list[list[_Buffer]], scratch: Mapping[MicroNode, list[_Buffer]]) -> None:
        self._model, self._tensors, self._scratch = model, tensors, scratch
        self._by_subgraph: list[list[MicroNode]] = [[] for _ in model.subgraphs]
        for node in scratch:
            self._by_subgraph[node.subgraph].append(node)
        self.nodes: list[MicroNode | None] = [None]  # by tick

    def walk(self, subgraph: int, depth: int = 0) -> None:
        if depth > _DEEPEST_CALL or len(self.nodes) > _MOST_TICKS + len(self._scratch):
            raise ValueError("the model's subgraphs call one another too deeply or too often to plan its arena")
        graph, tensors = self._model.subgraphs[subgraph], self._tensors[subgraph]
        self._use([tensors[k] for k in graph.inputs], is_written=True)
        for node in self._by_subgraph[subgraph]:
            self.nodes.append(node)
            written = [*(tensors[k] for k in node.operator.outputs), *self._scratch[node]]
            self._use(written, is_written=True)
            for callee in called_subgraphs(node.operator):
                self.nodes.append(None)
                self.walk(callee, depth + 1)
            self._use([*(tensors[k] for k in node.operator.inputs if k >= 0), *written], is_written=False)
        self._use([tensors[k] for k in graph.outputs], is_written=True)

    def _use(self, buffers: Sequence[_Buffer], is_written: bool) -> None:
        for buffer in buffers:
            buffer.use(len(self.nodes) - 1, is_written)


def _place(buffers: Sequence[_Buffer]) -> int:
    """Places the buffers, and returns the size that they need.

    Those with a fixed offset go first. The others each take the lowest gap that fits, the largest buffer first. Among
    buffers of equal size, the later one goes first.
    """
    free = sorted((buffer for buffer in reversed(buffers) if buffer.offset is None), key=lambda buffer: -buffer.size)
    ordered = [*(buffer for buffer in buffers if buffer.offset is not None), *free]
    firsts, lasts = np.array([b.first for b in ordered]), np.array([b.last for b in ordered])
    placed: list[tuple[int, int]] = []
    for count, buffer in enumerate(ordered):
        if (offset := buffer.offset) is None:
            overlapping = np.flatnonzero((firsts[:count] <= buffer.last) & (lasts[:count] >= buffer.first))
            offset = lowest_gap([placed[k] for k in overlapping], buffer.size)
        placed.append((offset, offset + buffer.size))
    return max((end for _, end in placed), default=0)
