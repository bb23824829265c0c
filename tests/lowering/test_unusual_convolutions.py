"""Convolutions and products that the plain kernels do not fit, as native code."""

import numpy as np
import pytest

from featherlite.delegates.native import pipeline
from support.builder import GraphBuilder, spec
from support.native_checks import assert_native_and_right, floats
from support.native_runs import RUNNABLE, check, without_stored_plans
from support.op_cases import Case, const
from support.opencl import spy
from support.traced_graphs import TracedGraph, constant, integers, quantization

STILL = {"stride_h": 1, "stride_w": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def image(graph, rng, *shape):
    return graph.input([rng.integers(-128, 128, shape, np.int8)], quantization(0.05, 3))


def filter_and_bias(rng, units, *shape):
    weights = constant(rng.integers(-127, 128, (units, *shape), np.int8), quantization(rng.uniform(1, 2, units) / 999))
    return weights, integers(rng.integers(-9999, 9999, units))


@pytest.mark.parametrize(("channels", "multiplier"), [(1, 40), (3, 2)])
def test_a_depthwise_filter_of_many_taps(channels, multiplier, rng):
    weights = const(floats(rng, 1, 1, 200, channels * multiplier), np.float32)
    options = STILL | {"depth_multiplier": multiplier, "padding": "SAME"}
    assert_native_and_right(
        Case("DEPTHWISE_CONV_2D", floats(rng, 1, 2, 300, channels), weights, **options).to_bytes(), rng
    )


def test_outputs_between_a_transposed_convolutions_taps_get_the_bias(rng):
    graph = TracedGraph()
    x, (weights, bias) = image(graph, rng, 2, 3, 4, 5), filter_and_bias(rng, 3, 3, 1, 5)
    y = graph.op("TRANSPOSE_CONV", [integers([2, 12, 8, 3]), weights, x, bias], x, stride_h=4, stride_w=2)
    check(graph.returning(y))


@pytest.mark.parametrize("rows", [2, 19])
def test_fully_connected_with_computed_weights(rows, rng):
    graph = TracedGraph()
    x, weights = image(graph, rng, rows, 37), image(graph, rng, 21, 37)
    y = graph.op("FULLY_CONNECTED", [x, weights, integers(rng.integers(-9999, 9999, 21))], ("int8", quantization(2)))
    reals = [graph.input([floats(rng, *shape)]) for shape in (x.shape, weights.shape, (21,))]
    check(graph.returning(y, graph.op("FULLY_CONNECTED", reals, reals[0], exact=False)))


def test_a_style_layer_of_few_channels_fills_its_registers_and_stays_in_bytes(rng, monkeypatch):
    graph, real = TracedGraph(), ("float32", None)
    x = image(graph, rng, 2, 5, 16, 3)
    y = graph.op("RESIZE_NEAREST_NEIGHBOR", [graph.op("DEQUANTIZE", [x], real), integers([10, 32])], real)
    y = graph.op("MIRROR_PAD", [y, integers([[0, 0], [1, 2], [2, 2], [0, 0]])], real, mode="REFLECT")
    reads = [graph.op("QUANTIZE", [y], x), *filter_and_bias(rng, 3, 3, 5, 3)]
    y = graph.op("CONV_2D", reads, x, padding="VALID", **STILL)
    mean = graph.op("MEAN", [y, integers([1, 2])], x, keep_dims=True)
    selections = spy(monkeypatch, pipeline, "select_launch")
    with without_stored_plans():
        check(graph.returning(graph.op("SUB", [y, mean], x)), (1, 3), RUNNABLE["emulated-avx512"])
    outs = [operation.out for operation, *_ in selections]
    assert "float32" not in {out.type for out in outs}
    assert {(2, 11, 8, 12), (2, 1, 32, 3)} <= {out.shape for out in outs}


@pytest.mark.parametrize(("size", "padding", "stride", "dilation"), [(9, "SAME", 2, 1), (7, "VALID", 3, 2)])
def test_a_filter_that_is_an_input(size, padding, stride, dilation):
    g = GraphBuilder(spec("float32", 2, size, 6, 3), spec("float32", 5, 3, 2, 3), spec("float32", 5))
    options = {"stride_h": stride, "stride_w": 2, "dilation_h_factor": dilation, "fused_activation_function": "RELU"}
    assert_native_and_right(g.returning(g.op("CONV_2D", 0, 1, 2, padding=padding, **options)), np.random.default_rng(0))
