"""The attention op that LiteRT runs through XNNPACK when a converter has left it as a custom op."""

import numpy as np

from ..checks import number_option, require, require_rank, require_type
from ..node import Node
from ..parameters import DescribedKernel
from ..parameters.language import AttentionParameters
from ..registry import custom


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
