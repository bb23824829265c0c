"""A mixture of experts. Weights are read where they lie, and only those of the experts that are chosen.

A route is one token's choice of one expert. Routes are sorted by expert, so each expert's weights are read from memory
only once.
"""

from ...kernels import Node
from ...kernels.checks import STRAY_INDEX
from ...kernels.parameters.language import ExpertMatrices, ExpertsParameters
from ..ir.expr import Expr, call, check, clamp, fma, load, parameter, select
from ..ir.memory import View, constant
from ..weights.filters import packed_form
from .builder import Builder, broadcast, positions, rows_at
from .formulas import approximate_gelu
from .ranking import key_of, order_of, ranks_of
from .rules import rule

_MOST_ROUTES = 2**15  # sorting them takes the square of this


def _accepts(node: Node, parameters: ExpertsParameters) -> bool:
    matrices = parameters.gate, parameters.up, parameters.down
    has_whole_bytes = all(each.depth // each.blocks % 2 == 0 for each in matrices if each.has_paired_values)
    return has_whole_bytes and node.input(2).size <= _MOST_ROUTES


@rule(ExpertsParameters, _accepts)
def _lower_experts(builder: Builder, node: Node, parameters: ExpertsParameters) -> None:
    experts, active, width, routes = parameters.experts, parameters.active, parameters.gate.depth, node.input(2).size
    data = builder.reshaped(builder.view(node.input(0)), (routes // active, width))
    shares, given = (builder.reshaped(builder.view(tensor), (1, routes)) for tensor in node.inputs[1:3])
    index = select(load(given) < 0, load(given) + parameter(experts), load(given))
    failure = f"{STRAY_INDEX} for {experts} experts"
    checked = check(clamp(index, 0, experts - 1), (index >= 0) & (index < parameter(experts)), failure)
    choices = builder.compute(checked, given.shape)
    ranks = ranks_of(builder, builder.compute(key_of(load(choices), positions(1, given.shape)), given.shape))
    order = order_of(builder, ranks, routes).transposed((1, 0))
    chosen = builder.compute(rows_at(choices.transposed((1, 0)), load(order), order.shape), order.shape)
    tokens = broadcast(builder.compute(load(order) / parameter(active), order.shape), (routes, width))
    inputs = builder.compute(rows_at(data, tokens, (routes, width)), (routes, width))

    gates, values = (_products(builder, inputs, each, chosen, experts) for each in (parameters.gate, parameters.up))
    opening = approximate_gelu(load(gates)) if parameters.approximates_gelu else call("gelu", load(gates))
    hidden = builder.compute(opening * load(values), gates.shape)
    results = _products(builder, hidden, parameters.down, chosen, experts)

    scales = builder.reshaped(builder.view(parameters.expert_scales), (experts, 1))
    factors = builder.compute(rows_at(scales, load(choices), given.shape) * load(shares), given.shape)
    shape = (routes // active, active, width)
    factor, rank = (broadcast(builder.reshaped(view, (*shape[:2], 1)), shape) for view in (factors, ranks))
    builder.define(node.output, builder.reduce("add", rows_at(results, rank, shape) * factor, shape, axes=[1]))


def _stored(builder: Builder, matrices: ExpertMatrices) -> tuple[View, bool]:
    """Returns the weights, and whether each byte holds two. Int4 stays packed if its blocks fill whole bytes."""
    view = builder.view(matrices.weights)
    if (fields := packed_form(view)) and matrices.depth // matrices.blocks % 2 == 0:
        return constant(fields.bytes), True
    return view, matrices.has_paired_values


def _products(builder: Builder, inputs: View, matrices: ExpertMatrices, chosen: View, experts: int) -> View:
    """Each route's row of `inputs` times its expert's matrix, as [routes, units]."""
    (weights, is_paired), routes = _stored(builder, matrices), inputs.shape[0]
    units, blocks, length = matrices.units, matrices.blocks, matrices.depth // matrices.blocks // (1 + is_paired)
    shape = (routes, 1, units, blocks, length)  # with five axes, a back end keeps no address for each row of weights
    expert = broadcast(builder.reshaped(chosen, (routes, 1, 1, 1, 1)), shape)

    def of_expert(view: View, columns: int) -> Expr:
        by_expert = builder.reshaped(view, (units, experts, blocks, columns)).transposed((1, 0, 2, 3))
        return rows_at(by_expert, expert, shape)

    def along_rows(view: View) -> Expr:
        return broadcast(builder.reshaped(builder.dense(view), (routes, 1, 1, blocks, length)), shape)

    weight = of_expert(weights, length)
    if is_paired:
        even, odd = (along_rows(inputs.sliced(1, first, blocks * length, 2)) for first in range(2))
        low, high = (((weight << shift) >> 28).to("float32") for shift in (28, 24))
        term = fma(even, low, odd * high)
    else:
        term = along_rows(inputs) * weight.to("float32")
    if matrices.scales:
        term *= of_expert(builder.view(matrices.scales), 1)
    return builder.reshaped(builder.reduce("add", term, shape, axes=[3, 4]), (routes, units))
