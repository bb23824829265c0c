"""Bounds the work of reading one FlatBuffer.

Offsets may point to the same table or vector many times over, so that a small file describes a huge model. Writers
share only buffers and short strings, and what is read from an honest file adds up to no more than the file.
"""

from .errors import ModelError
from .limits import Limits, excess

_NUMBERS_PER_TABLE = 16
_SPARE_BYTES = 1 << 22
_SPARE_REPEATS = 1 << 12


class Meter:
    def __init__(self, file_size: int, limits: Limits) -> None:
        self._limits = limits
        self._tables_left = limits.tables
        self._bytes_left = file_size + _SPARE_BYTES
        self._repeats_left = _SPARE_REPEATS
        self._seen: set[int] = set()

    def visit(self, position: int) -> None:
        """Notes that the table at this position is being read."""
        if position in self._seen:
            self._repeats_left -= 1
            if self._repeats_left < 0:
                raise _aliased()
        self._seen.add(position)

    def count_tables(self, count: int) -> None:
        self._tables_left -= count
        if self._tables_left < 0:
            raise ModelError(excess(self._limits, "tables", "the file lists too many tables and numbers"))
        self.count_bytes(4 * count)

    def count_numbers(self, count: int, size: int) -> None:
        if tables := count // _NUMBERS_PER_TABLE:
            self.count_tables(tables)
        self.count_bytes(size - 4 * tables)

    def count_bytes(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise _aliased()


def _aliased() -> ModelError:
    return ModelError(
        "the file points to the same bytes over and over, to describe far more than it holds. "
        "No converter writes that: it is damaged or hostile."
    )
