"""FlatBuffer tables, read with every offset checked, and written from keyword fields."""

import struct
from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np

from .errors import damaged
from .layouts import Field, layout
from .limits import Limits
from .meter import Meter
from .types import Array

_FORMATS = {
    name: struct.Struct("<" + code)
    for name, code in zip(
        ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"),
        "?bBhHiIqQfd",
        strict=True,
    )
}
_OFFSET, _BACK_OFFSET, _SLOT = _FORMATS["uint32"], _FORMATS["int32"], _FORMATS["uint16"]
_DATA_ALIGNMENT = 16


class Table:
    """One table of a FlatBuffer. No method reads outside `content`, and all that they copy is metered."""

    __slots__ = ("_content", "_fields", "_kind", "_meter", "_position", "_vtable", "_vtable_size")

    def __init__(self, content: memoryview, position: int, kind: str, fields: Mapping[str, Field] | None, meter: Meter):
        self._content, self._position, self._kind, self._meter = content, position, kind, meter
        if kind != "Buffer":  # converters share these, and one costs the same whatever its size
            meter.visit(position)
        self._fields = layout(kind) if fields is None else fields
        self._vtable: int = position - self._read(_BACK_OFFSET, position)
        self._vtable_size: int = self._read(_SLOT, self._vtable)

    @classmethod
    def root(
        cls, content: memoryview, kind: str, fields: Mapping[str, Field] | None = None, limits: Limits | None = None
    ) -> "Table":
        if len(content) < _OFFSET.size:
            raise damaged(f"its {kind} is empty")
        return cls(content, _OFFSET.unpack_from(content)[0], kind, fields, Meter(len(content), limits or Limits()))

    def scalar(self, name: str) -> Any:
        field = self._fields[name]
        position = self._locate(field)
        assert field.scalar is not None
        return self._read(_FORMATS[field.scalar], position) if position else field.default

    def vector(self, name: str) -> Array | None:
        """A vector of numbers, as a view on the content."""
        dtype = np.dtype(self._fields[name].element)
        span = self._span(name, dtype.itemsize)
        return None if span is None else np.frombuffer(self._content, dtype, span[1], span[0])

    def numbers(self, name: str) -> tuple[Any, ...]:
        vector = self.vector(name)
        if vector is None:
            return ()
        self._meter.count_numbers(vector.size, vector.nbytes)
        return tuple(vector.tolist())

    def scanned(self, name: str) -> Array | None:
        """As `vector`, for numbers that the loader will go through."""
        vector = self.vector(name)
        if vector is not None:
            self._meter.count_bytes(vector.size)
        return vector

    def copy(self, data: Array | None) -> bytes:
        """A copy of some of the content."""
        if data is None:
            return b""
        self._meter.count_bytes(data.nbytes)
        return data.tobytes()

    def string(self, name: str) -> str:
        start, length = self._span(name, 1) or (0, 0)
        self._meter.count_bytes(length)
        return str(self._content[start : start + length], "utf-8", "replace")

    def table(self, name: str, kind: str, fields: Mapping[str, Field] | None = None) -> "Table | None":
        position = self._locate(self._fields[name])
        return Table(self._content, self._follow(position), kind, fields, self._meter) if position else None

    def tables(self, name: str, kind: str, fields: Mapping[str, Field] | None = None) -> list["Table"]:
        start, count = self._span(name, _OFFSET.size) or (0, 0)
        self._meter.count_tables(count)
        slots = range(start, start + _OFFSET.size * count, _OFFSET.size)
        return [Table(self._content, self._follow(slot), kind, fields, self._meter) for slot in slots]

    def _locate(self, field: Field) -> int:
        """The field's position, or 0 if it is absent."""
        entry = 4 + 2 * field.slot
        offset: int = self._read(_SLOT, self._vtable + entry) if entry < self._vtable_size else 0
        return offset and self._position + offset

    def _follow(self, position: int) -> int:
        offset: int = self._read(_OFFSET, position)
        return position + offset

    def _span(self, name: str, item_size: int) -> tuple[int, int] | None:
        position = self._locate(self._fields[name])
        if not position:
            return None
        header = self._follow(position)
        start, count = header + _OFFSET.size, self._read(_OFFSET, header)
        if start + count * item_size > len(self._content):
            raise damaged(f"{self._kind}.{name} runs past the end, at byte {len(self._content)}")
        return start, count

    def _read(self, number: struct.Struct, position: int) -> Any:
        if not 0 <= position <= len(self._content) - number.size:
            raise damaged(f"a {self._kind} points to byte {position}, outside its {len(self._content)} bytes")
        return number.unpack_from(self._content, position)[0]


class TableWriter:
    """Builds a FlatBuffer from the leaves up. A finished table is known by its offset."""

    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()

    def table(self, kind: str, **values: Any) -> int:
        """Writes a table. A value is a number, text, numbers, an offset or a list of offsets; None is left out."""
        fields, builder = layout(kind), self._builder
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
