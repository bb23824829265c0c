"""Planning: decides who runs each prepared node, and where in the arena each tensor lies."""

from collections.abc import Hashable, Mapping, Sequence, Set
from typing import NamedTuple

from ..delegates import Block, Program
from ..kernels import Node, Tensor
from .arena import plan_arena
from .prepare import PreparedGraph

MOST_PLANS = 16  # for each graph

Shapes = tuple[Hashable, ...]
"""What a plan follows from: the shapes of the graph's sources, and of the outputs of each dynamic node before it."""


class Liveness(NamedTuple):
    """When a graph's tensors are needed, by their indices."""

    last_reader: Mapping[int, int]  # a node's index
    kept: Set[int]  # these have memory outside the arena, and hold their values after an invoke
    carried: Mapping[int, int]  # outputs whose values go into an input, for the next invoke

    def is_read_after(self, tensor: int, node: Node) -> bool:
        return self.last_reader.get(tensor, -1) > node.index


class Step(NamedTuple):
    """Nodes that run together: on NumPy, one by one, or as a program that a back end has compiled."""

    nodes: Sequence[Node]
    visible: Sequence[Tensor]  # those of their outputs that have memory
    program: Program | None


class Placement(NamedTuple):
    """Where a block lies in the arena. A program's scratch has no tensor."""

    tensor: Tensor | None
    offset: int
    block: Block


class Plan(NamedTuple):
    """All that follows from a segment's shapes. It holds no memory that a run writes, so many can be kept."""

    prepared: PreparedGraph
    steps: Sequence[Step]
    placements: Sequence[Placement]
    arena_size: int
    outside: Sequence[Tensor]  # the outputs of nodes that have memory outside the arena

    def numpy_nodes(self) -> list[Node]:
        dynamic = [self.prepared.dynamic.node] if self.prepared.dynamic else []
        return [node for step in self.steps if not step.program for node in step.nodes] + dynamic


def on_numpy(nodes: Sequence[Node]) -> list[Step]:
    return [Step(nodes, [output for node in nodes for output in node.outputs], program=None)] if nodes else []


def plan(prepared: PreparedGraph, steps: Sequence[Step], liveness: Liveness) -> Plan:
    outside = [t for step in steps for t in step.visible if t.index in liveness.kept or t.dtype.hasobject]
    requests = _requests(steps, liveness.last_reader, set(outside))
    offsets, arena_size = plan_arena([block for _, block in requests])
    placements = [Placement(tensor, offset, block) for (tensor, block), offset in zip(requests, offsets, strict=True)]
    return Plan(prepared, steps, placements, arena_size, outside)


def _requests(
    steps: Sequence[Step], last_reader: Mapping[int, int], outside: Set[Tensor]
) -> list[tuple[Tensor | None, Block]]:
    """The size and lifetime of all that goes in the arena. Time ticks once for each program and each node on NumPy."""
    requests: list[tuple[Tensor | None, Block]] = []
    written_at: dict[Tensor, int] = {}
    ticks: dict[int, int] = {}  # by node
    clock = 0
    for nodes, visible, program in steps:
        if program:
            requests.append((None, Block(program.scratch_bytes, clock, clock)))
        for together, outputs in [(nodes, visible)] if program else [([node], node.outputs) for node in nodes]:
            ticks |= {node.index: clock for node in together}
            written_at |= {tensor: clock for tensor in outputs if tensor not in outside}
            clock += 1
    for tensor, first in written_at.items():
        # A reader with no tick here is in a later segment, so the tensor outlives this one.
        last = ticks.get(last_reader[tensor.index], clock) if tensor.index in last_reader else first
        requests.append((tensor, Block(tensor.nbytes, first, last)))
    return requests


class RecentPlans:
    """One graph's latest plans. A plan uses the tensors of the segment before it, so it serves only after that one."""

    def __init__(self) -> None:
        self._plans: dict[Shapes, tuple[Plan, Plan | None]] = {}  # the least recently used comes first

    def __len__(self) -> int:
        return len(self._plans)

    def get(self, shapes: Shapes, before: Plan | None) -> Plan | None:
        found = self._plans.pop(shapes, None)
        if found is None or found[1] is not before:
            return None
        self._plans[shapes] = found
        return found[0]

    def add(self, shapes: Shapes, before: Plan | None, new: Plan) -> None:
        self._plans[shapes] = new, before
        while len(self._plans) > MOST_PLANS:
            del self._plans[next(iter(self._plans))]
