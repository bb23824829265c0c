"""Writes a Map, an Update, a Scan or a Reduce as a function of plain loops."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Self

import numpy as np

from ...schema import Array
from ..ir.memory import View
from ..ir.operations import Computation, Map, Reduce, Scan, Update
from ..rendering import statements
from ..rendering.formula import COMBINE, Dialect, Formula
from ..rendering.indexing import Axis, axes_of, axes_of_map, axes_of_reduce, index_terms
from ..rendering.statements import COMPUTED, STORED, Statements
from .file import SourceFile
from .layers import Layer
from .text import C_TYPES, number_text

_C_TYPES = {name: C_TYPES[type] for type, name in STORED.items()} | {"uint": "uint32_t", "ulong": "uint64_t"}
_FUNCTIONS = {
    ("abs", "float"): "fabsf({})",
    ("abs", "double"): "fabs({})",
    ("sqrt", "float"): "sqrtf({})",
    ("sqrt", "double"): "sqrt({})",
    ("clamp", "int"): "clamp({}, {}, {})",
    ("abs", "int"): "({0} < 0 ? (int32_t)(0 - (uint32_t){0}) : {0})",
    ("abs", "long"): "({0} < 0 ? (int64_t)(0 - (uint64_t){0}) : {0})",
}
_FEWEST_BYTES_TO_COPY = 16


class Value(statements.Value):
    @property
    def c_type(self) -> str:
        return _C_TYPES[self.type]

    def to(self, type: str) -> Self:
        return self if type == self.type else self._replace(code=f"({_C_TYPES[type]}){self}", type=type)

    def bits_as(self, type: str) -> Self:
        if type == self.type or not {type, self.type} & {"float", "double"}:
            return self.to(type)
        function = f"{type}_of_bits" if type in ("float", "double") else f"bits_of_{self.type}"
        return self._replace(code=f"{function}({self})", type=type)


class _Function(Statements):
    """The body of one operation's function. Its views are those of step 0, and `moves` has their strides by step."""

    def __init__(self, file: SourceFile, operation: Computation, name: str, moves: dict[View, int]) -> None:
        super().__init__()
        self.file, self.node, self._name, self._moves = file, operation.node, name, moves
        self._pointers: dict[View, str] = {}
        self.declarations: list[str] = []

    def pointer(self, view: View) -> str:
        if view not in self._pointers:
            self._pointers[view] = name = f"p{len(self._pointers)}"
            type, stride = C_TYPES[view.type], self._moves.get(view, 0)
            if view.buffer.constant:
                start = self.file.array(f"{self._name}_values", self.file.values(view.buffer.view()))
                self.declarations.append(f"  const {type} *{name} = {_sum(start, view.offset, _times(stride))};")
            else:
                table, offset, step = self.file.rows(view, stride)
                row = f"{table}[{_times(step)}]" if table else _times(step)
                self.declarations.append(f"  {type} *{name} = ({type} *)(void *)({_sum('arena', offset, row)});")
        return self._pointers[view]

    @contextmanager
    def loops(self, axes: Sequence[Axis]) -> Iterator[dict[Axis, str]]:
        """Yields each axis's index."""
        with ExitStack() as stack:
            indices = {axis: self.name("i") for axis in axes if axis.size > 1}
            for axis, index in indices.items():
                stack.enter_context(self.block(f"for (int32_t {index} = 0; {index} < {axis.size}; {index}++)"))
            yield indices

    def declare(self, value: statements.AnyValue) -> statements.AnyValue:
        self.file.has_floats |= value.type in ("float", "double")
        return super().declare(value)


def _times(step: int) -> str | int:
    return 0 if step == 0 else "y" if step == 1 else f"y * {step}"


def _sum(*terms: str | int) -> str:
    return " + ".join(str(term) for term in terms if term) or "0"


class _Point(Dialect[Value]):
    """An index on each of some axes. A bool is 0 or 1."""

    functions = _FUNCTIONS

    def __init__(self, function: _Function, indices: dict[Axis, str]) -> None:
        self._function, self._indices = function, indices
        self._numbers: set[Value] = set()

    def element(self, view: View, offset: Value | None = None) -> str:
        terms = index_terms(self._function, view, self._indices)
        return f"{self._function.pointer(view)}[{_sum(*terms, offset.code if offset else 0)}]"

    def store(self, view: View, value: Value, offset: Value | None = None) -> None:
        self._function.line(f"{self.element(view, offset)} = {value.to(STORED[view.type])};")

    def let(self, value: Value) -> Value:
        return value if value in self._numbers or value.code.isidentifier() else self._function.declare(value)

    def number(self, value: float, type: str, is_parameter: bool) -> Value:
        self._function.file.has_floats |= type.startswith("float")
        text = number_text(value, type)
        self._numbers.add(number := Value(f"({text})" if text.startswith("-") else text, COMPUTED[type]))
        return number

    def load(self, view: View, offset: Value | None = None) -> Value:
        return Value(self.element(view, offset), STORED[view.type])

    def look_up(self, entries: Array, index: Value) -> Value:
        return Value(f"{self._function.file.array('table', entries)}[{index} & 255]", STORED[entries.dtype.name])

    def fail_unless(self, condition: Value, message: str) -> None:
        self._function.line(f"if (!{condition}) return {self._function.file.failure(self._function.node, message)};")

    def compare(self, a: Value, operator: str, b: str) -> Value:
        if a.code == b:  # compilers warn of that
            a = self._function.declare(a)
        return Value(f"({a} {operator} {b})", "int")

    def special(self, op: str, args: Sequence[Value]) -> Value | None:
        """A formula may hold a division by zero that it never uses. Compilers warn of that unless it is a variable."""
        first, last = args[0], args[-1]
        if op in ("shl", "shr") and not (last.code.isdigit() and int(last.code) < 32):
            # A count that is too large is undefined in C, even where a `select` throws the result away.
            count, bits = f"({last} & {63 if first.type == 'long' else 31})", first.bits_as(f"u{first.type}")
            shifted = bits._replace(code=f"({bits} << {count})").bits_as(first.type)
            return shifted if op == "shl" else first._replace(code=f"({first} >> {count})")
        if op == "div" and last in self._numbers and last.code in ("0", "0LL", "(-1)", "(-1LL)"):
            return first._replace(code=f"({first} / {self._function.declare(last)})")
        if op in ("min", "max") and first == last:
            return first
        return None


def write_loops(file: SourceFile, layer: Layer, operation: Computation, step: str) -> str:
    """Returns the statement that runs one step, whose number is in the variable `step`."""
    name, comment = file.name_for(operation.node)
    moves: dict[View, int] = {}
    if (axis := layer.axis) is not None:
        operation = _first_step(operation, axis, moves)
    function = _Function(file, operation, name, moves)
    if isinstance(operation, Reduce):
        _write_reduce(function, operation, layer)
    elif isinstance(operation, Scan):
        _write_scan(function, operation)
    elif _is_plain_copy(operation):
        size = operation.out.size * operation.out.buffer.item_size
        function.line(f"copy({function.pointer(operation.out)}, {function.pointer(operation.expr.value)}, {size});")
    else:
        _write_map(function, operation)
    can_fail, is_stepped = operation.can_fail(), layer.steps > 1
    header = f"static {'int' if can_fail else 'void'} {name}(unsigned char *arena{', int32_t y' * is_stepped}) {{"
    body = [*function.declarations, "  FENCE(arena);", *function.lines, *["  return 0;"] * can_fail]
    if is_stepped and not re.search(r"\by\b", "".join(body)):  # every row may lie in the same place
        body.append("  (void)y;")
    file.definitions.append("\n".join([comment, header, *body, "}"]))
    call = f"{name}(arena, {step})" if is_stepped else f"{name}(arena)"
    return f"TRY({call});" if can_fail else f"{call};"


def _first_step(operation: Computation, axis: int, moves: dict[View, int]) -> Computation:
    """The operation at index 0 of the axis. `moves` gets how far each of its views moves from one step to the next."""

    def first(view: View) -> View:
        # The stride stays, though the axis has one index, so that views which move differently stay unequal.
        part = view._replace(shape=(*view.shape[:axis], 1, *view.shape[axis + 1 :]))
        moves[part] = view.strides[axis]
        return part

    part = operation.with_views(first)
    return replace(part, shape=(*part.shape[:axis], 1, *part.shape[axis + 1 :])) if isinstance(part, Reduce) else part


def _is_plain_copy(operation: Computation) -> bool:
    formula, out = operation.expr, operation.out
    if not isinstance(operation, Map) or formula.op != "load" or formula.args or formula.value.type != out.type:
        return False
    axes = axes_of_map(out, [formula.value])
    is_long = out.size * out.buffer.item_size >= _FEWEST_BYTES_TO_COPY
    return is_long and len(axes) == 1 and set(axes[0].strides.values()) == {1}


def _write_map(function: _Function, operation: Computation) -> None:
    """An Update is a Map whose stores are moved on by an offset."""
    formula = Formula(operation.expr)
    offset = Formula(operation.offset).at(_Point(function, {})) if isinstance(operation, Update) else None
    with function.loops(axes_of_map(operation.out, formula.views)) as indices:
        point = _Point(function, indices)
        point.store(operation.out, formula.at(point), offset)


def _write_scan(function: _Function, operation: Scan) -> None:
    formula, offset, out = Formula(operation.expr), Formula(operation.offset), operation.out
    with function.loops(axes_of(out.shape, [out, *formula.views, *offset.views])) as indices:
        point = _Point(function, indices)
        point.store(out, formula.at(point), offset.at(point))


def _write_reduce(function: _Function, operation: Reduce, layer: Layer) -> None:
    """If the layer has a workspace, each step adds one row to the totals there, and the last also finishes them."""
    term, epilogue, totals = Formula(operation.term), Formula(operation.expr), layer.workspace
    kept, reduced = axes_of_reduce(operation, [operation.out, *epilogue.views, *term.views, *filter(None, [totals])])
    type = COMPUTED[operation.term.type]
    summed_as = f"u{type}" if type in ("int", "long") and operation.combine == "add" else type  # so that it wraps
    start = number_text(_neutral(operation), operation.term.type)
    with function.loops(kept) as outer:
        point = _Point(function, outer)
        first = Value(f"(y ? {point.element(totals)} : {start})" if totals else start, type)
        total = function.declare(first.bits_as(summed_as))
        with function.loops(reduced) as inner:
            value = term.at(_Point(function, outer | inner)).bits_as(summed_as)
            function.line(f"{total} = {COMBINE[operation.combine].format(total, value)};")
        with ExitStack() as stack:
            if totals:
                point.store(totals, total.bits_as(type))
                stack.enter_context(function.block(f"if (y == {layer.steps - 1})"))
            point.store(operation.out, epilogue.at(point, total.bits_as(type)))


def _neutral(operation: Reduce) -> float:
    type = operation.term.type
    lowest, highest = (-np.inf, np.inf) if type.startswith("float") else (np.iinfo(type).min, np.iinfo(type).max)
    return {"add": 0, "min": highest, "max": lowest}[operation.combine]
