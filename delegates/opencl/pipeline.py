"""From a function to a plan: the passes, a kernel for each computation, and the arena's layout, in that order."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..dump import Dump
from ..ir.operations import Computation, Function, computations
from ..passes import Pass, run_passes
from ..passes.cleanup import remove_copies, remove_dead_code
from ..passes.expansion import expand_softmax, make_channels_adjacent, widen_blocks
from ..passes.fusion import fuse
from ..protocol import Planner
from .codegen import launch_for, wants_epilogue
from .codegen.writer import Failure, Launch
from .compiler import program_text
from .layout import ArenaLayout
from .traits import Traits

PASSES: Mapping[str, Pass] = {
    "dead_code": remove_dead_code,
    "copies": remove_copies,
    "softmax": expand_softmax,
    "blockwise_weights": widen_blocks,
    "adjacent_channels": make_channels_adjacent,
    "fusion": partial(fuse, wants_epilogue=wants_epilogue),
}


class OpenCLPlan(NamedTuple):
    function: Function
    launches: Mapping[Computation, Launch]
    layout: ArenaLayout
    failures: Sequence[Failure]


def make_plan(function: Function, traits: Traits, planner: Planner, shapes_vary: bool) -> OpenCLPlan:
    dump = Dump(function.name)
    function = run_passes(function, PASSES, dump)
    failures: list[Failure] = []
    launches = {
        operation: launch_for(operation, traits, failures, shapes_vary=shapes_vary)
        for operation in computations(function.body)
    }
    dump.write("kernels.cl", lambda: program_text((launch.source for launch in launches.values()), traits))
    return OpenCLPlan(function, launches, ArenaLayout(function, planner), failures)
