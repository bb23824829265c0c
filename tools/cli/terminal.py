"""Answers go to standard output and remarks to standard error. Text is never taken as markup or as an escape."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

from rich import progress as bars
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ..output.plain import printable, to_json
from ..profiling.timing import Progress

_STYLES = {"error": "bold red", "warning": "yellow", "assumed": "dim", "hint": "dim", "note": "dim", "wrote": "green"}


class Noted(Protocol):
    @property
    def assumed(self) -> list[str]: ...

    @property
    def warnings(self) -> list[str]: ...


def say(text: str = "", style: str = "") -> None:
    if style and sys.stdout.isatty():
        Console(soft_wrap=True).print(Text(printable(text), style))
    else:
        print(printable(text))


def remark(kind: str, text: str) -> None:
    sys.stdout.flush()
    Console(stderr=True, soft_wrap=True).print(Text(f"{kind}: {printable(text)}", _STYLES[kind]))


def show_notes(result: Noted) -> None:
    for kind, texts in (("assumed", result.assumed), ("warning", result.warnings)):
        for text in texts:
            remark(kind, text)


def show_json(result: object) -> None:
    print(to_json(result, indent=2))


def table(rows: Iterable[Sequence[object]], align: str, header: Sequence[str] = ()) -> None:
    """A line for each row, never wrapped or cut, so that it can be searched. `align` has < or > for each column."""
    cells = [[printable(str(cell)) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = (cell + gap if side == "<" else gap + cell for cell, gap, side in zip(row, gaps, align, strict=True))
        say("  ".join(padded).rstrip(), "bold" if header and number == 0 else "")


@contextmanager
def progress_bar(title: str, is_wanted: bool = True) -> Iterator[Progress]:
    """Shown only on a terminal, and cleared at the end."""
    console = Console(stderr=True)
    if not (is_wanted and console.is_terminal):  # even a disabled bar prints a blank line in rich 13
        yield lambda done, total: None
        return
    columns = bars.TextColumn(title), bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def spinner(title: str) -> AbstractContextManager[object]:
    """For work of unknown length. Shown only on a terminal, and cleared at the end."""
    console = Console(stderr=True)
    return console.status(title, refresh_per_second=4) if console.is_terminal else nullcontext()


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
