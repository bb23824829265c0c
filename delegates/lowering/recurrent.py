"""Products of a recurrent layer's input with the constant weights of its gates, and SVDF. `lstm.py` uses them too."""

from collections.abc import Sequence

import numpy as np

from ...kernels import Node, Tensor
from ...kernels.arithmetic.quantization import real_bounds, type_bounds
from ...kernels.arithmetic.recurrent import row_scales
from ...kernels.parameters.recurrent import SvdfParameters
from ..ir.expr import Expr, call, clamp, load, parameter, result
from ..ir.integers import centred, quantized, rescale
from ..ir.memory import View, constant, derived, scratch
from ..ir.operations import Convolve, Filter
from ..weights.functions import concatenated, scaled_by_row
from .builder import Builder, broadcast
from .constants import as_signed
from .rules import rule
from .weighted import as_centred, pointwise


def has_constant_weights(node: Node, *states: Tensor) -> bool:
    """Whether every input is constant, apart from input 0 and these states, which must be distinct variables."""
    others = [tensor for tensor in node.inputs[1:] if not tensor.is_constant]
    return len(others) == len(set(states)) == len(states) and all(state.spec.is_variable for state in states)


def activated(x: Expr, activation: str) -> Expr:
    return call("tanh", x) if activation == "TANH" else clamp(x, *real_bounds(activation))


def real_product(builder: Builder, rows: View, weights: Sequence[Tensor], asymmetric: bool) -> View:
    """From [1, 1, rows, depth] to [1, 1, rows, units]. The weights are all float32, or all hybrid."""
    filter = _filter(builder, weights, biases=[])
    if weights[0].type == "float32":
        return _multiply(builder, rows, filter, result("float32"))
    steps, input_scales, _ = as_centred(builder, rows, axes=(3,), asymmetric=asymmetric)
    assert input_scales is not None
    shape = (*rows.shape[:3], filter.weights.shape[0])
    weight_scales = constant(np.concatenate([row_scales(tensor) for tensor in weights]))
    real = result("int32").to("float32") * (broadcast(input_scales, shape) * broadcast(weight_scales, shape))
    return _multiply(builder, steps, filter, real)


def integer_product(
    builder: Builder, rows: View, zero_point: int, weights: Sequence[Tensor], biases: Sequence[Tensor] = ()
) -> View:
    """As `real_product`, for int8 weights. The sums are int32."""
    return _multiply(builder, rows, _filter(builder, weights, biases), result("int32"), zero_point)


def real_weights(builder: Builder, tensor: Tensor) -> View:
    """Float or hybrid weights as floats, for an elementwise product."""
    if tensor.type == "float32":
        return builder.view(tensor)
    steps, scales = stacked(builder, [tensor]).as_constant(), builder.constant(row_scales(tensor)).as_constant()
    return constant(derived(scaled_by_row, "float32", steps.shape, steps, scales))


def stacked(builder: Builder, tensors: Sequence[Tensor]) -> View:
    """Concatenates constant tensors along their first axis."""
    parts = [as_signed(builder.view(tensor).as_constant()) for tensor in tensors]
    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
    return constant(derived(concatenated, parts[0].type, shape, *parts) if len(parts) > 1 else parts[0])


def _filter(builder: Builder, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> Filter:
    return Filter(stacked(builder, weights).with_axis(1).with_axis(1), stacked(builder, biases) if biases else None)


def _multiply(builder: Builder, rows: View, filter: Filter, formula: Expr, zero_point: int = 0) -> View:
    out = scratch(formula.type, (*rows.shape[:3], filter.weights.shape[0]))
    builder.operations.append(Convolve(builder.path, out, formula, rows, pointwise(out), filter, zero_point=zero_point))
    return out


def _accepts_svdf(node: Node, parameters: SvdfParameters) -> bool:
    return has_constant_weights(node, parameters.state) and parameters.activation != "SIGN_BIT"


def _newest(builder: Builder, parameters: SvdfParameters) -> Expr:
    """The value that each filter adds to its state for this input, as [batch, filters, 1]."""
    data, weights = parameters.data, [parameters.feature_weights]
    rows, order = builder.view(data).with_axis(0).with_axis(0), (2, 3, 1)
    if parameters.to_state is None:
        return load(real_product(builder, rows, weights, parameters.asymmetric).transposed(order))
    features = load(integer_product(builder, rows, data.zero_point, weights).transposed(order))
    steps = clamp(rescale(features, parameters.to_state), *type_bounds(parameters.state))
    # The zero point is added after the clamp, so the sum can wrap.
    unused_bits = 32 - 8 * parameters.state.dtype.itemsize
    return (steps + parameter(parameters.state_zero_point)) << unused_bits >> unused_bits


@rule(SvdfParameters, _accepts_svdf)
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
    sums = builder.reduce("add", term * broadcast(builder.reshaped(weights, shape[1:]), shape), shape, axes=[2])
    total = load(builder.reshaped(sums, (batch, units)))
    if parameters.bias:
        total += broadcast(builder.view(parameters.bias), (batch, units))
    if parameters.to_output is None:
        total = activated(total, parameters.activation)
    else:
        total = quantized(rescale(total, parameters.to_output), node.output.zero_point, type_bounds(node.output))
    builder.write(builder.destination(node.output), total)
