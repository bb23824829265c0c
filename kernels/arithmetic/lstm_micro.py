"""TensorFlow Lite Micro's integer LSTM cell, for int8 and int16 inputs. It is built from that runtime's own ops."""

from ...schema import Array
from ..checks import require
from ..tensor import Tensor
from .fixed_point import Multiplier
from .gate_curves import saturate16
from .lstm import CELL, Lstm, clipped
from .lstm_integer import GATE_SCALE, QuantizedLstmCell, for_each_gate
from .recurrent import Product, over_time
from .sigmoid16 import Q12_MULTIPLIER, logistic16, tanh16


def is_plain(lstm: Lstm) -> bool:
    """Whether the layer has four gates and no extras, as this cell needs."""
    extras = [lstm.projection_weights, *(gate.peephole or gate.norm for gate in lstm.gates)]
    return lstm.input_gate is not None and not any(extras)


class MicroLstmCell(QuantizedLstmCell):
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
