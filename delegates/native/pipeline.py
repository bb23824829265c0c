"""From a function to a plan: the passes, selection, scheduling, code generation and linking, in that order."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from ..dump import Dump
from ..ir.operations import Convolve, Function, Operation, computations
from ..ir.printing import constant_text, path_text, place_text
from ..passes import Pass, run_passes
from ..passes.attention import find_attention
from ..passes.cleanup import remove_copies, remove_dead_code
from ..passes.expansion import expand_softmax, widen_blocks
from ..passes.few_channels import group_pixels, join_rows
from ..passes.fusion import fuse
from ..passes.lines import fold_into_lines
from ..passes.lockstep import run_in_lockstep
from ..passes.needed_rows import keep_needed_rows
from ..passes.padded_tokens import skip_padded_tokens
from ..passes.repeats import remove_repeats
from ..passes.winograd import use_winograd
from ..protocol import OtherPlan, Partition, Planner
from .attention_operands import convert_attention_operands
from .compiler import compiler_for, module_text
from .launch import Launch
from .linking import kernels_of, link
from .microkernels.emitter import Spec
from .passes import convert_operands, pad_long_rows
from .plan import CLEAR, CODE, END, FAILED, INSTRUCTION_BYTES, INSTRUCTION_WORDS, JUMP, JUMP_IF, PARALLEL, WORD, Plan
from .schedule import Schedule
from .select import select_launch, wants_epilogue
from .select.attention import has_attention_kernel
from .select.storage import has_blockwise_kernel
from .select.tiled import has_few_weights
from .select.winograd import suits_winograd
from .targets import Target

_WORTH_PLANNING_WINOGRAD = 2**26  # multiplies for one image; with fewer, a size that runs once would lose by it


def passes_for(target: Target, shapes_vary: bool, other: OtherPlan | None = None, steps: int = 1) -> dict[str, Pass]:
    def is_faster(operation: Convolve) -> bool:
        multiplies = math.prod(operation.out.shape[1:3]) * operation.filter.weights.size
        return (not shapes_vary or multiplies >= _WORTH_PLANNING_WINOGRAD) and suits_winograd(operation, target)

    passes: dict[str, Pass] = {
        "dead_code": remove_dead_code,
        "copies": remove_copies,
        "repeats": remove_repeats,
        "attention": partial(find_attention, has_kernel=has_attention_kernel),
        "softmax": expand_softmax,
        "padded_tokens": partial(skip_padded_tokens, has_kernel=has_attention_kernel, other=other),
        "needed_rows": partial(keep_needed_rows, has_kernel=has_attention_kernel),
        "blockwise_weights": partial(widen_blocks, has_kernel=has_blockwise_kernel),
        "lockstep": partial(run_in_lockstep, steps=steps),
        "group_pixels": partial(group_pixels, lanes=1 if shapes_vary else target.lanes),
        "winograd": partial(use_winograd, is_faster=is_faster, takes_shortcuts=other is None),
        "operands": partial(convert_operands, target=target),
        "long_rows": pad_long_rows,
        "fusion": partial(fuse, wants_epilogue=partial(wants_epilogue, target=target)),
        "attention_operands": partial(convert_attention_operands, target=target, takes_shortcuts=other is None),
    }
    if not shapes_vary:  # these would make each new size slow to plan
        passes["join_rows"] = partial(join_rows, lanes=target.lanes)
        passes["lines"] = fold_into_lines
    return passes


def make_plan(
    function: Function, target: Target, threads: int, partition: Partition, planner: Planner, other: OtherPlan | None
) -> Plan:
    suffix = "" if other is None else f"_{other.tokens}_tokens" if other.tokens else "_without_shortcuts"
    dump = Dump(function.name + suffix)
    shapes_vary = partition.shapes_vary
    function = run_passes(function, passes_for(target, shapes_vary, other, partition.steps), dump)
    operations = list(computations(function.body))
    weights_stay_cached = has_few_weights(operations)
    launches: dict[Operation, Launch] = {
        operation: select_launch(operation, target, shapes_vary, weights_stay_cached, partition.batch_varies)
        for operation in operations
    }
    schedule = Schedule(function, launches, threads)
    specs = kernels_of(schedule)
    dump.write("kernels.ll", lambda: _kernels_text(specs, target))
    code = compiler_for(target).machine_code(specs)
    plan = link(schedule, code, target, planner)._replace(fusions=function.fusions)
    dump.write("plan.txt", lambda: plan_text(plan, _kernel_names(code)))
    return plan


def _kernel_names(code: dict[Spec, bytes]) -> dict[int, str]:
    names = (f"kernel {number} ({type(spec).__name__.removesuffix('Spec')})" for number, spec in enumerate(code))
    return dict(zip(accumulate(map(len, code.values()), initial=0), names, strict=False))


def _kernels_text(specs: list[Spec], target: Target) -> str:
    return "\n".join(f"; kernel {number}: {spec!r}\n{module_text(spec, target)}" for number, spec in enumerate(specs))


def plan_text(plan: Plan, kernel_names: dict[int, str]) -> str:
    """A plan as text, for dumps. `kernel_names` is keyed by each kernel's offset in the code."""
    places = [place_text(place) for place, _ in plan.places]
    names = ["", "code", "words", "scratch", "flags", *places, *(f"c{k}" for k in range(len(plan.constants)))]
    lines = [f"code: {len(plan.code)} bytes", f"words: {plan.words.size}", f"scratch: {plan.scratch_bytes} bytes"]
    lines += [f"c{k}: {c.type}{list(c.shape)} = {constant_text(c)}" for k, c in enumerate(plan.constants)]
    lines.append("")
    for index, node in enumerate(plan.nodes):
        start = index * INSTRUCTION_WORDS
        first, *arguments = plan.words[start : start + INSTRUCTION_WORDS].tolist()
        if plan.bases[start] == CODE:
            line = arguments[1] // WORD
            out = f"{names[plan.bases[line]]}+{plan.words[line]}"
            text = f"{kernel_names[first]}, {arguments[2]} rows, from {out}  # {path_text(node)}"
        else:
            text = _control_text(plan, first, arguments, tested=f"{names[plan.bases[start + 2]]}+{arguments[1]}")
        lines.append(f"{index:4}  {text}")
    return "\n".join([*lines, ""])


def _control_text(plan: Plan, opcode: int, arguments: Sequence[int], tested: str) -> str:
    if opcode == END:
        return "fail" if arguments[0] == FAILED else "end"
    if opcode == CLEAR:
        return f"clear {arguments[1]} flags"
    if opcode == PARALLEL:
        tasks = plan.words[arguments[0] // WORD :][: 2 * arguments[1]].reshape(-1, 2) // (INSTRUCTION_BYTES, 1)
        return "in parallel: " + ", ".join(f"{first} to {first + count - 1}" for first, count in tasks.tolist())
    condition = "" if opcode == JUMP else f" {'if' if opcode == JUMP_IF else 'unless'} {tested}"
    return f"jump to {arguments[0] // INSTRUCTION_BYTES}{condition}"
