"""The float UNIDIRECTIONAL_SEQUENCE_LSTM, unrolled over time."""

import math
from collections.abc import Sequence

import numpy as np

from ...kernels import Node, Tensor
from ...kernels.arithmetic.activation import real_bounds
from ...kernels.arithmetic.lstm import CELL, FORGET, INPUT, OUTPUT, Lstm
from ...kernels.ops.lstm import SequenceLstm
from ..ir.expr import Expr, call, clamp, load, result
from ..ir.memory import View, temporary
from ..ir.operations import Convolve, Filter
from .builder import Builder, spread
from .rules import rule
from .weighted import pointwise

_MOST_STEPS = 1024


def _accepts(node: Node, kernel: SequenceLstm) -> bool:
    lstm, data = kernel.lstm, node.input(0)
    constants = [tensor for tensor in node.inputs if tensor not in (data, lstm.output_state, lstm.cell_state)]
    return (
        all(tensor.type == "float32" for tensor in node.inputs)
        and all(tensor.is_constant for tensor in constants)
        and len({data, lstm.output_state, lstm.cell_state}) == 3
        and all(gate.norm is None and gate.recurrent_weights.rank == 2 for gate in lstm.gates)
        and lstm.activation != "SIGN_BIT"
        and data.shape[0 if lstm.time_major else 1] <= _MOST_STEPS
    )


def _filter(builder: Builder, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> Filter:
    """The matrices of several gates, as one."""

    def stack() -> Filter:
        bias = np.concatenate([tensor.array for tensor in biases]) if biases else None
        return Filter(np.concatenate([tensor.array for tensor in weights])[:, None, None], bias)

    return builder.memo.get((builder.node, *weights, *biases), [*weights, *biases], stack)


def _multiply(builder: Builder, rows: View, filter: Filter, formula: Expr) -> View:
    out = temporary("float32", (*rows.shape[:3], len(filter.weights)))
    builder.operations.append(Convolve(builder.node, out, formula, rows, pointwise(out), filter))
    return out


def _activated(x: Expr, activation: str) -> Expr:
    return call("tanh", x) if activation == "TANH" else clamp(x, *real_bounds(activation))


def _clipped(x: Expr, limit: float) -> Expr:
    return clamp(x, -limit, limit) if limit > 0 else x


def _step(builder: Builder, lstm: Lstm, sums: View, cell: View) -> tuple[Expr, View]:
    """The output before its projection, and the new cell state."""

    def gate(position: int, state: View) -> Expr:
        total, peephole = load(sums.sliced(3, position * lstm.cells, lstm.cells)), lstm.gates[position].peephole
        if peephole:
            total += spread(builder.view(peephole), state.shape) * load(state)
        return _activated(total, lstm.activation) if position == CELL else call("logistic", total)

    forget = gate(FORGET, cell)
    admit = gate(INPUT, cell) if lstm.input_gate else 1.0 - forget
    updated = builder.compute(_clipped(forget * load(cell) + admit * gate(CELL, cell), lstm.cell_clip), cell.shape)
    return gate(OUTPUT, updated) * _activated(load(updated), lstm.activation), updated


@rule(SequenceLstm, _accepts, updates_variables=True)
def _(builder: Builder, node: Node, kernel: SequenceLstm) -> None:
    lstm, data, gates = kernel.lstm, builder.view(node.input(0)), kernel.lstm.gates
    time_first = (0, 1, 2, 3) if lstm.time_major else (0, 2, 1, 3)
    feed = _filter(builder, [gate.input_weights for gate in gates], [gate.bias for gate in gates])
    recur = _filter(builder, [gate.recurrent_weights for gate in gates], [])
    rows = builder.reshaped(data, (1, 1, math.prod(data.shape[:2]), data.shape[2]))
    fed = builder.reshaped(_multiply(builder, rows, feed, result("float32")), (1, *data.shape[:2], len(feed.weights)))
    fed, outputs = fed.transposed(time_first), builder.destination(node.output).with_axis(0).transposed(time_first)
    _, steps, batch, _ = outputs.shape
    states = [
        builder.reshaped(builder.view(t), (1, 1, batch, t.size // batch)) for t in (lstm.output_state, lstm.cell_state)
    ]
    hidden, cell = states
    for step in range(steps):
        sums = _multiply(builder, hidden, recur, result("float32") + load(fed.sliced(1, step, 1)))
        value, cell = _step(builder, lstm, sums, cell)
        if lstm.projection_weights:
            project = _filter(
                builder, [lstm.projection_weights], [lstm.projection_bias] if lstm.projection_bias else []
            )
            clipped = _clipped(result("float32"), lstm.projection_clip)
            value = load(_multiply(builder, builder.compute(value, cell.shape), project, clipped))
        builder.write(hidden := outputs.sliced(1, step, 1), value)
    for state, last in zip(states, (hidden, cell), strict=True):
        builder.write(state, load(last))
