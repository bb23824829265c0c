"""The LSTM ops, unrolled over time."""

import math

from ...kernels import Node
from ...kernels.arithmetic.lstm import LstmCell
from ...kernels.arithmetic.lstm_float import FloatLstmCell
from ...kernels.arithmetic.lstm_integer import IntegerLstmCell
from ...kernels.ops.lstm import BidirectionalLstm, LstmStep, SequenceLstm
from ...kernels.sequences import Recurrent
from ..ir.expr import load
from ..ir.memory import View
from .builder import Builder
from .lstm_cells import Cell, IntegerCell, RealCell
from .products import has_constant_weights
from .rules import rule

_MOST_STEPS = 1024


def _has_formulas(cell: LstmCell) -> bool:
    lstm, gates = cell.lstm, cell.gates
    if isinstance(cell, IntegerLstmCell):
        is_plain = not any(gate.peephole or gate.norm for gate in gates)
        return is_plain and lstm.output_state.type == "int8" and abs(cell.hidden_zero_point) <= 128
    kinds = {(matrix.type, matrix.rank) for gate in gates for matrix in (gate.input_weights, gate.recurrent_weights)}
    return isinstance(cell, FloatLstmCell) and len(kinds) == 1 and lstm.activation != "SIGN_BIT"


def _accepts(node: Node, kernel: Recurrent, *cells: object) -> bool:
    data, layers = node.input(0), [cell for cell in cells if isinstance(cell, LstmCell) and _has_formulas(cell)]
    states = [state for layer in layers for state in (layer.lstm.output_state, layer.lstm.cell_state)]
    is_short = data.rank == 2 or data.shape[0 if kernel.time_major else 1] <= _MOST_STEPS
    return len(layers) == len(cells) and is_short and has_constant_weights(node, *states)


def _by_time(view: View, time_major: bool) -> View:
    """As [1, time, batch, depth]."""
    if len(view.shape) == 2:
        return view.with_axis(0).with_axis(0)
    return view.with_axis(0).transposed((0, 1, 2, 3) if time_major else (0, 2, 1, 3))


def _unroll(builder: Builder, layer: object, out: View, is_backward: bool = False) -> None:
    assert isinstance(layer, LstmCell)
    lstm, data = layer.lstm, builder.node.input(0)
    arithmetic: Cell = (
        IntegerCell(builder, layer, data.zero_point) if isinstance(layer, IntegerLstmCell) else RealCell(builder, lstm)
    )
    *leading, depth = data.shape
    fed = arithmetic.feed(builder.reshaped(builder.view(data), (1, 1, math.prod(leading), depth)))
    fed = builder.reshaped(fed, (*leading, fed.shape[3]))
    fed, out = _by_time(fed, lstm.time_major), _by_time(out, lstm.time_major)
    _, steps, batch, _ = out.shape
    states = [
        builder.reshaped(builder.view(t), (1, 1, batch, t.size // batch)) for t in (lstm.output_state, lstm.cell_state)
    ]
    hidden, cell = states
    for step in range(steps)[:: -1 if is_backward else 1]:
        value, cell = arithmetic.step(fed.sliced(1, step, 1), hidden, cell)
        builder.write(hidden := out.sliced(1, step, 1), value)
    for state, last in zip(states, (hidden, cell), strict=True):
        builder.write(state, load(last))


def _lower_one_way(builder: Builder, node: Node, kernel: Recurrent) -> None:
    _unroll(builder, kernel.cell, builder.destination(node.output))


def _accepts_step(node: Node, kernel: LstmStep) -> bool:
    return not kernel.basic and _accepts(node, kernel, kernel.cell)


rule(LstmStep, _accepts_step, updates_variables=True)(_lower_one_way)
rule(SequenceLstm, lambda node, kernel: _accepts(node, kernel, kernel.cell), updates_variables=True)(_lower_one_way)


def _accepts_both_ways(node: Node, kernel: BidirectionalLstm) -> bool:
    has_one_input = kernel.aux is None and kernel.backward_input is node.input(0)
    return has_one_input and _accepts(node, kernel, kernel.cell, kernel.backward_cell)


@rule(BidirectionalLstm, _accepts_both_ways, updates_variables=True)
def _(builder: Builder, node: Node, kernel: BidirectionalLstm) -> None:
    first, last = (builder.destination(node.outputs[position]) for position in (0, -1))
    forward, backward = kernel.depths
    _unroll(builder, kernel.cell, first.sliced(2, 0, forward))
    _unroll(builder, kernel.backward_cell, last.sliced(2, last.shape[2] - backward, backward), is_backward=True)
