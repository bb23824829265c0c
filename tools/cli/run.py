"""`featherlite run`, and `run-model`."""

import sys
from dataclasses import replace
from typing import Annotated, Any, cast

from typer import Option

from ...models.predictor import Prediction
from ...schema.bundles.language import is_bundle
from ..commands.run import QuickBench, run
from ..output.plain import plain
from ..output.video_writer import SUFFIXES as VIDEOS
from .findings import tabulate
from .generating import Generation, with_generation
from .options import AsJson, Inputs, Model, TokenIds, with_settings
from .prompt import answer_prompt
from .terminal import counted, milliseconds, progress_bar, remark, say, show_json, show_notes, table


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
    raw: Annotated[bool, Option("--raw", help="Skip the chat template.", rich_help_panel="Generating text")] = False,
    token_ids: TokenIds = None,
    logprobs: Annotated[
        int | None,
        Option(
            metavar="K",
            help="With --json, give each token's log probability and its K likeliest alternatives.",
            rich_help_panel="Generating text",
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
        flags: dict[str, Any] = {"raw": raw, "logprobs": logprobs, "bench": bench, "as_json": as_json, "output": output}
        answer_prompt(model, inputs or (), cast(list[int] | None, token_ids), generation, **flags, **settings)
        return
    rows: list[object] = []
    printer = _Printer()
    each = (lambda prediction: rows.append(plain(prediction))) if as_json else printer.add
    # A terminal shows the answers or the progress bar, as the one would scroll the other away.
    shows_answers = sys.stdout.isatty() and not as_json
    if shows_answers and output and output.lower().endswith(VIDEOS):
        shows_answers, each = False, lambda prediction: None
    try:
        with progress_bar("frames", is_wanted=not shows_answers) as progress:
            result = run(model, *inputs or (), output=output, bench=bench, each=each, progress=progress, **settings)
    finally:
        printer.flush()
    if as_json:
        show_json(plain(replace(result, predictions=[])) | {"predictions": rows})
        return
    if result.bench:
        _show_bench(result.bench)
    show_notes(result)
    for path in result.written:
        remark("wrote", path)
    if printer.could_draw and not output:
        remark("hint", "add --output result.png to see this drawn")


class _Printer:
    """Holds back the first prediction, as only one of several needs its source for a heading."""

    def __init__(self) -> None:
        self._count = 0
        self._first: Prediction | None = None
        self.could_draw = False

    def add(self, prediction: Prediction) -> None:
        self._count += 1
        self.could_draw |= prediction._task.is_worth_drawing and prediction._view is not None
        self.flush()
        if self._count == 1:
            self._first = prediction
        else:
            self._show(prediction)

    def flush(self) -> None:
        if self._first:
            self._show(self._first)
        self._first = None

    def _show(self, prediction: Prediction) -> None:
        if self._count > 1:
            say(f"{prediction.source}:", "bold")
        if prediction.found:
            rows, align = tabulate(prediction.found)
            table([("", *row) if self._count > 1 else row for row in rows], "<" * (self._count > 1) + align)
        else:
            say("  " * (self._count > 1) + f"nothing scores {prediction._task.threshold:g} or more (--threshold)")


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
