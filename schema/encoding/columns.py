"""Many FlatBuffer tables of one kind, read a field at a time, with the same checks as `Table`.

A model has thousands of tensors, operators and buffers. Following each of their offsets in Python would be most of
loading it, so NumPy follows them all at once.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from ..errors import overrun, pointing_outside
from ..types import Array
from .layouts import layout
from .read_budget import ReadBudget
from .tables import Table

_OFFSET_SIZE = 4
_VISITED_AT_ONCE = 1 << 12  # so that a file which repeats one table a million times is refused early


@cache
def _vtable_places(kind: str) -> Array:
    """How far into a vtable each field's entry lies, as a column."""
    return np.array([4 + 2 * field.slot for field in layout(kind).values()], np.int64).reshape(-1, 1)


class _Source:
    """The bytes of one FlatBuffer. Positions are int64, which no sum of a few offsets can overflow."""

    def __init__(self, content: memoryview, budget: ReadBudget) -> None:
        self.content, self.budget = content, budget
        self._views: dict[str | None, Array] = {}

    def read(self, type: str | None, positions: Array, kind: str) -> Array:
        """The number at each position, aligned or not. No position may be negative."""
        if (view := self._views.get(type)) is None:
            dtype = np.dtype(type).newbyteorder("<")
            count = max(len(self.content) - dtype.itemsize + 1, 0)
            view = self._views[type] = np.ndarray(count, dtype, self.content, strides=(1,))  # one starts at each byte
        if positions.size and (last := int(positions.max())) >= view.size:
            raise pointing_outside(kind, last, len(self.content))
        numbers: Array = view[positions]
        return numbers

    def field_positions(self, pointers: Array, kind: str) -> Array:
        """Returns a [field, table] array with the position of each field in the tables at `pointers`, or 0 if it is
        absent.
        """
        tables = pointers + self.read("uint32", pointers, kind)
        if kind != "Buffer":  # converters share these, and one costs the same whatever its size
            for start in range(0, tables.size, _VISITED_AT_ONCE):
                self.budget.visit(tables[start : start + _VISITED_AT_ONCE].tolist())
        vtables = tables - self.read("int32", tables, kind)
        if vtables.size and (first := int(vtables.min())) < 0:
            raise pointing_outside(kind, first, len(self.content))
        places = _vtable_places(kind)
        is_listed = places < self.read("uint16", vtables, kind)
        offsets = self.read("uint16", (vtables + places) * is_listed, kind) * is_listed
        return np.where(offsets, tables + offsets, 0)


class Columns:
    """Each method returns a list with one item for each table.

    Everything that is copied is first counted in the budget.
    """

    def __init__(self, source: _Source, kind: str, positions: Array) -> None:
        self._source, self._kind, self._count = source, kind, int(positions.shape[1])
        is_used: Any = positions.any(axis=1).tolist()
        # Most fields are absent from every table, and then cost nothing.
        self._used: Mapping[str, Array] = {name: positions[k] for k, name in enumerate(layout(kind)) if is_used[k]}

    @classmethod
    def listed_in(cls, table: Table, name: str, kind: str) -> "Columns":
        source, pointers = _Source(table.content, table.budget), table.pointers(name)
        listed = np.arange(pointers.start, pointers.stop, pointers.step, dtype=np.int64)
        return cls(source, kind, source.field_positions(listed, kind))

    def __len__(self) -> int:
        return self._count

    def having(self, name: str) -> list[int]:
        """The indices of the tables in which this field is present."""
        indices: list[int] = self._used[name].nonzero()[0].tolist() if name in self._used else []
        return indices

    def scalars(self, name: str) -> list[Any]:
        field = layout(self._kind)[name]
        if (positions := self._used.get(name)) is None:
            return [field.default] * len(self)
        values: list[Any] = np.where(positions, self._read(field.scalar, positions), field.default).tolist()
        return values

    def vectors(self, name: str) -> list[Array | None]:
        """Vectors of numbers, as views on the content."""
        if name not in self._used:
            return [None] * len(self)
        dtype, content = np.dtype(layout(self._kind)[name].element), self._source.content
        starts, counts = self._spans(name, dtype.itemsize)
        spans = zip(starts.tolist(), counts.tolist(), strict=True)
        return [np.frombuffer(content, dtype, count, start) if start else None for start, count in spans]

    def scanned(self, name: str) -> list[Array | None]:
        """Like `vectors`, but counts the numbers in the budget, because the loader will read them all."""
        vectors = self.vectors(name)
        self._source.budget.count_bytes(sum([vector.size for vector in vectors if vector is not None]))
        return vectors

    def numbers(self, name: str) -> list[tuple[Any, ...]]:
        if name not in self._used:
            return [()] * len(self)
        element = layout(self._kind)[name].element
        size = np.dtype(element).itemsize
        starts, counts = self._spans(name, size)
        self._source.budget.count_numbers(counts.tolist(), size)
        numbers = tuple(self._read(element, _item_positions(starts, counts, size)).tolist())
        return [numbers[start:end] for start, end in pairwise([0, *counts.cumsum().tolist()])]

    def strings(self, name: str) -> list[str]:
        if name not in self._used:
            return [""] * len(self)
        content, (starts, counts) = self._source.content, self._spans(name, 1)
        self._source.budget.count_bytes(int(counts.sum()))
        spans = zip(starts.tolist(), (starts + counts).tolist(), strict=True)
        return [str(content[start:end], "utf-8", "replace") for start, end in spans]

    def copies(self, views: Sequence[Array | None]) -> list[bytes]:
        """Copies of some of the content."""
        self._source.budget.count_bytes(sum([view.nbytes for view in views if view is not None]))
        return [b"" if view is None else view.tobytes() for view in views]

    def children(self, name: str, kind: str) -> "Columns":
        """The child table that each table has in this field. An absent child reads as a table with no fields."""
        positions = np.zeros((len(layout(kind)), len(self)), np.int64)
        if indices := self.having(name):
            positions[:, indices] = self._source.field_positions(self._used[name][indices], kind)
        return Columns(self._source, kind, positions)

    def children_of(self, indices: list[int], name: str, kind: str) -> "Columns":
        """Like `children`, but only for the tables at `indices`, which must all have the field."""
        return Columns(self._source, kind, self._source.field_positions(self._used[name][indices], kind))

    def child_tables(self, name: str, kind: str) -> list[Table | None]:
        """Like `children`, for a rare field that is simpler to read one table at a time."""
        if name not in self._used:
            return [None] * len(self)
        content, budget = self._source.content, self._source.budget
        pointers = self._used[name].tolist()
        return [Table(content, budget, at, kind, layout(kind)) if at else None for at in pointers]

    def joined(self, name: str, kind: str) -> tuple["Columns", list[slice]]:
        """Concatenates the lists of tables in this field. Also returns the slice that came from each parent table."""
        starts, counts = self._spans(name, _OFFSET_SIZE)
        self._source.budget.count_tables(int(counts.sum()))
        positions = self._source.field_positions(_item_positions(starts, counts, _OFFSET_SIZE), kind)
        parts = [slice(*ends) for ends in pairwise([0, *counts.cumsum().tolist()])]
        return Columns(self._source, kind, positions), parts

    def _read(self, type: str | None, positions: Array) -> Array:
        return self._source.read(type, positions, self._kind)

    def _spans(self, name: str, item_size: int) -> tuple[Array, Array]:
        """Where each vector's items start, and how many there are. Both are 0 for one that is absent."""
        pointers, file_size = self._used.get(name, np.zeros(len(self), np.int64)), len(self._source.content)
        is_present = pointers != 0
        heads = (pointers + self._read("uint32", pointers)) * is_present
        starts, counts = (heads + 4) * is_present, self._read("uint32", heads).astype(np.int64) * is_present
        if (starts + counts * item_size).max(initial=0) > file_size:
            raise overrun(self._kind, name, file_size)
        return starts, counts


def _item_positions(starts: Array, counts: Array, item_size: int) -> Array:
    """The position of each item of some vectors, end to end."""
    items_before = counts.cumsum() - counts
    origins = (starts - items_before * item_size).repeat(counts.astype(np.intp))  # a 32-bit NumPy takes no int64 here
    positions: Array = origins + np.arange(origins.size, dtype=np.int64) * item_size
    return positions
