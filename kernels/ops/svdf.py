"""SVDF: a low-rank layer that filters its input once over features, and then over the last few invokes."""

import numpy as np

from ...schema import Array
from ..arithmetic.activation import store_clamped, type_bounds
from ..arithmetic.fixed_point import Multiplier, wrap32
from ..arithmetic.recurrent import (
    activate,
    integer_product,
    real_product,
    real_values,
    require_real_weights,
    require_shape,
    require_state,
    require_types,
)
from ..checks import require, require_quantized, require_rank, require_same_type, require_type
from ..node import Kernel, Node
from ..registry import builtin


@builtin("SVDF")
class Svdf(Kernel):
    """Filters features, then filters each result over its recent past, which carries over between invokes."""

    stateful = True

    def prepare(self, node: Node) -> None:
        self.data, self.feature_weights, self.time_weights, self.state = (node.input(k) for k in (0, 1, 2, 4))
        self.bias, self.rank = node.optional(3), node.options.rank
        require_type(self.data, ("float32", "int8"))
        require_same_type(self.data, node.output)
        require_rank(self.data, 2)
        require_rank(self.time_weights, 2, "the matrix of time weights")
        (batch, depth), (filters, memory) = self.data.shape, self.time_weights.shape
        require(self.rank > 0 and filters % self.rank == 0, f"its rank, {self.rank}, should divide {filters} filters")
        require(memory > 0, "its time weights are empty")
        require_shape(self.feature_weights, (filters, depth), "the feature weights")
        require_shape(self.bias, (filters // self.rank,), "the bias")
        require_state(self.state, batch, filters * memory, "the state")
        node.output.resize((batch, filters // self.rank))
        if self.data.type == "int8":
            self._prepare_integer(node)
        else:
            require_real_weights(self.feature_weights, self.time_weights)
            require_types(["float32"], "the bias or state", self.bias, self.state)
            self._features = real_product([self.feature_weights], node.options.asymmetric_quantize_inputs)

    def _prepare_integer(self, node: Node) -> None:
        data, state = self.data, self.state
        require_types(["int8"], "the matrix of feature weights", self.feature_weights)
        require_types(["int16", "int8"], "the state or its weights", state, self.time_weights)
        require_types(["int32"], "the bias", self.bias)
        require_quantized(data, self.feature_weights, self.time_weights, state, node.output)
        self.to_state = Multiplier.of(data.scale * self.feature_weights.scale / state.scale)
        self.to_output = Multiplier.of(state.scale * self.time_weights.scale / node.output.scale)
        # LiteRT has only the int16 state, and takes it to be symmetric.
        self.state_zero_point = state.zero_point if node.rounding == "micro" or state.type == "int8" else 0
        self._features = integer_product([self.feature_weights], data.dtype, data.zero_point)

    def eval(self, node: Node) -> None:
        features, output = self._features()(self.data.array)[0], node.output
        if output.type == "float32":
            sums = self._by_unit(self._remember(features) * real_values(self.time_weights))
            output.array[...] = activate(sums, node.options.fused_activation_function)
        else:  # both runtimes leave the activation to the output's range
            steps = self.to_state.apply(features).clip(*type_bounds(self.state)) + self.state_zero_point
            past = self._remember(steps).astype(np.int64) - self.state_zero_point
            sums = wrap32(self._by_unit(past * self.time_weights.array))
            store_clamped(self.to_output.apply(sums) + output.zero_point, type_bounds(output), output.array)

    def _remember(self, newest: Array) -> Array:
        """Drops each filter's oldest value and adds this one. Returns [batch, filters, memory]."""
        flat = self.state.array.reshape(-1)
        flat[:-1] = flat[1:]
        past = flat.reshape(*newest.shape, self.time_weights.shape[1])
        past[..., -1] = newest
        return past

    def _by_unit(self, weighted: Array) -> Array:
        batch, filters, memory = weighted.shape
        sums = weighted.reshape(batch, filters // self.rank, self.rank * memory).sum(axis=-1)
        return np.asarray(sums + self.bias.array if self.bias else sums)
