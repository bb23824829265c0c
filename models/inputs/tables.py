"""Numbers from CSV, as spreadsheets and people write it."""

import re
from itertools import dropwhile
from textwrap import shorten

import numpy as np

from ...schema import Array
from ..rows import Row, read_rows
from ..settings import Notes

_NUMBER = re.compile(r"[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_table(text: str, notes: Notes) -> Array:
    """[rows, columns]. Titles and headers are the leading rows that hold no number."""
    every_row = read_rows(text.replace("\N{MINUS SIGN}", "-"), ";\t|, ")
    rows = list(dropwhile(lambda row: not any(map(_NUMBER.fullmatch, row.cells)), every_row))
    if not rows:
        raise ValueError("it holds no row of numbers")
    if _counts_the_columns(rows):
        del rows[0]
    if header := every_row[: -len(rows)]:
        names = ", ".join(header[-1].cells)
        notes.assume(f"the header is not data, and the columns go in as they stand: {shorten(names, 80)}")
    for row in rows:
        _check_row(row, rows[0])
    _check_decimal_marks(rows)
    return np.array([[float(cell.replace(",", ".")) for cell in row.cells] for row in rows])


def _counts_the_columns(rows: list[Row]) -> bool:
    """pandas names columns 0, 1, 2 and so on."""
    first = rows[0].cells
    has_fractions = any("." in cell or "," in cell for row in rows[1:] for cell in row.cells)
    return len(first) > 1 and first == list(map(str, range(len(first)))) and has_fractions


def _check_row(row: Row, first: Row) -> None:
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


def _check_decimal_marks(rows: list[Row]) -> None:
    """A comma inside a number is its decimal mark, unless it might be grouping thousands."""
    commas = [(row.line, cell) for row in rows for cell in row.cells if "," in cell]
    has_points = any("." in cell for row in rows for cell in row.cells)
    if commas and (has_points or all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in commas)):
        line, cell = commas[0]
        raise ValueError(
            f"line {line} has {cell!r}, where the comma could mark decimals or thousands. "
            "Write the numbers with a decimal point, and no thousands separator."
        )
