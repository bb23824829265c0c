"""A stretch of the op list whose shapes are all known: partitioned between back ends, and laid out in an arena."""

from collections.abc import Mapping, Sequence, Set
from functools import partial
from itertools import groupby
from typing import NamedTuple

from ..delegates import Block, Delegate, Program
from ..kernels import Node, Tensor
from ..kernels.budget import Budget
from ..kernels.registry import is_stock
from ..kernels.tensor import aligned_bytes
from ..schema import Array
from .arena import plan_arena
from .steps import REFERENCE, Step, evaluate


class Placement(NamedTuple):
    """Where a block lies in the arena. A delegate's scratch has no tensor."""

    tensor: Tensor | None
    offset: int
    block: Block


class Stage:
    """Gives memory to what `nodes` write, and turns them into steps.

    `last_reader` has the index of the last node that reads each tensor. Tensors in `kept` get memory outside the
    arena, which outlives the stage.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        last_reader: Mapping[Tensor, int],
        kept: Set[Tensor],
        delegate: Delegate | None,
        shapes_vary: bool,
        budget: Budget,
    ) -> None:
        self._budget, self._charged = budget, 0
        self._last_reader, self._kept = last_reader, kept
        self._requests: list[tuple[Tensor | None, Block]] = []
        self._outside: list[Tensor] = []
        self._born: dict[Tensor, int] = {}
        self._ends: dict[int, int] = {}  # the last tick of the step that holds each node
        self._clock = 0
        runs: list[tuple[list[Node], Program | None]] = []
        for is_delegated, group in groupby(nodes, partial(_is_delegated, delegate)):
            run = list(group)
            if delegate and is_delegated:
                runs.append((run, self._add_program(run, delegate, shapes_vary)))
            else:
                runs.append((run, None))
                for node in run:
                    self._advance([node], node.outputs, ticks=1)
        scratch = iter(self._allocate())
        self.steps = [
            Step(run, delegate.name, program.bind([next(scratch) for _ in program.scratch]), program)
            if delegate and program
            else Step(run, REFERENCE, partial(evaluate, run))
            for run, program in runs
        ]

    def __del__(self) -> None:
        self._budget.exchange(self._charged, 0)

    def _add_program(self, run: list[Node], delegate: Delegate, shapes_vary: bool) -> Program:
        visible = []
        for tensor in (output for node in run for output in node.outputs):
            if tensor in self._kept or self._last_reader.get(tensor, -1) > run[-1].index:
                visible.append(tensor)
            else:
                tensor.drop_memory()
        program = delegate.compile(run, set(visible), shapes_vary)
        for size, first, last in program.scratch:
            self._requests.append((None, Block(size, self._clock + first, self._clock + last)))
        self._advance(run, visible, ticks=1 + max((block.last for block in program.scratch), default=0))
        return program

    def _advance(self, run: Sequence[Node], written: Sequence[Tensor], ticks: int) -> None:
        for tensor in written:
            if tensor in self._kept or tensor.dtype.hasobject:
                self._outside.append(tensor)
            else:
                self._born[tensor] = self._clock
        self._clock += ticks
        self._ends.update((node.index, self._clock - 1) for node in run)

    def _allocate(self) -> list[Array]:
        """Plans and allocates the arena. Returns the programs' scratch, in the order they asked."""
        for tensor, born in self._born.items():
            reader = self._last_reader.get(tensor)
            # A reader with no step here is in a later stage, so the tensor outlives this one.
            dies = born if reader is None else self._ends.get(reader, self._clock)
            self._requests.append((tensor, Block(tensor.nbytes, born, dies)))
        offsets, self.arena_size = plan_arena([block for _, block in self._requests])
        self.placements = [Placement(t, at, block) for (t, block), at in zip(self._requests, offsets, strict=True)]
        self._budget.exchange(0, self.arena_size)
        self._charged = self.arena_size
        for tensor in self._outside:
            tensor.own_memory()
        arena, scratch = aligned_bytes(self.arena_size), []
        for owner, offset, block in self.placements:
            memory = arena[offset : offset + block.size]
            if owner is None:
                scratch.append(memory)
            else:
                owner.array = memory.view(owner.dtype).reshape(owner.shape)
        return scratch


def _is_delegated(delegate: Delegate | None, node: Node) -> bool:
    return delegate is not None and is_stock(node.spec, node.kernel) and delegate.supports(node)
