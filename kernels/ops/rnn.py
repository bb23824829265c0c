"""The simple recurrent layers: the RNN ops, and SVDF, which filters over features and then over recent invokes."""

import numpy as np

from ...schema import Array
from ..arithmetic.fixed_point import Multiplier, wrap32
from ..arithmetic.quantization import store_clamped, type_bounds
from ..arithmetic.recurrent import (
    activate,
    integer_product,
    over_time,
    real_product,
    real_values,
    require_real_weights,
    require_shape,
    require_state,
    require_types,
)
from ..bases.recurrent import Bidirectional, Recurrent
from ..checks import require, require_quantized, require_rank, require_same_type, require_type
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.recurrent import SvdfParameters
from ..registry import builtin
from ..tensor import Tensor


class _RnnCell:
    """h = activation(weights @ x + aux_weights @ aux + recurrent_weights @ h + bias), with float or hybrid weights."""

    def __init__(self, node: Node, first_slot: int, data: Tensor, batch: int, aux_weights: Tensor | None = None):
        weights, recurrent, self.bias, self.state = (node.input(first_slot + k) for k in range(4))
        require_types(["float32"], "an input, bias or state", data, self.bias, self.state)
        require_rank(self.bias, 1, "the bias")
        self.units = self.bias.size
        require_shape(weights, (self.units, data.shape[-1]), "the input weights")
        require_shape(recurrent, (self.units, self.units), "the recurrent weights")
        require_state(self.state, batch, self.units, "the state")
        require_real_weights(weights, recurrent, aux_weights)
        self.activation, asymmetric = node.options.fused_activation_function, node.options.asymmetric_quantize_inputs
        self._input, self._recurrent = real_product([weights], asymmetric), real_product([recurrent], asymmetric)
        self._aux = real_product([aux_weights] if aux_weights else [], asymmetric)

    def run(self, inputs: Array, aux: Array | None, out: Array) -> None:
        sums = over_time(self._input(), inputs) + self.bias.array
        if aux is not None:
            sums += over_time(self._aux(), aux)
        hidden, recurrent = self.state.array.reshape(out.shape[1:]), self._recurrent()
        for step, from_input in enumerate(sums):
            out[step] = hidden[...] = activate(from_input + recurrent(hidden), self.activation)[0]


@builtin("RNN")
class RnnStep(Recurrent):
    """Takes one step of a plain recurrent layer, whose state carries over to the next invoke."""

    def prepare(self, node: Node) -> None:
        self.prepare_layer(node, rank=2)

    def prepare_layer(self, node: Node, rank: int) -> None:
        data = node.expect_inputs(5)[0]
        self.cell = cell = _RnnCell(node, 1, data, self.batch_of(data, rank))
        self.declare(node.output, data, cell.units)


@builtin("UNIDIRECTIONAL_SEQUENCE_RNN")
class SequenceRnn(RnnStep):
    """Runs a plain recurrent layer over a sequence. Its state carries over to the next invoke."""

    def prepare(self, node: Node) -> None:
        self.time_major = node.options.time_major
        self.prepare_layer(node, rank=3)


@builtin("BIDIRECTIONAL_SEQUENCE_RNN")
class BidirectionalRnn(Bidirectional):
    """Runs one plain recurrent layer forward over a sequence, and another backward."""

    def prepare(self, node: Node) -> None:
        require(len(node.slots) == 12, f"it has {len(node.slots)} inputs, and should have 12")
        second, forward_aux, backward_aux = node.slots[9:]
        require((forward_aux is None) == (backward_aux is None), "both directions need auxiliary weights, or neither")
        batch = self.route(node, second, forward_aux is not None)
        forward = _RnnCell(node, 1, node.input(0), batch, forward_aux)
        backward = _RnnCell(node, 5, self.backward_input, batch, backward_aux)
        if self.aux:
            for weights, cell in ((forward_aux, forward), (backward_aux, backward)):
                require_shape(weights, (cell.units, self.aux.shape[-1]), "the auxiliary weights")
        self.connect(node, (forward, backward), (forward.units, backward.units))


@builtin("SVDF")
class Svdf(ParameterizedKernel[SvdfParameters]):
    """Filters features, then filters each result over its recent past, which carries over between invokes."""

    stateful = True

    def prepare(self, node: Node) -> None:
        data, feature_weights, time_weights, state = (node.input(k) for k in (0, 1, 2, 4))
        bias, rank = node.optional(3), node.options.rank
        require_type(data, ("float32", "int8"))
        require_same_type(data, node.output)
        require_rank(data, 2)
        require_rank(time_weights, 2, "the matrix of time weights")
        (batch, depth), (filters, memory) = data.shape, time_weights.shape
        require(rank > 0 and filters % rank == 0, f"its rank, {rank}, should divide {filters} filters")
        require(memory > 0, "its time weights are empty")
        require_shape(feature_weights, (filters, depth), "the feature weights")
        require_shape(bias, (filters // rank,), "the bias")
        require_state(state, batch, filters * memory, "the state")
        node.output.resize((batch, filters // rank))
        activation, asymmetric = node.options.fused_activation_function, node.options.asymmetric_quantize_inputs
        layer = SvdfParameters(data, feature_weights, time_weights, bias, state, rank, activation, asymmetric)
        if data.type == "int8":
            self.parameters = _with_integer_scaling(node, layer)
            self._features = integer_product([feature_weights], data.dtype, data.zero_point)
        else:
            require_real_weights(feature_weights, time_weights)
            require_types(["float32"], "the bias or state", bias, state)
            self.parameters = layer
            self._features = real_product([feature_weights], asymmetric)

    def eval(self, node: Node) -> None:
        layer, output = self.parameters, node.output
        features = self._features()(layer.data.array)[0]
        if layer.to_state is None or layer.to_output is None:
            sums = self._by_unit(self._remember(features) * real_values(layer.time_weights))
            output.array[...] = activate(sums, layer.activation)
        else:  # both runtimes leave the activation to the output's range
            steps = layer.to_state.apply(features).clip(*type_bounds(layer.state)) + layer.state_zero_point
            past = self._remember(steps).astype(np.int64) - layer.state_zero_point
            sums = wrap32(self._by_unit(past * layer.time_weights.array))
            store_clamped(layer.to_output.apply(sums) + output.zero_point, type_bounds(output), output.array)

    def _remember(self, newest: Array) -> Array:
        """Drops each filter's oldest value and adds this one. Returns [batch, filters, memory]."""
        flat = self.parameters.state.array.reshape(-1)
        flat[:-1] = flat[1:]
        past = flat.reshape(*newest.shape, self.parameters.time_weights.shape[1])
        past[..., -1] = newest
        return past

    def _by_unit(self, weighted: Array) -> Array:
        (batch, filters, memory), rank, bias = weighted.shape, self.parameters.rank, self.parameters.bias
        sums = weighted.reshape(batch, filters // rank, rank * memory).sum(axis=-1)
        return np.asarray(sums + bias.array if bias else sums)


def _with_integer_scaling(node: Node, layer: SvdfParameters) -> SvdfParameters:
    data, state = layer.data, layer.state
    require_types(["int8"], "the matrix of feature weights", layer.feature_weights)
    require_types(["int16", "int8"], "the state or its weights", state, layer.time_weights)
    require_types(["int32"], "the bias", layer.bias)
    require_quantized(data, layer.feature_weights, layer.time_weights, state, node.output)
    return layer._replace(
        to_state=Multiplier.of(data.scale * layer.feature_weights.scale / state.scale),
        to_output=Multiplier.of(state.scale * layer.time_weights.scale / node.output.scale),
        # LiteRT has only the int16 state, and takes it to be symmetric.
        state_zero_point=state.zero_point if node.rounding == "micro" or state.type == "int8" else 0,
    )
