"""Fills the tables of row pointers, for all slots of all launches at once."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ...schema import Array

NO_RING = 2**62
_ENTRIES_AT_ONCE = 2**13  # each takes some 200 bytes while it is worked out


class Column(NamedTuple):
    """One slot of one table. Each field is an int, or within this file an array of them."""

    base: Any  # row r of the buffer is at base + r % depth * pitch
    depth: Any
    pitch: Any
    first_row: Any
    batch_step: Any
    row_step: Any
    stride: Any
    tap: Any
    source_height: Any
    padding: Any  # the address for rows outside the source
    launch_height: Any
    start: Any  # the launch's row in the first line
    lines: Any
    slots: Any  # in a line of the table
    entry: Any  # where the first line's pointer goes


def row_pointers(columns: Sequence[Column], size: int) -> Array:
    table = np.empty(size, np.int64)
    for some in [columns] if 0 < size <= _ENTRIES_AT_ONCE else _in_pieces(columns):
        _fill(table, some)
    return table


def _in_pieces(columns: Sequence[Column]) -> Iterator[list[Column]]:
    piece: list[Column] = []
    entries = 0
    for column in columns:
        for done in range(0, column.lines, _ENTRIES_AT_ONCE):
            lines, part = min(column.lines - done, _ENTRIES_AT_ONCE), column
            if lines < column.lines:
                part = column._replace(start=column.start + done, lines=lines, entry=column.entry + done * column.slots)
            piece.append(part)
            if (entries := entries + lines) >= _ENTRIES_AT_ONCE:
                yield piece
                piece, entries = [], 0
    if piece:
        yield piece


def _fill(table: Array, columns: Sequence[Column]) -> None:
    fields = np.fromiter(chain.from_iterable(columns), np.int64).reshape(len(columns), -1).T
    lines = Column(*fields).lines
    each = Column(*fields.repeat(lines, axis=1))
    line = np.arange(each.lines.size) - (lines.cumsum() - lines).repeat(lines)
    image, y = np.divmod(each.start + line, each.launch_height)
    y = y * each.stride + each.tap
    inside = each.base + (each.first_row + image * each.batch_step + y * each.row_step) % each.depth * each.pitch
    table[each.entry + line * each.slots] = np.where((y >= 0) & (y < each.source_height), inside, each.padding)
