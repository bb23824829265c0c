"""CUMSUM, REDUCE_PROD, scatters and segment ops.

Their results depend on the order of their steps, so each becomes a loop that follows its kernel's order.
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
from .builder import Builder, broadcast, broadcast_scalar, checked_offset, positions, rows_at
from .indexing import window_starts
from .rules import INDEX_TYPES, VALUE_TYPES, rule
from .tracing import Traced, traced, write_traced

_SKIPPED = -1  # in the place of a row's number


def loop_length(node: Node) -> int:
    """About how many times the node's loop runs, or 0 if it is none of these ops."""
    match parameters_of(node):
        case FlexAliasParameters(builtin=builtin):
            return loop_length(builtin)
        case CumsumParameters(axis=axis):
            return node.output.shape[axis] // _block_size(node.output.shape, axis)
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


def _block_size(shape: Shape, axis: int) -> int:
    """How many totals along the axis one operation makes. Each repeats the additions of those before it in its block.

    That costs little if a vector holds the whole block, and it saves turns of the loop.
    """
    return 16 if math.prod(shape[axis + 1 :]) < 8 else 4


def _running_totals(terms: list[Expr], axis: int, shape: Shape, before: Expr | None = None) -> Expr:
    """Position k along the axis gets before + terms[0] + ... + terms[k], added in that order."""
    total, position = terms[0] if before is None else before + terms[0], positions(axis, shape)
    running = total
    for k, term in enumerate(terms[1:], start=1):
        running += term
        total = select(position >= k, running, total)
    return total


@rule(CumsumParameters, lambda node, _: node.output.type in ("float32", "int32", "int64"))
def _lower_cumsum(builder: Builder, node: Node, parameters: CumsumParameters) -> None:
    data, out, axis = builder.view(node.input(0)), builder.destination(node.output), parameters.axis
    count = data.shape[axis]
    if parameters.is_reversed:
        data, out = (view.sliced(axis, count - 1, count, -1) for view in (data, out))
    if parameters.is_exclusive:
        builder.write(out.sliced(axis, 0, 1), literal(0, out.type))
        count -= 1
        if not count:
            return
        out = out.sliced(axis, 1, count)
    size = _block_size(data.shape, axis)
    turns = (count - 1) // size
    first = out.sliced(axis, 0, count - turns * size)
    start = first.shape[axis]
    terms = [broadcast(data.sliced(axis, k, 1), first.shape) for k in range(start)]
    builder.write(first, _running_totals(terms, axis, first.shape))
    if not turns:
        return
    block = out.sliced(axis, start, size)
    with builder.counted_loop(turns) as turn:
        data_offset, out_offset = (turn * parameter(size * view.strides[axis]) for view in (data, out))

        def line(view: View, index: int, offset: Expr) -> Expr:
            return load(view.sliced(axis, index, 1).broadcast(block.shape), broadcast_scalar(offset, block.shape))

        terms = [line(data, start + k, data_offset) for k in range(size)]
        builder.update(block, out_offset, _running_totals(terms, axis, block.shape, line(out, start - 1, out_offset)))


@rule(ProductParameters, lambda node, _: node.output.type in VALUE_TYPES)
def _lower_product(builder: Builder, node: Node, parameters: ProductParameters) -> None:
    data, (axes, quantized) = builder.view(node.input(0)), parameters
    order = [*axes, *(axis for axis in range(len(data.shape)) if axis not in axes)]
    count, shape = data.size // node.output.size, (1, node.output.size)
    factors, type = builder.reshaped(data.transposed(order), (count, shape[1])), "int32" if quantized else data.type
    first = Traced.of(builder, factors.sliced(0, 0, 1))
    product = builder.compute((traced(quantized.first, first) if quantized else first).stored_as(type), shape, type)
    if count > 1:
        with builder.counted_loop(count - 1) as turn:
            factor = Traced(builder, rows_at(factors, broadcast_scalar(turn + 1, shape), shape), shape)
            following = traced(quantized.times if quantized else np.multiply, Traced.of(builder, product), factor)
            builder.write(product, load(builder.compute(following.stored_as(type), shape, type)))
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
) -> None:
    """Fills the output with `initial`, and then combines each update into the row that its target names.

    `initial` is a number, or a view of the output's shape. A target must be in range, or else be _SKIPPED.
    """
    count, width = targets.size, updates.size // targets.size
    targets, updates, line = builder.reshaped(targets, (count,)), builder.reshaped(updates, (count, width)), (1, width)

    def fill(out: View) -> None:
        builder.write(out, initial if isinstance(initial, Expr) else load(builder.reshaped(initial, out.shape)))
        with builder.counted_loop(count) as turn:
            target = load(targets.restrided((), ()), turn * parameter(targets.strides[0]))
            offset = maximum(target, 0) * parameter(out.strides[0])
            old = load(out.sliced(0, 0, 1), broadcast_scalar(offset, line))
            new = rows_at(updates, broadcast_scalar(turn, line), line)
            if combine:
                new = traced(combine, Traced(builder, old, line), Traced(builder, new, line)).stored_as(out.type)
            row = builder.compute(select(broadcast_scalar(target, line).equals(_SKIPPED), old, new), line, out.type)
            builder.update(out.sliced(0, 0, 1), offset, load(row))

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
    _scatter(builder, node, parameter(parameters.initial, load(data).type), targets, data, parameters.combine)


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
    _scatter(builder, node, operand, targets, updates, parameters.combine)
