"""Which rows of a buffer a launch touches. A row is the buffer's last two axes: an image's width and channels."""

import math
from typing import NamedTuple

from ...ir.memory import Buffer
from ..launch import Launch, Operand


def row_length(buffer: Buffer) -> int:
    return math.prod(buffer.shape[-2:])


def row_count(buffer: Buffer) -> int:
    return math.prod(buffer.shape[:-2])


class RowMap(NamedTuple):
    """An operand that stays inside one row for each tap, and moves forward through the rows."""

    first: int
    batch_step: int
    row_step: int
    operand: Operand
    launch_height: int

    def lowest(self, row: int) -> int:
        """The first of the buffer's rows that this row of the launch uses."""
        return self._at(row, self.operand.taps[0])

    def highest(self, row: int) -> int:
        return self._at(row, self.operand.taps[-1])

    def _at(self, row: int, tap: int) -> int:
        image, y = divmod(row, self.launch_height)
        inside = min(max(y * self.operand.stride + tap, 0), self.operand.height - 1)
        return self.first + image * self.batch_step + inside * self.row_step


def row_map(launch: Launch, operand: Operand) -> RowMap | None:
    length = row_length(operand.buffer)
    first, start = divmod(operand.offset, length)
    if (
        operand.span is None
        or start + operand.span > length
        or operand.batch_step % length
        or operand.row_step % length
    ):
        return None
    if operand.row_step < 0 or (launch.batch > 1 and operand.batch_step < (operand.height - 1) * operand.row_step):
        return None
    return RowMap(first, operand.batch_step // length, operand.row_step // length, operand, launch.height)


def writes_in_step(launch: Launch, rows: RowMap | None) -> bool:
    """Whether each row of the launch writes the same row of its buffer."""
    if rows is None or rows.first or row_count(rows.operand.buffer) != launch.rows:
        return False
    return (launch.height == 1 or rows.row_step == 1) and (launch.batch == 1 or rows.batch_step == launch.height)
