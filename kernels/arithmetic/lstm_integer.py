"""The integer LSTM cells of LiteRT and TensorFlow Lite Micro, with int8 weights and 16-bit gates and cell state."""

import math
from collections.abc import Sequence

import numpy as np

from ...schema import Array
from ..checks import require, require_quantized
from ..tensor import Tensor
from .fixed_point import Multiplier, rounding_shift, wrap32
from .lstm import CELL, Lstm, LstmCell, clipped
from .quantization import integer_range
from .recurrent import Product, integer_product, over_time, require_types
from .sigmoids import ONE, Q12_MULTIPLIER, logistic16, logistic_table, saturate16, tanh16, tanh_table
from .transcendental import inverse_sqrt

GATE_SCALE = 2.0**-12
"""The scale of a gate's sum when it reaches the activation function."""

INTERMEDIATE_ORDER = (1, 2, 3, 0)
"""A node lists its gates as input, forget, cell, output. These are the positions of `Lstm.gates` in that list."""


def ratio(first: float, second: float, divisor: float) -> float:
    """The product of two scales divided by a third, computed in float32 as LiteRT's LSTMs do."""
    return float(np.float32(first) * np.float32(second) / np.float32(divisor))


def for_each_gate(reals: Sequence[float]) -> Multiplier:
    return Multiplier.of(np.reshape(reals, (-1, 1, 1)))


def clip_in_steps(clip: float, tensor: Tensor) -> int:
    return int(min(float(np.float32(clip) / np.float32(tensor.scale)), np.iinfo(tensor.dtype).max))


class QuantizedLstmCell(LstmCell):
    """What the integer cells share: their types, their products and the update of the cell state."""

    def __init__(self, lstm: Lstm, source: Tensor) -> None:
        super().__init__(lstm)
        for gate in self.gates:
            require(gate.recurrent_weights.rank == 2, "an integer LSTM cannot have diagonal weights")
            require_types(["int8"], "a weight", gate.input_weights, gate.recurrent_weights)
            require_types(["int32"] if source.type == "int8" else ["int32", "int64"], "a bias", gate.bias)
            require_types(["int16"], "a peephole or normalization", gate.peephole, gate.norm)
            require_quantized(*filter(None, (gate.input_weights, gate.recurrent_weights, gate.peephole, gate.norm)))
        require_types(["int8"], "the projection", lstm.projection_weights)
        require_types(["int32"], "the projection's bias", lstm.projection_bias)
        require_types([source.type, "int16"], "the output state", lstm.output_state)  # it holds the output's values
        self.output_range = integer_range(source.type)
        require_types(["int16"], "the cell state", lstm.cell_state)
        require_quantized(*filter(None, (source, lstm.output_state, lstm.cell_state, lstm.projection_weights)))
        bits = -math.log2(lstm.cell_state.scale)
        self.cell_bits = round(bits)  # the cell state's fraction bits
        require(
            abs(bits - self.cell_bits) < 1e-3, f"the cell state's scale is 2**{-bits:g}, and should be a power of two"
        )
        require(1 <= self.cell_bits <= 30, f"the cell state's scale, 2**{-self.cell_bits}, is out of range")
        self.cell_clip = clip_in_steps(lstm.cell_clip, lstm.cell_state)
        state = lstm.output_state
        self.input_product = integer_product([g.input_weights for g in self.gates], source.dtype, source.zero_point)
        self._recurrent = integer_product([g.recurrent_weights for g in self.gates], state.dtype, state.zero_point)
        self.projection = (
            integer_product([lstm.projection_weights], np.dtype(np.int16), 0) if lstm.projection_weights else None
        )

    def read_weights(self) -> tuple[Product, Product | None]:
        return self._recurrent(), self.projection() if self.projection else None

    def biases(self) -> Array:
        return np.stack([gate.bias.array for gate in self.gates])[:, None]

    def update(self, cell: Array, forget: Array, admit: Array | None, candidate: Array) -> Array:
        kept = rounding_shift(forget * cell, 15)
        added = rounding_shift((ONE - forget if admit is None else admit) * candidate, 30 - self.cell_bits)
        return clipped(saturate16(kept + added), self.cell_clip)

    def to_output(self, steps: Array) -> Array:
        return np.asarray((steps + self.lstm.output_state.zero_point).clip(*self.output_range))

    def projection_sums(self, hidden: Array, project: Product) -> Array:
        bias = self.lstm.projection_bias
        return np.asarray(project(hidden)[0] + (bias.array if bias else 0))


class IntegerLstmCell(QuantizedLstmCell):
    """The five intermediates give the scales of the gates' sums before normalization, and of h before projection."""

    def __init__(self, lstm: Lstm, source: Tensor, intermediates: Sequence[Tensor], output: Tensor) -> None:
        super().__init__(lstm, source)
        require(9 <= self.cell_bits <= 15, f"the cell state's scale is 2**{-self.cell_bits}, not 2**-15 to 2**-9")
        gates, state, hidden = self.gates, lstm.output_state, intermediates[4]
        holders = [intermediates[k] for k in INTERMEDIATE_ORDER[: len(gates)]] if gates[0].norm else []
        require_quantized(hidden, output, *holders)
        pairs = list(zip(gates, [holder.scale for holder in holders] or [GATE_SCALE] * len(gates), strict=True))
        self.from_input = for_each_gate([ratio(g.input_weights.scale, source.scale, s) for g, s in pairs])
        self.from_state = for_each_gate([ratio(g.recurrent_weights.scale, state.scale, s) for g, s in pairs])
        self.from_cell = [
            g.peephole and Multiplier.of(ratio(2.0**-self.cell_bits, g.peephole.scale, s)) for g, s in pairs
        ]
        self.from_norm = [gate.norm and Multiplier.of(gate.norm.scale / GATE_SCALE) for gate in gates]
        self.to_hidden = Multiplier.of(ratio(2.0**-15, 2.0**-15, hidden.scale))
        self.hidden_zero_point = hidden.zero_point
        if lstm.projection_weights:
            self.from_projection = Multiplier.of(ratio(lstm.projection_weights.scale, hidden.scale, state.scale))
        self.projection_clip = clip_in_steps(lstm.projection_clip, output)

    def feed(self, inputs: Array, aux: Array | None) -> Array:
        sums = over_time(self.input_product(), inputs)
        return saturate16(self.from_input.apply(sums if self.gates[0].norm else wrap32(sums + self.biases())))

    def combine(self, from_input: Array, recurrent: Array) -> Array:
        return saturate16(from_input + self.from_state.apply(recurrent))

    def gate(self, position: int, sums: Array, cell: Array) -> Array:
        gate, from_cell, from_norm = self.gates[position], self.from_cell[position], self.from_norm[position]
        if gate.peephole and from_cell:
            sums = saturate16(sums + from_cell.apply(self._spread(gate.peephole.array, cell) * cell))
        if gate.norm and from_norm and sums.size:
            weighted = _standardized(sums, gate.norm.scale) * gate.norm.array + gate.bias.array
            sums = saturate16(from_norm.apply(rounding_shift(wrap32(weighted), 10)))
        return np.asarray((tanh_table(12) if position == CELL else logistic_table())[sums])

    def _spread(self, peephole: Array, cell: Array) -> Array:
        """A weight for each value of the cell state.

        LiteRT takes a row of the state to be as long as a row of the output. Behind a projection that narrows, it
        therefore repeats the first weights over the start of the state, and leaves the rest without a peephole.
        """
        rows = len(cell) if self.lstm.time_major else 1  # that it takes at a time
        spread = np.zeros(rows * self.lstm.cells, np.int64)
        repeated = np.tile(peephole[: self.lstm.outputs], rows)
        spread[: repeated.size] = repeated
        return spread.reshape(rows, self.lstm.cells)

    def emit(self, cell: Array, output_gate: Array, project: Product | None) -> Array:
        steps, zero_point = self.to_hidden.apply(output_gate * tanh_table(self.cell_bits)[cell]), self.hidden_zero_point
        if project is None:
            return np.asarray((steps + zero_point).clip(-128, 127))
        hidden = steps.clip(-128 + zero_point, 127 + zero_point)  # here LiteRT gives the zero point the other sign
        projected = self.from_projection.apply(wrap32(self.projection_sums(hidden, project)))
        return clipped(self.to_output(projected), self.projection_clip)


def _standardized(sums: Array, norm_scale: float) -> Array:
    """Subtracts each row's mean and divides by its standard deviation. The result has 10 fraction bits."""
    count, total = sums.shape[-1], sums.sum(axis=-1, keepdims=True)
    mean = np.sign(total) * (np.abs(total) * 1024 // count)
    variance = (np.square(sums).sum(axis=-1, keepdims=True) * (2**20 // count) - mean * mean) >> 20
    variance = np.where(variance < 1, min(max(int(np.float32(10000) * np.float32(norm_scale)), 1), 2**31 - 1), variance)
    return inverse_sqrt(variance).apply(1024 * sums - mean)


def is_plain(lstm: Lstm) -> bool:
    """Whether the layer has four gates and no extras, as `MicroLstmCell` needs."""
    extras = [lstm.projection_weights, *(gate.peephole or gate.norm for gate in lstm.gates)]
    return lstm.input_gate is not None and not any(extras)


class MicroLstmCell(QuantizedLstmCell):
    """TensorFlow Lite Micro's cell, for int8 and int16 inputs. It is built from that runtime's own ops."""

    def __init__(self, lstm: Lstm, source: Tensor) -> None:
        super().__init__(lstm, source)
        require(is_plain(lstm), "an int16 LSTM needs four gates, and no peephole, normalization or projection")
        state, cell_scale = lstm.output_state, lstm.cell_state.scale
        self.from_input = for_each_gate([g.input_weights.scale * source.scale / GATE_SCALE for g in self.gates])
        self.from_state = for_each_gate([g.recurrent_weights.scale * state.scale / GATE_SCALE for g in self.gates])
        self.rescale = Multiplier.apply_wide if source.type == "int16" else Multiplier.apply
        if source.type == "int16":
            largest = max(self.from_input.exponent.max(), self.from_state.exponent.max())
            require(largest < 15, "its weights' scales are too large for a 16-bit gate")
        self.to_kept, self.to_added = Multiplier.of(2.0**-15), Multiplier.of(2.0**-30 / cell_scale)
        self.to_hidden = Multiplier.of(2.0**-30 / state.scale)
        self.cell_scaling = Q12_MULTIPLIER << max(12 - self.cell_bits, 0), max(self.cell_bits - 12, 0)
        self.cell_clip = int(min(lstm.cell_clip / cell_scale, 2**15 - 1))

    def feed(self, inputs: Array, aux: Array | None) -> Array:
        return saturate16(self.rescale(self.from_input, over_time(self.input_product(), inputs) + self.biases()))

    def combine(self, from_input: Array, recurrent: Array) -> Array:
        return saturate16(from_input + saturate16(self.rescale(self.from_state, recurrent)))

    def gate(self, position: int, sums: Array, cell: Array) -> Array:
        return tanh16(sums) if position == CELL else logistic16(sums)

    def update(self, cell: Array, forget: Array, admit: Array | None, candidate: Array) -> Array:
        assert admit is not None
        kept, added = self.to_kept.apply(forget * cell), saturate16(self.to_added.apply(admit * candidate))
        return clipped(saturate16(kept + added), self.cell_clip)

    def emit(self, cell: Array, output_gate: Array, project: Product | None) -> Array:
        return self.to_output(self.to_hidden.apply(output_gate * tanh16(cell, *self.cell_scaling)))
