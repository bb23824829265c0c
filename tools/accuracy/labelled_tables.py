"""Labelled samples from CSV: in each row a class, and either the sample's numbers or the path of its file."""

import math
import os
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from ...models.files import File
from ...models.inputs.blocks import Names, Part, Values
from ...models.inputs.tables import (
    NumberParser,
    Row,
    delimiter_of,
    line_chunks,
    may_be_a_header,
    read_rows,
    refuse_numbered_header,
)
from ...models.session import Session
from ...models.settings import MissingOptionError
from .classes import ModelClasses
from .datasets import LABEL_HEADING, Dataset

_FILE_NAME = re.compile(r".*\.[a-z][a-z0-9]{1,4}", re.IGNORECASE)
_STARTS_AS_A_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)  # what a spreadsheet calls its last row
_LAST_ROWS_MEASURED = 3  # the very last may be a footer, or lack its class
_HEAD_ROWS = 200  # the header and the column of classes are found from these


def read_labelled_table(file: File, session: Session, model: ModelClasses, heading: str | None) -> Dataset:
    """The file is read once here for the classes, and again for the numbers while the model runs."""
    chunks = line_chunks(file, session.settings.skip_rows or 0)
    top = next(chunks, (1, []))
    delimiter = delimiter_of(top[1], ";\t|,")
    every_row = (row for first, lines in chain([top], chunks) for row in read_rows(lines, delimiter, first))
    header, head = _split_off_the_header(list(islice(every_row, _HEAD_ROWS)), heading)
    width = len(header or head[0].cells)
    head = [_checked(row, width) for row in head]
    may_have_header = not header and session.settings.skip_rows is None
    if may_have_header and width > 2 and head[0].cells == list(map(str, range(width))):
        raise may_be_a_header(head[0].line)
    if header:
        session.notes.assume(f"the header is not a sample: {', '.join(header)[:80]}")
    of_files = next((k for k in range(width) if all(_FILE_NAME.fullmatch(row.cells[k]) for row in head)), None)
    has_index = bool(header) and not header[0]  # as pandas writes one
    others = [k for k in range(has_index, width) if k != of_files]
    candidates = _candidate_columns(header, others, heading)
    lines, cells = [], {k: list[str]() for k in (*candidates, of_files) if k is not None}
    for row in chain(head, every_row):
        lines.append(_checked(row, width).line)
        for k, own in cells.items():
            own.append(row.cells[k])
    column = _column_of_the_classes({k: set(cells[k]) for k in candidates}, model)
    if "" in (given := cells[column]):
        raise ValueError(f"line {lines[given.index('')]} has no class")
    if _TOTAL.fullmatch(given[-1]) and given.count(given[-1]) == 1 and given[-1] not in model.labels.values():
        raise ValueError(f"line {lines[-1]} is a row of totals, and not a sample. Delete it.")
    what = f"values of column {repr(header[column]) if header else column + 1}"
    if of_files is not None:
        paths = [os.fspath(Path(file.name).parent / name.replace("\\", "/")) for name in cells[of_files]]
        return Dataset.of(paths, given, {}, model, what)
    others.remove(column)
    _require_one_sample_in_a_row(len(others), session)
    session.notes.assume("the columns go into the model in the order in which they stand")

    def parts() -> Iterator[Part]:
        parser = NumberParser(delimiter, head[0], others)
        return (part for chunk in line_chunks(file, lines[0] - 1) if len((part := parser.parse(*chunk)).values))

    if may_have_header:
        refuse_numbered_header(next(parts()))
    names = Names(lambda line: f"{os.path.basename(file.name)}:{line}", np.array(lines))
    return Dataset.of(names, given, {"samples": Values(file.name, parts, len(lines))}, model, what)


def _checked(row: Row, width: int) -> Row:
    if len(row.cells) != width:
        raise ValueError(
            f"line {row.line} has {len(row.cells)} values, and should have {width}. "
            "Look for a missing value or class, a comma inside a number, or a row that is not a sample."
        )
    return row


def _split_off_the_header(rows: list[Row], heading: str | None) -> tuple[list[str], list[Row]]:
    """The header is the last leading row that is as wide as the samples. Rows above it are titles."""
    width = max((len(row.cells) for row in rows[-_LAST_ROWS_MEASURED:]), default=0)
    wide = (k for k, row in enumerate(rows) if 2 * len(row.cells) > width)
    start = next((k for k in wide if _is_sample(rows[k], rows[k + 1 :], heading)), len(rows))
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


def _candidate_columns(header: list[str], columns: list[int], heading: str | None) -> list[int]:
    """The columns that may hold the classes: those that are named so, or else the first and the last."""
    named = [k for k in columns if header and _is_heading(header[k], heading)]
    if heading is not None:
        if named or (heading.isdecimal() and int(heading) - 1 in columns):
            return named[:1] or [int(heading) - 1]
        raise ValueError(f"it has no column {heading!r}. Give --label-column a heading, or a number from 1.")
    named = [k for k in named if header[k].lower() != "y" or "x" not in map(str.lower, header)]  # y may be an axis
    return named or sorted({*columns[:1], *columns[-1:]})


def _column_of_the_classes(candidates: dict[int, set[str]], model: ModelClasses) -> int:
    worded = [k for k, values in candidates.items() if not any(map(_STARTS_AS_A_NUMBER.match, values))]
    fitting = (
        [*candidates] if len(candidates) == 1 else worded or [k for k in candidates if model.could_match(candidates[k])]
    )
    if len(fitting) != 1:
        raise MissingOptionError(
            "cannot tell which column has the classes. Head it `label`, or name it with --label-column."
        )
    return fitting[0]


def _require_one_sample_in_a_row(count: int, session: Session) -> None:
    port = session.inputs[0]
    if -1 not in port.signature[1:] and count != math.prod(port.shape) and not session.is_stateful:
        raise ValueError(
            f"each row has {count} values besides its class, and input {port} takes {math.prod(port.shape)}. "
            "A row holds one whole sample, and nothing else such as an id or a time."
        )
