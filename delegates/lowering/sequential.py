"""CUMSUM, REDUCE_PROD, scatters and segment ops.

Their results depend on the order of their steps, so each becomes a `Scan` that follows its kernel's order.
"""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from ...kernels import Node
from ...kernels.checks import STRAY_INDEX
from ...kernels.parameters import Parameters, parameters_of
from ...kernels.parameters.movement import (
    ScatterNdParameters,
    ScatterWindowsParameters,
    SegmentParameters,
    SparseToDenseParameters,
)
from ...kernels.parameters.reduce import CumsumParameters, ProductParameters
from ...kernels.parameters.state import FlexAliasParameters
from ...schema import Array, Shape
from ..ir.expr import Expr, as_index, check, clamp, literal, load, maximum, parameter, select
from ..ir.memory import View, dense_strides
from .builder import Builder, broadcast, checked_offset, positions
from .indexing import window_starts
from .rules import INDEX_TYPES, VALUE_TYPES, rule
from .tracing import Traced, traced, write_traced

_SKIPPED = -1  # in the place of a row's number
_STEPS_AT_ONCE = 32


def scan_length(node: Node) -> int:
    """About how many steps the node's scan takes, or 0 if it is none of these ops."""
    match parameters_of(node):
        case FlexAliasParameters(builtin=builtin):
            return scan_length(builtin)
        case CumsumParameters(axis=axis):
            return node.output.shape[axis]
        case ProductParameters():
            return node.input(0).size // node.output.size
        case ScatterNdParameters(depth=depth):
            return node.input(0).size // depth
        case SparseToDenseParameters(points=points):
            return points
        case SegmentParameters():
            return node.input(1).size
        case ScatterWindowsParameters():
            return node.input(2).size
    return 0


def _around(shape: Shape, first: int, stop: int) -> Shape:
    """The shape of a scan whose steps are the axes from `first` to before `stop`."""
    return math.prod(shape[:first]), math.prod(shape[first:stop]), math.prod(shape[stop:])


@rule(CumsumParameters, lambda node, _: node.output.type in ("float32", "int32", "int64"))
def _lower_cumsum(builder: Builder, node: Node, parameters: CumsumParameters) -> None:
    shape = _around(node.output.shape, parameters.axis, parameters.axis + 1)

    def fill(out: View) -> None:
        data, count = builder.reshaped(builder.view(node.input(0)), shape), shape[1]
        if parameters.is_reversed:
            data, out = (view.sliced(1, count - 1, count, -1) for view in (data, out))
        if parameters.is_exclusive:
            builder.write(out.sliced(1, 0, 1), literal(0, out.type))
            out, count = out.sliced(1, 1, count - 1), count - 1
        if count:
            builder.write(out.sliced(1, 0, 1), load(data.sliced(1, 0, 1)))
        if (steps := count - 1) > 0:
            builder.scan(out.sliced(1, 1, steps), load(out.sliced(1, 0, steps)) + load(data.sliced(1, 1, steps)))

    builder.output(node.output, shape, fill)


def _multiply(builder: Builder, product: View, factors: View, times: Callable[..., Array] = np.multiply) -> None:
    so_far = product.broadcast(factors.shape)
    builder.scan(so_far, traced(times, Traced.of(builder, so_far), Traced.of(builder, factors)).stored_as(product.type))


def _in_fewer_steps(builder: Builder, factors: View) -> list[View]:
    """Factors with the same product. Integers may be multiplied in any order, so vectors take many steps at once."""
    lines, steps, width = factors.shape
    rows, left_over = divmod(steps, _STEPS_AT_ONCE)
    if width > 1 or rows < 4:
        return [factors]
    partial_products = builder.compute(literal(1, load(factors).type), (lines, 1, _STEPS_AT_ONCE), factors.type)
    in_rows = builder.reshaped(factors.sliced(1, left_over, steps - left_over), (lines, rows, _STEPS_AT_ONCE))
    _multiply(builder, partial_products, in_rows)
    return [partial_products.transposed((0, 2, 1)), *[factors.sliced(1, 0, left_over)] * bool(left_over)]


@rule(ProductParameters, lambda node, _: node.output.type in VALUE_TYPES)
def _lower_product(builder: Builder, node: Node, parameters: ProductParameters) -> None:
    data, (axes, quantized) = builder.view(node.input(0)), parameters
    kept, last = [axis for axis in range(len(data.shape)) if axis not in axes], max(axes, default=0)
    before = [axis for axis in kept if axis < last]
    data = data.transposed([*before, *axes, *kept[len(before) :]])
    factors = builder.reshaped(data, _around(data.shape, len(before), len(before) + len(axes)))
    first, type = Traced.of(builder, factors.sliced(1, 0, 1)), "int32" if quantized else data.type
    shape = first.shape
    product = builder.compute((traced(quantized.first, first) if quantized else first).stored_as(type), shape, type)
    if steps := factors.shape[1] - 1:
        rest = factors.sliced(1, 1, steps)
        if quantized:
            _multiply(builder, product, rest, quantized.times)
        else:
            for part in [rest] if type == "float32" else _in_fewer_steps(builder, rest):
                _multiply(builder, product, part)
    total = Traced.of(builder, product)
    total = traced(quantized.finish, total) if quantized else total
    builder.output(node.output, shape, lambda out: write_traced(builder, out, total))


def _scatter(
    builder: Builder,
    node: Node,
    initial: Expr | View,
    targets: View,
    updates: View,
    combine: Callable[..., Array] | None,
    may_skip: bool = False,
) -> None:
    """Fills the output with `initial`, and then combines each update into the row that its target names.

    `initial` is a number, or a view of the output's shape. A target must be in range, or with `may_skip` be _SKIPPED.
    """
    _, count, width = shape = 1, targets.size, updates.size // targets.size
    target = broadcast(builder.reshaped(targets, (count, 1)), shape)

    def fill(out: View) -> None:
        builder.write(out, initial if isinstance(initial, Expr) else load(builder.reshaped(initial, out.shape)))
        row, offset = out.sliced(0, 0, 1).broadcast(shape), maximum(target, 0) * parameter(out.strides[0])
        old, new = load(row, offset), load(builder.reshaped(updates, shape))
        if combine:
            new = traced(combine, Traced(builder, old, shape), Traced(builder, new, shape)).stored_as(out.type)
        builder.scan(row, select(target.equals(_SKIPPED), old, new) if may_skip else new, offset)

    builder.output(node.output, (node.output.size // width, width), fill)


def _checked_rows(builder: Builder, indices: View, sizes: Shape) -> View:
    """Where each index lies in C order. An index has a coordinate for each of the sizes."""
    coordinates = builder.reshaped(indices, (indices.size // len(sizes), len(sizes)))
    parts = (
        checked_offset(load(coordinates.sliced(1, axis, 1)), size, stride)
        for axis, (size, stride) in enumerate(zip(sizes, dense_strides(sizes), strict=True))
    )
    return builder.compute(reduce(Expr.__add__, parts), (coordinates.shape[0], 1))


def _has_indices_in(slot: int) -> Callable[[Node, Parameters], bool]:
    return lambda node, _: node.output.type in VALUE_TYPES and node.input(slot).type in INDEX_TYPES


@rule(ScatterNdParameters, _has_indices_in(0))
def _lower_scatter_nd(builder: Builder, node: Node, parameters: ScatterNdParameters) -> None:
    indices, updates = map(builder.view, node.inputs[:2])
    targets = _checked_rows(builder, indices, node.output.shape[: parameters.depth])
    _scatter(builder, node, literal(0, load(updates).type), targets, updates, np.add)


@rule(SparseToDenseParameters, _has_indices_in(0))
def _lower_sparse_to_dense(builder: Builder, node: Node, parameters: SparseToDenseParameters) -> None:
    indices, _, values, default = map(builder.view, node.inputs)
    initial = builder.reshaped(default, ()).broadcast(node.output.shape)
    targets = _checked_rows(builder, indices, node.output.shape)
    _scatter(builder, node, initial, targets, values.broadcast((parameters.points,)), combine=None)


@rule(SegmentParameters, _has_indices_in(1))
def _lower_segments(builder: Builder, node: Node, parameters: SegmentParameters) -> None:
    (data, ids), count = map(builder.view, node.inputs[:2]), node.output.shape[0]
    given, failure = as_index(load(ids)), f"{STRAY_INDEX} for an axis of size {count}"
    targets = builder.compute(check(clamp(given, _SKIPPED, count - 1), given < parameter(count), failure), ids.shape)
    initial = parameter(parameters.initial, load(data).type)
    _scatter(builder, node, initial, targets, data, parameters.combine, may_skip=True)


@rule(ScatterWindowsParameters, _has_indices_in(1))
def _lower_scatter_windows(builder: Builder, node: Node, parameters: ScatterWindowsParameters) -> None:
    (operand, indices, updates), windows = map(builder.view, node.inputs), parameters.windows
    starts = window_starts(indices, windows, updates.shape)
    target, is_inside = literal(0, "int32"), literal(True, "bool")
    for axis, (length, stride) in enumerate(zip(operand.shape, dense_strides(operand.shape), strict=True)):
        coordinate = clamp(starts[axis], -windows.sizes[axis], length)
        if axis in windows.window_axes:
            coordinate += positions(windows.window_axes[axis], updates.shape)
        target += coordinate * parameter(stride)
        is_inside &= (coordinate >= 0) & (coordinate < parameter(length))
    targets = builder.compute(select(is_inside, target, _SKIPPED), updates.shape)
    _scatter(builder, node, operand, targets, updates, parameters.combine, may_skip=True)
