"""Checks the invariants that passes and back ends rely on. A failure is a bug in featherlite, never in the model."""

import numpy as np

from ...schema import Shape
from .expr import RANGES, Expr, walk
from .float_functions import FUNCTIONS
from .memory import Buffer, View
from .operations import Attend, Body, Computation, Convolve, Function, If, Map, MatMul, Reduce, Scan, Softmax, Update
from .printing import path_text

_INTEGERS, _FLOATS = ("int32", "int64"), ("float32", "float64")
_ARGUMENT_TYPES: dict[str, tuple[str, ...]] = {  # for the ops whose arguments all have one type
    **dict.fromkeys(["add", "sub", "mul", "div", "neg", "abs", "min", "max", "lt", "le"], _INTEGERS + _FLOATS),
    **dict.fromkeys(["fma", "sqrt"], _FLOATS),
    **dict.fromkeys(["shl", "shr", "clz"], _INTEGERS),
    **dict.fromkeys(["and", "or", "xor"], (*_INTEGERS, "bool")),
    **dict.fromkeys(["eq", "convert", "bits"], (*_INTEGERS, *_FLOATS, "bool")),
    **dict.fromkeys(["clamp", "high_mul", "table", "load"], ("int32",)),
    **dict.fromkeys(["literal", "parameter", "result"], ()),
    "call": ("float32",),
}


class InvalidFunction(AssertionError):
    pass


def verify(function: Function) -> None:
    _verify_body(function.body, written=set())


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise InvalidFunction(problem)


def _verify_body(body: Body, written: set[Buffer]) -> None:
    """Adds to `written` the buffers that are certain to have been written by the end of the body."""
    for operation in body:
        try:
            if isinstance(operation, Computation):
                _verify_computation(operation, written)
            elif isinstance(operation, If):
                _verify_condition(operation.condition, written)
                after_then, after_otherwise = set(written), set(written)
                _verify_body(operation.then, after_then)
                _verify_body(operation.otherwise, after_otherwise)
                written |= after_then & after_otherwise
            else:
                _verify_body(operation.test, written)
                _verify_condition(operation.condition, written)
                _verify_body(operation.body, after_body := set(written))
                # A loop may fill a buffer in parts. We trust the lowering rule that such a loop runs at least once.
                written |= after_body & {each.out.buffer for each in operation.body if isinstance(each, Update)}
        except InvalidFunction as error:
            raise InvalidFunction(f"the {type(operation).__name__} of {path_text(operation.node)}: {error}") from None


def _verify_condition(condition: View, written: set[Buffer]) -> None:
    _require(condition.type == "bool" and condition.size == 1, "its condition is not one bool")
    _verify_read(condition, written)


def _verify_read(view: View, written: set[Buffer]) -> None:
    _verify_view(view)
    _require(view.buffer in written or view.buffer.kind not in ("scratch", "output"), "it reads what nothing wrote")


def _verify_view(view: View) -> None:
    buffer, axes = view.buffer, list(zip(view.shape, view.strides, strict=True))
    _require(all(size > 0 for size in view.shape), "a view has an empty axis")
    _require(all(size > 1 or not stride for size, stride in axes), "a view has a stride on an axis of size 1")
    reaches = [(size - 1) * stride for size, stride in axes]
    lowest, highest = (view.offset + sum(end(reach, 0) for reach in reaches) for end in (min, max))
    _require(lowest >= 0 and highest < buffer.size, f"a view spans {lowest} to {highest} of {buffer.size} elements")
    _require(bool(buffer.place) == (buffer.kind in ("input", "output", "state")), "a buffer's place and kind disagree")
    _require(bool(buffer.constant) == (buffer.kind == "constant"), "a buffer's recipe and kind disagree")


def _verify_computation(operation: Computation, written: set[Buffer]) -> None:
    out = operation.out
    _verify_view(out)
    _require(out.buffer.kind not in ("input", "constant"), f"it writes a buffer of kind {out.buffer.kind}")
    is_scan = isinstance(operation, Scan)
    at_once = out.sliced(1, 0, 1) if is_scan else out
    _require(
        all(size == 1 or step for size, step in zip(at_once.shape, at_once.strides, strict=True)),
        "its output is broadcast",
    )
    for view in operation.sources():
        _verify_read(view, written)
        is_apart = is_scan or view.buffer is not out.buffer or not _overlap(view, out)
        _require(is_apart or view.buffer.size == 1, "it reads what it writes")
    stored = "int32" if out.type in RANGES else out.type
    _require(operation.expr.type == stored, f"it stores {operation.expr.type} values as {out.type}")
    _verify_formula(operation.expr, out.shape, has_result=not isinstance(operation, Map | Update))
    _verify_shapes(operation)
    written.add(out.buffer)


def _overlap(a: View, b: View) -> bool:
    anchor = np.zeros(a.buffer.size, np.uint8)  # never touched, so it takes no memory
    first, second = (np.ndarray(view.shape, np.uint8, anchor, view.offset, view.strides) for view in (a, b))
    return bool(np.shares_memory(first, second))


def _verify_shapes(operation: Computation) -> None:
    shape = operation.out.shape
    if isinstance(operation, Update):
        _require(operation.offset.type == "int32", "its offset is not an integer")
        _verify_formula(operation.offset, shape if isinstance(operation, Scan) else (), has_result=False)
    elif isinstance(operation, Reduce):
        _verify_formula(operation.term, operation.shape, has_result=False)
        _require(all(kept in (1, size) for kept, size in zip(shape, operation.shape, strict=True)), "its shapes differ")
    elif isinstance(operation, Convolve):
        (down, across), (batch, height, width, inputs) = operation.window, operation.source.shape
        weights = (shape[3], down.taps, across.taps, 1 if operation.is_depthwise else inputs)
        _verify_view(operation.filter.weights)
        _require(operation.filter.weights.shape == weights, f"its weights are not {list(weights)}")
        _require((down.size, across.size) == (height, width), "its window does not fit its source")
        _require(shape[:3] == (batch, down.outputs, across.outputs), "its window does not fit its output")
    elif isinstance(operation, Softmax):
        _require(operation.source.shape == shape, "its shapes differ")
    elif isinstance(operation, Attend):
        keys, depth = operation.keys.shape[2:]
        _verify_formula(operation.score, (*shape[:3], keys), has_result=True)
        shapes = operation.queries.shape, operation.keys.shape[:2], operation.values.shape
        rows = -(-keys // 2) if operation.value_scales else keys
        _require(shapes == ((*shape[:3], depth), shape[:2], (*shape[:2], rows, shape[3])), "its shapes differ")
    elif isinstance(operation, MatMul):
        depth = operation.left.shape[3]
        right = (-(-depth // 2), 2 * shape[3]) if operation.is_paired else (depth, shape[3])
        expected = (*shape[:3], depth), (*shape[:2], *right)
        _require((operation.left.shape, operation.right.shape) == expected, "its shapes differ")


def _verify_formula(formula: Expr, shape: Shape, has_result: bool) -> None:
    for part in walk(formula):
        if part.op == "load":
            _require(part.value.shape == shape, f"it loads {list(part.value.shape)} for {list(shape)}")
        _require(has_result or part.op != "result", "it uses a result, and has none")
        _require(part.op != "call" or part.value in FUNCTIONS, "it calls a function that float_functions.py lacks")
        _verify_arguments(part.op, [arg.type for arg in part.args])


def _verify_arguments(op: str, types: list[str]) -> None:
    if op in ("select", "check"):
        _require(types.pop(0 if op == "select" else 1) == "bool", f"the condition of {op} is not a bool")
    else:
        _require(op in _ARGUMENT_TYPES, f"there is no op {op!r}")
    _require(len(set(types)) <= 1, f"the arguments of {op} differ in type")
    if types and op in _ARGUMENT_TYPES:
        _require(types[0] in _ARGUMENT_TYPES[op], f"{op} does not take {types[0]}")
