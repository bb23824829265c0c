"""LSTM, UNIDIRECTIONAL_SEQUENCE_LSTM and BIDIRECTIONAL_SEQUENCE_LSTM: which input is what, and which cell runs."""

from typing import NamedTuple

from ..arithmetic.lstm import FloatLstmCell, Gate, Lstm, LstmCell
from ..arithmetic.lstm_basic import BasicLstmCell
from ..arithmetic.lstm_integer import IntegerLstmCell, MicroLstmCell, is_plain
from ..arithmetic.lstm_narrow import NarrowLstmCell
from ..arithmetic.quantization import Bounds
from ..arithmetic.recurrent import Cell
from ..bases.recurrent import Bidirectional, Recurrent
from ..checks import require, require_type
from ..node import Node
from ..parameters import DescribedKernel
from ..parameters.recurrent import IntegerLstmScaling, LstmLayer, LstmParameters, MicroLstmScaling
from ..registry import builtin


class _Slots(NamedTuple):
    """Where each group of a layer's tensors starts among the node's inputs.

    The weights are four for the input, four recurrent, three peepholes, four biases, and the projection with its
    bias. Within a group the gates come as input, forget, cell, output; the cell gate has no peephole.
    """

    weights: int
    states: int
    norms: int | None = None
    aux_weights: int | None = None


_ONE_WAY = _Slots(1, 18, norms=20)
_FORWARD, _BACKWARD = _Slots(1, 35, aux_weights=40), _Slots(18, 37, aux_weights=44)
_AUX_INPUT = 39
_PEEPHOLES = (8, 9, None, 10)


def _gate(node: Node, slots: _Slots, position: int) -> Gate:
    first, peephole = slots.weights + position, _PEEPHOLES[position]
    return Gate(
        input_weights=node.input(first),
        recurrent_weights=node.input(first + 4),
        bias=node.input(first + 11),
        peephole=node.optional(slots.weights + peephole) if peephole else None,
        norm=node.optional(slots.norms + position) if slots.norms else None,
        aux_weights=node.optional(slots.aux_weights + position) if slots.aux_weights else None,
    )


def _layer(node: Node, slots: _Slots, time_major: bool) -> Lstm:
    has_input_gate = node.optional(slots.weights) is not None
    require(has_input_gate or not node.optional(slots.weights + 4), "the input gate has only recurrent weights")
    return Lstm(
        input_gate=_gate(node, slots, 0) if has_input_gate else None,
        forget_gate=_gate(node, slots, 1),
        cell_gate=_gate(node, slots, 2),
        output_gate=_gate(node, slots, 3),
        projection_weights=node.optional(slots.weights + 15),
        projection_bias=node.optional(slots.weights + 16),
        output_state=node.input(slots.states),
        cell_state=node.input(slots.states + 1),
        cell_clip=node.options.cell_clip,
        projection_clip=node.options.proj_clip,
        activation=node.options.fused_activation_function,
        time_major=time_major,
        asymmetric=node.options.asymmetric_quantize_inputs,
    )


def _cell(node: Node, lstm: Lstm) -> LstmCell:
    data, count = node.input(0), len(node.intermediates)
    require_type(data, ("float32", "int8", "int16"))
    if data.type == "float32":
        return FloatLstmCell(lstm)
    if data.type == "int16" or (node.rounding == "micro" and is_plain(lstm)):
        return MicroLstmCell(lstm, data)
    require(count in (5, 12), f"it has {count} intermediate tensors, and an int8 LSTM should have 5 or 12")
    return (IntegerLstmCell if count == 5 else NarrowLstmCell)(lstm, data, node.intermediates, node.output)


def _described_layer(cell: Cell) -> LstmLayer | None:
    if isinstance(cell, FloatLstmCell):
        return LstmLayer(cell.lstm, None)
    if isinstance(cell, MicroLstmCell) and cell.output_range == (-128, 127):
        multipliers = cell.from_input, cell.from_state, cell.to_kept, cell.to_added
        return LstmLayer(cell.lstm, MicroLstmScaling(*multipliers, cell.cell_clip, cell.cell_scaling, cell.to_hidden))
    if not isinstance(cell, IntegerLstmCell) or any(gate.peephole or gate.norm for gate in cell.gates):
        return None
    scaling = IntegerLstmScaling(
        from_input=cell.from_input,
        from_state=cell.from_state,
        cell_bits=cell.cell_bits,
        cell_clip=cell.cell_clip,
        to_hidden=cell.to_hidden,
        hidden_zero_point=cell.hidden_zero_point,
        from_projection=cell.from_projection if cell.lstm.projection_weights else None,
        projection_clip=cell.projection_clip,
        output_bounds=Bounds(*cell.output_range),
    )
    return LstmLayer(cell.lstm, scaling)


class _OneWayLstm(Recurrent, DescribedKernel):
    def prepare_layer(self, node: Node, rank: int) -> None:
        require(len(node.slots) in (20, 24), f"it has {len(node.slots)} inputs, and should have 20 or 24")
        data = node.input(0)
        self.lstm = _layer(node, _ONE_WAY, self.time_major)
        self.lstm.check(self.batch_of(data, rank), data.shape[-1], None)
        self.declare(node.output, data, self.lstm.outputs)
        self.cell = _cell(node, self.lstm)

    def describe(self, node: Node) -> LstmParameters | None:
        layer = _described_layer(self.cell)
        return LstmParameters(layer) if layer else None


@builtin("LSTM")
class LstmStep(_OneWayLstm):
    """Takes one step of an LSTM layer, whose state carries over to the next invoke."""

    def prepare(self, node: Node) -> None:
        is_basic = node.options.kernel_type == "BASIC"
        self.basic = BasicLstmCell(node.expect_inputs(5), node.expect_outputs(4)) if is_basic else None
        if not is_basic:
            self.prepare_layer(node, rank=2)

    def eval(self, node: Node) -> None:
        if self.basic:
            self.basic.step()
        else:
            super().eval(node)

    def describe(self, node: Node) -> LstmParameters | None:
        return None if self.basic else super().describe(node)


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM")
class SequenceLstm(_OneWayLstm):
    """Runs an LSTM layer over a sequence. Its state carries over to the next invoke."""

    def prepare(self, node: Node) -> None:
        self.time_major = node.options.time_major
        self.prepare_layer(node, rank=3)


@builtin("BIDIRECTIONAL_SEQUENCE_LSTM")
class BidirectionalLstm(Bidirectional, DescribedKernel):
    """Runs one LSTM layer forward over a sequence, and another backward."""

    def prepare(self, node: Node) -> None:
        require(len(node.slots) == 48, f"it has {len(node.slots)} inputs, and should have 48")
        require_type(node.input(0), ["float32"])
        forward, backward = (_layer(node, slots, node.options.time_major) for slots in (_FORWARD, _BACKWARD))
        batch = self.route(node, node.optional(_AUX_INPUT), forward.forget_gate.aux_weights is not None)
        for lstm, data in ((forward, node.input(0)), (backward, self.backward_input)):
            lstm.check(batch, data.shape[-1], self.aux.shape[-1] if self.aux else None)
        self.connect(node, (FloatLstmCell(forward), FloatLstmCell(backward)), (forward.outputs, backward.outputs))

    def describe(self, node: Node) -> LstmParameters | None:
        forward, backward = _described_layer(self.cell), _described_layer(self.backward_cell)
        has_one_input = self.aux is None and self.backward_input is node.input(0)
        return LstmParameters(forward, backward) if has_one_input and forward and backward else None
