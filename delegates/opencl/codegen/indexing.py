"""Reading, writing and computing at one point on some axes, in OpenCL's vectors."""

from collections.abc import Sequence

import numpy as np

from ....schema import Array
from ...ir.memory import View, constant
from ...rendering.formula import Dialect
from ...rendering.indexing import Axis, index_terms, stride_of
from ...rendering.statements import COMPUTED, STORED
from .prelude import divides_exactly
from .values import Value, of_lanes, vector_at
from .writer import Writer

_ON_INTS = {"min": "min({}, {})", "max": "max({}, {})", "clamp": "min(max({}, {}), {})"}
_ON_FLOATS = {"abs": "fabs({})", "sqrt": "sqrt({})"}
_BY_TYPE = {"int": _ON_INTS, "long": _ON_INTS, "float": _ON_FLOATS, "double": _ON_FLOATS}
_FUNCTIONS = {(op, type): text for type, texts in _BY_TYPE.items() for op, text in texts.items()}


class Indexer(Dialect[Value]):
    """An index on each of some axes. Vectors run along the last of them. A bool is a mask, 0 or -1."""

    functions = _FUNCTIONS

    def __init__(self, writer: Writer, indices: dict[Axis, str], lanes: int = 1) -> None:
        self.writer, self.indices, self.lanes = writer, indices, lanes

    def position(self, view: View) -> str:
        start = [self.writer.number(view.offset)] if view.offset else []
        return " + ".join(start + index_terms(self.writer, view, self.indices)) or "0"

    def load(self, view: View, offset: Value | None = None) -> Value:
        """What is the same in every lane stays a scalar."""
        pointer, type, step = self.writer.pointer(view.buffer), STORED[view.type], self._lane_step(view)
        index = self.position(view)
        if step in ("0", "1") and (offset is None or offset.lanes == 1):
            lanes = 1 if step == "0" else self.lanes
            return vector_at(pointer, index if offset is None else f"{index} + {offset}", type, lanes)
        first, offset = self.writer.let(index), offset or Value("0", "int")
        return of_lanes(type, (f"{pointer}[{first} + {k} * {step} + {offset.lane(k)}]" for k in range(self.lanes)))

    def store(self, view: View, value: Value, offset: Value | None = None) -> None:
        writer, step = self.writer, self._lane_step(view)
        pointer, index = writer.pointer(view.buffer), self.position(view)
        first = writer.let(index if offset is None else f"{index} + {offset}")
        if view.type == "bool":
            value = value._replace(code=f"({value} & 1)")
        stored = writer.let(value.to(STORED[view.type]).spread(self.lanes))
        if step == "1":
            writer.line(f"vstore{self.lanes}({stored}, 0, {pointer} + {first});")
            return
        for k in range(self.lanes):
            writer.line(f"{pointer}[{first} + {k} * {step}] = {stored.lane(k)};")

    def _lane_step(self, view: View) -> str:
        return "0" if self.lanes == 1 else stride_of(self.writer, view, list(self.indices)[-1])

    def let(self, value: Value) -> Value:
        return self.writer.declare(value)

    def number(self, value: float, type: str, is_parameter: bool) -> Value:
        """Written by its bits, which are exact. A parameter is passed at run time."""
        if type == "float64":
            return Value(f"as_double({np.float64(value).view(np.uint64):#x}UL)", "double")
        if type == "int64":
            halves = np.array([value], "<i8").view("<i4").tolist()
            low, high = (self.number(half, "int32", is_parameter) for half in halves)
            return Value(f"upsample({high}, as_uint({low}))", "long")
        with np.errstate(over="ignore"):
            bits = int(np.float32(value).view(np.int32) if type == "float32" else -value if type == "bool" else value)
        return Value(self.writer.number(bits) if is_parameter else f"((int){bits}L)", "int").bits_as(COMPUTED[type])

    def look_up(self, entries: Array, index: Value) -> Value:
        pointer = self.writer.pointer(constant(entries).buffer)
        return of_lanes(STORED[entries.dtype.name], (f"{pointer}[{index.lane(k)} & 255]" for k in range(index.lanes)))

    def fail_unless(self, condition: Value, message: str) -> None:
        self.writer.fail_unless(f"all({condition})", message)

    def compare(self, a: Value, operator: str, b: str) -> Value:
        if a.lanes == 1:
            return Value(f"(-({a} {operator} {b}))", "int")
        return Value(f"({a} {operator} {b})", _mask_type(a.type), a.lanes).to("int")

    def special(self, op: str, args: Sequence[Value]) -> Value | None:
        first, (_, type, lanes) = args[0], args[-1]
        if op == "select":
            return Value(f"({first.to(_mask_type(type))} ? {args[1]} : {args[2]})", type, lanes)
        if op == "abs" and type in ("int", "long"):
            return Value(f"abs({first})", f"u{type}", lanes).bits_as(type)
        if type == "float" and op in ("div", "sqrt") and not divides_exactly(self.writer.traits):
            return of_lanes(type, (f"exact_{op}({', '.join(arg.lane(k) for arg in args)})" for k in range(lanes)))
        return _float64_product(self.writer, *args) if op == "float64_product" else None


def _mask_type(type: str) -> str:
    return "long" if type in ("double", "long") else "int"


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
