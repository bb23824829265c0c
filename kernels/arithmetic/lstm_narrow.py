"""LiteRT's integer LSTM cell with 8-bit products. It normalizes and activates in float32."""

from collections.abc import Sequence

import numpy as np

from ...schema import Array
from ..checks import require, require_quantized
from ..tensor import Tensor
from .fixed_point import Multiplier, round_half_away, rounding_shift
from .lstm import CELL, OUTPUT, Lstm, clipped
from .lstm_integer import GATE_SCALE, INTERMEDIATE_ORDER, QuantizedLstmCell, clip_in_steps, for_each_gate, ratio
from .recurrent import Product, over_time
from .sigmoids import saturate16


class _Narrowing:
    """Rounds each gate's product to an int8 of its own, and from there to the scale of the gate's sum."""

    def __init__(self, weights: Sequence[Tensor], source: Tensor, products: Sequence[Tensor], sums: Sequence[Tensor]):
        self.down = for_each_gate(
            [ratio(w.scale, source.scale, p.scale) for w, p in zip(weights, products, strict=True)]
        )
        self.up = for_each_gate([ratio(p.scale, 1, total.scale) for p, total in zip(products, sums, strict=True)])
        self.zero_points = np.reshape([product.zero_point for product in products], (-1, 1, 1))

    def apply(self, sums: Array) -> Array:
        return self.up.apply(self.down.apply(sums).clip(-128 - self.zero_points, 127 - self.zero_points))


class NarrowLstmCell(QuantizedLstmCell):
    """Each gate has three intermediates: its sum, its input product and its recurrent product."""

    def __init__(self, lstm: Lstm, source: Tensor, intermediates: Sequence[Tensor], output: Tensor) -> None:
        super().__init__(lstm, source)
        gates, state, projection = self.gates, lstm.output_state, lstm.projection_weights
        require(projection and gates[0].norm, "with 12 intermediates it needs a projection and normalization")
        require(self.cell_bits == 15, "with 12 intermediates the cell state's scale should be 2**-15")
        sums, inputs, states = ([intermediates[3 * k + n] for k in INTERMEDIATE_ORDER[: len(gates)]] for n in range(3))
        require_quantized(output, *sums, *inputs, *states)
        self.from_input = _Narrowing([gate.input_weights for gate in gates], source, inputs, sums)
        self.from_state = _Narrowing([gate.recurrent_weights for gate in gates], state, states, sums)
        self.from_projection = Multiplier.of(ratio(projection.scale if projection else 1, 2.0**-15, state.scale))
        self.projection_clip = clip_in_steps(lstm.projection_clip, output)
        self.cell_clip *= lstm.cell_clip < 1

    def feed(self, inputs: Array, aux: Array | None) -> Array:
        return self.from_input.apply(over_time(self.input_product(), inputs))

    def combine(self, from_input: Array, recurrent: Array) -> Array:
        from_state = self.from_state.apply(recurrent)
        from_state[OUTPUT] = 0  # LiteRT scales the output gate's recurrent term by nothing
        return saturate16(from_input + from_state)

    def gate(self, position: int, sums: Array, cell: Array) -> Array:
        norm, bias = self.gates[position].norm, self.gates[position].bias
        assert norm is not None
        scale = np.float32(norm.scale)
        real = _standardized(sums) * norm.array * scale + bias.array.astype(np.float32) * (scale / 1024)
        real = saturate16(round_half_away(np.nan_to_num(real) / GATE_SCALE)).astype(np.float64) * GATE_SCALE
        return _to_q15(tanh32(real) if position == CELL else 1 / (1 + np.exp(-real).astype(np.float32)))

    def update(self, cell: Array, forget: Array, admit: Array | None, candidate: Array) -> Array:
        return super().update(cell, forget, None, candidate)  # this form always couples the input gate to forget

    def emit(self, cell: Array, output_gate: Array, project: Product | None) -> Array:
        assert project is not None
        hidden = rounding_shift(output_gate * _to_q15(tanh32(cell * 2.0**-15)), 15)
        projected = self.from_projection.apply_wide(self.projection_sums(hidden, project))
        return clipped(self.to_output(projected), self.projection_clip)


def _standardized(sums: Array) -> Array:
    values = sums.astype(np.float32)
    # A running sum rounds as a plain loop does; NumPy's `sum` adds in pairs.
    mean, mean_square = (x.cumsum(axis=-1)[:, -1:] / values.shape[-1] for x in (values, values * values))
    variance = mean_square - mean * mean
    return np.asarray((values - mean) * (1 / np.sqrt(np.where(variance == 0, np.float32(1e-8), variance))))


def tanh32(x: Array) -> Array:
    """Correctly rounded. LiteRT calls the system's tanhf, whose last bit differs between C libraries."""
    return np.asarray(np.tanh(x), np.float32)


def _to_q15(real: Array) -> Array:
    return saturate16((real * 2**15).astype(np.int64))
