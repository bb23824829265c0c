"""The LSTM cell on floats, with float or hybrid weights."""

import numpy as np

from ...schema import Array
from .lstm import CELL, Lstm, LstmCell, clipped
from .recurrent import (
    Product,
    activate,
    logistic,
    over_time,
    real_product,
    real_values,
    require_real_weights,
    require_types,
)

NORM_EPSILON = 1e-8


class FloatLstmCell(LstmCell):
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
