"""Numbers from CSV, as spreadsheets and people write it."""

import re
from textwrap import shorten

import numpy as np

from ...schema import Array
from ..rows import Row, read_rows
from ..settings import Notes

_NUMBER = re.compile(r"[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_MISSING = r"n/?a|#[\w/]+[!?]?|null|none|nil|missing|<na>|[-\N{EN DASH}\N{EM DASH}?.]+|true|false"
_BAD_VALUE = re.compile(rf"{_MISSING}|[^\w]*\d[\W\d]*", re.IGNORECASE)  # such as NA, 5%, $3 or (12)
_SKIP_ADVICE = "If it is a header, pass --skip-rows {}."


def read_table(text: str, notes: Notes, skip_rows: int | None = None) -> Array:
    """[rows, columns]. Unless `skip_rows` counts their lines, titles and headers are the leading rows of words."""
    every_row = read_rows(text.replace("\N{MINUS SIGN}", "-"), ";\t|, ", skipped_lines=skip_rows or 0)
    rows = every_row if skip_rows is not None else _below_the_header(every_row, notes)
    if not rows:
        raise ValueError("it holds no row of numbers")
    for row in rows:
        _check_row(row, rows[0])
    _check_decimal_marks(rows)
    values = np.array([[float(cell.replace(",", ".")) for cell in row.cells] for row in rows])
    if skip_rows is None and len(rows) == len(every_row) and _starts_with_an_axis(values):
        advice = _SKIP_ADVICE.format(rows[0].line)
        notes.warn(f"line {rows[0].line} was run as a sample, though it rises or falls unlike the others. {advice}")
    return values


def _below_the_header(every_row: list[Row], notes: Notes) -> list[Row]:
    """A faulty sample that holds no plain number is kept, so that its fault is reported."""
    start = next((k for k, row in enumerate(every_row) if any(map(_NUMBER.fullmatch, row.cells))), None)
    if start is None:
        return []
    width = len(every_row[start].cells)
    header: list[Row] = []
    for k, row in enumerate(every_row[:start]):
        is_bad = [bool(_BAD_VALUE.fullmatch(cell)) for cell in row.cells if cell]
        has_units = all(re.match(r"[-+]?\.?\d", cell) for cell in row.cells)  # "5 kg", or in a header "400 nm"
        if (any(is_bad) or has_units) if header else (all(is_bad) and len(row.cells) == width):
            return every_row[k:]
        if header or len(row.cells) == width:
            header = [*header, row] if header and row.line == header[-1].line + 1 else [row]  # a gap ends a title
    if len(header) > 1 and width > 1:
        notes.warn(f"lines {header[0].line} to {header[-1].line} were left out as a header. Is one of them a sample?")
    start += _counts_the_columns(every_row[start:])
    if start:
        names = ", ".join(every_row[start - 1].cells)
        notes.assume(f"the header is not data, and the columns go in as they stand: {shorten(names, 80)}")
    return every_row[start:]


def _starts_with_an_axis(values: Array) -> bool:
    """Such as the wavelengths above spectra: they go steadily one way, and lie outside the values below them."""
    if len(values) < 2 or values.shape[1] < 3 or not np.isfinite(values).all():
        return False
    first, rest, steps = values[0], values[1:], np.diff(values)
    is_steady = np.abs(np.sign(steps).sum(axis=1)) == steps.shape[1]
    is_apart = first.min() > 2 * np.abs(rest).max()
    return bool(is_steady[0] and (is_apart or (values.shape[1] >= 8 and not is_steady[1:].any())))


def _counts_the_columns(rows: list[Row]) -> bool:
    """pandas names columns 0, 1, 2 and so on."""
    first = rows[0].cells
    has_fractions = any("." in cell or "," in cell for row in rows[1:] for cell in row.cells)
    return len(first) > 1 and first == list(map(str, range(len(first)))) and has_fractions


def _check_row(row: Row, first: Row) -> None:
    for column, cell in enumerate(row.cells, 1):
        if not _NUMBER.fullmatch(cell):
            found = f"is {cell[:40]!r}, not a plain number" if cell else "is empty"
            advice = f" {_SKIP_ADVICE.format(row.line)}" if row is first else ""
            raise ValueError(
                f"line {row.line}, column {column} {found}. Below the header, keep only the model's inputs.{advice}"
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
