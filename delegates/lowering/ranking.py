"""TOPK_V2, and the sorting that other rules need. It sorts keys: int64s that hold a value and its position."""

from ...kernels import Node
from ...kernels.parameters.reduce import TopKParameters
from ..ir.expr import INT32_RANGE, RANGES, Expr, literal, load, parameter, select
from ..ir.memory import View, scratch
from .builder import Builder, broadcast, positions
from .movement import pad
from .rules import rule

NO_KEY = -(2**63)
"""Below every key."""
_MOST_KEPT = 512  # the work grows with the square of k
_FEW = 64  # up to this many keys, comparing every pair is the quickest way
_LOWEST, _HIGHEST = INT32_RANGE


def key_of(value: Expr, position: Expr) -> Expr:
    """The larger value has the larger key, and of two equal ones the earlier. NaN is below all numbers."""
    if value.type == "float32":
        bits = value.bits_as("int32")
        size = bits & _HIGHEST
        value = select(size <= 0x7F800000, select(bits < 0, -size, size), _LOWEST)
    return (value.to("int64") << 32) | (_HIGHEST - position).to("int64")


def position_in(key: Expr) -> Expr:
    return _HIGHEST - key.to("int32")


def ranks_of(builder: Builder, keys: View) -> View:
    """For [rows, count] keys, how many in its row are larger than each."""
    rows, count = keys.shape
    shape = (rows, count, count)
    is_larger = broadcast(keys.with_axis(2), shape) > broadcast(keys.with_axis(1), shape)
    return builder.reshaped(builder.reduce("add", is_larger.to("int32"), shape, axes=[1]), keys.shape)


def order_of(builder: Builder, ranks: View, k: int) -> View:
    """As [rows, k], where in its row each of the first k ranks is."""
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

    They are all in the k groups whose own largest keys are largest, and finding those is the same problem, smaller.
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


def _accepts(node: Node, parameters: TopKParameters) -> bool:
    return node.input(0).type in ("float32", "int32", *RANGES) and parameters.k <= _MOST_KEPT


@rule(TopKParameters, _accepts)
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
