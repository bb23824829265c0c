"""The LSTM ops, as a loop over time."""

import math

from ...kernels import Node, Tensor
from ...kernels.parameters.recurrent import LstmLayer, LstmParameters
from ..ir.expr import load, parameter
from ..ir.memory import View
from .builder import Builder
from .gates import has_constant_weights
from .loads import everywhere
from .lstm_cells import Cell, IntegerCell, RealCell
from .rules import rule


def _has_formulas(layer: LstmLayer) -> bool:
    lstm, scaling = layer
    if scaling:
        return lstm.output_state.type == "int8" and abs(scaling.hidden_zero_point) <= 128
    matrices = (matrix for gate in lstm.gates for matrix in (gate.input_weights, gate.recurrent_weights))
    return len({(matrix.type, matrix.rank) for matrix in matrices}) == 1 and lstm.activation != "SIGN_BIT"


def _accepts(node: Node, parameters: LstmParameters) -> bool:
    layers = [layer for layer in (parameters.forward, parameters.backward) if layer]
    states = [state for layer in layers for state in (layer.lstm.output_state, layer.lstm.cell_state)]
    return all(map(_has_formulas, layers)) and has_constant_weights(node, *states)


def _by_time(view: View, time_major: bool) -> View:
    """As [1, time, batch, depth]."""
    if len(view.shape) == 2:
        return view.with_axis(0).with_axis(0)
    return view.with_axis(0).transposed((0, 1, 2, 3) if time_major else (0, 2, 1, 3))


def _run_layer(builder: Builder, data: Tensor, layer: LstmLayer, out: View, is_backward: bool = False) -> None:
    lstm, scaling = layer
    arithmetic: Cell = IntegerCell(builder, lstm, scaling, data.zero_point) if scaling else RealCell(builder, lstm)
    *leading, depth = data.shape
    sums = arithmetic.input_sums(builder.reshaped(builder.view(data), (1, 1, math.prod(leading), depth)))
    sums = builder.reshaped(sums, (*leading, sums.shape[3]))
    sums, out = _by_time(sums, lstm.time_major), _by_time(out, lstm.time_major)
    _, steps, batch, _ = out.shape
    if is_backward:
        sums, out = (view.sliced(1, steps - 1, steps, -1) for view in (sums, out))
    states = [
        builder.reshaped(builder.variable(tensor), (1, 1, batch, tensor.size // batch))
        for tensor in (lstm.output_state, lstm.cell_state)
    ]
    hidden, cell = map(builder.copy, states)
    with builder.counted_loop(steps) as step:
        first_sums = sums.sliced(1, 0, 1)
        offset = everywhere(step, first_sums.shape) * parameter(sums.strides[1])
        own_sums = builder.compute(load(first_sums, offset), first_sums.shape)
        value, updated = arithmetic.step(own_sums, hidden, cell)
        builder.write(hidden, load(builder.compute(value, hidden.shape, hidden.type)))
        builder.write(cell, load(updated))
        builder.update(out.sliced(1, 0, 1), step * parameter(out.strides[1]), load(hidden))
    for state, last in zip(states, (hidden, cell), strict=True):
        builder.write(state, load(last))


@rule(LstmParameters, _accepts)
def _lower_lstm(builder: Builder, node: Node, parameters: LstmParameters) -> None:
    (forward, backward), data = parameters, node.input(0)
    if backward is None:
        return _run_layer(builder, data, forward, builder.destination(node.output))
    first, last = (builder.destination(node.outputs[position]) for position in (0, -1))
    _run_layer(builder, data, forward, first.sliced(2, 0, forward.lstm.outputs))
    depth = backward.lstm.outputs
    _run_layer(builder, data, backward, last.sliced(2, last.shape[2] - depth, depth), is_backward=True)
