"""RNN, UNIDIRECTIONAL_SEQUENCE_RNN and BIDIRECTIONAL_SEQUENCE_RNN."""

from ...schema import Array
from ..arithmetic.recurrent import (
    activate,
    over_time,
    real_product,
    require_real_weights,
    require_shape,
    require_state,
    require_types,
)
from ..bases.recurrent import Bidirectional, Recurrent
from ..checks import require, require_rank
from ..node import Node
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
