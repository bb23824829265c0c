"""Fills the tables of row pointers, for all slots of all stages at once."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...schema import Array

_ENTRIES_AT_ONCE = 2**15  # each takes some 200 bytes of temporaries

Column = tuple[int, ...]
"""One slot of one table: the fields of `_Columns`, as a plain tuple, which is much quicker to make."""


class _Columns(NamedTuple):
    base: Array  # row r of the buffer is at base + r % depth * pitch
    depth: Array
    pitch: Array
    first_row: Array
    batch_step: Array
    row_step: Array
    stride: Array
    source_height: Array
    padding: Array  # the address for rows outside the source
    stage_height: Array
    slots: Array  # in a line of the table
    tap: Array
    start: Array  # the stage's row in the first line
    lines: Array
    entry: Array  # where the first line's pointer goes


def row_pointers(columns: Sequence[Column], size: int) -> Array:
    table = np.empty(size, np.int64)
    for some in [columns] if 0 < size <= _ENTRIES_AT_ONCE else _in_pieces(columns):
        _fill(table, some)
    return table


def _in_pieces(columns: Sequence[Column]) -> Iterator[list[Column]]:
    piece: list[Column] = []
    entries = 0
    for *fixed, slots, tap, start, lines, entry in columns:
        for done in range(0, lines, _ENTRIES_AT_ONCE):
            count = min(lines - done, _ENTRIES_AT_ONCE)
            piece.append((*fixed, slots, tap, start + done, count, entry + done * slots))
            if (entries := entries + count) >= _ENTRIES_AT_ONCE:
                yield piece
                piece, entries = [], 0
    if piece:
        yield piece


def _fill(table: Array, columns: Sequence[Column]) -> None:
    fields = np.fromiter(chain.from_iterable(columns), np.int64).reshape(len(columns), -1).T
    lines = _Columns(*fields).lines
    each = _Columns(*fields.repeat(lines, axis=1))
    line = np.arange(each.lines.size) - (lines.cumsum() - lines).repeat(lines)
    image, y = np.divmod(each.start + line, each.stage_height)
    y = y * each.stride + each.tap
    inside = each.base + (each.first_row + image * each.batch_step + y * each.row_step) % each.depth * each.pitch
    table[each.entry + line * each.slots] = np.where((y >= 0) & (y < each.source_height), inside, each.padding)
