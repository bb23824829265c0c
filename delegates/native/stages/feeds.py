"""Puts the inputs of convolutions and matrix products in the form that their kernels read.

Each conversion is a Map, so fusion usually moves it into whatever computes that input, where it is free.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from ....kernels import Node
from ...ir.expr import RANGES, Expr, literal, load, rewrite
from ...ir.integers import centred
from ...ir.memory import View, temporary
from ...ir.operations import Convolve, Map, MatMul, Operation
from ..targets import Target


def with_feeds(operations: Sequence[Operation], target: Target) -> list[Operation]:
    fed: list[Operation] = []
    node: Node

    @cache
    def converted(view: View, type: str, shift: int = 0) -> View:
        value = centred(load(view), shift) if shift else load(view)
        fed.append(Map(node, out := temporary(type, view.shape), value))
        return out

    for operation in operations:
        node = operation.node
        if isinstance(operation, Convolve) and _is_a_column(operation):
            operation = _on_its_side(operation)
        if isinstance(operation, Convolve) and operation.source.type != "float32":
            type = _integer_feed(operation, target)
            shift = operation.zero_point if type == "int16" else RANGES[operation.source.type][0] - RANGES[type][0]
            operation = replace(
                operation, source=converted(operation.source, type, shift), zero_point=operation.zero_point - shift
            )
        elif isinstance(operation, Convolve) and not _is_readable(operation):
            operation = replace(operation, source=converted(operation.source, "float32"))
        elif isinstance(operation, MatMul) and operation.left.type == "float32":
            left, right = (v if _has_columns(v) else converted(v, "float32") for v in (operation.left, operation.right))
            operation = replace(operation, left=left, right=right)
        elif isinstance(operation, MatMul):
            left = converted(operation.left, "int16", operation.zero_points[0])
            right = _in_pairs(node, operation.right, operation.zero_points[1], fed)
            operation = replace(operation, left=left, right=right, zero_points=(0, 0))
        fed.append(operation)
    return fed


def _is_a_column(operation: Convolve) -> bool:
    down, across = operation.window
    return across.size == across.outputs == across.taps == 1 < down.outputs


def _on_its_side(operation: Convolve) -> Convolve:
    """An image one pixel wide becomes one row, as tiles run along rows."""

    def turned(view: View) -> View:
        return view.transposed((0, 2, 1, 3))

    formula = rewrite(operation.expr, lambda part: load(turned(part.value)) if part.op == "load" else part)
    out, source, window = turned(operation.out), turned(operation.source), operation.window[::-1]
    return replace(operation, out=out, expr=formula, source=source, window=window, filter=operation.filter.transposed)


def _has_columns(view: View) -> bool:
    return view.strides[3] == 1 or view.shape[3] == 1


def _integer_feed(operation: Convolve, target: Target) -> str:
    """Bytes where the CPU has a dot product for them. Else int16 less the zero point, whose padding is plain zero."""
    takes_bytes = operation.filter.fits_int8 and operation.source.type != "int16" and not operation.is_depthwise
    return target.byte_feed if target.byte_feed and takes_bytes else "int16"


def _is_readable(operation: Convolve) -> bool:
    """Padding is laid around a buffer's rows, so a padded window must see them whole."""
    source = operation.source
    if any(axis.is_padded for axis in operation.window):
        return source.has_whole_rows
    return _has_columns(source) and source.strides[2] >= 0


def _in_pairs(node: Node, matrix: View, zero_point: int, fed: list[Operation]) -> View:
    """[a, b, depth, columns] as int16 [a, b, depth / 2, columns * 2]: each column's next two values side by side."""
    *batch, depth, columns = matrix.shape
    pairs = temporary("int16", (*batch, -(-depth // 2), 2 * columns))
    for parity in range(2):
        count, lane = len(range(parity, depth, 2)), pairs.sliced(3, parity, columns, 2)
        values: list[tuple[int, int, Expr]] = [
            (0, count, centred(load(matrix.sliced(2, parity, count, 2)), zero_point)),
            (count, pairs.shape[2] - count, literal(0, "int32")),
        ]
        fed += [Map(node, lane.sliced(2, start, rows), value) for start, rows, value in values if rows]
    return pairs
