"""How every kernel is called: `kernel(words, table, rows)`.

`words` holds the sizes, parameters, lookup tables and error flags, in four columns. `table` has one line for each of
the `rows` output rows. A line has one pointer, called a slot, for each operand. Padding, ring buffers, batches and the
split between threads only change those pointers, so one kernel works for every height.
"""

import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Protocol

from ...ir.expr import Expr
from ...ir.flat import FlatFormula, Step, flat_function
from ..llvm import Function, Value
from ..plan import WORD
from ..targets import Target

COLUMNS = 4
_SIZE, PARAMETER, _TABLE, _FLAG = range(COLUMNS)
STORED_KIND = {
    "bool": "i8",
    "int8": "i8",
    "uint8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "float16": "half",
    "float32": "float",
    "float64": "double",
}
_KIND = STORED_KIND | {"bool": "i1"}
_NARROW = ("int8", "uint8", "int16")
_RESULT = -1  # stands for `result` among the indices of views

Read = Callable[[int, Value | None], Value]
"""Loads the view with this index, as it is stored, moved on by the given offsets if any."""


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
    """A kernel that is being generated, with access to its arguments."""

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

    def line_of(self, slots: Sequence[Value]) -> Value:
        """A line of a table, on the stack."""
        line = self.f.stack_memory(len(slots) * WORD)
        for index, pointer in enumerate(slots):
            line.store(pointer, index * WORD)
        return line

    def call(self, size: int, slots: Sequence[Value], rows: Value) -> None:
        """Calls the kernel whose address is this size (see `Launch.callees`), with the same words and these slots."""
        self.f.line(f"call void {self._word(size, _SIZE, 'ptr').name}({self._words}, {self.line_of(slots)}, {rows})")

    def _word(self, index: int, column: int, kind: str) -> Value:
        return self._words.load(kind, offset=(index * COLUMNS + column) * WORD)


def slot(line: Value, index: int) -> Value:
    return line.load("ptr", offset=index * WORD)


class Formula:
    """Generates code that evaluates one formula, any number of times, on vectors of `lanes`.

    Views in `uniform` are the same in every lane: `read` gives one lane for them, and what depends only on them is
    computed once. What depends on neither `result` nor a view in `changing` is kept from one evaluation to the next.
    Integers that fit stay in 16-bit lanes where that is natural, as twice as many fit a register.
    """

    def __init__(
        self,
        emitter: Emitter,
        steps: FlatFormula,
        lanes: int,
        uniform: Collection[int] = (),
        changing: Collection[int] = (),
    ) -> None:
        self._emitter, self._steps, self._lanes = emitter, steps, lanes
        self._is_vector: list[bool] = []
        self._changes: list[bool] = []
        for step in steps:
            source = step.value if step.op == "load" else _RESULT if step.op == "result" else None
            self._is_vector.append(source not in (None, *uniform) or any(self._is_vector[k] for k in step.args))
            self._changes.append(source in (_RESULT, *changing) or any(self._changes[k] for k in step.args))
        self._known: dict[tuple[int, str], Value] = {}
        self._result: Value | None = None
        self._read: Read = no_loads

    def hoist(self, read: Read) -> None:
        """Emits the loop-invariant steps here, so that they stay outside the loop that evaluates the formula."""
        self._read = read
        for index, step in enumerate(self._steps):
            if not self._changes[index]:
                for kind in (_KIND[step.type], "i16")[: 1 + (step.stored in _NARROW)]:
                    self._splat(index, kind, self._lanes)  # LLVM drops the forms that go unused

    def evaluate(self, read: Read, stored: str, result: Value | None = None) -> Value:
        """The formula's value, in the kind that stores this type."""
        self._known = {key: value for key, value in self._known.items() if not self._changes[key[0]]}
        self._read, self._result = read, result
        last = len(self._steps) - 1
        if stored == "bool":
            return self._as(last, "i1").splat(self._lanes).resized("i8", signed=False)
        return self._as(last, STORED_KIND[stored]).splat(self._lanes)

    def _splat(self, index: int, kind: str, lanes: int) -> Value:
        if (step := self._steps[index]).op == "literal":
            return self._emitter.f.constant(step.value, kind, lanes)
        if (index, f"{lanes} x {kind}") not in self._known:
            self._known[index, f"{lanes} x {kind}"] = self._as(index, kind).splat(lanes)
        return self._known[index, f"{lanes} x {kind}"]

    def _as(self, index: int, kind: str) -> Value:
        if (index, kind) not in self._known:
            self._known[index, kind] = self._compute(index, self._steps[index], kind)
        return self._known[index, kind]

    def _compute(self, index: int, step: Step, kind: str) -> Value:
        lanes = self._lanes if self._is_vector[index] else 1
        if step.op == "literal":
            return self._emitter.f.constant(step.value, kind, 1)
        if step.op == "parameter":
            return self._emitter.parameter(step.value, kind).splat(1)
        if step.op == "result":
            assert self._result is not None
            return self._result.resized(kind)
        if step.op in ("load", "table"):
            return self._from_memory(index, step, kind)
        if kind == "i16" and (narrow := self._in_16_bits(step, lanes)):
            return narrow
        if kind != _KIND[step.type]:
            return self._as(index, "i16" if kind == "i8" else "i32").resized(kind)
        return self._apply(step, [self._splat(k, _KIND[self._steps[k].type], lanes) for k in step.args])

    def _from_memory(self, index: int, step: Step, kind: str) -> Value:
        if (index, "stored") not in self._known:
            if step.op == "table":
                stored = self._emitter.target.lookup(self._as(step.args[0], "i8"), self._emitter.table(step.value))
            else:
                stored = self._read(step.value, self._as(step.args[0], "i32") if step.args else None)
            self._known[index, "stored"] = stored
        stored = self._known[index, "stored"]
        if kind == "i1":
            return stored.compare("ne", 0)
        return stored.resized(kind, signed=step.stored != "uint8")

    def _in_16_bits(self, step: Step, lanes: int) -> Value | None:
        if step.stored != "int16" or step.op not in ("add", "clamp"):
            return None
        fits = [self._steps[k].stored in _NARROW for k in step.args]
        if step.op == "add" and not all(fits):
            return None
        first = (
            self._as(step.args[0], "i16") if fits[0] else self._emitter.target.saturate16(self._as(step.args[0], "i32"))
        )
        return self._apply(step, [first.splat(lanes), *(self._splat(k, "i16", lanes) for k in step.args[1:])])

    def _apply(self, step: Step, args: list[Value]) -> Value:
        x, f = args[0], self._emitter.f
        match step.op:
            case "convert":
                return _converted(x, _KIND[step.type])
            case "bits":
                return x.bits_as(_KIND[step.type])
            case "high_mul":
                return self._emitter.target.high_mul(*args)
            case "call":
                return Formula(self._emitter, flat_function(step.value), x.lanes).evaluate(no_loads, step.type, x)
            case "check":
                holds = f.call(f"llvm.vector.reduce.and.{args[1].suffix}", [args[1]], "i1")
                with f.when(holds ^ 1):
                    self._emitter.flag(step.value).store(f.constant(1, "i8"))
                return x
        return _PLAIN_OPS[step.op](*args)


def no_loads(view: int, offsets: Value | None) -> Value:
    raise AssertionError("this formula has no memory to read")


def _converted(x: Value, kind: str) -> Value:
    if x.kind == "i1":
        return x.select(x.f.constant(1, kind, x.lanes), 0)
    if not x.is_float:
        return x.resized(kind) if kind in ("i32", "i64") else x.convert("sitofp", kind)
    return x.convert({"i32": "fptosi", "i64": "fptosi", "double": "fpext", "float": "fptrunc"}[kind], kind)


def _divided(a: Value, b: Value) -> Value:
    """Divides int32 as doubles, which is exact and has a vector instruction."""
    if a.kind != "i32":
        return a.binary("fdiv" if a.is_float else "sdiv", b)
    return _converted(_converted(a, "double").binary("fdiv", _converted(b, "double")), "i32")


_PLAIN_OPS: dict[str, Callable[..., Value]] = {
    "add": Value.__add__,
    "sub": Value.__sub__,
    "mul": Value.__mul__,
    "div": _divided,
    "neg": lambda x: x.f.emit(f"fneg {x}", x.kind, x.lanes) if x.is_float else x.like(0) - x,
    "abs": lambda x: x.intrinsic("fabs") if x.is_float else x.max(x.like(0) - x),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "fma": lambda a, b, c: a.intrinsic("fmuladd", b, c),
    "min": Value.min,
    "max": Value.max,
    "clamp": lambda x, low, high: x.max(low).min(high),
    "lt": lambda a, b: a.compare("slt", b),
    "le": lambda a, b: a.compare("sle", b),
    "eq": lambda a, b: a.compare("eq", b),
    "and": lambda a, b: a.binary("and", b),
    "or": lambda a, b: a.binary("or", b),
    "xor": Value.__xor__,
    "select": Value.select,
    "shl": Value.__lshift__,
    "shr": Value.__rshift__,
    "clz": lambda x: x.intrinsic("ctlz", x.f.constant(0, "i1")),
}
