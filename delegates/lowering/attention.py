"""LiteRT's custom attention op, as the plain operations that other exports spell out."""

from ...kernels import Node
from ...kernels.parameters.language import AttentionParameters
from ..ir.expr import call, load, parameter, result
from ..ir.memory import scratch
from ..ir.operations import Softmax
from .builder import Builder
from .loads import spread
from .rules import rule

_HEADS_FIRST = (0, 2, 1, 3)


@rule(AttentionParameters, lambda node, _: True)
def _lower_attention(builder: Builder, node: Node, parameters: AttentionParameters) -> None:
    query, key, value = (builder.view(tensor).transposed(_HEADS_FIRST) for tensor in node.inputs[:3])
    (batch, heads, steps, depth), (_, key_heads, key_count, _) = query.shape, key.shape
    rows = (batch, key_heads, heads // key_heads * steps)  # the heads that share a key lie one below another
    scaled = builder.compute(load(query) * parameter(parameters.scale, "float32"), query.shape)
    scores = builder.product(builder.reshaped(scaled, (*rows, depth)), key.transposed((0, 1, 3, 2)))
    if parameters.cap:
        cap = parameter(parameters.cap, "float32")
        scores = builder.compute(call("tanh", load(scores) / cap) * cap, scores.shape)
    if mask := node.optional(3):
        by_head = builder.view(mask).broadcast((batch, heads, steps, key_count))
        distinct = key_heads if by_head.strides[1] else 1
        own = builder.reshaped(
            by_head.sliced(1, 0, distinct * heads // key_heads), (batch, distinct, rows[2], key_count)
        )
        scores = builder.compute(load(scores) + spread(own, scores.shape), scores.shape)
    shares = scratch("float32", scores.shape)
    builder.operations.append(Softmax(builder.path, shares, result("float32"), scores))
    mixed = builder.product(shares, value)
    builder.define(node.output, builder.reshaped(mixed, query.shape).transposed(_HEADS_FIRST))
