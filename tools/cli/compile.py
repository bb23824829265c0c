"""`featherlite compile`."""

from typing import Annotated, Any

from ..commands.compile import compile
from .options import AsJson, Inputs, Model, with_rounding_and_inputs
from .parser import Option
from .terminal import remark, say, show_json, show_notes, table


@with_rounding_and_inputs
def command(
    model: Model,
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help="The C file to write. Its header goes beside it.")
    ],
    inputs: Inputs = None,
    as_json: AsJson = False,
    **settings: Any,
) -> None:
    """Compile a model to one C file, for a microcontroller. It needs no library and no heap.

    The self-test in it starts with INPUT, if you give one.
    """
    report = compile(model, output, *inputs or (), **settings)
    if as_json:
        return show_json(report)
    rows = [
        ("RAM: the arena", report.arena_bytes, report.micro_arena_bytes or "cannot run it"),
        ("flash: weights and tables", report.constant_bytes, report.file_bytes),
    ]
    table(rows, "<>>", header=("bytes", "compiled", "TensorFlow Lite Micro"))
    say("Both also need a stack, and flash for their code.", "dim")
    show_notes(report)
    for path in report.written:
        remark("wrote", path)
