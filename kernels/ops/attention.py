"""The custom ops of attention in language models: softmax attention, linear attention, and key-value caches.

The keys and values that go into a cache are [1, steps, heads, depth]. The linear attention is that of Gated DeltaNet,
as litert-torch exports it for Qwen3.5.
"""

import math

import numpy as np

from ...schema import Array, Shape
from ..checks import integer_option, number_option, require, require_rank, require_shape, require_type
from ..node import Node
from ..parameters import DescribedKernel, ParameterizedKernel
from ..parameters.language import (
    AttentionParameters,
    ExternalCacheParameters,
    GatedDeltaParameters,
    InternalCacheParameters,
    outside_cache_problem,
)
from ..registry import custom
from ..tensor import Tensor
from ..variables import VariableName

_DEFAULT_ENTRIES, _DEFAULT_LAYERS = 2048, 32


@custom("odml.scaled_dot_product_attention")
class Attention(DescribedKernel):
    """Softmax attention over [batch, time, heads, depth] tensors, where several query heads may share a key head."""

    def prepare(self, node: Node) -> None:
        query, key, value, self.mask = node.input(0), node.input(1), node.input(2), node.optional(3)
        for tensor in (*node.inputs, node.output):
            require_type(tensor, ["float32"], f"tensor {tensor.index}")
        for tensor in (query, key, value):
            require_rank(tensor, 4, f"tensor {tensor.index}")
        (batch, steps, heads, depth), (_, places, key_heads, _) = query.shape, key.shape
        fits = key.shape == value.shape == (batch, places, key_heads, depth) and key.size and heads % key_heads == 0
        require(fits, f"the query {query} does not fit the key {key} and the value {value}")
        self.scores_shape = batch, heads, steps, places
        if self.mask:
            pairs = zip(self.mask.shape[::-1], self.scores_shape[::-1], strict=False)
            fits = self.mask.rank <= 4 and all(given in (1, size) for given, size in pairs)
            require(fits, f"the mask {self.mask} does not broadcast to {list(self.scores_shape)}")
        self.scale = np.float32(number_option(node.options, "scale", depth**-0.5))
        self.cap = np.float32(number_option(node.options, "logit_cap", 0))
        node.output.resize(query.shape)

    def describe(self, node: Node) -> AttentionParameters:
        return AttentionParameters(float(self.scale), float(self.cap))

    def eval(self, node: Node) -> None:
        query, key, value = (tensor.array.swapaxes(1, 2) for tensor in node.inputs[:3])
        by_key_head = *key.shape[:2], query.shape[1] // key.shape[1] * query.shape[2]
        scores = ((query * self.scale).reshape(*by_key_head, key.shape[3]) @ key.mT).reshape(self.scores_shape)
        if self.cap:
            scores = np.tanh(scores / self.cap) * self.cap
        if self.mask:
            scores += self.mask.array
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        weights /= weights.sum(axis=-1, keepdims=True)
        mixed = weights.reshape(*by_key_head, key.shape[2]) @ value
        node.output.array[...] = mixed.reshape(query.shape).swapaxes(1, 2)


@custom("gated_delta_update")
class GatedDeltaUpdate(ParameterizedKernel[GatedDeltaParameters]):
    """Linear attention. Each step decays a state, updates it with a key and value, and multiplies it by the query."""

    def prepare(self, node: Node) -> None:
        query, key, value, rate, log_decay, state = node.expect_inputs(6)
        answers, last_state = node.expect_outputs(2)
        for tensor in (*node.inputs, *node.outputs):
            require_type(tensor, ["float32"], f"tensor {tensor.index}")
        require_rank(query, 4, "the query")
        require_rank(value, 4, "the value")
        (batch, key_heads, steps, key_depth), (_, heads, _, depth) = query.shape, value.shape
        require(key_heads and heads % key_heads == 0, f"{heads} value heads cannot share {key_heads} key heads")
        require_shape(key, query.shape, "the key")
        require_shape(value, (batch, heads, steps, depth), "the value")
        require_shape(rate, (batch, heads, steps), "beta")
        require_shape(log_decay, (batch, heads, steps), "the gate")
        require_shape(state, (batch, heads, key_depth, depth), "the state")
        self.parameters = GatedDeltaParameters(heads // key_heads)
        answers.resize(value.shape)
        last_state.resize(state.shape)

    def eval(self, node: Node) -> None:
        query, key = (tensor.array.repeat(self.parameters.heads_per_key, axis=1) for tensor in node.inputs[:2])
        value, rate, log_decay, state = (tensor.array for tensor in node.inputs[2:])
        answers, last_state = (tensor.array for tensor in node.outputs)
        for step in range(value.shape[2] if value.size else 0):
            now = np.s_[:, :, step : step + 1]
            state = state * np.exp(log_decay[now])[..., None]
            correction = (value[now] - key[now] @ state) * rate[now][..., None]
            state += key[now].mT * correction
            answers[now] = query[now] @ state
        last_state[...] = state


def _check_update(node: Node, positions: Tensor, keys: Tensor, values: Tensor, position_type: str) -> None:
    require_type(positions, [position_type], "the list of positions")
    for tensor in (keys, values, *node.expect_outputs(2)):
        require_type(tensor, ["float32"], f"tensor {tensor.index}")
    require_rank(keys, 4, "the key tensor")
    require(keys.shape[0] == 1, f"it takes one sequence at a time, and the batch size is {keys.shape[0]}")
    require_shape(values, keys.shape, "the value tensor")
    require_shape(positions, keys.shape[1:2], "the list of positions")


@custom("odml.update_external_kv_cache")
class UpdateExternalCache(ParameterizedKernel[ExternalCacheParameters]):
    """Writes keys and values into caches at given positions. It stops if a position is lower than the one before."""

    def prepare(self, node: Node) -> None:
        key_cache, value_cache, positions, keys, values = node.expect_inputs(5)
        _check_update(node, positions, keys, values, "int32")
        require_rank(key_cache, 4, "the key cache")
        self.parameters = ExternalCacheParameters(entries=key_cache.shape[1])
        for cache, output in zip((key_cache, value_cache), node.outputs, strict=True):
            require_type(cache, ["float32"], "a cache")
            require_shape(cache, (1, self.parameters.entries, *keys.shape[2:]), "a cache")
            output.resize(cache.shape)

    def eval(self, node: Node) -> None:
        positions, entries = node.input(2).array, self.parameters.entries
        falls = np.flatnonzero(positions[1:] < positions[:-1])
        used = positions[: falls[0] + 1] if falls.size else positions
        require(((used >= 0) & (used < entries)).all(), outside_cache_problem(entries))
        for cache, update, output in zip(node.inputs[:2], node.inputs[3:], node.outputs, strict=True):
            output.array[...] = cache.array
            for step, position in enumerate(used.tolist()):
                output.array[0, position] = update.array[0, step]


@custom("odml.update_kv_cache")
class UpdateInternalCache(ParameterizedKernel[InternalCacheParameters]):
    """Writes keys and values into a layer's own caches, from the first position on. A full cache drops the oldest."""

    stateful = True

    def prepare(self, node: Node) -> None:
        positions, keys, values = node.expect_inputs(3)
        _check_update(node, positions, keys, values, "int64")
        entries, layers, layer = (
            max(integer_option(node.options, name, 0), 0) for name in ("kv_cache_max", "num_layers", "layer_index")
        )
        entries, layers = entries or _DEFAULT_ENTRIES, layers or _DEFAULT_LAYERS
        require(layer < layers, f"layer_index is {layer}, and there are {layers} layers")
        require(0 < positions.size <= entries, f"it has {positions.size} positions, and should have 1 to {entries}")
        shape = (1, entries, *keys.shape[2:])
        # As in LiteRT, all signatures share a layer's caches, and each node counts what it has dropped.
        self.parameters = InternalCacheParameters(
            entries,
            keys=VariableName(node.op, f"keys {list(shape)} of layer {layer}"),
            values=VariableName(node.op, f"values {list(shape)} of layer {layer}"),
            first_position=VariableName(node.op, f"first position of node {node.index} in graph {node.subgraph}"),
        )
        for output in node.outputs:
            output.resize(shape)

    def eval(self, node: Node) -> None:
        (entries, *names, first_name), (positions, *updates) = self.parameters, node.inputs
        first_position, steps = _held(node, first_name, "int64", ()), positions.size
        start = int(positions.array[0]) - int(first_position)
        dropped = min(max(start + steps - entries, 0), entries)
        start -= dropped
        require(0 <= start <= entries - steps, outside_cache_problem(entries))
        first_position += dropped
        for name, update, output in zip(names, updates, node.outputs, strict=True):
            cache = _held(node, name, "float32", output.shape)
            cache[0, : entries - dropped] = cache[0, dropped:]
            cache[0, start : start + steps] = update.array[0]
            output.array[...] = cache


def _held(node: Node, name: VariableName, type: str, shape: Shape) -> Array:
    """The variable's own memory."""
    variable = node.context.variables.named(name)
    stored = variable.read()
    if stored is None or (stored[0], stored[1].size) != (type, math.prod(shape)):
        variable.write(type, np.zeros(shape, type))
        return _held(node, name, type, shape)
    return stored[1].reshape(shape)
