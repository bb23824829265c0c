"""Puts the inputs of convolutions and matrix products in the form that their kernels read.

Each conversion is a Map, so fusion usually moves it into whatever computes that input, where it is free.
"""

from dataclasses import replace

from ....kernels import NodePath
from ...ir.expr import RANGES, Expr, literal, load
from ...ir.function import Function, overwritten_buffers, rewrite_bodies
from ...ir.integers import centred
from ...ir.memory import Buffer, View, scratch
from ...ir.operations import Body, Convolve, Map, MatMul, Operation
from ..packing import LANE
from ..targets import Target
from .storage import with_narrow_weights


def add_feeds(function: Function, target: Target) -> Function:
    overwritten = overwritten_buffers(function)
    return rewrite_bodies(function, lambda body: _Feeds(target, overwritten).added_to(body))


class _Feeds:
    """For one body. Operations that read the same values share one conversion."""

    def __init__(self, target: Target, overwritten: set[Buffer]) -> None:
        self._target, self._overwritten = target, overwritten
        self._operations: list[Operation] = []
        self._conversions: dict[tuple[View, str, int], View] = {}

    def added_to(self, body: Body) -> list[Operation]:
        for operation in body:
            if isinstance(operation, Convolve):
                operation = self._convolution(_on_its_side(operation) if _is_a_column(operation) else operation)
            elif isinstance(operation, MatMul):
                operation = self._product(operation)
            self._operations.append(operation)
        return self._operations

    def _convolution(self, operation: Convolve) -> Convolve:
        node, source = operation.node, operation.source
        if source.type == "float32":
            operation = with_narrow_weights(operation)
            return operation if _is_readable(operation) else replace(operation, source=self._converted(node, source))
        type = _integer_feed(operation, self._target)
        shift = operation.zero_point if type == "int16" else RANGES[source.type][0] - RANGES[type][0]
        return replace(
            operation, source=self._converted(node, source, type, shift), zero_point=operation.zero_point - shift
        )

    def _product(self, operation: MatMul) -> MatMul:
        node, left, right = operation.node, operation.left, operation.right
        if left.type == "float32":
            left, right = (view if _has_columns(view) else self._converted(node, view) for view in (left, right))
        else:
            left = self._converted(node, left, "int16", operation.zero_points[0])
            right = _in_pairs(node, right, operation.zero_points[1], self._operations)
        return replace(operation, left=left, right=right, zero_points=(0, 0), is_paired=left.type != "float32")

    def _converted(self, node: NodePath, view: View, type: str = "float32", shift: int = 0) -> View:
        if (view, type, shift) not in self._conversions or view.buffer in self._overwritten:
            out = self._conversions[view, type, shift] = scratch(type, view.shape)
            self._operations.append(Map(node, out, centred(load(view), shift) if shift else load(view)))
        return self._conversions[view, type, shift]


def _is_a_column(operation: Convolve) -> bool:
    down, across = operation.window
    return across.size == across.outputs == across.taps == 1 < down.outputs


def _on_its_side(operation: Convolve) -> Convolve:
    """An image one pixel wide becomes one row, as tiles run along rows."""

    def turned(view: View) -> View:
        return view.transposed((0, 2, 1, 3))

    filter = replace(operation.filter, weights=turned(operation.filter.weights))
    return replace(operation.with_views(turned), window=operation.window[::-1], filter=filter)


def _has_columns(view: View) -> bool:
    return view.strides[3] == 1 or view.shape[3] == 1


def _integer_feed(operation: Convolve, target: Target) -> str:
    """Bytes where the CPU has a dot product for them. Else int16 less the zero point, whose padding is plain zero."""
    # Weights that keep an offset need the sum of the inputs, which a part of a lane would spoil.
    suits_weights = operation.filter.fits_int8 or operation.source.shape[3] % LANE == 0
    takes_bytes = suits_weights and operation.source.type != "int16" and not operation.is_depthwise
    if not (target.byte_feed and takes_bytes):
        return "int16"
    return operation.source.type if target.has_byte_matrices else target.byte_feed


def _is_readable(operation: Convolve) -> bool:
    """Padding is laid around a buffer's rows, so a padded window must see them whole."""
    source = operation.source
    if any(axis.is_padded for axis in operation.window):
        return source.has_whole_rows
    return _has_columns(source) and source.strides[2] >= 0


def _in_pairs(node: NodePath, matrix: View, zero_point: int, fed: list[Operation]) -> View:
    """[a, b, depth, columns] as int16 [a, b, depth / 2, columns * 2]: each column's next two values side by side."""
    *batch, depth, columns = matrix.shape
    pairs = scratch("int16", (*batch, -(-depth // 2), 2 * columns))
    for parity in range(2):
        count, lane = len(range(parity, depth, 2)), pairs.sliced(3, parity, columns, 2)
        values: list[tuple[int, int, Expr]] = [
            (0, count, centred(load(matrix.sliced(2, parity, count, 2)), zero_point)),
            (count, pairs.shape[2] - count, literal(0, "int32")),
        ]
        fed += [Map(node, lane.sliced(2, start, rows), value) for start, rows, value in values if rows]
    return pairs
