"""A segment: a stretch of the op list whose shapes are known, cut into partitions and laid out in an arena."""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from typing import NamedTuple

import numpy as np

from ..delegates import Block, Instance, Memory, Program
from ..kernels import Node, Tensor
from ..kernels.blame import blame
from ..kernels.tensor import TensorState
from ..schema import Array
from .arena import Arena, plan_arena
from .evaluation import evaluate
from .preparation import Prepared, prepare
from .profile import Profile


class CompiledPartition(NamedTuple):
    nodes: Sequence[Node]
    visible: Sequence[Tensor]  # those of their outputs that have memory
    program: Program | None  # None for NumPy


class Placement(NamedTuple):
    """Where a block lies in the arena. A program's scratch has no tensor."""

    tensor: Tensor | None
    offset: int
    block: Block


class SegmentPlan:
    """All that follows from a segment's shapes. It holds no memory that a run writes, so many can be kept.

    `last_reader` has the index of the last node that reads each tensor. Tensors in `kept` get memory outside the
    arena, which outlives the segment. The arena's clock ticks once for each program, and each node on NumPy.
    """

    def __init__(
        self,
        prepared: Prepared,
        partitions: Sequence[CompiledPartition],
        last_reader: Mapping[Tensor, int],
        kept: Set[Tensor],
    ) -> None:
        self.prepared, self.partitions = prepared, partitions
        written = [output for node in (*prepared.static, *prepared.folded) for output in node.outputs]
        self._states: list[tuple[Tensor, TensorState]] = [(tensor, tensor.state()) for tensor in written]
        visible = {tensor for partition in partitions for tensor in partition.visible}
        self._hidden = [output for node in prepared.static for output in node.outputs if output not in visible]
        self._outside = [
            tensor for tensor in written if tensor in visible and (tensor in kept or tensor.dtype.hasobject)
        ]
        requests = self._requests(last_reader, set(self._outside))
        offsets, self.arena_size = plan_arena([block for _, block in requests])
        self.placements = [Placement(t, at, block) for (t, block), at in zip(requests, offsets, strict=True)]

    def _requests(self, last_reader: Mapping[Tensor, int], outside: Set[Tensor]) -> list[tuple[Tensor | None, Block]]:
        requests: list[tuple[Tensor | None, Block]] = []
        born: dict[Tensor, int] = {}
        ticks: dict[int, int] = {}  # by node
        clock = 0
        for nodes, visible, program in self.partitions:
            if program:
                requests.append((None, Block(program.scratch_bytes, clock, clock)))
            for together, outputs in [(nodes, visible)] if program else [([node], node.outputs) for node in nodes]:
                ticks |= {node.index: clock for node in together}
                born |= {tensor: clock for tensor in outputs if tensor not in outside}
                clock += 1
        for tensor, first in born.items():
            # A reader with no tick here is in a later segment, so the tensor outlives this one.
            last = ticks.get(last_reader[tensor], clock) if tensor in last_reader else first
            requests.append((tensor, Block(tensor.nbytes, first, last)))
        return requests

    @np.errstate(all="ignore")
    def restore(self) -> None:
        """Gives the tensors the shapes that this plan was made for. Only nodes on NumPy need preparing again."""
        for tensor, state in self._states:
            tensor.restore(state)
        for node in self.numpy_nodes():
            prepare(node)

    def numpy_nodes(self) -> list[Node]:
        late = [self.prepared.late.node] if self.prepared.late else []
        return [node for partition in self.partitions if not partition.program for node in partition.nodes] + late

    def give_memory(self, arena: Arena) -> list[Array]:
        """To the tensors that its nodes write. Returns each program's scratch."""
        for tensor in self._hidden:
            tensor.drop_memory()
        memory, scratch = arena.take(self.arena_size), []
        for tensor in self._outside:
            tensor.own_memory()
        for owner, offset, block in self.placements:
            if owner is None:
                scratch.append(memory[offset : offset + block.size])
            else:
                owner.array = np.ndarray(owner.shape, owner.dtype, memory, offset)
        return scratch


class Segment:
    """A plan, bound to memory. It is good for as long as the tensors that it reads keep theirs."""

    def __init__(self, plan: SegmentPlan, arena: Arena, memory: Memory) -> None:
        self.plan, self.late = plan, plan.prepared.late
        scratch = iter(plan.give_memory(arena))
        self._instances: list[Instance | None] = [
            program.bind(next(scratch), memory) if program else None for _, _, program in plan.partitions
        ]
        self.runners: list[Callable[[], object]] = [
            instance.runner() if instance else partial(evaluate, partition.nodes)
            for partition, instance in zip(plan.partitions, self._instances, strict=True)
        ]
        for node in plan.numpy_nodes():
            _unpack_constants(node)

    @property
    def runs_in_one_step(self) -> bool:
        first, *others = self._instances
        return first is not None and first.runs_in_one_step and not others

    def run_timed(self, profile: Profile) -> None:
        for partition, instance in zip(self.plan.partitions, self._instances, strict=True):
            if instance:
                profile.time_program(instance.profile)
            else:
                for node in partition.nodes:
                    profile.time_node(node, partial(evaluate, [node]))


@np.errstate(all="ignore")
def _unpack_constants(node: Node) -> None:
    """So that allocate takes that time and memory, and not the first invoke."""
    try:
        for tensor in node.inputs:
            _ = tensor.array
    except MemoryError as error:
        raise blame(node, error) from error
