"""Small graphs that between them use every kind of kernel, each way of scaling, and extreme values."""

from functools import partial

import numpy as np

from support.oracle import random_values
from support.traced_graphs import TracedGraph, constant, integers, quantization

_SAME = {"padding": "SAME", "stride_h": 1, "stride_w": 1}


def start(type, shape, scales=None, seed=0):
    """A graph with one random input, that input, and the dice."""
    rng, graph = np.random.default_rng(seed), TracedGraph()
    return graph, graph.input([random_values(rng, type, shape)], scales), rng


def convolved(graph, x, rng, units, taps=3, *, is_depthwise=False, gain=1, activation="NONE", **options):
    """A SAME convolution whose output is about `gain` times as large as its input."""
    op, axis = ("DEPTHWISE_CONV_2D", 3) if is_depthwise else ("CONV_2D", 0)
    shape = (1, taps, taps, units) if is_depthwise else (units, taps, taps, x.shape[3])
    size = gain * (np.prod(shape) / units) ** -0.5
    if x.quantization:
        is_unsigned = x.type == "uint8"
        factors = rng.uniform(0.5, 1, 1 if is_unsigned else units) * size / 73
        values = random_values(rng, "uint8" if is_unsigned else "int8", shape)
        reads = (
            constant(values, quantization(factors, 121 * is_unsigned, axis)),
            integers(rng.integers(-999, 999, units)),
        )
    else:
        reads = (constant(rng.normal(0, size, size_of), dtype=np.float32) for size_of in (shape, units))
    return graph.op(op, [x, *reads], x, exact=False, fused_activation_function=activation, **_SAME | options)


def _image(type, shape):
    return start(type, shape, {"int8": quantization(0.05, -7), "uint8": quantization(0.05, 140)}.get(type))


def _convolution(type, units, channels=None, size=(5, 15), **options):
    graph, x, rng = _image(type, (1, *size, channels or units))
    return graph.returning(convolved(graph, x, rng, units, **options))


def _largest_products():
    """An instruction that adds byte products in 16 bits would saturate here."""
    graph, rng = TracedGraph(), np.random.default_rng(0)
    ends = np.array([-128, 127], np.int8)
    x = graph.input([rng.choice(ends, (1, 3, 7, 1)).repeat(16, axis=3)], quantization(1, -128))
    weights = constant(rng.choice(ends, (35, 3, 3, 1)).repeat(16, axis=3), quantization(1))
    return graph.returning(graph.op("CONV_2D", [x, weights], ("int8", quantization(30000)), **_SAME))


def _growing():
    """Small sums, under multipliers on both sides of one."""
    graph, rng = TracedGraph(), np.random.default_rng(0)
    x = graph.input([rng.integers(-3, 4, (1, 3, 7, 5), np.int8)], quantization(1))
    weights = constant(rng.integers(-3, 4, (51, 1, 1, 5), np.int8), quantization(np.geomspace(0.01, 9, 51)))
    return graph.returning(graph.op("CONV_2D", [x, weights], x, **_SAME))


def _fully_connected(type):
    graph, x, rng = _image(type, (5, 67))
    weights = constant(random_values(rng, "int8", (51, 67)), quantization(0.001))
    return graph.returning(graph.op("FULLY_CONNECTED", [x, weights], x, exact=False, asymmetric_quantize_inputs=True))


def _product(type):
    graph, x, _ = _image(type, (2, 35, 9))
    like = type, x.quantization and quantization(0.5, 3)
    return graph.returning(graph.op("BATCH_MATMUL", [x, x], like, exact=False, adj_y=True))


def _table(type):
    graph = TracedGraph()
    x = graph.input([np.arange(256 + 75).astype(type)], quantization(0.02, 5 + 128 * (type == "uint8")))
    return graph.returning(graph.op("HARD_SWISH", [x], x))


def _sum():
    graph, x, rng = _image("int8", (7, 45))
    other = graph.input([random_values(rng, "int8", (45,))], quantization(0.03, 11))
    return graph.returning(graph.op("ADD", [x, other], ("int8", quantization(0.07, 5))))


def _softmax(type):
    graph, x, _ = _image(type, (7, 75))
    return graph.returning(
        graph.op("SOFTMAX", [x], (type, x.quantization and quantization(2**-8, -128)), exact=False, beta=1.0)
    )


def _curves():
    graph, x, _ = start("float32", (75,))
    outputs = [graph.op(op, [x], x, exact=False) for op in ("TANH", "LOGISTIC", "GELU", "ELU", "EXP")]
    outputs += [graph.op(op, [outputs[-1]], x, exact=False) for op in ("LOG", "RSQRT")]
    outputs += [graph.op(op, [x], x) for op in ("FLOOR", "CEIL", "ROUND")]
    return graph.returning(*outputs, graph.op("QUANTIZE", [x], ("int8", quantization(0.01, 3))))


def _pools_and_picks():
    graph, x, rng = _image("int8", (2, 9, 8, 19))
    pooled = graph.op("AVERAGE_POOL_2D", [x], x, filter_height=3, filter_width=4, **_SAME)
    resized = graph.op("RESIZE_BILINEAR", [x, integers([13, 5])], x)
    picked = graph.op("GATHER", [x, graph.input([rng.integers(0, 19, 21)])], x, axis=3)
    largest = graph.op("ARG_MAX", [x, integers([3])], ("int64", None), output_type="int64")
    return graph.returning(pooled, resized, picked, largest)


def worth_threads():
    graph, x, rng = _image("int8", (1, 48, 32, 16))
    return graph.returning(convolved(graph, convolved(graph, x, rng, 16), rng, 16))


EDGE_GRAPHS = {
    "float convolution": partial(_convolution, "float32", 51, 33),
    "winograd convolution": partial(_convolution, "float32", 51, 45, size=(14, 11)),
    "int8 winograd convolution": partial(_convolution, "int8", 51, 61, size=(14, 11)),
    "column convolution": partial(_convolution, "int8", 19, 17, size=(23, 1), taps=1),
    "one-pixel convolution": partial(_convolution, "int8", 201, 333, size=(1, 1), taps=1),
    "narrow convolution": partial(_convolution, "float32", 3, 19),
    "float depthwise": partial(_convolution, "float32", 51, is_depthwise=True),
    "int8 convolution": partial(_convolution, "int8", 51, 33),
    "rectified convolution": partial(_convolution, "int8", 64, 64, taps=1, activation="RELU"),
    "uint8 convolution": partial(_convolution, "uint8", 51, 33),
    "int8 depthwise": partial(_convolution, "int8", 51, is_depthwise=True),
    "largest products": _largest_products,
    "growing multipliers": _growing,
    "int8 fully connected": partial(_fully_connected, "int8"),
    "hybrid fully connected": partial(_fully_connected, "float32"),
    "float product": partial(_product, "float32"),
    "int8 product": partial(_product, "int8"),
    "int8 table": partial(_table, "int8"),
    "uint8 table": partial(_table, "uint8"),
    "int8 sum": _sum,
    "float softmax": partial(_softmax, "float32"),
    "int8 softmax": partial(_softmax, "int8"),
    "curves": _curves,
    "pools and picks": _pools_and_picks,
}
