"""LiteRT's custom ops that write keys and values, each [1, steps, heads, depth], into an attention cache."""

import math

import numpy as np

from ...schema import Array, Shape
from ..checks import integer_option, require, require_rank, require_shape, require_type
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.language import ExternalCacheParameters, InternalCacheParameters, outside_cache_problem
from ..registry import custom
from ..tensor import Tensor
from ..variables import VariableName

_DEFAULT_ENTRIES, _DEFAULT_LAYERS = 2048, 32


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
