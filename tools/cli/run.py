"""`featherlite run`, and `run-model`."""

import json
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated, Any, cast

from ...models.predictor import Answers
from ...models.settings import Settings
from ...schema.bundles.language import is_bundle
from ..commands.run import QuickBench, Run, run_in_blocks
from ..output.plain import to_json
from ..output.saving import ARRAYS, VIDEOS
from .findings import Printer
from .generating import Generation, with_generation
from .options import AsJson, Inputs, Model, TokenIds, with_settings
from .parser import Option
from .terminal import counted, milliseconds, progress_bar, remark, say, show_notes, table

_MOST_PRINTED_OF_SAVED = 100  # frames
_MOST_JSON_IN_MEMORY = 1 << 22


@with_generation
@with_settings(decoding=True)
def command(
    model: Model,
    inputs: Inputs = None,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="Save a drawing (.png, .jpg, .mp4) or arrays (.npy, .npz)."),
    ] = None,
    bench: Annotated[bool, Option("--bench", help="Also print the load time, and the mean of 10 warm runs.")] = False,
    as_json: AsJson = False,
    raw: Annotated[bool, Option("--raw", help="Skip the chat template.", group="Generating text")] = False,
    token_ids: TokenIds = None,
    logprobs: Annotated[
        int | None,
        Option(
            metavar="K",
            help="With --json, give each token's log probability and its K likeliest alternatives.",
            group="Generating text",
        ),
    ] = None,
    **settings: Any,
) -> None:
    """Run a model on pictures, videos, sounds, tables or arrays, and print what it found.

    Several files, a folder, or a table's rows are successive frames. A language model takes a prompt in their place.
    """
    generation = Generation.taken_from(settings)
    is_generating = generation != Generation() or raw or token_ids or logprobs is not None
    if is_generating or (settings["signature"] is None and is_bundle(model)):
        from .prompt import answer_prompt

        flags: dict[str, Any] = {"raw": raw, "logprobs": logprobs, "bench": bench, "as_json": as_json, "output": output}
        answer_prompt(model, inputs or (), cast(list[int] | None, token_ids), generation, **flags, **settings)
        return
    job = model, inputs or (), Settings(**settings)
    if as_json:
        # The answers wait in a file, so that a run that fails prints no JSON and a long one takes little memory.
        with SpooledTemporaryFile(_MOST_JSON_IN_MEMORY, "w+") as rows:
            with progress_bar("frames") as progress:
                result = run_in_blocks(*job, lambda answers: _write_json(answers, rows), output, bench, progress)
            _show_json(result, rows)
        return
    # A terminal shows either the answers or the progress bar, because the one would scroll the other away.
    name, is_terminal = (output or "").lower(), sys.stdout.isatty()
    if is_terminal and name.endswith(VIDEOS):
        printer = Printer(most=0)
    else:
        printer = Printer(_MOST_PRINTED_OF_SAVED) if name.endswith(ARRAYS) else Printer()
    try:
        with progress_bar("frames", is_wanted=not is_terminal or not printer.most) as progress:
            result = run_in_blocks(*job, lambda answers: printer.add(answers, bool(output)), output, bench, progress)
    finally:
        printer.flush()
    if printer.count > printer.most > 0:
        say(f"and {counted(printer.count - printer.most, 'more frame')}, in {output}")
    if result.bench:
        _show_bench(result.bench)
    show_notes(result)
    for path in result.written:
        remark("wrote", path)
    if printer.hint:
        remark("hint", printer.hint)


def _write_json(answers: Answers, rows: IO[str]) -> None:
    """Each prediction takes one line."""
    encode, lines = json.JSONEncoder(allow_nan=False, default=vars).encode, []
    for prediction in answers.predictions():
        line = None
        with suppress(ValueError):  # it holds NaN or infinity, which the slower way writes as null
            line = encode({"source": prediction.source, "task": prediction.task, "found": prediction.found})
        lines.append(f",\n    {line or to_json(prediction)}")
    rows.write("".join(lines))


def _show_json(result: Run, rows: IO[str]) -> None:
    start, _, end = to_json(replace(result, predictions=[]), indent=2).partition("[]")
    rows.seek(0)
    rows.read(1)  # the first comma
    sys.stdout.write(f"{start}[")
    shutil.copyfileobj(rows, sys.stdout)
    print(f"\n  ]{end}")


def _show_bench(bench: QuickBench) -> None:
    where = "an OpenCL device" if "opencl" in bench.backends else counted(bench.threads, "thread")
    runs = f"mean of {bench.runs} runs after {bench.warmups} warm-ups, on {where}"
    largest = "none" if bench.largest is None else f"{bench.largest:g} at position {bench.position}"
    say()
    rows = [
        ("largest output", largest),
        ("load", milliseconds(bench.load_ms)),
        ("predict", f"{milliseconds(bench.mean_ms)} ({runs})"),
    ]
    table(rows, "<<")
