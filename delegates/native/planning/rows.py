"""Which rows of a buffer a stage touches. A row is the buffer's last two axes: an image's width and channels."""

import math
from typing import NamedTuple

from ...ir.memory import Buffer
from ..stages import Access, Stage


def row_length(buffer: Buffer) -> int:
    return math.prod(buffer.shape[-2:])


def row_count(buffer: Buffer) -> int:
    return math.prod(buffer.shape[:-2])


class RowMap(NamedTuple):
    """An access that stays inside one row for each tap, and moves forward through the rows."""

    first: int
    batch_step: int
    row_step: int
    access: Access
    stage_height: int

    def lowest(self, row: int) -> int:
        """The first of the buffer's rows that this row of the stage uses."""
        return self._at(row, self.access.taps[0])

    def highest(self, row: int) -> int:
        return self._at(row, self.access.taps[-1])

    def _at(self, row: int, tap: int) -> int:
        image, y = divmod(row, self.stage_height)
        inside = min(max(y * self.access.stride + tap, 0), self.access.height - 1)
        return self.first + image * self.batch_step + inside * self.row_step


def row_map(stage: Stage, access: Access) -> RowMap | None:
    length = row_length(access.buffer)
    first, start = divmod(access.offset, length)
    if access.span is None or start + access.span > length or access.batch_step % length or access.row_step % length:
        return None
    if access.row_step < 0 or (stage.batch > 1 and access.batch_step < (access.height - 1) * access.row_step):
        return None
    return RowMap(first, access.batch_step // length, access.row_step // length, access, stage.height)


def writes_in_step(stage: Stage, rows: RowMap | None) -> bool:
    """Whether each row of the stage writes the same row of its buffer."""
    if rows is None or rows.first or row_count(rows.access.buffer) != stage.rows:
        return False
    return (stage.height == 1 or rows.row_step == 1) and (stage.batch == 1 or rows.batch_step == stage.height)
