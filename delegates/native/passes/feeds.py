"""Puts the inputs of convolutions and matrix products in the form that their kernels read.

Each conversion is a Map, so fusion usually moves it into whatever computes that input, where it is free.
"""

from dataclasses import replace

from ....kernels import NodePath
from ...ir.expr import RANGES, Expr, literal, load
from ...ir.function import Function
from ...ir.integers import centred
from ...ir.memory import View, scratch
from ...ir.operations import Convolve, Map, MatMul, Operation
from ..packing import LANE_BYTES
from ..select.storage import with_narrow_weights
from ..targets import Target
from .shared_copies import SharedCopies


def add_feeds(function: Function, target: Target) -> Function:
    def fed(operation: Operation, copies: SharedCopies) -> list[Operation]:
        if isinstance(operation, Convolve):
            return [_fed_convolution(_on_its_side(operation) if _is_a_column(operation) else operation, target, copies)]
        return [_fed_product(operation, copies) if isinstance(operation, MatMul) else operation]

    return SharedCopies.rewrite(function, fed)


def _fed_convolution(operation: Convolve, target: Target, copies: SharedCopies) -> Convolve:
    node, source = operation.node, operation.source
    if source.type == "float32":
        operation = with_narrow_weights(operation)
        return operation if _is_readable(operation) else replace(operation, source=copies.of(node, source))
    type = _integer_feed(operation, target)
    shift = operation.zero_point if type == "int16" else RANGES[source.type][0] - RANGES[type][0]
    return replace(operation, source=copies.of(node, source, type, less=shift), zero_point=operation.zero_point - shift)


def _fed_product(operation: MatMul, copies: SharedCopies) -> MatMul:
    node, left, right = operation.node, operation.left, operation.right
    if left.type == "float32":
        left, right = (view if _has_columns(view) else copies.of(node, view) for view in (left, right))
    else:
        left = copies.of(node, left, "int16", less=operation.zero_points[0])
        right = _in_pairs(node, right, operation.zero_points[1], copies.pending)
    return replace(operation, left=left, right=right, zero_points=(0, 0), is_paired=left.type != "float32")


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
    suits_weights = operation.filter.fits_int8 or operation.source.shape[3] % LANE_BYTES == 0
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
