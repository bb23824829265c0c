"""From a function to a plan: the passes, a kernel for each computation, and the arena's layout, in that order."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..dump import Dump
from ..ir.function import Function, computations
from ..ir.operations import Body, Computation
from ..passes import Pass, run_passes
from ..passes.blockwise_weights import widen_blocks
from ..passes.copies import remove_copies
from ..passes.dead_code import remove_dead_code
from ..passes.fusion import fuse
from ..passes.softmax import expand_softmax
from ..protocol import Planner
from .adjacent_channels import make_channels_adjacent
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
    body: Body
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
    return OpenCLPlan(body=function.body, launches=launches, layout=ArenaLayout(function, planner), failures=failures)
