"""Limits the work of reading one FlatBuffer.

Offsets may point to the same table or vector many times over, so that a small file describes a huge model. Writers
share only buffers and short strings, so reading a normal file never copies more bytes than the file has.
"""

from collections.abc import Sequence

from ..errors import ModelError
from ..limits import Limits, limit_message

_NUMBERS_PER_TABLE = 16
_SPARE_BYTES = 1 << 22
_SPARE_REPEATS = 1 << 12


class ReadBudget:
    def __init__(self, file_size: int, limits: Limits) -> None:
        self._limits = limits
        self._tables_left = limits.tables
        self._bytes_left = file_size + _SPARE_BYTES
        self._repeats_left = _SPARE_REPEATS
        self._seen: set[int] = set()

    def visit(self, positions: Sequence[int]) -> None:
        """Notes that the tables at these positions are being read."""
        before = len(self._seen)
        self._seen.update(positions)
        self._repeats_left -= before + len(positions) - len(self._seen)
        if self._repeats_left < 0:
            raise _aliased()

    def count_tables(self, count: int) -> None:
        self.count_bytes(4 * count)
        self._take_tables(count)

    def count_numbers(self, counts: Sequence[int], item_size: int) -> None:
        """`counts` are the lengths of some vectors."""
        self.count_bytes(sum(counts) * item_size)
        self._take_tables(sum([count // _NUMBERS_PER_TABLE for count in counts]))

    def count_bytes(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise _aliased()

    def _take_tables(self, count: int) -> None:
        self._tables_left -= count
        if self._tables_left < 0:
            raise ModelError(limit_message(self._limits, "tables", "the file lists too many tables and numbers"))


def _aliased() -> ModelError:
    return ModelError(
        "the file points to the same bytes over and over, to describe far more than it holds. "
        "No converter writes that: it is damaged or hostile."
    )
