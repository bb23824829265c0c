"""An LSTM layer's tensors, the order of its steps, and its cell for float inputs."""

from collections.abc import Sequence

import numpy as np

from ...schema import Array
from ...system.records import record
from ..checks import require, require_rank
from ..tensor import Tensor
from .recurrent import (
    Product,
    activate,
    logistic,
    over_time,
    real_product,
    real_values,
    require_real_weights,
    require_shape,
    require_state,
    require_types,
)

FORGET, CELL, OUTPUT, INPUT = range(4)
"""Positions in `Lstm.gates`. The input gate comes last, because it may be absent."""

NORM_EPSILON = 1e-8


@record
class Gate:
    """activation(norm(input_weights @ x + aux_weights @ aux + recurrent_weights @ h + peephole * c) + bias)"""

    input_weights: Tensor  # [cells, inputs]
    recurrent_weights: Tensor  # [cells, outputs], or [cells] for a diagonal matrix
    bias: Tensor  # [cells], as are the next two
    peephole: Tensor | None
    norm: Tensor | None  # the coefficients of layer normalization
    aux_weights: Tensor | None = None  # [cells, aux inputs]


@record
class Lstm:
    """c = clip(forget * c + input * cell); h = clip(projection(output * activation(c))).

    The cell gate uses `activation` and the others the logistic. The output gate's peephole sees the new c.
    """

    input_gate: Gate | None  # without it, input = 1 - forget
    forget_gate: Gate
    cell_gate: Gate
    output_gate: Gate
    projection_weights: Tensor | None  # [outputs, cells]
    projection_bias: Tensor | None
    output_state: Tensor  # h: batch * outputs values
    cell_state: Tensor  # c: batch * cells values
    cell_clip: float  # 0 for none
    projection_clip: float  # likewise; it applies only with a projection
    activation: str
    time_major: bool
    asymmetric: bool  # how a hybrid layer quantizes its inputs

    @property
    def gates(self) -> list[Gate]:
        return list(filter(None, (self.forget_gate, self.cell_gate, self.output_gate, self.input_gate)))

    @property
    def cells(self) -> int:
        return self.output_gate.input_weights.shape[0]

    @property
    def outputs(self) -> int:
        return self.projection_weights.shape[0] if self.projection_weights else self.cells

    def check(self, batch: int, depth: int, aux_depth: int | None) -> None:
        """Requires every shape to fit inputs of this size."""
        for matrix in filter(None, (self.output_gate.input_weights, self.projection_weights)):
            require_rank(matrix, 2, "a weight matrix")
        cells, outputs = self.cells, self.outputs
        for gate in self.gates:
            require_shape(gate.input_weights, (cells, depth), "a gate's input weights")
            is_diagonal = gate.recurrent_weights.rank == 1 and cells == outputs
            require_shape(gate.recurrent_weights, (cells,) if is_diagonal else (cells, outputs), "recurrent weights")
            require((gate.aux_weights is None) == (aux_depth is None), "every gate needs auxiliary weights, or none")
            require_shape(gate.aux_weights, (cells, aux_depth or 0), "a gate's auxiliary weights")
            for vector in (gate.bias, gate.peephole, gate.norm):
                require_shape(vector, (cells,), "a gate's bias, peephole and normalization")
        require(len({gate.norm is None for gate in self.gates}) == 1, "every gate needs normalization, or none")
        require_shape(self.projection_weights, (outputs, cells), "the projection")
        require_shape(self.projection_bias, (outputs,), "the projection's bias")
        require(self.projection_weights or not self.projection_bias, "it has a projection bias and no projection")
        require_state(self.output_state, batch, outputs, "the output state")
        require_state(self.cell_state, batch, cells, "the cell state")
        require(self.cell_clip >= 0 and self.projection_clip >= 0, "its clip values cannot be negative")


class LstmCell:
    """Runs an LSTM's steps in order. Each subclass supplies the arithmetic of the steps."""

    def __init__(self, lstm: Lstm) -> None:
        self.lstm = lstm
        self.gates: Sequence[Gate] = lstm.gates

    def run(self, inputs: Array, aux: Array | None, out: Array) -> None:
        lstm, batch = self.lstm, inputs.shape[1]
        hidden = lstm.output_state.array.reshape(batch, lstm.outputs)
        cell = lstm.cell_state.array.reshape(batch, lstm.cells)
        recurrent, project = self.read_weights()
        for step, from_input in enumerate(self.feed(inputs, aux)):
            sums = self.combine(from_input, recurrent(hidden))
            admit = self.gate(INPUT, sums[INPUT], cell) if lstm.input_gate else None
            forget, candidate = self.gate(FORGET, sums[FORGET], cell), self.gate(CELL, sums[CELL], cell)
            cell[...] = self.update(cell, forget, admit, candidate)
            out[step] = hidden[...] = self.emit(cell, self.gate(OUTPUT, sums[OUTPUT], cell), project)

    def read_weights(self) -> tuple[Product, Product | None]:
        """The recurrent product, and the projection's."""
        raise NotImplementedError

    def feed(self, inputs: Array, aux: Array | None) -> Array:
        """What the inputs give to the gates' sums, as [time, gates, batch, cells]."""
        raise NotImplementedError

    def combine(self, from_input: Array, recurrent: Array) -> Array:
        """The gates' sums for one step."""
        raise NotImplementedError

    def gate(self, position: int, sums: Array, cell: Array) -> Array:
        """A gate's value: its peephole, normalization and activation."""
        raise NotImplementedError

    def update(self, cell: Array, forget: Array, admit: Array | None, candidate: Array) -> Array:
        """The new cell state."""
        raise NotImplementedError

    def emit(self, cell: Array, output_gate: Array, project: Product | None) -> Array:
        """The new output state."""
        raise NotImplementedError


def clipped(values: Array, limit: float) -> Array:
    return values.clip(-limit, limit) if limit > 0 else values


class FloatLstmCell(LstmCell):
    """The cell on floats, with float or hybrid weights."""

    def __init__(self, lstm: Lstm) -> None:
        super().__init__(lstm)
        for gate in self.gates:
            require_real_weights(gate.input_weights, gate.recurrent_weights, gate.aux_weights, gate.peephole)
            diagonal = gate.recurrent_weights if gate.recurrent_weights.rank == 1 else None
            require_types(["float32"], "a bias, normalization or diagonal", gate.bias, gate.norm, diagonal)
        require_real_weights(lstm.projection_weights)
        require_types(["float32"], "a state or bias", lstm.output_state, lstm.cell_state, lstm.projection_bias)
        self._input = real_product([gate.input_weights for gate in self.gates], lstm.asymmetric)
        self._aux = real_product([gate.aux_weights for gate in self.gates if gate.aux_weights], lstm.asymmetric)
        self._recurrent = real_product([gate.recurrent_weights for gate in self.gates], lstm.asymmetric)
        self._projection = real_product([lstm.projection_weights], lstm.asymmetric) if lstm.projection_weights else None

    def read_weights(self) -> tuple[Product, Product | None]:
        return self._recurrent(), self._projection() if self._projection else None

    def feed(self, inputs: Array, aux: Array | None) -> Array:
        sums = over_time(self._input(), inputs)
        if not self.lstm.forget_gate.norm:
            sums += np.stack([gate.bias.array for gate in self.gates])[:, None]
        return sums if aux is None else sums + over_time(self._aux(), aux)

    def combine(self, from_input: Array, recurrent: Array) -> Array:
        return np.asarray(from_input + recurrent)

    def gate(self, position: int, sums: Array, cell: Array) -> Array:
        gate = self.gates[position]
        if gate.peephole:
            sums = sums + real_values(gate.peephole) * cell
        if gate.norm and sums.size:
            centered = sums - sums.mean(axis=-1, keepdims=True)
            variance = np.square(centered).mean(axis=-1, keepdims=True)
            sums = centered * (1 / np.sqrt(variance + NORM_EPSILON)) * gate.norm.array + gate.bias.array
        return activate(sums, self.lstm.activation) if position == CELL else logistic(sums)

    def update(self, cell: Array, forget: Array, admit: Array | None, candidate: Array) -> Array:
        return clipped(forget * cell + (1 - forget if admit is None else admit) * candidate, self.lstm.cell_clip)

    def emit(self, cell: Array, output_gate: Array, project: Product | None) -> Array:
        hidden: Array = output_gate * activate(cell, self.lstm.activation)
        if project is None:
            return hidden
        bias = self.lstm.projection_bias
        return clipped(project(hidden)[0] + (bias.array if bias else 0), self.lstm.projection_clip)
