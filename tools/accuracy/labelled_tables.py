"""Labelled samples from CSV: in each row a class, and either the sample's numbers or the path of its file."""

import math
import os
import re
from pathlib import Path
from textwrap import shorten

import numpy as np

from ...models.files import File
from ...models.inputs.tables import read_table
from ...models.rows import TOTAL, Row, read_rows
from ...models.session import Session
from .classes import ModelClasses
from .datasets import LABEL_HEADING, Dataset, array_file

_FILE_NAME = re.compile(r".*\.[a-z][a-z0-9]{1,4}", re.IGNORECASE)
_STARTS_AS_A_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d")
_LAST_ROWS_MEASURED = 3  # the very last may be a footer, or lack its class
_ROWS_COMPARED = 200


def read_labelled_table(file: File, session: Session, model: ModelClasses, heading: str | None) -> Dataset:
    every_row = read_rows(file.text(), ";\t|,", skipped_lines=session.settings.skip_rows or 0)
    header, rows = _split_off_the_header(every_row, heading)
    width = len(header or rows[0].cells)
    for row in rows:
        if len(row.cells) != width:
            raise ValueError(
                f"line {row.line} has {len(row.cells)} values, and should have {width}. "
                "Look for a missing value or class, a comma inside a number, or a row that is not a sample."
            )
    if header:
        session.notes.assume(f"the header is not a sample: {shorten(', '.join(header), 80)}")
    of_files = next((k for k in range(width) if all(_FILE_NAME.fullmatch(row.cells[k]) for row in rows)), None)
    has_index = bool(header) and not header[0]  # as pandas writes one
    others = [k for k in range(has_index, width) if k != of_files]
    column = _column_of_the_classes(header, rows, others, model, heading)
    given = [row.cells[column] for row in rows]
    if "" in given:
        raise ValueError(f"line {rows[given.index('')].line} has no class")
    if TOTAL.fullmatch(given[-1]) and given.count(given[-1]) == 1 and given[-1] not in model.labels.values():
        raise ValueError(f"line {rows[-1].line} is a row of totals, and not a sample. Delete it.")
    what = f"values of column {repr(header[column]) if header else column + 1}"
    if of_files is not None:
        paths = [os.fspath(Path(file.name).parent / row.cells[of_files].replace("\\", "/")) for row in rows]
        return Dataset.of(paths, given, paths.__getitem__, model, what)
    others.remove(column)
    _require_one_sample_in_a_row(len(others), session)
    samples = read_table(_with_only(others, rows), session.notes, skip_rows=0)[:, others]
    session.notes.assume("the columns go into the model in the order in which they stand")
    names = [f"{os.path.basename(file.name)}, line {row.line}" for row in rows]
    return Dataset.of(names, given, lambda k: array_file(np.ascontiguousarray(samples[k])), model, what)


def _split_off_the_header(rows: list[Row], heading: str | None) -> tuple[list[str], list[Row]]:
    """The header is the last leading row that is as wide as the samples. Rows above it are titles."""
    width = max((len(row.cells) for row in rows[-_LAST_ROWS_MEASURED:]), default=0)
    wide = (k for k, row in enumerate(rows) if 2 * len(row.cells) > width)
    start = next((k for k in wide if _is_sample(rows[k], rows[k + 1 : k + _ROWS_COMPARED], heading)), len(rows))
    if start == len(rows) or width < 2:
        raise ValueError("it holds no rows with a sample and its class")
    has_header = start and len(rows[start - 1].cells) >= min(width, len(rows[start].cells))
    return rows[start - 1].cells if has_header else [], rows[start:]


def _is_sample(row: Row, below: list[Row], heading: str | None) -> bool:
    """A header may hold numbers, such as wavelengths, and a class may be called "target", like a heading."""
    has_heading = any(_is_heading(cell, heading) for cell in row.cells if len(cell) > 1)
    if not has_heading and any(map(_is_value, row.cells)):
        return True
    words = [(k, cell) for k, cell in enumerate(row.cells) if cell and not _is_value(cell)]
    samples = (other.cells for other in below if other.cells != row.cells and any(map(_is_value, other.cells)))
    return any(cells[k : k + 1] == [word] for cells in samples for k, word in words)  # a class comes again


def _is_value(cell: str) -> bool:
    return bool(_STARTS_AS_A_NUMBER.match(cell) or _FILE_NAME.fullmatch(cell))


def _is_heading(cell: str, heading: str | None) -> bool:
    return cell.lower() == heading.lower() if heading else bool(LABEL_HEADING.fullmatch(cell.lower()))


def _column_of_the_classes(
    header: list[str], rows: list[Row], columns: list[int], model: ModelClasses, heading: str | None
) -> int:
    """The one that is named, or else the first or the last, if only one of those two holds classes."""
    named = [k for k in columns if header and _is_heading(header[k], heading)]
    if heading is not None:
        if named or (heading.isdecimal() and int(heading) - 1 in columns):
            return named[0] if named else int(heading) - 1
        raise ValueError(f"it has no column {heading!r}. Give --label-column a heading, or a number from 1.")
    named = [k for k in named if header[k].lower() != "y" or "x" not in map(str.lower, header)]  # y may be an axis
    if len(named) == 1 or len(columns) == 1:
        return (named or columns)[0]
    ends = named or [*columns[:1], *columns[-1:]]
    worded = [k for k in ends if not any(_STARTS_AS_A_NUMBER.match(row.cells[k]) for row in rows)]
    fitting = worded or [k for k in ends if model.could_match({row.cells[k] for row in rows})]
    if len(fitting) != 1:
        raise ValueError("cannot tell which column has the classes. Head it `label`, or name it with --label-column.")
    return fitting[0]


def _require_one_sample_in_a_row(count: int, session: Session) -> None:
    port = session.inputs[0]
    if -1 not in port.signature[1:] and count != math.prod(port.shape) and not session.is_stateful:
        raise ValueError(
            f"each row has {count} values besides its class, and input {port} takes {math.prod(port.shape)}. "
            "A row holds one whole sample, and nothing else such as an id or a time."
        )


def _with_only(columns: list[int], rows: list[Row]) -> str:
    """A table with 0 in the other columns. Every cell keeps its place, so that an error can name it."""
    lines, kept = [""] * rows[-1].line, set(columns)
    for row in rows:
        cells = (cell if k in kept else "0" for k, cell in enumerate(row.cells))
        lines[row.line - 1] = ";".join('"{}"'.format(" ".join(cell.replace('"', "'").split())) for cell in cells)
    return "\n".join(lines)
