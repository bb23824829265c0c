"""A formula's steps as statements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Generic

from ...schema import Array
from ..ir.expr import Expr
from ..ir.flat import Bindings, FlatFormula, Step, flat_function
from ..ir.memory import View
from .statements import COMPUTED, AnyValue

# The second operand wins only if the comparison holds, so a NaN there never becomes the least or the largest.
COMBINE = {"add": "({0} + {1})", "min": "({1} < {0} ? {1} : {0})", "max": "({1} > {0} ? {1} : {0})"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
_WRAPPING = {"add": "({} + {})", "sub": "({} - {})", "mul": "({} * {})", "neg": "(-{})", "shl": "({} << {})"}
_OPERATORS = _WRAPPING | COMBINE
_OPERATORS |= {
    "div": "({} / {})",
    "and": "({} & {})",
    "or": "({} | {})",
    "xor": "({} ^ {})",
    "shr": "({} >> {})",
    "clz": "clz({})",
    "fma": "MULTIPLY_ADD({}, {}, {})",
}


class Dialect(ABC, Generic[AnyValue]):
    """What a language adds, at one point in a nest of loops. Its prelude must define `clz` and `MULTIPLY_ADD`.

    A bool is an int. It is zero if false, and its lowest bit is set if true.
    """

    functions: Mapping[tuple[str, str], str]
    """How to write an op on a type, where the languages differ. This has at least abs, sqrt and clamp."""

    @abstractmethod
    def let(self, value: AnyValue) -> AnyValue:
        """The same value, in a form that costs nothing to use twice."""

    @abstractmethod
    def number(self, value: float, type: str, is_parameter: bool) -> AnyValue: ...

    @abstractmethod
    def load(self, view: View, offset: AnyValue | None = None) -> AnyValue:
        """In the stored type."""

    @abstractmethod
    def look_up(self, entries: Array, index: AnyValue) -> AnyValue:
        """Entry (index & 255), in the stored type."""

    @abstractmethod
    def fail_unless(self, condition: AnyValue, message: str) -> None: ...

    @abstractmethod
    def compare(self, a: AnyValue, operator: str, b: str) -> AnyValue: ...

    @abstractmethod
    def special(self, op: str, args: Sequence[AnyValue]) -> AnyValue | None:
        """The result, if this op needs more than the usual operator here."""


class Formula:
    def __init__(self, expr: Expr) -> None:
        self._bindings = Bindings()
        self._steps = self._bindings.flatten(expr)
        self.views = self._bindings.views

    def at(self, point: Dialect[AnyValue], result: AnyValue | None = None) -> AnyValue:
        return self._run(self._steps, point, result)

    def _run(self, steps: FlatFormula, point: Dialect[AnyValue], result: AnyValue | None) -> AnyValue:
        values: list[AnyValue] = []
        for step in steps:
            args = [values[k] for k in step.args]
            if step.op == "convert" and steps[step.args[0]].type == "bool":
                args = [args[0]._replace(code=f"({args[0]} & 1)")]
            value = result if step.op == "result" else self._step(step, args, point)
            assert value is not None
            values.append(point.let(value))
        return values[-1]

    def _step(self, step: Step, args: Sequence[AnyValue], point: Dialect[AnyValue]) -> AnyValue:
        bindings = self._bindings
        match step.op:
            case "literal":
                return point.number(step.value, step.type, is_parameter=False)
            case "parameter":
                return point.number(bindings.parameters[step.value].value, step.type, is_parameter=True)
            case "load":
                value = point.load(bindings.views[step.value], *args).to(COMPUTED[step.type])
                return point.compare(value, "!=", "0") if step.stored == "bool" else value
            case "table":
                return point.look_up(bindings.tables[step.value], args[0]).to("int")
            case "check":
                point.fail_unless(args[1], bindings.failures[step.value])
                return args[0]
            case "call":
                return self._run(flat_function(step.value), point, args[0])
        lanes = max(arg.lanes for arg in args)
        return _arithmetic(point, step, [arg.spread(lanes) for arg in args])


def _arithmetic(point: Dialect[AnyValue], step: Step, args: Sequence[AnyValue]) -> AnyValue:
    op, type, first = step.op, COMPUTED[step.type], args[0]
    if special := point.special(op, args):
        return special
    if op in _COMPARISONS:
        return point.compare(first, _COMPARISONS[op], args[1].code)
    if op in ("convert", "bits"):
        return first.to(type) if op == "convert" else first.bits_as(type)
    if op == "select":
        return args[1]._replace(code=f"({first} ? {args[1]} : {args[2]})")
    if op == "high_mul":
        a, b = (arg.to("long") for arg in args)
        return a._replace(code=f"(({a} * {b} + 0x40000000) >> 31)").to("int")
    cannot_wrap = op == "add" and step.stored == "int16"
    if type in ("int", "long") and op in _WRAPPING and not cannot_wrap:  # signed overflow is undefined
        unsigned = [arg.bits_as(f"u{type}") for arg in args]
        return unsigned[0]._replace(code=_WRAPPING[op].format(*unsigned)).bits_as(type)
    return first._replace(code=(point.functions.get((op, type)) or _OPERATORS[op]).format(*args))
