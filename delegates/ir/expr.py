"""Scalar formulas: what an operation computes for each element.

A formula is a graph of `Expr` nodes, called parts, of type int32, int64, float32, float64 or bool. Narrower integers
widen when loaded. Int32 parts track their range, so needless clamps are dropped and lanes can be narrower.

Python's operators build formulas, except `==`, which asks whether two parts are the same object: use `equals`. A part
is always true, so branch on a value with `select`, and never with `if`.

| op | meaning |
|---|---|
| literal | The number in `value`, written into the generated code. |
| parameter | The same, but passed in at run time, so that layers which differ only in their numbers share code. |
| load | The element of the View in `value`; with an argument, that many elements further on. |
| result | What the operation itself summed or reduced. |
| add sub mul div neg abs sqrt | As in C. Integers wrap, and their division truncates. |
| fma | a * b + c, rounded once or twice. Every other float op rounds exactly once. |
| min max | The first argument unless the second is smaller, or larger: a NaN in the first comes through. |
| clamp | An integer, kept between two parameters. |
| lt le eq, and or xor, select | Comparisons; logic on bools or bits; `a ? b : c`. |
| shl shr clz | Shifts (arithmetic to the right) and the count of leading zeros. |
| convert, bits | To the Expr's type: by value (floats truncate and must fit; integers wrap), or keeping the bits. |
| high_mul | (a * b + 2^30) >> 31, in 64 bits. |
| table | Entry (argument & 255) of the 256 int8 or uint8 values in `value`. |
| check | The first argument. If the second is false, the run fails with the message in `value`. |
| call | The function of `float_functions.py` named by `value`. |
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...schema import Array
from .memory import View

INT32_RANGE = (-(2**31), 2**31 - 1)
RANGES = {"int8": (-128, 127), "uint8": (0, 255), "int16": (-(2**15), 2**15 - 1)}
_COMPUTED_AS = {"int8": "int32", "uint8": "int32", "int16": "int32"}


class Expr:
    __slots__ = ("args", "op", "range", "type", "value")

    def __init__(
        self, op: str, type: str, args: tuple["Expr", ...] = (), value: Any = None, range: tuple[int, int] = INT32_RANGE
    ) -> None:
        self.op, self.type, self.args, self.value, self.range = op, type, args, value, range

    @property
    def is_number(self) -> bool:
        return self.op in ("literal", "parameter")

    def fits(self, low: int, high: int) -> bool:
        return self.type == "int32" and low <= self.range[0] and self.range[1] <= high

    def __add__(self, other: "Operand") -> "Expr":
        return apply("add", self, other)

    def __radd__(self, other: float) -> "Expr":
        return self + other

    def __sub__(self, other: "Operand") -> "Expr":
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> "Expr":
        return apply("sub", literal(other, self.type), self)

    def __mul__(self, other: "Operand") -> "Expr":
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> "Expr":
        return self * other

    def __truediv__(self, other: "Operand") -> "Expr":
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> "Expr":
        return apply("div", literal(other, self.type), self)

    def __neg__(self) -> "Expr":
        return apply("neg", self)

    def __abs__(self) -> "Expr":
        return apply("abs", self)

    def __lt__(self, other: "Operand") -> "Expr":
        return apply("lt", self, other)

    def __le__(self, other: "Operand") -> "Expr":
        return apply("le", self, other)

    def __gt__(self, other: "Operand") -> "Expr":
        return _like(other, self) < self

    def __ge__(self, other: "Operand") -> "Expr":
        return _like(other, self) <= self

    def equals(self, other: "Operand") -> "Expr":
        return apply("eq", self, other)

    def __and__(self, other: "Operand") -> "Expr":
        return apply("and", self, other)

    def __or__(self, other: "Operand") -> "Expr":
        return apply("or", self, other)

    def __xor__(self, other: "Operand") -> "Expr":
        return apply("xor", self, other)

    def __invert__(self) -> "Expr":
        return self ^ (True if self.type == "bool" else -1)

    def __lshift__(self, other: "Operand") -> "Expr":
        return apply("shl", self, other)

    def __rshift__(self, other: "Operand") -> "Expr":
        return apply("shr", self, other)

    def to(self, type: str) -> "Expr":
        return self if type == self.type else Expr("convert", type, (self,))

    def bits_as(self, type: str) -> "Expr":
        return Expr("bits", type, (self,))


Operand = Expr | float


def _number(op: str, value: float, type: str) -> Expr:
    if type == "int32":
        whole = (int(value) + 2**31) % 2**32 - 2**31
        return Expr(op, type, value=whole, range=(whole, whole))
    if type == "int64":
        return Expr(op, type, value=(int(value) + 2**63) % 2**64 - 2**63)
    return Expr(op, type, value=bool(value) if type == "bool" else float(value))


def literal(value: float, type: str) -> Expr:
    return _number("literal", value, type)


def parameter(value: float, type: str = "int32") -> Expr:
    return _number("parameter", value, type)


def _like(operand: Operand, other: Expr) -> Expr:
    return operand if isinstance(operand, Expr) else literal(operand, other.type)


def load(view: View, offset: Expr | None = None) -> Expr:
    stored = view.buffer.type
    args = () if offset is None else (offset,)
    return Expr("load", _COMPUTED_AS.get(stored, stored), args, value=view, range=RANGES.get(stored, INT32_RANGE))


def result(type: str, range: tuple[int, int] = INT32_RANGE) -> Expr:
    return Expr("result", type, range=range)


def apply(op: str, first: Expr, *others: Operand) -> Expr:
    args = (first, *[_like(other, first) for other in others])
    if op in ("lt", "le", "eq"):
        return Expr(op, "bool", args)
    if op == "add" and first.type == "int32" and args[1].is_number:
        return _add_number(first, args[1])
    return Expr(op, first.type, args)


def _add_number(x: Expr, number: Expr) -> Expr:
    """Merges offsets, so that a zero point added by one op and removed by the next costs nothing."""
    if x.op == "add" and x.args[1].is_number:
        x, number = x.args[0], parameter(x.args[1].value + number.value)
    if number.value == 0:
        return x
    low, high = x.range[0] + number.value, x.range[1] + number.value
    wraps = low < INT32_RANGE[0] or high > INT32_RANGE[1]
    return Expr("add", "int32", (x, number), range=INT32_RANGE if wraps else (low, high))


def minimum(a: Expr, b: Operand) -> Expr:
    return apply("min", a, b)


def maximum(a: Expr, b: Operand) -> Expr:
    return apply("max", a, b)


def sqrt(x: Expr) -> Expr:
    return apply("sqrt", x)


def fma(a: Expr, b: Operand, c: Operand) -> Expr:
    return apply("fma", a, b, c)


def select(condition: Expr, if_true: Expr, if_false: Operand) -> Expr:
    return Expr("select", if_true.type, (condition, if_true, _like(if_false, if_true)))


def clamp(x: Expr, low: float, high: float) -> Expr:
    """Adds no work for an infinite bound, or for a bound that an integer is known to stay within."""
    if x.type != "int32":
        x = x if low == -np.inf else maximum(x, parameter(low, x.type))
        return x if high == np.inf else minimum(x, parameter(high, x.type))
    bounds = int(max(low, INT32_RANGE[0])), int(min(high, INT32_RANGE[1]))
    return x if x.fits(*bounds) else Expr("clamp", "int32", (x, *map(parameter, bounds)), range=bounds)


def as_index(x: Expr) -> Expr:
    """Converts an integer to int32 with saturation, so that an index that is out of range stays out of range."""
    return clamp(x, *INT32_RANGE).to("int32")


def table(x: Expr, entries: Array) -> Expr:
    if x.op == "table":
        x, entries = x.args[0], entries[x.value.view(np.uint8)]
    return Expr("table", "int32", (x,), value=entries, range=RANGES["int8" if entries.dtype.kind == "i" else "uint8"])


def check(x: Expr, condition: Expr, message: str) -> Expr:
    return Expr("check", x.type, (x, condition), value=message, range=x.range)


def call(function: str, x: Expr) -> Expr:
    return Expr("call", x.type, (x,), value=function)


def walk(root: Expr) -> Iterator[Expr]:
    """Yields each part of a formula once, after its arguments."""
    seen: dict[Expr, None] = {}
    _visit(root, seen)
    return iter(seen)


def _visit(expr: Expr, seen: dict[Expr, None]) -> None:
    for arg in expr.args:
        if arg not in seen:
            _visit(arg, seen)
    seen[expr] = None


def rewrite(root: Expr, replace: Callable[[Expr], Expr]) -> Expr:
    """Rebuilds a formula from the leaves up. `replace` gets each part, and returns it or its replacement."""
    done: dict[Expr, Expr] = {}
    for old in walk(root):
        args = tuple([done[arg] for arg in old.args])
        if args == old.args:
            new = old
        elif old.op == "add":
            new = args[0] + args[1]
        elif old.op == "table":
            new = table(args[0], old.value)
        else:
            new = Expr(old.op, old.type, args, old.value, old.range)
        done[old] = replace(new)
    return done[root]


def loads_in(root: Expr) -> list[Expr]:
    return [part for part in walk(root) if part.op == "load"]


def with_result(root: Expr, value: Expr) -> Expr:
    """The formula with `value` in the place of `result`."""
    return rewrite(root, lambda part: value if part.op == "result" else part)


def with_views(root: Expr, change: Callable[[View], View]) -> Expr:
    """The formula with each load reading `change(view)`."""
    return rewrite(root, lambda part: load(change(part.value), *part.args) if part.op == "load" else part)
