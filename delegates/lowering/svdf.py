"""SVDF, on floats and on 8 bits."""

from ...kernels import Node
from ...kernels.arithmetic.activation import type_bounds
from ...kernels.arithmetic.recurrent import real_values
from ...kernels.ops.svdf import Svdf
from ..ir.expr import Expr, clamp, load, parameter
from ..ir.integers import centred, quantized, rescale
from ..ir.memory import constant, temporary
from .builder import Builder, spread
from .products import activated, has_constant_weights, integer_product, real_product
from .rules import rule


def _accepts(node: Node, kernel: Svdf) -> bool:
    return has_constant_weights(node, kernel.state) and node.options.fused_activation_function != "SIGN_BIT"


def _newest(builder: Builder, node: Node, kernel: Svdf) -> Expr:
    """What each filter remembers of this input, as [batch, filters, 1]."""
    data, weights = kernel.data, [kernel.feature_weights]
    rows, order = builder.view(data).with_axis(0).with_axis(0), (2, 3, 1)
    if data.type == "float32":
        return load(real_product(builder, rows, weights, node.options.asymmetric_quantize_inputs).transposed(order))
    features = load(integer_product(builder, rows, data.zero_point, weights).transposed(order))
    steps = clamp(rescale(features, kernel.to_state), *type_bounds(kernel.state))
    unused_bits = 32 - 8 * kernel.state.dtype.itemsize  # the zero point is added after the clamp, so the sum can wrap
    return (steps + parameter(kernel.state_zero_point)) << unused_bits >> unused_bits


@rule(Svdf, _accepts, updates_variables=True)
def _(builder: Builder, node: Node, kernel: Svdf) -> None:
    (batch, units), (filters, memory) = node.output.shape, kernel.time_weights.shape
    state = builder.reshaped(builder.view(kernel.state), (batch, filters, memory))
    past, is_float = temporary(state.type, state.shape), state.type == "float32"
    if memory > 1:
        builder.write(past.sliced(2, 0, memory - 1), load(state.sliced(2, 1, memory - 1)))
    builder.write(past.sliced(2, memory - 1, 1), _newest(builder, node, kernel))
    builder.write(state, load(past))
    shape = (batch, units, kernel.rank * memory)
    values = load(builder.reshaped(past, shape))
    weights = real_values(kernel.time_weights) if is_float else kernel.time_weights.array
    term = values if is_float else centred(values, kernel.state_zero_point)
    sums = builder.reduce("add", term * spread(constant(weights.reshape(shape[1:])), shape), shape, [2])
    total = load(builder.reshaped(sums, (batch, units)))
    if kernel.bias:
        total += spread(builder.view(kernel.bias), (batch, units))
    if is_float:
        total = activated(total, node.options.fused_activation_function)
    else:
        total = quantized(rescale(total, kernel.to_output), node.output.zero_point, type_bounds(node.output))
    builder.write(builder.destination(node.output), total)
