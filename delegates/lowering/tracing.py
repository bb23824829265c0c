"""Turns a kernel's NumPy arithmetic into formulas, by running it on stand-ins for its arrays.

Integers behave as int64 does in NumPy, whatever their tensor's type, and wrap to a narrower type only in `astype`. Each
value carries the range that it can have, so a step is computed in int32 wherever that gives the same result.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from ...kernels.arithmetic.quantization import integer_range
from ...kernels.arithmetic.stand_ins import StandIn
from ...schema import Array, Shape
from ..ir.expr import INT32_RANGE, Expr, apply, call, literal, load, maximum, minimum, parameter, select, sqrt
from ..ir.float_functions import with_sign_of
from ..ir.integers import high_mul
from ..ir.memory import View, constant
from .builder import Builder, broadcast, looked_up

Range = tuple[int, int]
_INT64_RANGE = (-(2**63), 2**63 - 1)
_DEEPEST = 48  # A longer chain of steps goes through memory, because back ends follow a formula by recursion.
_DEEPEST_TO_SAVE_MEMORY = 192  # enough for an LSTM's curves, parts of which would otherwise be computed twice


class Traced(StandIn):
    """An array, as the formula that computes it. The formula is int32, int64, float32 or bool."""

    def __init__(self, builder: Builder, expr: Expr, shape: Shape, range: Range | None = None, depth: int = 0) -> None:
        """`shape` is that of the formula's loads. `depth` counts the steps since the values were last in memory."""
        if range is None or not _is_inside(range, _INT64_RANGE):
            range = {"int32": expr.range, "bool": (0, 1)}.get(expr.type, _INT64_RANGE)
        if expr.type == "int64" and _is_inside(range, INT32_RANGE):
            expr = expr.to("int32")
        self.builder, self.expr, self.shape, self.depth = builder, expr, shape, depth
        self.low, self.high = self.range = range

    @classmethod
    def of(cls, builder: Builder, view: View) -> "Traced":
        return cls(builder, load(view), view.shape)

    @property
    def is_float(self) -> bool:
        return self.expr.type == "float32"

    def stored_as(self, type: str) -> Expr:
        """The formula that writes these values to memory of this type."""
        return self.astype(type).expr

    def in_memory(self) -> View:
        """Writes the values out, unless they are in memory already. Later steps read them from there."""
        if self.expr.op != "load" or self.expr.args:
            self.expr, self.depth = load(self.builder.compute(self.expr, self.shape)), 0
        view: View = self.expr.value
        return view

    def astype(self, dtype: DTypeLike) -> "Traced":
        """A float that becomes an integer must fit int32."""
        name = np.dtype(dtype).name
        if name == self.expr.type == "bool":
            return self
        if name == "bool":
            return _step(lambda x: ~x.equals(0), self)
        if name == "float32":
            return _step(lambda x: x.to(name), self)
        if self.is_float:
            return _step(lambda x: x.to("int32"), self).astype(name)
        if _is_inside(self.range, integer_range(name)):
            return self if self.expr.type != "bool" else _step(lambda x: x, self, range=self.range)
        return _step(partial(wrapped, type=name), self, range=integer_range(name))

    def entries_of(self, table: Array) -> "Traced":
        extremes, index = (int(table.min()), int(table.max())), _clip(self, 0, len(table) - 1)
        assert _is_inside(extremes, INT32_RANGE)
        entries = constant(table if table.dtype == np.int16 else table.astype(np.int32))
        return _step(lambda x: looked_up(entries, x, self.shape), index, range=extremes)

    def bit_length(self) -> "Traced":
        size = _absolute(self)
        lengths = max(size.low, 0).bit_length(), size.high.bit_length()
        return _step(lambda x: (64 if x.type == "int64" else 32) - apply("clz", x), size, range=lengths)

    def any(self) -> bool:
        """Whether a value can be other than zero. A rule may use this only to skip work that would change nothing."""
        return self.range != (0, 0)

    def sum(self, axis: int, keepdims: Literal[True]) -> "Traced":
        count = self.shape[axis]
        return self._reduced("add", axis, (self.low * count, self.high * count))

    def max(self, axis: int, keepdims: Literal[True]) -> "Traced":
        return self._reduced("max", axis, self.range)

    def _reduced(self, combine: Literal["add", "max"], axis: int, range: Range) -> "Traced":
        terms = load(self.in_memory()).to(_integer_type(range))
        totals = self.builder.reduce(combine, terms, self.shape, [axis % len(self.shape)])
        return Traced(self.builder, load(totals), totals.shape, range)

    def __bool__(self) -> bool:
        raise TypeError("a rule that is compiled cannot branch on its values")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, dtype: DTypeLike | None = None) -> Any:
        return self.__array_function__(ufunc, (), inputs, {}) if method == "__call__" else NotImplemented

    def __array_function__(self, function: Callable[..., Any], types: Any, inputs: Any, options: Any) -> Any:
        if function not in _FUNCTIONS or options:
            return NotImplemented
        return _FUNCTIONS[function](*map(self._operand, inputs))

    def _operand(self, x: Any) -> "Traced":
        """A NumPy number becomes a parameter, since it is usually one that differs from layer to layer."""
        if isinstance(x, Traced):
            return x
        values = np.asarray(x)
        if values.dtype.kind == "f":
            return Traced(self.builder, parameter(values.item(), "float32"), ())
        extremes = int(values.min()), int(values.max())
        type = _integer_type(extremes)
        if values.size > 1:
            return Traced(self.builder, load(constant(values.astype(type))), values.shape, extremes)
        return Traced(self.builder, (literal if isinstance(x, int) else parameter)(extremes[0], type), (), extremes)


def traced(rule: Callable[..., Array], *inputs: Traced) -> Traced:
    """Runs a kernel's rule on stand-ins. The result may be a smaller array than the inputs, or a plain number."""
    return inputs[0]._operand(rule(*inputs))


def write_traced(builder: Builder, out: View, values: Traced) -> None:
    builder.write(out, _under(out.shape, values.astype(out.type)))


def wrapped(x: Expr, type: str) -> Expr:
    """The low bits of an integer, as a type of at most 32 bits would hold them."""
    spare = 32 - 8 * np.dtype(type).itemsize
    x = x.to("int32")
    return x if not spare else x & 255 if type == "uint8" else (x << spare) >> spare


def _is_inside(inner: Range, outer: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _integer_type(*ranges: Range) -> str:
    return "int32" if all(_is_inside(range, INT32_RANGE) for range in ranges) else "int64"


def _under(shape: Shape, x: Traced) -> Expr:
    """Its formula, broadcast. A value for each row is computed once, and not for each element of the row."""
    return x.expr if x.shape == shape or x.expr.is_number else broadcast(x.in_memory(), shape)


def _step(formula: Callable[..., Expr], *operands: Traced, range: Range | None = None, type: str = "") -> Traced:
    """Applies a formula to operands of one type, which by default is the narrowest that holds them and the result."""
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    if any(x.is_float for x in operands):
        type, range = "float32", None
    type = type or _integer_type(*(x.range for x in operands), range or (0, 0))
    for x in operands:
        if x.depth >= (_DEEPEST_TO_SAVE_MEMORY if x.builder.saves_memory else _DEEPEST):
            x.in_memory()
    expr = formula(*(_converted(_under(shape, x), type) for x in operands))
    return Traced(operands[0].builder, expr, shape, range, depth=1 + max(x.depth for x in operands))


def _converted(x: Expr, type: str) -> Expr:
    return literal(x.value, type) if x.op == "literal" else x.to(type)


def _at_corners(function: Callable[..., int], *operands: Traced) -> Range:
    """The range of a function that, along each argument, only rises or only falls."""
    values = [function(*corner) for corner in product(*(x.range for x in operands))]
    return min(values), max(values)


def _arithmetic(function: Callable[..., Any], *operands: Traced) -> Traced:
    return _step(function, *operands, range=_at_corners(function, *operands))


def _number(like: Traced, value: int) -> Traced:
    return like._operand(value)


def _maximum(a: Traced, b: Traced) -> Traced:
    if a.is_float or b.is_float:
        return _step(lambda x, y: select(y.equals(y), maximum(x, y), y), a, b)
    return a if a.low >= b.high and not b.shape else _step(maximum, a, b, range=_at_corners(max, a, b))


def _minimum(a: Traced, b: Traced) -> Traced:
    if a.is_float or b.is_float:
        return _step(lambda x, y: select(y.equals(y), minimum(x, y), y), a, b)
    return a if a.high <= b.low and not b.shape else _step(minimum, a, b, range=_at_corners(min, a, b))


def _passing_over_nan(pick: Callable[[Traced, Traced], Traced], a: Traced, b: Traced) -> Traced:
    return _where(a != a, b, _where(b != b, a, pick(a, b))) if a.is_float else pick(a, b)


def _clip(x: Traced, low: Traced | int, high: Traced | int) -> Traced:
    return _minimum(_maximum(x, x._operand(low)), x._operand(high))


def _absolute(x: Traced) -> Traced:
    if x.low >= 0:
        return x
    return _step(abs, x, range=(0, max(-x.low, x.high)))


def _where(condition: Traced, a: Traced, b: Traced) -> Traced:
    shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
    holds = _under(shape, condition.astype(bool))
    first = Traced(a.builder, _under(shape, a), shape, a.range, max(a.depth, condition.depth))
    return _step(partial(select, holds), first, b, range=(min(a.low, b.low), max(a.high, b.high)))


def _factors_of_rounded_product(x: Expr) -> list[Expr] | None:
    """Finds a and b if `x` is a * b + 2^30 for two int32s. Back ends have a faster way to take its high half."""
    is_sum = x.type == "int64" and x.op == "add" and x.args[0].op == "mul"
    if not (is_sum and x.args[1].op == "literal" and x.args[1].value == 2**30):
        return None
    factors = [factor.args[0] if factor.op == "convert" else factor for factor in x.args[0].args]
    factors = [literal(f.value, "int32") if f.op == "literal" and abs(f.value) < 2**31 else f for f in factors]
    return factors if all(factor.type == "int32" for factor in factors) else None


def _shift(function: Callable[[Any, Any], Any], x: Traced, count: Traced) -> Traced:
    """In NumPy, a count that is negative or too large shifts every bit out. In the IR it is undefined."""
    if count.range == (0, 0) and not count.shape:
        return x
    safe = _clip(count, 0, 63)
    if function is operator.rshift and count.low < 0:
        safe = _where(count < 0, _number(x, 63), safe)
    range = _at_corners(function, x, safe)
    type = _integer_type(x.range, range)
    if type == "int32":  # then a larger count changes nothing
        safe = _clip(safe, 0, 31)
    is_high_half = function is operator.rshift and count.range == (31, 31) and _is_inside(range, INT32_RANGE)
    if is_high_half and not count.shape and (factors := _factors_of_rounded_product(x.expr)):
        return Traced(x.builder, high_mul(*factors), x.shape, range, x.depth)
    shifted = _step(function, x, safe, range=range, type=type)
    if function is operator.rshift or _is_inside(count.range, (0, 63)):
        return shifted
    return _where((count >= 0) & (count <= 63), shifted, _number(x, 0))


def _bitwise(function: Callable[[Any, Any], Any], a: Traced, b: Traced) -> Traced:
    if a.expr.type == b.expr.type == "bool":
        return _step(function, a, b, type="bool")
    if function is operator.and_ and b.range == (0, 0) and not b.shape:  # as a rounding shift by no bits has
        return b
    masks = [x.high for x in (a, b) if x.low >= 0 and function is operator.and_]
    limit = 1 << max((~end if end < 0 else end).bit_length() for end in (*a.range, *b.range))
    return _step(function, a, b, range=(0, min(masks)) if masks else (-limit, limit - 1))


def _invert(x: Traced) -> Traced:
    return _step(operator.invert, x, type="bool") if x.expr.type == "bool" else _arithmetic(operator.invert, x)


def _floor_divide(x: Traced, divisor: Traced) -> Traced:
    assert divisor.low == divisor.high > 0 and divisor.low.bit_count() == 1, "only a power of two is supported"
    return _shift(operator.rshift, x, _number(x, int(math.log2(divisor.low))))


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Traced]] = {
    np.add: partial(_arithmetic, operator.add),
    np.subtract: partial(_arithmetic, operator.sub),
    np.multiply: partial(_arithmetic, operator.mul),
    np.negative: partial(_arithmetic, operator.neg),
    np.square: lambda x: _step(lambda y: y * y, x, range=(0, max(x.low**2, x.high**2))),
    np.floor_divide: _floor_divide,
    np.absolute: _absolute,
    np.sign: lambda x: _clip(x, -1, 1),
    np.maximum: _maximum,
    np.minimum: _minimum,
    np.fmax: partial(_passing_over_nan, _maximum),
    np.fmin: partial(_passing_over_nan, _minimum),
    np.clip: _clip,
    np.where: _where,
    np.left_shift: partial(_shift, operator.lshift),
    np.right_shift: partial(_shift, operator.rshift),
    np.bitwise_and: partial(_bitwise, operator.and_),
    np.bitwise_or: partial(_bitwise, operator.or_),
    np.bitwise_xor: partial(_bitwise, operator.xor),
    np.invert: _invert,
    np.logical_and: lambda a, b: a.astype(bool) & b.astype(bool),
    np.logical_or: lambda a, b: a.astype(bool) | b.astype(bool),
    np.less: partial(_step, operator.lt),
    np.less_equal: partial(_step, operator.le),
    np.greater: partial(_step, operator.gt),
    np.greater_equal: partial(_step, operator.ge),
    np.equal: partial(_step, Expr.equals),
    np.not_equal: partial(_step, lambda a, b: ~a.equals(b)),
    # These three are only for floats.
    np.divide: partial(_step, operator.truediv, type="float32"),
    np.sqrt: partial(_step, sqrt, type="float32"),
    np.trunc: partial(_step, lambda x: with_sign_of(call("floor", abs(x)), x), type="float32"),
}
