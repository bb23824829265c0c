"""A plan as text, for people to read."""

from collections.abc import Sequence

from ..ir.printing import constant_text, path_text, place_text
from .instructions import CLEAR, END, FAILED, INSTRUCTION_BYTES, INSTRUCTION_WORDS, JUMP, JUMP_IF, PARALLEL, WORD
from .plan import CODE, Plan


def plan_text(plan: Plan, kernel_names: dict[int, str]) -> str:
    """`kernel_names` goes by a kernel's offset in the code."""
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
