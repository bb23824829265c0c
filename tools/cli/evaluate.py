"""`featherlite evaluate`."""

from typing import Annotated, Any

from ...models.tasks.answers import Class
from ..commands.evaluate import Evaluation, Other, evaluate
from .options import AsJson, Model, with_settings
from .parser import Argument, Exit, Option
from .terminal import counted, progress_bar, remark, say, show_json, show_notes, table

_SOME_FAILED = 3  # the exit status
_ROWS_SHOWN = 10
_WIDEST_MATRIX = 20


@with_settings()
def command(
    model: Model,
    data: Annotated[
        str, Argument(metavar="DATA", help="A folder with a folder for each class, or a .csv or .npz with labels.")
    ],
    against: Annotated[
        list[str] | None,
        Option(metavar="OTHER", help="Also run another model, a rounding or a back end, and list where they differ."),
    ] = None,
    labels: Annotated[
        str | None, Option(metavar="FILE", help="Class names, as text, CSV or JSON. Default: those in the model.")
    ] = None,
    label_column: Annotated[
        str | None, Option(metavar="NAME", help="A table's column of classes, by its heading or its number from 1.")
    ] = None,
    workers: Annotated[
        int | None, Option(help="How many processes or threads to use. Default: up to one for each core.")
    ] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")] = None,
    as_json: AsJson = False,
    **settings: Any,
) -> None:
    """Measure how often a classifier is right, and show where it goes wrong.

    A sample that cannot be run is listed, counts as wrong, and makes the exit status 3.
    """
    with progress_bar("evaluating") as progress:
        result = evaluate(
            model,
            data,
            against=against,
            labels=labels,
            label_column=label_column,
            workers=workers,
            cluster=cluster,
            progress=progress,
            **settings,
        )
    if as_json:
        show_json(result)
    else:
        _show(result)
    if result.failures:
        raise Exit(_SOME_FAILED)


def _show(result: Evaluation) -> None:
    headline = f"top-1 {result.accuracy:.2%}, top-5 {result.top5_accuracy:.2%}, on {counted(result.samples, 'sample')}"
    if failed := len(result.failures):
        headline += f" ({failed} failed; top-1 {result.accuracy_without_failures:.2%} on the others)"
    say(headline, "bold")
    say()
    _show_classes(result)
    if result.mistakes:
        say()
        rows = [(_name(m.number, m.label), _answer(m.answer), m.sample) for m in result.mistakes[:_ROWS_SHOWN]]
        table(rows, "<<<", header=("class", "answer", "the surest mistakes"))
    if result.against:
        say()
        _show_other(result.against)
    remark("assumed", result.matching)
    show_notes(result)
    for failure in result.failures[:_ROWS_SHOWN]:
        remark("error", failure.error if failure.sample in failure.error else f"{failure.sample}: {failure.error}")


def _show_classes(result: Evaluation) -> None:
    """With the confusion matrix beside them. Of very many classes, the worst, each with its commonest wrong answer."""
    rows = [(each, counts) for each, counts in zip(result.classes, result.confusion, strict=True) if each.samples]
    if len(result.classes) <= _WIDEST_MATRIX:
        header = "class", "samples", "recall", "answered:", *(f"#{each.number}" for each in result.classes)
        cells = [
            (_name(c.number, c.label), c.samples, f"{c.recall:.1%}", "", *(n or "." for n in ns)) for c, ns in rows
        ]
        table(cells, "<" + ">" * (len(header) - 1), header)
        return
    cells = []
    for each, counts in sorted(rows, key=lambda row: row[0].recall or 0)[:_WIDEST_MATRIX]:
        wrong = ((count, other) for count, other in zip(counts, result.classes, strict=True) if other is not each)
        count, other = max(wrong, key=lambda pair: pair[0])
        taken_for = f"{_name(other.number, other.label)} ({count})" if count else ""
        cells.append((_name(each.number, each.label), each.samples, f"{each.recall:.1%}", taken_for))
    table(cells, "<>><", header=("class", "samples", "recall", "most often taken for"))
    say(f"(the worst {len(cells)} of {len(rows)} classes; --json has them all, and the confusion matrix)", "dim")


def _show_other(other: Other) -> None:
    figures = f"top-1 {other.accuracy:.2%}, top-5 {other.top5_accuracy:.2%}"
    say(f"{other.name}: {figures}, with another answer on {counted(len(other.differing), 'sample')}", "bold")
    if other.differing:
        rows = [
            (_name(d.number, d.label), _answer(d.answer), _answer(d.other_answer), d.sample) for d in other.differing
        ]
        table(rows, "<<<<", header=("class", "answer", "the other's answer", "sample"))


def _name(number: int, label: str | None) -> str:
    return f"#{number} {label or ''}".rstrip()


def _answer(found: Class) -> str:
    return f"{_name(found.number, found.label)} ({found.score:.3g})"
