"""Splits the lines of a CSV file into cells, whichever delimiter it has."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_COMMENT = re.compile(r"#(\s|$)")  # it needs the space, because a spreadsheet's #N/A is a missing value


class Row(NamedTuple):
    line: int
    cells: list[str]


def delimiter_of(lines: Sequence[str], delimiters: str) -> str:
    """The first of `delimiters` in the last line that has a digit. A title may hold any of them, so it is no guide."""
    last = next((line for line in reversed(lines) if re.search(r"\d", line) and not _COMMENT.match(line)), "")
    unquoted = re.sub(r'"[^"]*"', "", last.strip())
    return next((mark for mark in delimiters if mark in unquoted), ",")


def read_rows(lines: Sequence[str], delimiter: str, first_line: int = 1) -> Iterator[Row]:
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
