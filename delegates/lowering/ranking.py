"""TOPK_V2, TFLite_Detection_PostProcess, and sorting.

All three compare keys, which are int64 numbers that hold a value and its position.
"""

from collections.abc import Sequence

import numpy as np

from ...kernels import Node, Tensor
from ...kernels.arithmetic.boxes import real_values
from ...kernels.checks import EIGHT_BIT
from ...kernels.parameters.reduce import DetectionParameters, TopKParameters
from ...schema import Shape
from ..ir.expr import INT32_RANGE, RANGES, Expr, call, literal, load, maximum, minimum, parameter, select
from ..ir.integers import centred
from ..ir.memory import View, constant, scratch
from ..ir.operations import While
from .builder import Builder, broadcast, broadcast_scalar, positions, rows_at
from .movement import pad
from .rules import rule

NO_KEY = -(2**63)
"""Compares lower than every real key."""
_MOST_KEPT = 512  # the work grows with the square of k
_FEW = 64  # up to this many keys, comparing every pair is the quickest way
_LOWEST, _HIGHEST = INT32_RANGE
_MOST_DETECTIONS = 256  # each takes a pass over the anchors


def key_of(value: Expr, position: Expr) -> Expr:
    """A larger value gets a larger key. Among equal values the earlier one does. NaN is below all numbers."""
    if value.type == "float32":
        bits = value.bits_as("int32")
        size = bits & _HIGHEST
        value = select(size <= 0x7F800000, select(bits < 0, -size, size), _LOWEST)
    return (value.to("int64") << 32) | (_HIGHEST - position).to("int64")


def position_in(key: Expr) -> Expr:
    return _HIGHEST - key.to("int32")


def ranks_of(builder: Builder, keys: View) -> View:
    """For each of the [rows, count] keys, the number of larger keys in its row."""
    rows, count = keys.shape
    shape = (rows, count, count)
    is_larger = broadcast(keys.with_axis(2), shape) > broadcast(keys.with_axis(1), shape)
    return builder.reshaped(builder.reduce("add", is_larger.to("int32"), shape, axes=[1]), keys.shape)


def order_of(builder: Builder, ranks: View, k: int) -> View:
    """The positions in each row of the k highest ranks, as [rows, k]."""
    rows, count = ranks.shape
    shape = (rows, k, count)
    found = select(broadcast(ranks.with_axis(1), shape).equals(positions(1, shape)), positions(2, shape), 0)
    return builder.reshaped(builder.reduce("max", found, shape, axes=[2]), (rows, k))


def _taken(rows: View, order: View) -> Expr:
    return load(rows.restrided(order.shape, (rows.strides[0], 0)), load(order) * parameter(rows.strides[1]))


def _largest_by_ranking(builder: Builder, keys: View, k: int) -> View:
    order = order_of(builder, ranks_of(builder, keys), k)
    return builder.compute(_taken(keys, order), order.shape)


def _largest(builder: Builder, keys: View, k: int, group: int, levels: int) -> View:
    """The k largest of each row, in order. Each key lies at its position modulo the row's length.

    The k largest keys lie in the k groups with the largest maximums, which a recursive call finds.
    """
    if not levels:
        return _largest_by_ranking(builder, keys, k)
    rows, groups = keys.shape[0], keys.shape[1] // group
    grouped = builder.reshaped(keys, (rows, group, groups))
    leaders = builder.reshaped(builder.reduce("max", load(grouped), grouped.shape, axes=[1]), (rows, groups))
    position = position_in(load(_largest(builder, leaders, k, group, levels - 1)))
    chosen = builder.compute(position - position / parameter(groups) * parameter(groups), (rows, k))
    shape = (rows, group, k)
    members = load(grouped.restrided(shape, (*grouped.strides[:2], 0)), broadcast(chosen.with_axis(1), shape))
    return _largest_by_ranking(builder, builder.reshaped(builder.compute(members, shape), (rows, group * k)), k)


def _accepts_top_k(node: Node, parameters: TopKParameters) -> bool:
    return node.input(0).type in ("float32", "int32", *RANGES) and parameters.k <= _MOST_KEPT


@rule(TopKParameters, _accepts_top_k)
def _lower_top_k(builder: Builder, node: Node, parameters: TopKParameters) -> None:
    (values, indices), k, width = node.outputs, parameters.k, node.input(0).shape[-1]
    data = builder.reshaped(builder.view(node.input(0)), (values.size // k, width))
    group, groups, levels = max(_FEW // k, 2), width, 0
    while groups > max(group * k, _FEW):
        groups, levels = -(-groups // group), levels + 1
    keys = scratch("int64", (data.shape[0], groups * group**levels))
    real_keys = builder.compute(key_of(load(data), positions(1, data.shape)), data.shape)
    pad(builder, real_keys, keys, (0, 0), literal(NO_KEY, "int64"))
    best = _largest(builder, keys, k, group, levels)
    order = builder.compute(position_in(load(best)), best.shape)
    builder.output(values, order.shape, lambda out: builder.write(out, _taken(data, order)))
    builder.output(indices, order.shape, lambda out: builder.write(out, load(order)))


def _accepts_detection(node: Node, parameters: DetectionParameters) -> bool:
    has_types = all(tensor.type in ("float32", *EIGHT_BIT) for tensor in node.inputs[:2])
    return has_types and parameters.max_detections <= _MOST_DETECTIONS


def _real(tensor: Tensor, raw: Expr) -> Expr:
    if tensor.type == "float32":
        return raw
    return centred(raw, tensor.zero_point).to("float32") * parameter(tensor.scale, "float32")


def _corners(builder: Builder, offsets: Tensor, parameters: DetectionParameters) -> View:
    """Decodes the boxes, as [4, anchors]. 8-bit offsets use float64 tables, to match the NumPy kernel exactly."""
    shape = (2, offsets.shape[1])
    stored = builder.reshaped(builder.view(offsets), offsets.shape[1:]).transposed((1, 0))
    raw_moves, raw_growths = (load(stored.sliced(0, first, 2)) for first in (0, 2))
    if offsets.type == "float32":
        scales = [broadcast(constant(part), shape) for part in np.split(parameters.scales, 2)]
        moves, growths = raw_moves / scales[0], call("exp", raw_growths / scales[1])
    else:
        by_byte = real_values(offsets, np.arange(256).astype(offsets.dtype)).astype(np.float64) / parameters.scales
        moves, growths = (
            load(constant(entries).restrided(shape, (256, 0)), raw & 255)
            for entries, raw in ((by_byte[:2], raw_moves), (np.exp(by_byte[2:]), raw_growths))
        )
    middles, sizes = (load(constant(part)).to(moves.type) for part in np.split(parameters.anchors, 2))
    centres = load(builder.compute((moves * sizes + middles).to("float32"), shape))
    halves = load(builder.compute((growths * 0.5 * sizes).to("float32"), shape))
    corners = scratch("float32", (4, shape[1]))
    builder.write(corners.sliced(0, 0, 2), centres - halves)
    builder.write(corners.sliced(0, 2, 2), centres + halves)
    return corners


def _overlap(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
    """Intersection over union. It is NaN for boxes with no area."""
    height, width = (maximum(minimum(a[k + 2], b[k + 2]) - maximum(a[k], b[k]), 0) for k in range(2))
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return height * width / (first + second - height * width)


def _candidates(builder: Builder, tensor: Tensor, scores: View, parameters: DetectionParameters) -> View:
    """The keys of boxes that reach the score threshold, as [groups, anchors]. Boxes compete only within a group."""
    if parameters.is_per_class:
        raw = scores.transposed((1, 0))
    else:
        raw = builder.reduce("max", load(scores), scores.shape, axes=[1]).transposed((1, 0))
    score = _real(tensor, load(raw))
    is_candidate = score >= parameter(parameters.least_score, "float32")
    if tensor.type == "float32" and not parameters.is_per_class:  # one NaN makes a box's best score NaN
        all_numbers = builder.reduce("min", load(scores).equals(load(scores)).to("int32"), scores.shape, axes=[1])
        is_candidate &= load(all_numbers.transposed((1, 0))) > 0
    position = positions(0, raw.shape) * parameter(raw.shape[1]) + positions(1, raw.shape)
    return builder.compute(select(is_candidate, key_of(score, position), NO_KEY), raw.shape)


def _suppress(builder: Builder, keys: View, corners: View, parameters: DetectionParameters) -> View:
    """Non-maximum suppression. Returns the keys that are kept, best first, padded with NO_KEY."""
    row, limit = (1, keys.shape[1]), parameters.max_detections
    kept = builder.compute(literal(NO_KEY, "int64"), (limit,))
    leaders, count = builder.reduce("max", load(keys), keys.shape, axes=[1]), builder.compute(literal(0, "int32"), ())
    with builder.inner_body() as test:
        best = load(builder.reshaped(builder.reduce("max", load(leaders), leaders.shape, axes=[0]), ()))
        goes_on = builder.compute((best > NO_KEY) & (load(count) < parameter(limit)), ())
    with builder.inner_body() as body:
        builder.update(kept.sliced(0, 0, 1), load(count), broadcast_scalar(best, (1,)))
        builder.write(count, load(count) + 1)
        group = load(builder.compute(position_in(best) / parameter(row[1]), ()))
        start = group * parameter(row[1])
        anchor = broadcast_scalar(position_in(best) - start, (4, 1))
        winner = builder.compute(load(corners.sliced(1, 0, 1), anchor), (4, 1))
        boxes = ([broadcast(view.sliced(0, k, 1), row) for k in range(4)] for view in (winner, corners))
        own = load(keys.sliced(0, 0, 1), broadcast_scalar(start, row))
        clashes = _overlap(*boxes) > parameter(parameters.most_overlap, "float32")
        left = builder.compute(select(~clashes & (own < broadcast_scalar(best, row)), own, NO_KEY), row)
        builder.update(keys.sliced(0, 0, 1), start, load(left))
        builder.update(leaders.sliced(0, 0, 1), group, load(builder.reduce("max", load(left), row, axes=[1])))
    builder.operations.append(While(builder.path, goes_on, test=tuple(test), body=tuple(body)))
    return kept


@rule(DetectionParameters, _accepts_detection)
def _lower_detection(builder: Builder, node: Node, parameters: DetectionParameters) -> None:
    (offsets, given, _), classes, limit = node.inputs, parameters.classes, parameters.max_detections
    anchors, width = given.shape[1:]
    scores = builder.reshaped(builder.view(given), (anchors, width)).sliced(1, width - classes, classes)
    corners = _corners(builder, offsets, parameters)
    kept = _suppress(builder, _candidates(builder, given, scores, parameters), corners, parameters).with_axis(1)

    def or_zero(value: Expr, shape: Shape) -> Expr:
        return select(broadcast(kept, shape) > NO_KEY, value, 0)

    position = or_zero(position_in(load(kept)), kept.shape)
    labels = builder.compute(position / parameter(anchors), kept.shape)
    chosen = builder.compute(position - load(labels) * parameter(anchors), kept.shape)
    shape = (limit, classes)
    rows = builder.compute(_real(given, rows_at(scores, broadcast(chosen, shape), shape)), shape)
    if not parameters.is_per_class:
        best = builder.reduce("max", key_of(load(rows), positions(1, shape)), shape, axes=[1])
        labels = builder.compute(position_in(load(best)), kept.shape)
    results = (
        or_zero(rows_at(corners.transposed((1, 0)), broadcast(chosen, (limit, 4)), (limit, 4)), (limit, 4)),
        or_zero(load(labels).to("float32"), kept.shape),
        or_zero(load(rows.sliced(1, 0, 1), load(labels)), kept.shape),
    )
    for output, value, columns in zip(node.outputs, results, (4, 1, 1), strict=False):
        builder.define(output, builder.compute(value, (limit, columns)))
    builder.define(node.outputs[3], builder.reduce("add", (load(kept) > NO_KEY).to("float32"), kept.shape, axes=[0]))
