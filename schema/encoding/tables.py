"""FlatBuffer tables, read with every offset checked, and written from keyword fields."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import ModelError, damaged, overrun, pointing_outside
from ..limits import Limits
from ..types import Array
from .layouts import Field, layout
from .read_budget import ReadBudget

_TYPES = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64")
_CODES: dict[str | None, str] = dict(zip(_TYPES, "?bBhHiIqQfd", strict=True))
_FORMATS = {name: struct.Struct("<" + code) for name, code in _CODES.items()}
_OFFSET, _BACK_OFFSET, _SLOT = _FORMATS["uint32"], _FORMATS["int32"], _FORMATS["uint16"]
_PAST_THE_END = struct.error, OverflowError  # the second is for a position over 2**31 on a 32-bit Python
_DATA_ALIGNMENT = 16


class Table:
    """One table of a FlatBuffer. No method reads outside `content`, and all that they copy counts in the budget.

    `struct` checks the upper bound, since it raises past the end of the content. Only a vtable's position can be
    negative, so that is checked here. `Columns` reads the kinds of table that a file has thousands of.
    """

    __slots__ = ("_fields", "_kind", "_offsets", "_position", "budget", "content")

    def __init__(
        self, content: memoryview, budget: ReadBudget, pointer: int, kind: str, fields: Mapping[str, Field]
    ) -> None:
        """Opens the table that the offset at `pointer` leads to."""
        self.content, self.budget = content, budget
        self._kind, self._fields = kind, fields
        position = pointer
        try:
            position += _OFFSET.unpack_from(content, pointer)[0]
            vtable = position - _BACK_OFFSET.unpack_from(content, position)[0]
        except _PAST_THE_END:
            raise self._outside(position) from None
        budget.visit([position])
        self._position, self._offsets = position, self._read_vtable(vtable)

    @classmethod
    def root(
        cls, content: memoryview, kind: str, fields: Mapping[str, Field] | None = None, limits: Limits | None = None
    ) -> "Table":
        if len(content) < _OFFSET.size:
            raise damaged(f"its {kind} is empty")
        return cls(content, ReadBudget(len(content), limits or Limits()), 0, kind, fields or layout(kind))

    def scalar(self, name: str) -> Any:
        field = self._fields[name]
        if name not in self._offsets:
            return field.default
        position = self._position + self._offsets[name]
        try:
            return _FORMATS[field.scalar].unpack_from(self.content, position)[0]
        except _PAST_THE_END:
            raise self._outside(position) from None

    def vector(self, name: str) -> Array | None:
        """A vector of numbers, as a view on the content."""
        element = self._fields[name].element
        if name not in self._offsets:
            return None
        start, count = self._span(name, _FORMATS[element].size)
        return np.frombuffer(self.content, element, count, start)

    def numbers(self, name: str) -> tuple[Any, ...]:
        element = self._fields[name].element
        if name not in self._offsets:
            return ()
        size = _FORMATS[element].size
        start, count = self._span(name, size)
        self.budget.count_numbers([count], size)
        return struct.unpack_from(f"<{count}{_CODES[element]}", self.content, start)

    def scanned(self, name: str) -> Array | None:
        """Like `vector`, but counts the numbers in the budget, because the loader will read them all."""
        vector = self.vector(name)
        if vector is not None:
            self.budget.count_bytes(vector.size)
        return vector

    def string(self, name: str) -> str:
        if name not in self._offsets:
            return ""
        start, length = self._span(name, 1)
        self.budget.count_bytes(length)
        return str(self.content[start : start + length], "utf-8", "replace")

    def table(self, name: str, kind: str, fields: Mapping[str, Field] | None = None) -> "Table | None":
        if name not in self._offsets:
            return None
        pointer = self._position + self._offsets[name]
        return Table(self.content, self.budget, pointer, kind, fields or layout(kind))

    def tables(self, name: str, kind: str, fields: Mapping[str, Field] | None = None) -> list["Table"]:
        pointers, fields = self.pointers(name), fields or layout(kind)
        return [Table(self.content, self.budget, pointer, kind, fields) for pointer in pointers]

    def pointers(self, name: str) -> range:
        """Where the offsets of a list of tables are."""
        if name not in self._offsets:
            return range(0)
        start, count = self._span(name, _OFFSET.size)
        self.budget.count_tables(count)
        return range(start, start + _OFFSET.size * count, _OFFSET.size)

    def _read_vtable(self, vtable: int) -> dict[str, int]:
        """How far each field that is present lies from the start of the table."""
        if vtable < 0:
            raise self._outside(vtable)
        offsets, position = {}, vtable
        try:
            end = vtable + _SLOT.unpack_from(self.content, vtable)[0]
            for name, field in self._fields.items():
                position = vtable + 4 + 2 * field.slot
                if position < end and (offset := _SLOT.unpack_from(self.content, position)[0]):
                    offsets[name] = offset
        except _PAST_THE_END:
            raise self._outside(position) from None
        return offsets

    def _span(self, name: str, item_size: int) -> tuple[int, int]:
        """Where a vector's items start, and how many there are."""
        content, position = self.content, self._position + self._offsets[name]
        try:
            position += _OFFSET.unpack_from(content, position)[0]
            start, count = position + 4, _OFFSET.unpack_from(content, position)[0]
        except _PAST_THE_END:
            raise self._outside(position) from None
        if start + count * item_size > len(content):
            raise overrun(self._kind, name, len(content))
        return start, count

    def _outside(self, position: int) -> ModelError:
        return pointing_outside(self._kind, position, len(self.content))


class TableWriter:
    """Builds a FlatBuffer, children first. Writing a table returns its offset, by which its parent refers to it."""

    def __init__(self, layouts: Mapping[str, Mapping[str, Field]] | None = None) -> None:
        """`layouts` is for a format other than the model's."""
        import flatbuffers  # slow to import, and reading does not need it

        self._builder, self._layouts = flatbuffers.Builder(), layouts or {}

    def table(self, kind: str, /, **values: Any) -> int:
        """Writes a table. A value is a number, text, numbers, an offset or a list of offsets; None is left out."""
        fields, builder = self._layouts.get(kind) or layout(kind), self._builder
        present = [(fields[name], value) for name, value in values.items() if value is not None]
        present = [(field, value if field.scalar else self._child(field, value)) for field, value in present]
        builder.StartObject(max((field.slot + 1 for field in fields.values()), default=0))
        for field, value in present:
            if field.scalar:
                getattr(builder, f"Prepend{field.scalar.title()}Slot")(field.slot, value, field.default)
            else:
                builder.PrependUOffsetTRelativeSlot(field.slot, value, 0)
        return int(builder.EndObject())

    def finish(self, root: int, identifier: bytes) -> bytes:
        self._builder.Finish(root, identifier)
        return bytes(self._builder.Output())

    def _child(self, field: Field, value: Any) -> int:
        builder = self._builder
        if field.element:
            numbers = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value, field.element)
            if field.element == "uint8":
                builder.Prep(_DATA_ALIGNMENT, numbers.nbytes)
            return int(builder.CreateNumpyVector(numbers.ravel()))
        if isinstance(value, str):
            return int(builder.CreateString(value))
        if isinstance(value, list):
            builder.StartVector(_OFFSET.size, len(value), _OFFSET.size)
            for offset in reversed(value):
                builder.PrependUOffsetTRelative(offset)
            return int(builder.EndVector())
        return int(value)
