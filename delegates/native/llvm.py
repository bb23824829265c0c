"""A small typed layer that writes LLVM IR as text: vectors, memory and loops.

It replaces `llvmlite.ir`, whose objects take longer to build and print than LLVM takes to compile the result.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "half": 16, "float": 32, "double": 64, "ptr": 64}
_LONGEST_TIGHT_LOOP = 250  # instructions
_INTRINSIC_SUFFIX = {"float": "f32", "double": "f64"}
_FLOAT_TESTS = {"slt": "olt", "sle": "ole", "sgt": "ogt", "sge": "oge", "eq": "oeq"}
_SHUFFLE_BITS = 128  # every CPU shuffles cheaply within this many


def type_text(kind: str, lanes: int) -> str:
    return f"<{lanes} x {kind}>" if lanes else kind


class Value:
    """A scalar (no lanes) or a vector. Arithmetic on it appends to its function; plain numbers become constants."""

    __slots__ = ("f", "kind", "lanes", "name")

    def __init__(self, f: "Function", name: str, kind: str, lanes: int = 0) -> None:
        self.f, self.name, self.kind, self.lanes = f, name, kind, lanes

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return type_text(self.kind, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.kind in ("float", "double")

    @property
    def bits(self) -> int:
        return BITS[self.kind] * max(self.lanes, 1)

    def like(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else self.f.constant(other, self.kind, self.lanes)

    def binary(self, op: str, other: "Value | float") -> "Value":
        return self.f.emit(f"{op} {self}, {self.like(other).name}", self.kind, self.lanes)

    def __add__(self, other: "Value | float") -> "Value":
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self.binary("fmul" if self.is_float else "mul", other)

    def __xor__(self, other: "Value | int") -> "Value":
        return self.binary("xor", other)

    def __lshift__(self, other: "Value | int") -> "Value":
        return self.binary("shl", other)

    def __rshift__(self, other: "Value | int") -> "Value":
        return self.binary("ashr", other)

    def compare(self, test: str, other: "Value | float") -> "Value":
        """`test` is LLVM's name for the signed integer comparison. Floats use the matching ordered comparison."""
        op = f"fcmp {_FLOAT_TESTS[test]}" if self.is_float else f"icmp {test}"
        return self.f.emit(f"{op} {self}, {self.like(other).name}", "i1", self.lanes)

    def select(self, if_true: "Value", if_false: "Value | float") -> "Value":
        return self.f.emit(f"select {self}, {if_true}, {if_true.like(if_false)}", if_true.kind, if_true.lanes)

    def min(self, other: "Value | float") -> "Value":
        return self._extreme("slt", "smin", self.like(other))

    def max(self, other: "Value | float") -> "Value":
        return self._extreme("sgt", "smax", self.like(other))

    def _extreme(self, test: str, intrinsic: str, other: "Value") -> "Value":
        return other.compare(test, self).select(other, self) if self.is_float else self.intrinsic(intrinsic, other)

    def intrinsic(self, name: str, *others: "Value") -> "Value":
        """An overloaded LLVM intrinsic whose result has this value's type."""
        return self.f.call(f"llvm.{name}.{self.suffix}", [self, *others], self.kind, self.lanes)

    def fenced(self) -> "Value":
        """The same value behind an optimization barrier, across which LLVM does not merge or reorder arithmetic."""
        return self.bits_as("float").intrinsic("arithmetic.fence").bits_as(self.kind)

    @property
    def suffix(self) -> str:
        return (f"v{self.lanes}" if self.lanes else "") + _INTRINSIC_SUFFIX.get(self.kind, self.kind)

    def convert(self, op: str, kind: str) -> "Value":
        return self.f.emit(f"{op} {self} to {type_text(kind, self.lanes)}", kind, self.lanes)

    def as_float(self) -> "Value":
        """Converts a signed integer or a float16 to float32."""
        return self if self.kind == "float" else self.convert("fpext" if self.kind == "half" else "sitofp", "float")

    def resized(self, kind: str, signed: bool = True) -> "Value":
        """An integer, extended or cut to another width."""
        if kind == self.kind:
            return self
        return self.convert("trunc" if BITS[kind] < BITS[self.kind] else "sext" if signed else "zext", kind)

    def bits_as(self, kind: str) -> "Value":
        lanes = self.bits // BITS[kind] if self.lanes else 0
        return self.f.emit(f"bitcast {self} to {type_text(kind, lanes)}", kind, lanes)

    def shuffle(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """Picks lanes from this vector followed by `other`, or by zeros."""
        mask = ", ".join(f"i32 {lane}" for lane in lanes)
        second = other or f"{self.type} zeroinitializer"
        return self.f.emit(f"shufflevector {self}, {second}, <{len(lanes)} x i32> <{mask}>", self.kind, len(lanes))

    def part(self, start: int, count: int) -> "Value":
        """`count` lanes from `start` on. Those past the end are zero."""
        if (start, count) == (0, self.lanes):
            return self
        return self.shuffle([min(lane, self.lanes) for lane in range(start, start + count)])

    def lane(self, index: int) -> "Value":
        return self.f.emit(f"extractelement {self}, i32 {index}", self.kind)

    def splat(self, lanes: int) -> "Value":
        """A scalar or a one-lane vector, in every lane."""
        if self.lanes == lanes:
            return self
        return (self if self.lanes else self.f.vector([self])).shuffle([0] * lanes)

    def at(self, offset: "Value | int") -> "Value":
        """This pointer, `offset` bytes on."""
        if isinstance(offset, Value):
            return self.f.emit(f"getelementptr i8, {self}, {offset}", "ptr")
        return self.f.emit(f"getelementptr i8, {self}, i64 {offset}", "ptr") if offset else self

    def load(self, kind: str, lanes: int = 0, offset: int = 0) -> "Value":
        return self.f.emit(f"load {type_text(kind, lanes)}, {self.at(offset)}, align 1", kind, lanes)

    def load_part(self, kind: str, count: int, lanes: int, offset: int = 0) -> "Value":
        """A vector of which only the first `count` lanes come from memory; the rest are zero."""
        return self.load(kind, count, offset).part(0, lanes)

    def store(self, value: "Value", offset: int = 0) -> None:
        self.f.line(f"store {value}, {self.at(offset)}, align 1")


@dataclass
class Loop:
    """Assign the values for the next iteration to `carried`. After the loop, it holds the final values."""

    index: Value
    carried: list[Value]


class Function:
    """The body of one function, and the declarations that it needs."""

    def __init__(self, *argument_kinds: str) -> None:
        self.arguments = [Value(self, f"%a{k}", kind) for k, kind in enumerate(argument_kinds)]
        self._lines: list[str] = []
        self._stack: list[str] = []
        self._declarations: dict[str, str] = {}
        self._count = 0
        self._last_loop_end = 0  # among the lines
        self._block = "entry"
        self.result: Value | None = None

    def text(self, name: str, convention: str, attributes: str) -> str:
        result, arguments = self.result.type if self.result else "void", ", ".join(map(str, self.arguments))
        head = f"define {convention} {result} @{name}({arguments}) nounwind {attributes} {{\nentry:"
        end = f"ret {self.result or 'void'}\n}}\n"
        return "\n".join([*self._declarations.values(), head, *self._stack, *self._lines, end])

    def line(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, text: str, kind: str, lanes: int = 0) -> Value:
        value = self._fresh(kind, lanes)
        self._lines.append(f"{value.name} = {text}")
        return value

    def call(self, name: str, arguments: Sequence[Value], kind: str, lanes: int = 0, flags: str = "") -> Value:
        result = type_text(kind, lanes)
        self._declarations[name] = f"declare {result} @{name}({', '.join(value.type for value in arguments)})"
        text = f"call {flags} {result} @{name}({', '.join(map(str, arguments))})"
        if kind != "void":
            return self.emit(text, kind, lanes)
        self.line(text)
        return Value(self, "", kind)

    def constant(self, number: float, kind: str, lanes: int = 0) -> Value:
        if kind == "float":
            number = struct.unpack("f", struct.pack("f", number))[0]
        text = "0x" + struct.pack(">d", number).hex() if kind in _INTRINSIC_SUFFIX else str(int(number))
        return Value(self, f"splat ({kind} {text})" if lanes else text, kind, lanes)

    def stack_memory(self, size: int) -> Value:
        pointer = self._fresh("ptr", 0)
        self._stack.append(f"{pointer.name} = alloca i8, i32 {size}, align 64")
        return pointer

    def counting(self, lanes: int) -> Value:
        """The vector 0, 1, 2, ..."""
        return Value(self, f"<{', '.join(f'i32 {k}' for k in range(lanes))}>", "i32", lanes)

    def vector(self, scalars: Sequence[Value]) -> Value:
        vector = Value(self, "poison", scalars[0].kind, len(scalars))
        for lane, scalar in enumerate(scalars):
            vector = self.emit(f"insertelement {vector}, {scalar}, i32 {lane}", vector.kind, vector.lanes)
        return vector

    def joined(self, parts: Sequence[Value]) -> Value:
        """Concatenates vectors of equal size. Their number must be a power of two."""
        while len(parts) > 1:
            parts = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    def jump(self, label: str) -> None:
        self._lines.append(f"br label %{label}")

    def branch(self, condition: Value, if_true: str, if_false: str) -> None:
        self._lines.append(f"br {condition}, label %{if_true}, label %{if_false}")

    @contextmanager
    def when(self, condition: Value, then: str | None = None) -> Iterator[None]:
        """`then` is the label to go to after the body, if not to what follows."""
        body, after = self.label(), self.label()
        self.branch(condition, body, after)
        self.start(body)
        yield
        self.jump(then or after)
        self.start(after)

    @contextmanager
    def loop(self, stop: Value | int, carried: Sequence[Value] = (), step: int = 1) -> Iterator[Loop]:
        """Counts from 0 while below `stop`, but always runs once."""
        if isinstance(stop, int) and stop <= step:
            yield Loop(self.constant(0, "i64"), list(carried))
            return
        before, body, after = self._block, self.label(), self.label()
        self.jump(body)
        self.start(body)
        position = len(self._lines)
        initial = [self.constant(0, "i64"), *carried]
        current = [self._fresh(value.kind, value.lanes) for value in initial]
        loop = Loop(current[0], current[1:])
        yield loop
        following = [loop.index.binary("add nuw nsw", step), *loop.carried]
        is_outer = self._last_loop_end > position
        if is_outer or len(self._lines) - position > _LONGEST_TIGHT_LOOP:
            # This hides the count from LLVM's strength reduction, which is slow and pays only in a tight loop.
            following[0] = self.emit(f"xor {following[0]}, 0", "i64")
        self._last_loop_end = len(self._lines)
        self._lines[position:position] = [
            f"{now.name} = phi {now.type} [{first.name}, %{before}], [{then.name}, %{self._block}]"
            for now, first, then in zip(current, initial, following, strict=True)
        ]
        self.branch(following[0].compare("slt", stop), body, after)
        self.start(after)

    @contextmanager
    def loop_if_any(self, stop: Value) -> Iterator[Value]:
        """Yields the index of a loop that may not run at all."""
        with self.when(stop.compare("sgt", 0)), self.loop(stop) as loop:
            yield loop.index

    def _fresh(self, kind: str, lanes: int) -> Value:
        self._count += 1
        return Value(self, f"%v{self._count}", kind, lanes)


def transposed(rows: Sequence[Value]) -> list[Value]:
    """Transposes a square of vectors. It transposes small squares by interleaving, and then swaps those squares."""
    size = len(rows)
    small = min(size, _SHUFFLE_BITS // BITS[rows[0].kind])
    starts, half = range(0, size, small), small // 2
    zips = [
        [start + side + k + size * other for start in starts for k in range(half) for other in (0, 1)]
        for side in (0, half)
    ]
    for _ in range(half.bit_length()):
        rows = [
            rows[start + k].shuffle(lanes, rows[start + k + half])
            for start in starts
            for k in range(half)
            for lanes in zips
        ]
    while small < size:
        halves = _swapped_halves(size, small)
        rows = [rows[k & ~small].shuffle(halves[bool(k & small)], rows[k | small]) for k in range(size)]
        small *= 2
    return list(rows)


def interleaved(rows: Sequence[Value]) -> Value:
    """The first lane of each vector, then the second of each, and so on."""
    count, lanes = len(rows), rows[0].lanes
    whole = rows[0].f.joined([*rows, *rows[: (1 << (count - 1).bit_length()) - count]])
    return whole.shuffle([row * lanes + lane for lane in range(lanes) for row in range(count)])


def _swapped_halves(size: int, bit: int) -> list[list[int]]:
    """The lanes of two vectors that exchange this bit of a lane's number with the vector's."""
    return [[lane & ~bit | side | (size if lane & bit else 0) for lane in range(size)] for side in (0, bit)]


def lane_totals(vectors: Sequence[Value]) -> Value:
    """Lane k is the sum of the lanes of vector k. There are as many vectors as lanes."""
    size, bit = len(vectors), 1
    while len(vectors) > 1:
        low, high = _swapped_halves(size, bit)
        vectors = [a.shuffle(low, b) + a.shuffle(high, b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
        bit *= 2
    return vectors[0]


def across_lanes(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """All the lanes, combined into a vector of one."""
    while x.lanes > 1:
        x = combine(x.part(0, x.lanes // 2), x.part(x.lanes // 2, x.lanes // 2))
    return x
