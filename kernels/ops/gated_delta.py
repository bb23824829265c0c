"""The linear attention of Gated DeltaNet, as litert-torch exports it for Qwen3.5."""

import numpy as np

from ..checks import require, require_rank, require_shape, require_type
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.language import GatedDeltaParameters
from ..registry import custom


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
