"""SVDF, on floats and on 8 bits."""

from ...kernels import Node
from ...kernels.arithmetic.quantization import type_bounds
from ...kernels.parameters.recurrent import SvdfParameters
from ..ir.expr import Expr, clamp, load, parameter
from ..ir.integers import centred, quantized, rescale
from ..ir.memory import scratch
from .builder import Builder
from .gates import activated, has_constant_weights, integer_product, real_product, real_weights
from .loads import spread
from .rules import rule


def _accepts(node: Node, parameters: SvdfParameters) -> bool:
    return has_constant_weights(node, parameters.state) and parameters.activation != "SIGN_BIT"


def _newest(builder: Builder, parameters: SvdfParameters) -> Expr:
    """What each filter remembers of this input, as [batch, filters, 1]."""
    data, weights = parameters.data, [parameters.feature_weights]
    rows, order = builder.view(data).with_axis(0).with_axis(0), (2, 3, 1)
    if parameters.to_state is None:
        return load(real_product(builder, rows, weights, parameters.asymmetric).transposed(order))
    features = load(integer_product(builder, rows, data.zero_point, weights).transposed(order))
    steps = clamp(rescale(features, parameters.to_state), *type_bounds(parameters.state))
    # The zero point is added after the clamp, so the sum can wrap.
    unused_bits = 32 - 8 * parameters.state.dtype.itemsize
    return (steps + parameter(parameters.state_zero_point)) << unused_bits >> unused_bits


@rule(SvdfParameters, _accepts)
def _lower_svdf(builder: Builder, node: Node, parameters: SvdfParameters) -> None:
    (batch, units), (filters, memory) = node.output.shape, parameters.time_weights.shape
    state = builder.reshaped(builder.variable(parameters.state), (batch, filters, memory))
    past, is_float = scratch(state.type, state.shape), state.type == "float32"
    if memory > 1:
        builder.write(past.sliced(2, 0, memory - 1), load(state.sliced(2, 1, memory - 1)))
    builder.write(past.sliced(2, memory - 1, 1), _newest(builder, parameters))
    builder.write(state, load(past))
    shape = (batch, units, parameters.rank * memory)
    values = load(builder.reshaped(past, shape))
    weights = real_weights(builder, parameters.time_weights) if is_float else builder.view(parameters.time_weights)
    term = values if is_float else centred(values, parameters.state_zero_point)
    sums = builder.reduce("add", term * spread(builder.reshaped(weights, shape[1:]), shape), shape, axes=[2])
    total = load(builder.reshaped(sums, (batch, units)))
    if parameters.bias:
        total += spread(builder.view(parameters.bias), (batch, units))
    if parameters.to_output is None:
        total = activated(total, parameters.activation)
    else:
        total = quantized(rescale(total, parameters.to_output), node.output.zero_point, type_bounds(node.output))
    builder.write(builder.destination(node.output), total)
