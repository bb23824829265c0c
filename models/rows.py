"""The rows of a CSV file, whichever delimiter it has."""

import csv
import io
import re
from typing import NamedTuple

TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)  # what a spreadsheet calls its last row
_COMMENT = re.compile(r"#(\s|$)")  # with the space, as a spreadsheet's #N/A is a missing value


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(text: str, delimiters: str, skipped_lines: int = 0) -> list[Row]:
    """Without comments, empty rows, or empty cells at the end of a row.

    The delimiter is the first of `delimiters` in the last line that has a digit, since a title may hold any of them.
    """
    lines = [line.strip() for line in text.splitlines() if re.search(r"\d", line) and not _COMMENT.match(line)]
    unquoted = re.sub(r'"[^"]*"', "", lines[-1]) if lines else ""
    delimiter = next((mark for mark in delimiters if mark in unquoted), ",")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not _COMMENT.match(cells[0]) and reader.line_num > skipped_lines:
                rows.append(Row(reader.line_num, cells))
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not CSV: {error}") from error
    return rows
