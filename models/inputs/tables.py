"""Numbers from CSV, as spreadsheets and people write it."""

import csv
import io
import re
from itertools import dropwhile
from typing import NamedTuple

import numpy as np

from ...schema import Array
from ..settings import Notes

_NUMBER = re.compile(r"[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(text: str, notes: Notes) -> Array:
    """[rows, columns]. Titles and headers are the leading rows that hold no number."""
    rows = list(dropwhile(lambda row: not any(map(_NUMBER.fullmatch, row.cells)), _rows(text)))
    if not rows:
        raise ValueError("it holds no row of numbers")
    if _counts_the_columns(rows):
        notes.assume("a first row of 0, 1, 2... is the header, as pandas writes it")
        del rows[0]
    for row in rows:
        _check_row(row, rows[0])
    _check_decimal_marks(rows)
    return np.array([[float(cell.replace(",", ".")) for cell in row.cells] for row in rows])


def _rows(text: str) -> list[_Row]:
    """Without comments, empty rows, or empty cells at the end of a row."""
    lines = [line.strip() for line in text.splitlines() if re.search(r"\d", line) and not line.startswith("#")]
    delimiter = next((mark for mark in ";\t|, " if lines and mark in lines[-1]), ",")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for raw in reader:
            cells = [cell.strip().replace("\N{MINUS SIGN}", "-") for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith("#"):
                rows.append(_Row(reader.line_num, cells))
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not CSV: {error}") from error
    return rows


def _counts_the_columns(rows: list[_Row]) -> bool:
    first = rows[0].cells
    has_fractions = any("." in cell or "," in cell for row in rows[1:] for cell in row.cells)
    return len(first) > 1 and first == list(map(str, range(len(first)))) and has_fractions


def _check_row(row: _Row, first: _Row) -> None:
    for column, cell in enumerate(row.cells, 1):
        if not _NUMBER.fullmatch(cell):
            found = f"is {cell[:40]!r}, not a plain number" if cell else "is empty"
            raise ValueError(
                f"line {row.line}, column {column} {found}. Below the header, keep only the model's inputs."
            )
    if len(row.cells) != len(first.cells):
        raise ValueError(
            f"line {row.line} has {len(row.cells)} values, and line {first.line} has {len(first.cells)}. "
            "Look for a missing value, or a comma inside a number."
        )


def _check_decimal_marks(rows: list[_Row]) -> None:
    """A comma inside a number is its decimal mark, unless it might be grouping thousands."""
    commas = [(row.line, cell) for row in rows for cell in row.cells if "," in cell]
    has_points = any("." in cell for row in rows for cell in row.cells)
    if commas and (has_points or all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in commas)):
        line, cell = commas[0]
        raise ValueError(
            f"line {line} has {cell!r}, where the comma could mark decimals or thousands. "
            "Write the numbers with a decimal point, and no thousands separator."
        )
