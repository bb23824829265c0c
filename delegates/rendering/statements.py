"""Typed pieces of source, and the statements of one function."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self, TypeVar

STORED = {
    "bool": "uchar",
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "float32": "float",
    "float64": "double",
}
"""Types have their names in OpenCL, where each has a fixed size and `char` is signed."""
COMPUTED = {"bool": "int", "int32": "int", "int64": "long", "float32": "float", "float64": "double"}


class Value(NamedTuple):
    """A scalar or a vector. Each language has a subclass, which spells the types and the conversions."""

    code: str  # needs no brackets as an operand
    type: str  # of one lane
    lanes: int = 1

    def __str__(self) -> str:
        return self.code

    @property
    def c_type(self) -> str:
        raise NotImplementedError

    def to(self, type: str) -> Self:
        raise NotImplementedError

    def bits_as(self, type: str) -> Self:
        raise NotImplementedError

    def spread(self, lanes: int) -> Self:
        """The same value in each of this many lanes."""
        return self


AnyValue = TypeVar("AnyValue", bound=Value)


class Statements:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth, self._names = 1, 0

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header + " {")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def name(self, prefix: str = "v") -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def declare(self, value: AnyValue) -> AnyValue:
        """A new variable that holds the value."""
        self.line(f"{value.c_type} {(name := self.name())} = {value};")
        return value._replace(code=name)

    def size(self, value: int, key: Hashable = None) -> str:
        """A size or a stride. Those with the same key are equal."""
        return f"({value})" if value < 0 else str(value)
