"""Binding: gives a plan's tensors their memory, which makes it ready to run."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .. import delegates
from ..delegates.protocol import RunsMany
from ..kernels import Node
from ..kernels.errors import blame
from ..schema import Array
from .arena import Arena
from .context import Profile
from .evaluate import evaluate
from .plan import Plan


class Instance:
    """A plan that is bound to memory. A kernel finds that memory in `tensor.array`, which is set here."""

    def __init__(self, plan: Plan, arena: Arena, places: delegates.Memory | None) -> None:
        self.plan, self.dynamic = plan, plan.prepared.dynamic
        scratch = iter(_give_memory(plan, arena))
        self._programs = [
            step.program.bind(next(scratch), places) if step.program and places else None for step in plan.steps
        ]
        self.calls: list[Callable[[], object]] = [
            program.runner() if program else partial(evaluate, step.nodes)
            for step, program in zip(plan.steps, self._programs, strict=True)
        ]
        """To run the segment, make these calls in order."""
        for node in plan.numpy_nodes():
            _unpack_constants(node)

    @property
    def runs_in_one_step(self) -> bool:
        first, *others = self._programs
        return first is not None and first.runs_in_one_step and not others

    @property
    def sample_loop(self) -> RunsMany | None:
        """The program that does the whole segment, if it can loop over samples by itself."""
        first, *others = self._programs
        return first if isinstance(first, RunsMany) and not others else None

    def run_timed(self, profile: Profile) -> None:
        for step, program in zip(self.plan.steps, self._programs, strict=True):
            if program:
                profile.time_program(program.profile)
            else:
                for node in step.nodes:
                    profile.time_node(node, partial(evaluate, [node]))

    def unbind(self) -> None:
        """Releases the memory that only a run needs, because the plan may now be kept unused for a long time."""
        for tensor, _, _ in self.plan.placements:
            if tensor:
                tensor.drop_memory()
        for node in self.plan.numpy_nodes():
            for tensor in node.inputs:
                tensor.drop_derived()


def _give_memory(plan: Plan, arena: Arena) -> list[Array]:
    """Gives memory to the tensors that the plan's nodes write. Returns each program's scratch memory."""
    memory, scratch = arena.take(plan.arena_size), []
    for tensor in plan.outside:
        tensor.own_memory()
    for owner, offset, block in plan.placements:
        if owner is None:
            scratch.append(memory[offset : offset + block.size])
        else:
            owner.array = np.ndarray(owner.shape, owner.dtype, memory, offset)
    return scratch


@np.errstate(all="ignore")
def _unpack_constants(node: Node) -> None:
    """Unpacks the node's constants while allocating, so that the first invoke is not slow."""
    try:
        for tensor in node.inputs:
            _ = tensor.array
    except MemoryError as error:
        raise blame(node, error) from error
