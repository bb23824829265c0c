"""The "basic" LSTM cell: one matrix for all gates, on floats or on uint8 with a 16-bit state."""

import math

import numpy as np

from ...schema import Array
from ..checks import require, require_quantized, require_rank
from ..tensor import Tensor
from .fixed_point import Multiplier, high_mul16, rounding_shift, wrap32
from .products import Derived, IntegerMatrix
from .recurrent import logistic, require_shape
from .sigmoids import logistic_table, saturate16, tanh_table

_FLOAT_TYPES = ["float32"] * 9
_QUANTIZED_TYPES = ["uint8", "uint8", "uint8", "int32", "int16", "uint8", "int16", "uint8", "int16"]
_STATE_BITS = 11
_ZERO_POINT = 128  # of the input and the output, whatever their tensors say


class BasicLstmCell:
    """Inputs: x, h, weights, bias, c. Outputs: h, c, the joined x and h, and the gates' sums."""

    def __init__(self, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> None:
        self.inputs, self.outputs = inputs, outputs
        data, hidden, weights, bias, cell = inputs
        types = [tensor.type for tensor in inputs + outputs]
        wanted = _FLOAT_TYPES if data.type == "float32" else _QUANTIZED_TYPES
        require(types == wanted, f"its inputs and outputs are {types}, and should be {wanted}")
        require_rank(data, 2)
        require_rank(hidden, 2, "the previous output")
        batch, cells, joined = data.shape[0], hidden.shape[1], data.shape[1] + hidden.shape[1]
        require_shape(weights, (4 * cells, joined), "the weights")
        require_shape(bias, (4 * cells,), "the bias")
        for state in (hidden, cell):
            require_shape(state, (batch, cells), "each state")
        for output, depth in zip(outputs, (cells, cells, joined, 4 * cells), strict=True):
            output.resize((batch, depth))
        if data.type == "uint8":
            require_quantized(bias, outputs[1])
            require(abs(math.log2(outputs[1].scale) + _STATE_BITS) < 1e-3, "the state's scale should be 2**-11")
            self.to_gates = Multiplier.of(4096 * bias.scale)
            self._matrix: Derived[IntegerMatrix] = Derived(weights)

    def step(self) -> None:
        data, hidden, _, _, cell = self.inputs
        joined = np.concatenate([data.array, hidden.array], axis=1)
        sums, new_cell, new_hidden = self._floats(joined) if data.type == "float32" else self._integers(joined)
        for output, values in zip(self.outputs, (new_hidden, new_cell, joined, sums), strict=True):
            output.array[...] = values
        for state, values in ((hidden, new_hidden), (cell, new_cell)):  # the next invoke starts from these
            if not state.is_constant:
                state.array[...] = values

    def _floats(self, joined: Array) -> tuple[Array, Array, Array]:
        _, _, weights, bias, cell = (tensor.array for tensor in self.inputs)
        sums = joined @ weights.T + bias
        admit, candidate, forget, output = np.split(sums, 4, axis=1)
        cell = logistic(admit) * np.tanh(candidate) + logistic(forget) * cell
        return sums, cell, logistic(output) * np.tanh(cell)

    def _integers(self, joined: Array) -> tuple[Array, Array, Array]:
        *_, bias, cell = (tensor.array for tensor in self.inputs)
        matrix = self._matrix.get(lambda values: IntegerMatrix(values, zero_point=self.inputs[2].zero_point))
        products = matrix.product(joined.astype(np.int64) - _ZERO_POINT).astype(np.int64)
        # Here LiteRT always runs its fast matrix product.
        sums = saturate16(self.to_gates.apply(wrap32(products + bias), ties_up=True))
        admit, candidate, forget, output = np.split(sums, 4, axis=1)
        squash, tanh = logistic_table(), tanh_table(12)
        added = rounding_shift(high_mul16(squash[admit], tanh[candidate]), 15 - _STATE_BITS)
        cell = saturate16(added + high_mul16(squash[forget], cell))
        hidden = high_mul16(squash[output], tanh[saturate16(cell << (12 - _STATE_BITS))])
        return sums, cell, rounding_shift(hidden, 8).clip(-128, 127) + _ZERO_POINT
