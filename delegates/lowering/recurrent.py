"""The LSTM ops, unrolled over time."""

import math

from ...kernels import Node
from ...kernels.parameters.recurrent import LstmLayer, LstmParameters
from ..ir.expr import load
from ..ir.memory import View
from .builder import Builder
from .lstm_cells import Cell, IntegerCell, RealCell
from .products import has_constant_weights
from .rules import rule

_MOST_STEPS = 1024


def _has_formulas(layer: LstmLayer) -> bool:
    lstm, scaling = layer
    if scaling:
        return lstm.output_state.type == "int8" and abs(scaling.hidden_zero_point) <= 128
    matrices = (matrix for gate in lstm.gates for matrix in (gate.input_weights, gate.recurrent_weights))
    return len({(matrix.type, matrix.rank) for matrix in matrices}) == 1 and lstm.activation != "SIGN_BIT"


def _accepts(node: Node, parameters: LstmParameters) -> bool:
    data, layers = node.input(0), [layer for layer in (parameters.forward, parameters.backward) if layer]
    states = [state for layer in layers for state in (layer.lstm.output_state, layer.lstm.cell_state)]
    is_short = data.rank == 2 or data.shape[0 if parameters.forward.lstm.time_major else 1] <= _MOST_STEPS
    return all(map(_has_formulas, layers)) and is_short and has_constant_weights(node, *states)


def _by_time(view: View, time_major: bool) -> View:
    """As [1, time, batch, depth]."""
    if len(view.shape) == 2:
        return view.with_axis(0).with_axis(0)
    return view.with_axis(0).transposed((0, 1, 2, 3) if time_major else (0, 2, 1, 3))


def _unroll(builder: Builder, layer: LstmLayer, out: View, is_backward: bool = False) -> None:
    (lstm, scaling), data = layer, builder.node.input(0)
    arithmetic: Cell = IntegerCell(builder, lstm, scaling, data.zero_point) if scaling else RealCell(builder, lstm)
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


@rule(LstmParameters, _accepts, updates_variables=True)
def _lower_lstm(builder: Builder, node: Node, parameters: LstmParameters) -> None:
    forward, backward = parameters
    if backward is None:
        return _unroll(builder, forward, builder.destination(node.output))
    first, last = (builder.destination(node.outputs[position]) for position in (0, -1))
    _unroll(builder, forward, first.sliced(2, 0, forward.lstm.outputs))
    depth = backward.lstm.outputs
    _unroll(builder, backward, last.sliced(2, last.shape[2] - depth, depth), is_backward=True)
