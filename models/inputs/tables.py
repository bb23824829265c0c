"""Reads CSV as spreadsheets and people write it: as rows of cells, or as numbers a part at a time."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from ...schema import Array
from ..files import File
from ..settings import MissingOptionError, Notes
from .blocks import Part

NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_WITH_A_POINT = re.compile(r"(?<!\d)\d*\.\d+(e[-+]?\d+)?", re.IGNORECASE)
_MISSING = r"n/?a|#[\w/]+[!?]?|null|none|nil|missing|<na>|[-\N{EN DASH}\N{EM DASH}?.]+|true|false"
_BAD_VALUE = re.compile(rf"{_MISSING}|[^\w]*\d[\W\d]*", re.IGNORECASE)  # such as NA, 5%, $3 or (12)
_HEAD_ROWS = 200  # the header is looked for in these
_COMMENT = re.compile(r"#(\s|$)")  # it needs the space, because a spreadsheet's #N/A is a missing value


class Row(NamedTuple):
    line: int
    cells: list[str]


def delimiter_of(lines: Sequence[str], delimiters: str) -> str:
    """The first of `delimiters` in the last line that has a digit. A title may hold any of them, so it is no guide."""
    last = next((line for line in reversed(lines) if re.search(r"\d", line) and not _COMMENT.match(line)), "")
    unquoted = re.sub(r'"[^"]*"', "", last.strip())
    return next((mark for mark in delimiters if mark in unquoted), ",")


def read_rows(lines: Iterable[str], delimiter: str, first_line: int = 1) -> Iterator[Row]:
    """Leaves out comments, empty rows, and the empty cells at the end of a row."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            cells = list(map(str.strip, raw))
            while cells and not cells[-1]:
                cells.pop()
            if cells and not _COMMENT.match(cells[0]):
                yield Row(first_line - 1 + reader.line_num, cells)
    except csv.Error as error:
        raise ValueError(f"line {first_line - 1 + reader.line_num} is not CSV: {error}") from error


def line_chunks(file: File, skipped: int) -> Iterator[tuple[int, list[str]]]:
    """Lists of lines, each with the number of its first line. The first list has at least a few lines."""
    first, held = 1, list[str]()
    for lines in file.lines():
        if first <= skipped:
            first, lines = first + len(lines[: skipped + 1 - first]), lines[skipped + 1 - first :]
        held += lines
        if len(held) >= 8:
            yield first, held
            first, held = first + len(held), []
    if held:
        yield first, held


def read_table(file: File, notes: Notes, skip_rows: int | None, takes_any_length: bool) -> Iterator[Part]:
    """Parts of shape [rows, columns]. Unless `skip_rows` counts their lines, the leading rows of words are left out.

    `takes_any_length` is whether the input would take a column with one value too many.
    """
    chunks = line_chunks(file, skip_rows or 0)
    first, lines = next(chunks, (1, []))
    delimiter = delimiter_of(lines, ";\t|, ")
    head = list(islice(read_rows(map(_plain_signs, lines), delimiter, first), _HEAD_ROWS))
    rows, has_header = (head, True) if skip_rows is not None else _below_the_header(head, notes)
    if not rows:
        raise ValueError("it holds no row of numbers")
    parser = NumberParser(delimiter, rows[0])
    parts = (parser.parse(*chunk) for chunk in chain([(rows[0].line, lines[rows[0].line - first :])], chunks))
    top = next(parts)
    if not has_header:
        refuse_numbered_header(top)
        if takes_any_length and _may_be_a_series(rows, top.values):
            raise may_be_a_header(rows[0].line, "is 0, which is also how pandas heads a column with no name")
    above = [row.cells for row in head if row.line == rows[0].line - 1]
    if has_index := any(len(cells) == len(rows[0].cells) and not cells[0] for cells in above):
        notes.assume("the first column has no heading, so it is an index such as pandas writes, and is left out")
    for values, line_numbers in chain([top], parts):
        if len(values):
            yield Part(values[:, int(has_index) :], line_numbers)


def refuse_numbered_header(top: Part) -> None:
    if top.lines is not None and _looks_like_a_header(top.values):
        raise may_be_a_header(top.lines[0])


def may_be_a_header(line: int, reason: str = "counts up or down, unlike the lines below it") -> MissingOptionError:
    return MissingOptionError(
        f"line {line} {reason}, so it may be a header. If it is, add --skip-rows {line}. If it is a sample, add "
        f"--skip-rows {line - 1}."
    )


def _plain_signs(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-")


class NumberParser:
    """Parses the lines below the header. With `columns`, only those are read, and the others may hold anything."""

    def __init__(self, delimiter: str, first: Row, columns: Sequence[int] | None = None) -> None:
        self._delimiter, self._first, self._columns = delimiter, first, columns
        self._has_points = False
        self._first_comma: tuple[int, str] | None = None  # the first number with a decimal comma, and its line

    def parse(self, first_line: int, lines: list[str]) -> Part:
        if self._delimiter == ";" and not self._has_points:
            _refuse_thousands_points(first_line, lines)
        return self._parse_plain(first_line, lines) or self._parse_cells(first_line, lines)

    def _parse_plain(self, first_line: int, lines: list[str]) -> Part | None:
        """NumPy is much faster, but takes only lines of plain numbers, and cannot say what is wrong with others."""
        text = "".join(lines)
        if "." in text and (self._first_comma or (self._columns and not self._has_points)):
            return None
        if self._first_comma and self._delimiter != ",":
            lines = [line.replace(",", ".") for line in lines]
        try:
            with warnings.catch_warnings(action="ignore"):  # it warns if all the lines are empty
                delimiter = None if self._delimiter == " " else self._delimiter
                values = np.loadtxt(lines, float, None, delimiter, usecols=self._columns, ndmin=2, quotechar='"')
        except ValueError:
            return None
        if values.shape != (len(lines), len(self._columns or self._first.cells)):
            return None
        self._has_points |= "." in text
        return Part(values, np.arange(first_line, first_line + len(lines)))

    def _parse_cells(self, first_line: int, lines: list[str]) -> Part:
        rows = list(read_rows(map(_plain_signs, lines), self._delimiter, first_line))
        columns = self._columns or range(len(self._first.cells))
        for row in rows:
            self._check(row)
        cells = [(row.line, row.cells[k]) for row in rows for k in columns]
        self._check_decimal_marks(cells)
        values = np.array([float(cell.replace(",", ".")) for _, cell in cells]).reshape(-1, len(columns))
        return Part(values, np.array([row.line for row in rows], int))

    def _check(self, row: Row) -> None:
        first = self._first
        for k in self._columns or range(len(row.cells)):
            if not NUMBER.fullmatch(cell := row.cells[k]):
                found = f"is {cell[:40]!r}, not a plain number" if cell else "is empty"
                advice = f" If it is a header, add --skip-rows {row.line}." if row.line == first.line else ""
                raise ValueError(
                    f"line {row.line}, column {k + 1} {found}. Below the header, keep only the model's inputs.{advice}"
                )
        if len(row.cells) != len(first.cells):
            raise ValueError(
                f"line {row.line} has {len(row.cells)} values, and line {first.line} has {len(first.cells)}. "
                "Look for a missing value, or a comma inside a number."
            )

    def _check_decimal_marks(self, cells: list[tuple[int, str]]) -> None:
        """A comma inside a number is its decimal mark, unless it might be grouping thousands."""
        commas = [(line, cell) for line, cell in cells if "," in cell]
        is_unclear = not self._first_comma and all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in commas)
        self._first_comma = self._first_comma or next(iter(commas), None)
        self._has_points |= any("." in cell for _, cell in cells)
        if self._first_comma and (self._has_points or is_unclear):
            line, cell = self._first_comma
            raise ValueError(
                f"line {line} has {cell!r}, where the comma could mark decimals or thousands. "
                "Write the numbers with a decimal point, and no thousands separator."
            )


def _refuse_thousands_points(first_line: int, lines: list[str]) -> None:
    """Where tables have semicolons, a point may group thousands, so 1.200 is unclear if every point is like it."""
    points = ((line, match[0]) for line, text in enumerate(lines, first_line) for match in _WITH_A_POINT.finditer(text))
    first = next(points, None)
    if first and all(_MAYBE_THOUSANDS.fullmatch(cell.replace(".", ",")) for _, cell in chain([first], points)):
        raise ValueError(
            f"line {first[0]} has {first[1]!r}, where the point could mark decimals or thousands. "
            "Save the table with commas between its cells, and no thousands separator."
        )


def _below_the_header(head: list[Row], notes: Notes) -> tuple[list[Row], bool]:
    """The rows of samples, and whether a header was found. A faulty sample is kept, so that its fault is reported."""
    start = next((k for k, row in enumerate(head) if any(map(NUMBER.fullmatch, row.cells))), None)
    if start is None:
        return [], False
    width = len(head[start].cells)
    header: list[Row] = []
    for k, row in enumerate(head[:start]):
        is_bad = [bool(_BAD_VALUE.fullmatch(cell)) for cell in row.cells if cell]
        has_units = all(re.match(r"[-+]?\.?\d", cell) for cell in row.cells)  # "5 kg", or in a header "400 nm"
        # In one column, nothing but its own text tells a sample such as "about 1.5" from a title or a heading.
        number = re.fullmatch(r"[^\W\d]+\.? [-+]?\d+([.,]\d+)?", row.cells[0])
        is_below_header = header and header[-1].line + 1 == row.line
        if width == 1 and row.line + 1 == head[start].line and number and (number[1] or is_below_header):
            return head[k:], True
        if (any(is_bad) or has_units) if header else (all(is_bad) and len(row.cells) == width):
            return head[k:], True
        if header or len(row.cells) == width:
            header = [*header, row] if header and row.line == header[-1].line + 1 else [row]  # a gap ends a title
    if len(header) > 1 and width > 1:
        notes.warn(f"lines {header[0].line} to {header[-1].line} were left out as a header. Is one of them a sample?")
    is_from_pandas = _is_from_pandas(head[start:])
    if start := start + is_from_pandas:
        names = ", ".join(head[start - 1].cells)
        notes.assume(f"the header is not data, and the columns go in as they stand: {names[:80]}")
    return head[start:], is_from_pandas or bool(header and header[-1].line + 1 == head[start].line)


def _is_from_pandas(rows: list[Row]) -> bool:
    """pandas names columns 0, 1, 2 and so on, and writes every float with a decimal mark or an exponent."""
    if rows[0].cells == ["", *map(str, range(len(rows[0].cells) - 1))]:  # the empty cell is above its index
        return True
    first, are_floats = rows[0].cells, (re.search("[.,e]", cell) for row in rows[1:] for cell in row.cells)
    return len(first) > 1 and len(rows) > 1 and first == list(map(str, range(len(first)))) and all(are_floats)


def _may_be_a_series(rows: list[Row], values: Array) -> bool:
    """Below its heading 0, pandas writes only integers or only floats. A 0 that starts equal steps is a sample."""
    if rows[0].cells != ["0"] or len({bool(re.search("[.,e]", row.cells[0])) for row in rows[1:]}) != 1:
        return False
    return len(values) < 3 or not np.allclose(np.diff(values[:, 0]), values[1, 0], rtol=0.01)


@np.errstate(all="ignore")
def _looks_like_a_header(values: Array) -> bool:
    """Whether the first row looks like column numbers or wavelengths, and the others do not."""
    if len(values) < 2 or values.shape[1] < 2:
        return False
    steps = np.diff(values)
    is_steady = (steps.min(axis=1) > 0) | (steps.max(axis=1) < 0)
    is_even = (steps[:, 0] > 0) & (np.ptp(steps, axis=1) <= 1e-3 * steps[:, 0])
    if values.shape[1] == 2:  # any two numbers are in equal steps
        is_even = (values[:, 0] == 0) & (values[:, 1] == 1)
    is_apart = values[0].min() > 2 * np.abs(values[1:]).max() or (values.shape[1] >= 8 and not is_steady[1:].any())
    return bool((is_even[0] and is_even[1:].mean() < 0.5) or (is_steady[0] and is_apart))
