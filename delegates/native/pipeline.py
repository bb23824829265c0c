"""From a function to a plan: the passes, selection, scheduling, code generation and linking, in that order."""

from functools import partial
from itertools import accumulate

from ..dump import Dump
from ..ir.function import Function, computations
from ..ir.operations import Operation
from ..passes import Pass, run_passes
from ..passes.attention import find_attention
from ..passes.blockwise_weights import widen_blocks
from ..passes.copies import remove_copies
from ..passes.dead_code import remove_dead_code
from ..passes.few_channels import group_pixels, join_rows
from ..passes.fusion import fuse
from ..passes.lines import fold_into_lines
from ..passes.softmax import expand_softmax
from ..passes.winograd import use_winograd
from ..protocol import Planner
from .compiler import compiler_for, module_text
from .emit.emitter import Spec
from .launch import Launch
from .linking import kernels_of, link
from .passes.attention_feeds import add_attention_feeds
from .passes.feeds import add_feeds
from .passes.long_rows import pad_long_rows
from .plan import Plan
from .plan_text import plan_text
from .schedule import Schedule
from .select import has_attention_kernel, has_blockwise_kernel, has_few_weights, select_launch, wants_epilogue
from .targets import Target


def passes_for(target: Target, shapes_vary: bool, takes_shortcuts: bool = True) -> dict[str, Pass]:
    passes: dict[str, Pass] = {
        "dead_code": remove_dead_code,
        "copies": remove_copies,
        "attention": partial(find_attention, has_kernel=has_attention_kernel),
        "softmax": expand_softmax,
        "blockwise_weights": partial(widen_blocks, has_kernel=has_blockwise_kernel),
        "group_pixels": partial(group_pixels, lanes=1 if shapes_vary else target.lanes),
        "feeds": partial(add_feeds, target=target),
        "long_rows": pad_long_rows,
        "fusion": partial(fuse, wants_epilogue=partial(wants_epilogue, target=target)),
        "attention_feeds": partial(add_attention_feeds, target=target),
    }
    if not shapes_vary:  # these would make each new size slow to plan
        if takes_shortcuts:
            passes["winograd"] = use_winograd
        passes["join_rows"] = partial(join_rows, lanes=target.lanes)
        passes["lines"] = fold_into_lines
    return passes


def make_plan(
    function: Function, target: Target, threads: int, shapes_vary: bool, planner: Planner, takes_shortcuts: bool
) -> Plan:
    dump = Dump(function.name if takes_shortcuts else f"{function.name}_without_shortcuts")
    function = run_passes(function, passes_for(target, shapes_vary, takes_shortcuts), dump)
    operations = list(computations(function.body))
    weights_stay_cached = has_few_weights(operations)
    launches: dict[Operation, Launch] = {
        operation: select_launch(operation, target, shapes_vary, weights_stay_cached) for operation in operations
    }
    schedule = Schedule(function, launches, threads)
    specs = kernels_of(schedule)
    dump.write("kernels.ll", lambda: _kernels_text(specs, target))
    code = compiler_for(target).machine_code(specs)
    plan = link(schedule, code, target, planner)
    dump.write("plan.txt", lambda: plan_text(plan, _kernel_names(code)))
    return plan


def _kernel_names(code: dict[Spec, bytes]) -> dict[int, str]:
    names = (f"kernel {number} ({type(spec).__name__.removesuffix('Spec')})" for number, spec in enumerate(code))
    return dict(zip(accumulate(map(len, code.values()), initial=0), names, strict=False))


def _kernels_text(specs: list[Spec], target: Target) -> str:
    return "\n".join(f"; kernel {number}: {spec!r}\n{module_text(spec, target)}" for number, spec in enumerate(specs))
