"""The LSTM ops, as a loop over time steps. Within a step, every view is [1, 1, rows, values]."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ...kernels import Node, Tensor
from ...kernels.arithmetic.fixed_point import Multiplier
from ...kernels.arithmetic.lstm import CELL, FORGET, INPUT, NORM_EPSILON, OUTPUT, Lstm
from ...kernels.arithmetic.quantization import Bounds
from ...kernels.arithmetic.sigmoids import ONE, logistic16, logistic_table, lstm_logistic, lstm_tanh, tanh16, tanh_table
from ...kernels.parameters.recurrent import IntegerLstmScaling, LstmLayer, LstmParameters, MicroLstmScaling
from ...schema import Array, Shape
from ..ir.expr import RANGES, Expr, call, clamp, load, parameter, sqrt
from ..ir.integers import quantized, rescale, rounding_shift
from ..ir.memory import View, constant
from .builder import Builder, along, broadcast, broadcast_scalar, looked_up
from .recurrent import activated, has_constant_weights, integer_product, real_product, real_weights, stacked
from .rules import rule
from .tracing import Traced, traced

_INT16 = RANGES["int16"]
_Scaling = TypeVar("_Scaling")


class Cell(Protocol):
    def input_sums(self, rows: View) -> View:
        """The inputs times their weights, for any number of time steps. The gates lie side by side."""

    def step(self, input_sums: View, hidden: View, cell: View) -> tuple[Expr, View]:
        """The new output, and the new cell state."""


def _clipped(x: Expr, limit: float) -> Expr:
    return clamp(x, -limit, limit) if limit > 0 else x


def _of_gate(lstm: Lstm, sums: View, position: int) -> Expr:
    return load(sums.sliced(3, position * lstm.cells, lstm.cells))


class RealCell(NamedTuple):
    """An LSTM cell with float or hybrid weights."""

    builder: Builder
    lstm: Lstm

    def input_sums(self, rows: View) -> View:
        gates = self.lstm.gates
        sums = self._product(rows, *(gate.input_weights for gate in gates))
        if gates[0].norm:
            return sums
        biases = along(stacked(self.builder, [gate.bias for gate in gates]), 3, sums.shape)
        return self.builder.compute(load(sums) + biases, sums.shape)

    def step(self, input_sums: View, hidden: View, cell: View) -> tuple[Expr, View]:
        builder, lstm = self
        recurrent = self._product(hidden, *(gate.recurrent_weights for gate in lstm.gates))
        sums = builder.compute(load(input_sums) + load(recurrent), input_sums.shape)
        forget = self._gate(FORGET, sums, cell)
        admit = self._gate(INPUT, sums, cell) if lstm.input_gate else 1.0 - forget
        mixed = forget * load(cell) + admit * self._gate(CELL, sums, cell)
        updated = builder.compute(_clipped(mixed, lstm.cell_clip), cell.shape)
        value = self._gate(OUTPUT, sums, updated) * activated(load(updated), lstm.activation)
        if lstm.projection_weights:
            value = load(self._product(builder.compute(value, cell.shape), lstm.projection_weights))
            if lstm.projection_bias:
                value += broadcast(builder.view(lstm.projection_bias), hidden.shape)
            value = _clipped(value, lstm.projection_clip)
        return value, updated

    def _product(self, rows: View, *weights: Tensor) -> View:
        return real_product(self.builder, rows, weights, self.lstm.asymmetric)

    def _gate(self, position: int, sums: View, cell: View) -> Expr:
        gate, total, shape = self.lstm.gates[position], _of_gate(self.lstm, sums, position), cell.shape
        if gate.peephole:
            total += along(real_weights(self.builder, gate.peephole), 3, shape) * load(cell)
        if gate.norm:
            total = self._standardized(total, shape) * along(self.builder.view(gate.norm), 3, shape)
            total += along(self.builder.view(gate.bias), 3, shape)
        return activated(total, self.lstm.activation) if position == CELL else call("logistic", total)

    def _standardized(self, x: Expr, shape: Shape) -> Expr:
        def mean(term: Expr) -> Expr:
            return broadcast(self.builder.reduce("add", term, shape, axes=[3]), shape) / parameter(shape[3], "float32")

        deviation = x - mean(x)
        return deviation * (1.0 / sqrt(mean(deviation * deviation) + NORM_EPSILON))


@dataclass(frozen=True)
class _Int8Cell(Generic[_Scaling]):
    """What the two cells with int8 inputs and weights share."""

    builder: Builder
    lstm: Lstm
    scaling: _Scaling
    input_zero_point: int

    def input_sums(self, rows: View) -> View:
        weights, biases = [gate.input_weights for gate in self.lstm.gates], [gate.bias for gate in self.lstm.gates]
        return integer_product(self.builder, rows, self.input_zero_point, weights, biases)

    def _recurrent_sums(self, hidden: View) -> View:
        weights = [gate.recurrent_weights for gate in self.lstm.gates]
        return integer_product(self.builder, hidden, self.lstm.output_state.zero_point, weights)


class IntegerCell(_Int8Cell[IntegerLstmScaling]):
    """LiteRT's cell, with neither peepholes nor normalization."""

    def step(self, input_sums: View, hidden: View, cell: View) -> tuple[Expr, View]:
        builder, scaling, lstm = self.builder, self.scaling, self.lstm
        recurrent = self._recurrent_sums(hidden)

        def gate(position: int) -> Expr:
            from_input = clamp(
                rescale(_of_gate(lstm, input_sums, position), _entry(scaling.from_input, position)), *_INT16
            )
            from_state = rescale(_of_gate(lstm, recurrent, position), _entry(scaling.from_state, position))
            total = clamp(from_input + clamp(from_state, -(2**16), 2**16), *_INT16)  # the inner one only stops a wrap
            return _on_curve(builder, total, cell.shape, tanh_bits=12 if position == CELL else None)

        forget = gate(FORGET)
        admit = gate(INPUT) if lstm.input_gate else ONE - forget
        mixed = rounding_shift(forget * load(cell), 15) + rounding_shift(admit * gate(CELL), 30 - scaling.cell_bits)
        updated = builder.compute(_clipped(clamp(mixed, *_INT16), scaling.cell_clip), cell.shape, "int16")
        squashed = _on_curve(builder, load(updated), cell.shape, tanh_bits=scaling.cell_bits)
        return self._output(rescale(gate(OUTPUT) * squashed, scaling.to_hidden), cell.shape), updated

    def _output(self, steps: Expr, shape: Shape) -> Expr:
        scaling, lstm, bounds = self.scaling, self.lstm, self.scaling.output_bounds
        if lstm.projection_weights is None or scaling.from_projection is None:
            return quantized(steps, scaling.hidden_zero_point, bounds)
        limits = (bound + scaling.hidden_zero_point for bound in bounds)
        hidden = self.builder.compute(clamp(steps, *limits), shape, "int16")
        biases = [lstm.projection_bias] if lstm.projection_bias else []
        sums = integer_product(self.builder, hidden, zero_point=0, weights=[lstm.projection_weights], biases=biases)
        projected = quantized(rescale(load(sums), scaling.from_projection), lstm.output_state.zero_point, bounds)
        return _clipped(projected, scaling.projection_clip)


class MicroCell(_Int8Cell[MicroLstmScaling]):
    """TensorFlow Lite Micro's cell. It has four gates and no extras."""

    def step(self, input_sums: View, hidden: View, cell: View) -> tuple[Expr, View]:
        builder, scaling, lstm = self.builder, self.scaling, self.lstm
        zero_point, recurrent = lstm.output_state.zero_point, self._recurrent_sums(hidden)

        def on_curve(curve: Callable[[Array], Array], x: Expr) -> Expr:
            return traced(curve, Traced(builder, x, cell.shape)).stored_as("int32")

        def gate(position: int) -> Expr:
            from_input, from_state = (
                clamp(rescale(_of_gate(lstm, sums, position), _entry(multipliers, position)), *_INT16)
                for sums, multipliers in ((input_sums, scaling.from_input), (recurrent, scaling.from_state))
            )
            return on_curve(tanh16 if position == CELL else logistic16, clamp(from_input + from_state, *_INT16))

        kept = rescale(gate(FORGET) * load(cell), scaling.to_kept)
        added = clamp(rescale(gate(INPUT) * gate(CELL), scaling.to_added), *_INT16)
        updated = builder.compute(_clipped(clamp(kept + added, *_INT16), scaling.cell_clip), cell.shape, "int16")
        squashed = on_curve(lambda x: tanh16(x, *scaling.cell_scaling), load(updated))
        return quantized(rescale(gate(OUTPUT) * squashed, scaling.to_hidden), zero_point, Bounds(-128, 127)), updated


def _entry(multipliers: Multiplier, position: int) -> Multiplier:
    return Multiplier(multipliers.mantissa[position], multipliers.exponent[position])


@cache
def _curve(tanh_bits: int | None) -> View:
    """It has an entry for each int16, indexed by bit pattern."""
    return constant((logistic_table() if tanh_bits is None else tanh_table(tanh_bits)).astype(np.int16))


def _on_curve(builder: Builder, x: Expr, shape: Shape, tanh_bits: int | None) -> Expr:
    """The tanh of an int16 with this many fraction bits, or with None its logistic function."""
    if not builder.saves_memory:
        return looked_up(_curve(tanh_bits), x & 0xFFFF, shape)
    curve = lstm_logistic if tanh_bits is None else partial(lstm_tanh, fraction_bits=tanh_bits)
    return traced(curve, Traced(builder, x, shape)).stored_as("int16")  # a table would take 128 KiB


def _has_formulas(layer: LstmLayer) -> bool:
    lstm, scaling = layer
    if isinstance(scaling, MicroLstmScaling):  # its sums do not wrap, so they must fit the 32 bits of a formula
        depth = max(lstm.forget_gate.input_weights.shape[-1], lstm.outputs)
        bias = max(int(np.abs(gate.bias.array.astype(np.int64)).max()) for gate in lstm.gates)
        return lstm.output_state.type == "int8" and bias + depth * 255 * 128 < 2**31
    if scaling:
        return lstm.output_state.type == "int8" and abs(scaling.hidden_zero_point) <= 128
    matrices = (matrix for gate in lstm.gates for matrix in (gate.input_weights, gate.recurrent_weights))
    return len({(matrix.type, matrix.rank) for matrix in matrices}) == 1 and lstm.activation != "SIGN_BIT"


def _accepts(node: Node, parameters: LstmParameters) -> bool:
    layers = [layer for layer in (parameters.forward, parameters.backward) if layer]
    states = [state for layer in layers for state in (layer.lstm.output_state, layer.lstm.cell_state)]
    return has_constant_weights(node, *states) and all(map(_has_formulas, layers))


def _by_time(view: View, time_major: bool) -> View:
    """As [1, time, batch, depth]."""
    if len(view.shape) == 2:
        return view.with_axis(0).with_axis(0)
    return view.with_axis(0).transposed((0, 1, 2, 3) if time_major else (0, 2, 1, 3))


def _run_layer(builder: Builder, data: Tensor, layer: LstmLayer, out: View, is_backward: bool = False) -> None:
    lstm, scaling = layer
    arithmetic: Cell = RealCell(builder, lstm)
    if isinstance(scaling, MicroLstmScaling):
        arithmetic = MicroCell(builder, lstm, scaling, data.zero_point)
    elif scaling:
        arithmetic = IntegerCell(builder, lstm, scaling, data.zero_point)
    *leading, depth = data.shape
    rows = builder.view(data)
    if not builder.saves_memory:  # one product for all the time steps is faster, but all of its sums must be kept
        sums = arithmetic.input_sums(builder.reshaped(rows, (1, 1, math.prod(leading), depth)))
        rows = builder.reshaped(sums, (*leading, sums.shape[3]))
    rows, out = _by_time(rows, lstm.time_major), _by_time(out, lstm.time_major)
    _, steps, batch, _ = out.shape
    if is_backward:
        rows, out = (view.sliced(1, steps - 1, steps, -1) for view in (rows, out))
    states = [
        builder.reshaped(builder.variable(tensor), (1, 1, batch, tensor.size // batch))
        for tensor in (lstm.output_state, lstm.cell_state)
    ]
    hidden, cell = map(builder.copy, states)
    with builder.counted_loop(steps) as step:
        first = rows.sliced(1, 0, 1)
        offset = broadcast_scalar(step, first.shape) * parameter(rows.strides[1])
        own = builder.compute(load(first, offset), first.shape, rows.type)
        value, updated = arithmetic.step(arithmetic.input_sums(own) if builder.saves_memory else own, hidden, cell)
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
