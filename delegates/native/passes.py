"""The passes that only the native back end needs. They convert operands to the form that its kernels read.

Each conversion is a Map, so fusion usually moves it into the operation that computes the operand, where it is free.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Self

from ...kernels import NodePath
from ..ir.expr import RANGES, Expr, literal, load
from ..ir.integers import centred
from ..ir.memory import Buffer, View, scratch
from ..ir.operations import (
    Body,
    Computation,
    Convolve,
    Function,
    Map,
    MatMul,
    Operation,
    overwritten_buffers,
    rewrite_bodies,
    rewrite_computations,
)
from ..weights.filters import packed_form
from .launch import row_length
from .packing import LANE_BYTES
from .select.storage import with_narrow_weights
from .targets import Target

_FEWEST_PIXELS = 256
_FEWEST_PRODUCTS = 2**21


class SharedCopies:
    def __init__(self, overwritten: set[Buffer]) -> None:
        self._overwritten = overwritten
        self._copies: dict[tuple[View, str, int], View] = {}
        self.pending: list[Operation] = []  # what must run before the operation that is being rewritten

    @classmethod
    def rewrite(cls, function: Function, change: Callable[[Operation, Self], list[Operation]]) -> Function:
        overwritten = overwritten_buffers(function)

        def rewritten(body: Body) -> Iterator[Operation]:
            copies = cls(overwritten)
            for operation in body:
                changed = change(operation, copies)
                yield from (*copies.pending, *changed)
                copies.pending.clear()

        return rewrite_bodies(function, rewritten)

    def of(self, node: NodePath, view: View, type: str | None = None, less: int = 0) -> View:
        """A dense copy of the view, optionally in another type and with `less` subtracted. Equal requests share it."""
        key = view, type or view.type, less
        if key not in self._copies or view.buffer in self._overwritten:
            self._copies[key] = scratch(key[1], view.shape)
            self.pending.append(Map(node, self._copies[key], centred(load(view), less) if less else load(view)))
        return self._copies[key]


def convert_operands(function: Function, target: Target) -> Function:
    def converted(operation: Operation, copies: SharedCopies) -> list[Operation]:
        if isinstance(operation, Convolve):
            return [
                _converted_convolution(_as_one_row(operation) if _is_a_column(operation) else operation, target, copies)
            ]
        return [_converted_product(operation, copies) if isinstance(operation, MatMul) else operation]

    return SharedCopies.rewrite(function, converted)


def _converted_convolution(operation: Convolve, target: Target, copies: SharedCopies) -> Convolve:
    node, source = operation.node, operation.source
    if operation.is_winograd:  # its kernel widens bytes itself
        return operation if _lies_in_rows(source) else replace(operation, source=copies.of(node, source))
    if source.type == "float32":
        operation = with_narrow_weights(operation)
        return operation if _is_readable(operation) else replace(operation, source=copies.of(node, source))
    type = _integer_input_type(operation, target)
    shift = operation.zero_point if type == "int16" else RANGES[source.type][0] - RANGES[type][0]
    return replace(operation, source=copies.of(node, source, type, less=shift), zero_point=operation.zero_point - shift)


def _converted_product(operation: MatMul, copies: SharedCopies) -> MatMul:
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


def _as_one_row(operation: Convolve) -> Convolve:
    """Transposes an image that is one pixel wide into one row, because tiles run along rows."""

    def turned(view: View) -> View:
        return view.transposed((0, 2, 1, 3))

    filter = replace(operation.filter, weights=turned(operation.filter.weights))
    return replace(operation.with_views(turned), window=operation.window[::-1], filter=filter)


def _has_columns(view: View) -> bool:
    return view.strides[3] == 1 or view.shape[3] == 1


def _integer_input_type(operation: Convolve, target: Target) -> str:
    """The input type: bytes if the CPU has a dot product for them, or else int16 with the zero point subtracted."""
    # Weights that keep an offset need the sum of the inputs, which a part of a lane would spoil.
    suits_weights = operation.filter.fits_int8 or operation.source.shape[3] % LANE_BYTES == 0
    takes_bytes = suits_weights and operation.source.type != "int16" and not operation.is_depthwise
    if takes_bytes and target.has_short_dots and operation.filter.fits_int8 and packed_form(operation.filter.weights):
        return "uint8"
    if not (target.byte_input_type and takes_bytes):
        return "int16"
    return operation.source.type if target.has_byte_matrices else target.byte_input_type


def _is_readable(operation: Convolve) -> bool:
    """Whether the kernel can read the source in place. Padding surrounds a buffer's rows, so it needs whole rows."""
    source = operation.source
    if any(axis.is_padded for axis in operation.window):
        return source.has_whole_rows
    return _has_columns(source) and source.strides[2] >= 0


def _lies_in_rows(image: View) -> bool:
    """Whether its channels are adjacent, and a row of padding as long as its buffer's rows can stand for its own."""
    return _has_columns(image) and 0 <= image.strides[2] * image.shape[2] <= row_length(image.buffer)


def _in_pairs(node: NodePath, matrix: View, zero_point: int, converted: list[Operation]) -> View:
    """[a, b, depth, columns] as int16 [a, b, depth / 2, columns * 2]: each column's next two values side by side."""
    *batch, depth, columns = matrix.shape
    pairs = scratch("int16", (*batch, -(-depth // 2), 2 * columns))
    for parity in range(2):
        count, lane = len(range(parity, depth, 2)), pairs.sliced(3, parity, columns, 2)
        values: list[tuple[int, int, Expr]] = [
            (0, count, centred(load(matrix.sliced(2, parity, count, 2)), zero_point)),
            (count, pairs.shape[2] - count, literal(0, "int32")),
        ]
        converted += [Map(node, lane.sliced(2, start, rows), value) for start, rows, value in values if rows]
    return pairs


def pad_long_rows(function: Function) -> Function:
    """Writes out the padding of a convolution along one long row, as in audio models, so the row can be split."""
    return rewrite_computations(
        function, lambda each: _with_padding_written(each) if isinstance(each, Convolve) and _is_long(each) else [each]
    )


def _is_long(operation: Convolve) -> bool:
    (down, across), (batch, height, width, _) = operation.window, operation.out.shape
    is_one_row = batch == height == down.size == 1 and not down.is_padded
    is_large = width >= _FEWEST_PIXELS and width * operation.filter.weights.size >= _FEWEST_PRODUCTS
    return is_one_row and is_large and across.is_padded and across.before >= 0


def _with_padding_written(operation: Convolve) -> Iterator[Computation]:
    node, source, (down, across) = operation.node, operation.source, operation.window
    width = across.before + across.size + across.after
    padded = scratch(source.type, (1, 1, width, source.shape[3]))
    fill = literal(operation.zero_point, "float32" if source.type == "float32" else "int32")
    for start, count in ((0, across.before), (width - across.after, across.after)):
        if count:
            yield Map(node, padded.sliced(2, start, count), fill)
    yield Map(node, padded.sliced(2, across.before, across.size), load(source))
    yield replace(operation, source=padded, window=(down, replace(across, size=width, before=0)))
