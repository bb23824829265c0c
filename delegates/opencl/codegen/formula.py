"""A formula's steps as statements."""

from collections.abc import Sequence

import numpy as np

from ...ir.expr import Expr
from ...ir.flat import Bindings, FlatFormula, Step, flat_function
from ...ir.memory import constant
from .indexing import Indexer
from .prelude import divides_exactly
from .values import COMPUTED, STORED, Value, of_lanes
from .writer import Writer

_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
_WRAPPING = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "neg": "-{}", "shl": "{} << {}"}
_ON_FLOATS = _WRAPPING | {
    "div": "{} / {}",
    "min": "{1} < {0} ? {1} : {0}",
    "max": "{1} > {0} ? {1} : {0}",
    "abs": "fabs({})",
    "sqrt": "sqrt({})",
    "fma": "MULTIPLY_ADD({}, {}, {})",
}
_ON_INTS = {
    "div": "{} / {}",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "shr": "{} >> {}",
    "clz": "clz({})",
    "clamp": "min(max({}, {}), {})",
}


class Formula:
    def __init__(self, expr: Expr) -> None:
        self._bindings = Bindings()
        self._steps = self._bindings.flatten(expr)
        self.views = self._bindings.views

    def at(self, indexer: Indexer, result: Value | None = None) -> Value:
        return self._run(self._steps, indexer, result)

    def _run(self, steps: FlatFormula, indexer: Indexer, result: Value | None) -> Value:
        values: list[Value] = []
        for step in steps:
            args = [values[k] for k in step.args]
            if step.op == "convert" and steps[step.args[0]].type == "bool":
                args = [args[0]._replace(code=f"({args[0]} & 1)")]
            value = result if step.op == "result" else self._step(step, args, indexer)
            assert value is not None
            values.append(indexer.writer.let(value))
        return values[-1]

    def _step(self, step: Step, args: Sequence[Value], indexer: Indexer) -> Value:
        writer, bindings = indexer.writer, self._bindings
        match step.op:
            case "literal":
                return _number(step.value, step.type, writer=None)
            case "parameter":
                return _number(bindings.parameters[step.value].value, step.type, writer)
            case "load":
                return _widened(indexer.load(bindings.views[step.value], *args), step)
            case "table":
                entries, index = writer.pointer(constant(bindings.tables[step.value]).buffer), args[0]
                picked = (f"{entries}[{index.lane(k)} & 255]" for k in range(index.lanes))
                return of_lanes(STORED[step.stored], picked).to("int")
            case "check":
                writer.fail_unless(f"all({args[1]})", bindings.failures[step.value])
                return args[0]
            case "call":
                return self._run(flat_function(step.value), indexer, args[0])
        lanes = max(arg.lanes for arg in args)
        return _arithmetic(writer, step.op, COMPUTED[step.type], [arg.spread(lanes) for arg in args])


def _number(value: float, type: str, writer: Writer | None) -> Value:
    """Written by its bits, which are exact. With a writer it is passed at run time, and is otherwise a literal."""
    if type == "float64":
        return Value(f"as_double({np.float64(value).view(np.uint64):#x}UL)", "double")
    if type == "int64":
        low, high = (_number(half, "int32", writer) for half in np.array([value], "<i8").view("<i4").tolist())
        return Value(f"upsample({high}, as_uint({low}))", "long")
    with np.errstate(over="ignore"):
        bits = int(np.float32(value).view(np.int32)) if type == "float32" else -int(value) if type == "bool" else value
    return Value(writer.number(int(bits)) if writer else f"((int){bits}L)", "int").bits_as(COMPUTED[type])


def _widened(stored: Value, step: Step) -> Value:
    value = stored.to(COMPUTED[step.type])
    return _mask(f"{value} != 0", value) if step.stored == "bool" else value


def _mask_type(type: str) -> str:
    return "long" if type in ("double", "long") else "int"


def _mask(comparison: str, operand: Value) -> Value:
    if operand.lanes == 1:
        return Value(f"(-({comparison}))", "int")
    return Value(f"({comparison})", _mask_type(operand.type), operand.lanes).to("int")


def _arithmetic(writer: Writer, op: str, type: str, args: Sequence[Value]) -> Value:
    first, lanes = args[0], args[0].lanes
    if op in _COMPARISONS:
        return _mask(f"{first} {_COMPARISONS[op]} {args[1]}", first)
    if op in ("convert", "bits"):
        return first.to(type) if op == "convert" else first.bits_as(type)
    if op == "select":
        return Value(f"({first.to(_mask_type(type))} ? {args[1]} : {args[2]})", type, lanes)
    if type in ("int", "long"):
        return _on_ints(writer, op, args)
    if type == "float" and op in ("div", "sqrt") and not divides_exactly(writer.traits):
        return of_lanes(type, (f"exact_{op}({', '.join(arg.lane(k) for arg in args)})" for k in range(lanes)))
    return Value(f"({_ON_FLOATS[op].format(*args)})", type, lanes)


def _on_ints(writer: Writer, op: str, args: Sequence[Value]) -> Value:
    _, type, lanes = args[0]
    unsigned = f"u{type}"
    if op in _WRAPPING:  # signed overflow is undefined
        return Value(_WRAPPING[op].format(*(arg.bits_as(unsigned) for arg in args)), unsigned, lanes).bits_as(type)
    if op == "abs":
        return Value(f"abs({args[0]})", unsigned, lanes).bits_as(type)
    if op == "high_mul":
        return Value(f"({args[0].to('long')} * {args[1].to('long')} + (1L << 30)) >> 31", "long", lanes).to("int")
    if op == "float64_product":
        return _float64_product(writer, *args)
    return Value(f"({_ON_INTS[op].format(*args)})", type, lanes)


def _float64_product(writer: Writer, x: Value, high: Value, low: Value, exponent: Value) -> Value:
    """round_half_away(float64(x) * factor), saturated near int16, for the factor (high:low) * 2^(exponent - 64).

    Rounding the product to 53 bits matters only where it lifts it onto a half. Every half in range has an even
    mantissa, so ties go up to it, and adding half a unit in the last place before truncating does the same.
    """

    def wide(code: str) -> Value:
        return writer.let(code, "ulong", x.lanes)

    size = writer.let(f"abs({x})", "uint", x.lanes)
    zeros = writer.let(f"clz({size})", "uint", x.lanes)
    normal = writer.let(writer.let(f"{size} << {zeros}", "uint", x.lanes).to("ulong"))
    upper, lower = (part.bits_as("uint").to("ulong") for part in (high, low))
    product = wide(f"{normal} * {upper} + ({normal} * {lower} >> 32)")  # its top bit is 63 or 62, or it is zero
    rounded = wide(f"({product} >> 1) + ((({product} >> 63) + (({product} | {product} << 1) >> 63)) << 8)")
    first, last, most = (Value(str(bound), "int").spread(x.lanes) for bound in (0, 63, 2**15))
    shift = writer.let(f"clamp({zeros.bits_as('int')} + 30 - {exponent}, {first}, {last})", "int", x.lanes)
    steps = writer.let(wide(f"min((({rounded} >> {shift.to('ulong')}) + 1) >> 1, {most.to('ulong')})").to("int"))
    return Value(f"({x} < 0 ? -{steps} : {steps})", "int", x.lanes)
