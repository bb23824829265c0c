"""Planning: groups the prepared nodes into steps, and decides where each tensor lies in the arena."""

from collections.abc import Hashable, Mapping, Sequence, Set
from typing import NamedTuple

from ..delegates import Block, Program
from ..kernels import Node, Tensor
from .arena import plan_arena
from .prepare import PreparedGraph

MOST_PLANS = 16  # for each graph

Shapes = tuple[Hashable, ...]
"""A plan's key: the shapes of the graph's inputs and variables, and of the outputs of each earlier dynamic node."""


class Liveness(NamedTuple):
    """When a graph's tensors are needed, by their indices."""

    last_reader: Mapping[int, int]  # the index of the last node that reads each tensor
    kept: Set[int]  # these have memory outside the arena, and hold their values after an invoke
    carried: Mapping[int, int]  # from an output to the input that gets its values, for the next invoke

    def is_read_after(self, tensor: int, node: Node) -> bool:
        return self.last_reader.get(tensor, -1) > node.index


class Step(NamedTuple):
    """Nodes that run together: on NumPy, one by one, or as a program that a back end has compiled."""

    nodes: Sequence[Node]
    visible: Sequence[Tensor]  # the outputs that get memory; the others exist only inside the program
    program: Program | None


class Placement(NamedTuple):
    """Where a block lies in the arena. `tensor` is None for a program's scratch memory."""

    tensor: Tensor | None
    offset: int
    block: Block


class Plan(NamedTuple):
    """How to run a segment with one set of shapes. It holds no memory that a run writes, so many can be kept."""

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
    """The size and lifetime of each block in the arena. Each program, and each node on NumPy, takes one tick."""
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


class _RecentPlan(NamedTuple):
    plan: Plan
    before: Plan | None  # the plan of the previous segment
    constants: Set[Tensor]  # the constants that depend on shapes, and that this entry keeps in memory
    constant_bytes: int


class RecentPlans:
    """One graph's latest plans. A plan uses the previous segment's tensors, so it is valid only after that segment."""

    def __init__(self) -> None:
        self._plans: dict[Shapes, _RecentPlan] = {}  # the least recently used comes first

    def __len__(self) -> int:
        return len(self._plans)

    def get(self, shapes: Shapes, before: Plan | None) -> Plan | None:
        found = self._plans.pop(shapes, None)
        if found is None or found.before is not before:
            return None
        self._plans[shapes] = found
        return found.plan

    def add(self, shapes: Shapes, earlier: Sequence[Plan], new: Plan, spare_bytes: int) -> None:
        """Adds the plan that follows the segments in `earlier`, and drops old plans to make room.

        A constant that was folded from shapes, such as a mask, exists once in each plan. The older plans may hold only
        `spare_bytes` of those.
        """
        in_use = {t for each in (*earlier, new) for t in each.prepared.tensors if t.is_constant and not t.origin}
        self._plans[shapes] = _RecentPlan(
            new, earlier[-1] if earlier else None, in_use, sum([t.nbytes for t in in_use])
        )
        while len(self._plans) > MOST_PLANS or self._holds_more_than(spare_bytes, apart_from=in_use):
            del self._plans[next(iter(self._plans))]

    def _holds_more_than(self, size: int, apart_from: Set[Tensor]) -> bool:
        if sum([each.constant_bytes for each in self._plans.values()]) <= size:  # this bound is far quicker to find
            return False
        held = {tensor for each in self._plans.values() for tensor in each.constants}
        return sum(tensor.nbytes for tensor in held - apart_from) > size
