"""How every kernel is called: `kernel(words, table, rows)`.

`words` holds what stays the same from call to call, in four columns. `table` has one line for each of `rows` output
rows, with a pointer for each of the kernel's slots. Padding, rings of rows, batches and the split between threads are
all only pointers in that table, so one kernel serves every height.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Protocol

from ...ir.expr import Expr
from ..instructions import WORD
from ..targets import Target
from .llvm import Function, Value

COLUMNS = 4
_SIZE, PARAMETER, _TABLE, _FLAG = range(COLUMNS)


class Spec(Protocol):
    """Describes one function completely. Its repr is its key in the cache."""

    def generate(self, target: Target) -> Function: ...

    def __hash__(self) -> int: ...


def pack_words(
    sizes: Sequence[int], parameters: Sequence[Expr], tables: Sequence[int], flags: Sequence[int]
) -> list[int]:
    """`tables` and `flags` are addresses. A kernel sets a flag byte when one of its checks fails."""
    lines = zip_longest(sizes, map(_as_word, parameters), tables, flags, fillvalue=0)
    return [word for line in lines for word in line]


def _as_word(number: Expr) -> int:
    if number.type == "float32":
        return int(struct.unpack("<I", struct.pack("<f", number.value))[0])
    return int(struct.unpack("<q", struct.pack("<d", number.value))[0] if number.type == "float64" else number.value)


class Emitter:
    """A kernel's function while it is written, with the way to each of its arguments."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.f = Function("ptr", "ptr", "i64")
        self._words, self.first_line, self.rows = self.f.arguments

    def size(self, index: int) -> Value:
        return self._word(index, _SIZE, "i64")

    def parameter(self, index: int, kind: str) -> Value:
        return self._word(index, PARAMETER, kind)

    def table(self, index: int) -> Value:
        return self._word(index, _TABLE, "ptr")

    def flag(self, index: int) -> Value:
        return self._word(index, _FLAG, "ptr")

    @contextmanager
    def each_row(self, slots: int) -> Iterator[Value]:
        """Yields the address of each line of the table."""
        with self.f.loop(self.rows) as loop:
            yield self.first_line.at(loop.index * (slots * WORD))

    def _word(self, index: int, column: int, kind: str) -> Value:
        return self._words.load(kind, offset=(index * COLUMNS + column) * WORD)


def slot(line: Value, index: int) -> Value:
    return line.load("ptr", offset=index * WORD)
