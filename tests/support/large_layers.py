"""A language model's layers, large enough to get the kernels that real ones do. `rows` is the number of tokens."""

import math
from functools import partial

import numpy as np

from support.random_models.attention_layers import attend
from support.random_models.graphs import RandomGraph
from support.random_models.weights import Form, weighted
from support.traced_graphs import constant, quantization


def steady_graph(rounding="auto"):
    """With dice for its values, but none for its shapes."""
    g = RandomGraph(0)
    g.round_count, g.shapes_vary, g.is_extreme, g.rounding = 1, False, False, rounding
    g.most_elements = math.inf
    return g


def projection(g, x, form, units=256):
    return weighted(g, "FULLY_CONNECTED", x, (units, x.shape[-1]), 0, form)


def product(form, rows, type="float32", size=256):
    g, shape = steady_graph(), (rows, size)
    x = g.computed(shape) if type == "float32" else g.input([g.values(type, shape)], quantization(0.01))
    return g.returning(projection(g, x, form, size))


def masked_attention(g, queries, keys, values, mask, **turned):
    def masked(scores):
        return g.op("ADD", [g.op("MUL", [scores, constant(np.float32(0.125))], scores), mask], scores)

    return attend(g, queries, keys, values, masked, **turned)


def attention(rows, is_turned=False, keys=128, depth=64):
    g, cache = steady_graph(), (1, 2, *(keys, depth)[:: -1 if is_turned else 1])
    operands = map(g.computed, [(1, 2, rows, depth), cache, cache, (rows, keys)])
    return g.returning(masked_attention(g, *operands, are_keys_turned=is_turned, are_values_turned=is_turned))


LARGE_LAYERS = {
    "float": partial(product, Form("float32")),
    "float16 weights": partial(product, Form("float16", is_dequantized=True)),
    "int8 weights": partial(product, Form("int8", is_dequantized=True)),
    "int4 weights": partial(product, Form("int4", is_dequantized=True)),
    "int8": partial(product, Form("int8"), type="int8"),
    "uint8": partial(product, Form("uint8", has_zero_points=True), type="uint8"),
    "16x8": partial(product, Form("int8"), type="int16"),
    "dynamic int8": partial(product, Form("int8")),
    "dynamic int4": partial(product, Form("int4")),
    "dynamic int2": partial(product, Form("int2")),
    "blockwise int4": partial(product, Form("int4", block_size=32)),
    "attention": attention,
    "attention to turned caches": partial(attention, is_turned=True),
}
