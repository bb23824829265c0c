"""Answers go to standard output and remarks to standard error. Text is never taken as markup or as an escape.

Rich is imported only for a terminal, because a job in a pipeline should not wait for it.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol, TextIO

from ..output.plain import printable, to_json

_STYLES = {"error": "bold red", "warning": "yellow", "assumed": "dim", "hint": "dim", "note": "dim", "wrote": "green"}


class Noted(Protocol):
    @property
    def assumed(self) -> list[str]: ...

    @property
    def warnings(self) -> list[str]: ...


def say(text: str = "", style: str = "") -> None:
    _print(printable(text), style, sys.stdout)


def remark(kind: str, text: str) -> None:
    """With no `kind`, the text goes on from the remark before."""
    sys.stdout.flush()
    _print(f"{kind}: " * bool(kind) + printable(text), _STYLES.get(kind, ""), sys.stderr)


def _print(text: str, style: str, stream: TextIO) -> None:
    if style and stream.isatty():
        from rich.console import Console
        from rich.text import Text

        Console(file=stream, soft_wrap=True).print(Text(text, style))
    else:
        print(text, file=stream)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def show_notes(result: Noted) -> None:
    for kind, texts in (("assumed", result.assumed), ("warning", result.warnings)):
        for text in texts:
            remark(kind, text)


def show_json(result: object) -> None:
    print(to_json(result, indent=2))


def table(rows: Iterable[Sequence[object]], align: str, header: Sequence[str] = ()) -> None:
    """A line for each row, never wrapped or cut, so that it can be searched. `align` has < or > for each column."""
    cells = [[printable(str(cell)) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = (cell + gap if side == "<" else gap + cell for cell, gap, side in zip(row, gaps, align, strict=True))
        say("  ".join(padded).rstrip(), "bold" if header and number == 0 else "")


@contextmanager
def progress_bar(title: str, is_wanted: bool = True) -> Iterator[Callable[[int, int], None] | None]:
    """Shown only on a terminal, and cleared at the end."""
    if not (is_wanted and sys.stderr.isatty()):
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = bars.TextColumn(title), bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def spinner(title: str) -> AbstractContextManager[object]:
    """For work of unknown length. Shown only on a terminal, and cleared at the end."""
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console

    return Console(stderr=True).status(title, refresh_per_second=4)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def size(count: float) -> str:
    return _scaled(count, 1024, (" B", " KiB", " MiB", " GiB"))


def amount(count: float) -> str:
    return _scaled(count, 1000, ("", " k", " M", " G"))


def milliseconds(value: float) -> str:
    return f"{value:.0f} ms" if value >= 100 else f"{value:#.3g} ms" if value >= 0.01 else f"{value:.4f} ms"


def _scaled(count: float, base: int, units: Sequence[str]) -> str:
    power = sum(count >= base**k for k in range(1, len(units)))
    return f"{count / base**power:.{1 if power else 0}f}{units[power]}"
