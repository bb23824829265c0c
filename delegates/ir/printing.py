"""A function as text, for people to read. docs/compiler.md explains the notation."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import fields

import numpy as np

from ...kernels import NodePath
from ...kernels.arithmetic.fixed_point import Multiplier
from ...kernels.arithmetic.window import WindowAxis
from .expr import Expr, walk
from .memory import Buffer, Constant, Place, View
from .operations import Body, Computation, Filter, Function, If

_PREFIXES = {"input": "in", "output": "out", "state": "state", "constant": "c", "scratch": "s"}
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "=="}
_SYMBOLS |= {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
_MOST_VALUES_SHOWN = 8


def function_text(function: Function) -> str:
    names = BufferNames()
    lines = list(_body_lines(function.body, names, "  "))
    return "\n".join([f"function {function.name}", *names.declarations(), "", *lines, ""])


def path_text(path: NodePath) -> str:
    """Such as "node 3" or, inside the subgraph that it calls, "node 3 > subgraph 2 node 0"."""
    (_, outermost), *inner = path
    return " > ".join([f"node {outermost}", *(f"subgraph {subgraph} node {index}" for subgraph, index in inner)])


class BufferNames:
    """Numbers the buffers of each kind in the order that they are met."""

    def __init__(self) -> None:
        self._names: dict[Buffer, str] = {}
        self._counts: Counter[str] = Counter()

    def of(self, buffer: Buffer) -> str:
        if buffer not in self._names:
            self._names[buffer] = f"{_PREFIXES[buffer.kind]}{self._counts[buffer.kind]}"
            self._counts[buffer.kind] += 1
        return self._names[buffer]

    def declarations(self) -> Iterator[str]:
        for buffer in sorted(self._names, key=lambda buffer: list(_PREFIXES).index(buffer.kind)):
            origin = constant_text(buffer.constant) if buffer.constant else place_text(buffer.place)
            declared = f"  {buffer.kind} {self._names[buffer]}: {buffer.type}{list(buffer.shape)}"
            yield f"{declared} = {origin}" if origin else declared


def place_text(place: Place) -> str:
    return f"{place[0]}({', '.join(map(repr, place[1:]))})" if place else ""


def constant_text(constant: Constant) -> str:
    if constant.function == "literal":
        values = np.frombuffer(dict(constant.arguments)["data"], constant.type)
        return str(values.tolist()) if values.size <= _MOST_VALUES_SHOWN else f"<{values.size} values>"
    arguments = (f"{name}={value!r}" for name, value in constant.arguments)
    return f"{constant.function}({', '.join([*map(constant_text, constant.inputs), *arguments])})"


def _body_lines(body: Body, names: BufferNames, indent: str) -> Iterator[str]:
    for operation in body:
        comment = f"  # {path_text(operation.node)}"
        if isinstance(operation, Computation):
            yield f"{indent}{_view_text(operation.out, names)} = {type(operation).__name__.lower()}{comment}"
            yield from (f"{indent}    {line}" for line in _field_lines(operation, names))
            continue
        first, second = (_body_lines(inner, names, indent + "  ") for inner in operation.bodies())
        condition = _view_text(operation.condition, names)
        heads = (f"if {condition}:", "else:") if isinstance(operation, If) else ("loop:", f"while {condition}:")
        yield from (indent + heads[0] + comment, *first, indent + heads[1], *second)


def _field_lines(operation: Computation, names: BufferNames) -> Iterator[str]:
    """Prints every field that is set, so that a new kind of computation needs no change here."""
    for field in fields(operation)[len(fields(Computation)) :]:
        if (value := getattr(operation, field.name)) is not field.default:
            yield f"{field.name}: {_value_text(value, names)}"
    yield _formula_text(operation.expr, names)


def _value_text(value: object, names: BufferNames) -> str:
    match value:
        case View():
            return _view_text(value, names)
        case Expr():
            return _formula_text(value, names)
        case Filter():
            given = (field.name for field in fields(value) if getattr(value, field.name) is not field.default)
            return ", ".join(f"{name} {_value_text(getattr(value, name), names)}" for name in given)
        case WindowAxis():
            return f"{value.taps} taps (stride {value.stride}, dilation {value.dilation}, padding {value.before})"
        case Multiplier():
            return f"<{value.mantissa.size} multipliers>"
        case np.ndarray():
            return f"<{value.size} factors>"
        case tuple():
            return " x ".join(_value_text(item, names) for item in value)
    return str(value)


def _view_text(view: View, names: BufferNames) -> str:
    """A buffer's name alone, or with the offset and each axis's size:stride."""
    name = names.of(view.buffer)
    if view.is_whole and view.shape == view.buffer.shape:
        return name
    axes = ", ".join(f"{size}:{stride}" for size, stride in zip(view.shape, view.strides, strict=True))
    return f"{name}{f'+{view.offset}' if view.offset else ''}[{axes}]"


def _formula_text(formula: Expr, names: BufferNames) -> str:
    """A part that is used twice gets a name, so the text is no longer than the formula."""
    uses = Counter(arg for part in walk(formula) for arg in part.args)
    texts: dict[Expr, str] = {}
    shared: list[str] = []
    for part in walk(formula):
        texts[part] = _part_text(part, [texts[arg] for arg in part.args], names)
        if part.args and uses[part] > 1:
            shared.append(f"v{len(shared)} = {texts[part]}; ")
            texts[part] = f"v{len(shared) - 1}"
    return "".join(shared) + texts[formula]


def _part_text(part: Expr, args: list[str], names: BufferNames) -> str:
    if part.is_number:
        return str(np.float32(part.value) if part.type == "float32" else part.value)
    if part.op == "load":
        return _view_text(part.value, names) + "".join(f".at({offset})" for offset in args)
    if part.op in _SYMBOLS:
        return f"({args[0]} {_SYMBOLS[part.op]} {args[1]})"
    name = {"call": part.value, "convert": part.type, "bits": f"bits_as_{part.type}"}.get(part.op, part.op)
    return f"{name}({', '.join(args)})" if args else str(name)
