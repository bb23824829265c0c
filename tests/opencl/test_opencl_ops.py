"""Each kernel costs the driver a build, so these models hold many ops each."""

import re

import numpy as np
import pytest

from support.builder import GraphBuilder, constant, spec
from support.opencl import BARE_GPU, assert_matches_reference, first_device, pretend, random_array, spy

first_device()


@pytest.fixture(params=["as it is", "bare gpu"])
def either_device(request, monkeypatch):
    """PoCL would run what a bare GPU lacks, so the source is searched for it."""
    from featherlite.delegates.opencl.compiler import Compiler

    if request.param == "as it is":
        yield
        return
    pretend(monkeypatch, **BARE_GPU)
    builds = spy(monkeypatch, Compiler, "kernels")
    yield
    lines = [line for _, sources in builds for source in sources for line in source.splitlines()]
    assert lines
    assert not [line for line in lines if re.search(r"double|\bsqrt|^ *float\d* \w+ = \([^=\[,]* / ", line)]


class Layers(GraphBuilder):
    """Adds layers of one type, with random weights."""

    def __init__(self, type):
        super().__init__()
        self.type, self.rng = type, np.random.default_rng(1)

    def like(self, *shape, scale=0.05):
        if self.type == "float32":
            return spec("float32", *shape)
        return spec(self.type, *shape, scale=scale, zero=-7 if self.type == "int8" else 121)

    def weighted(self, op, x, shape, axis=0, **options):
        units, values = shape[axis], random_array(self.rng, self.type, shape)
        if self.type == "float32":
            constants = values / 8, random_array(self.rng, "float32", units)
        else:
            scales = self.rng.uniform(0.001, 0.002, units if self.type == "int8" else 1)
            weights = constant(values, scale=scales, zero=0 if self.type == "int8" else 117, axis=axis)
            constants = weights, self.rng.integers(-2000, 2000, units, np.int32)
        return self.op(op, x, *constants, out=self.like(), **options)


def window(stride=1, padding="SAME", **rest):
    return {"stride_h": stride, "stride_w": stride, "padding": padding, **rest}


@pytest.mark.parametrize(
    ("either_device", "type"),
    [("as it is", "float32"), ("as it is", "uint8"), ("bare gpu", "float32"), ("bare gpu", "int8")],
    indirect=["either_device"],
)
def test_a_classifier_of_odd_sizes(either_device, type):
    g = Layers(type)
    x = g.op("TRANSPOSE", g.like(2, 3, 25, 29), np.int32([0, 2, 3, 1]), out=g.like())
    x = g.weighted("CONV_2D", x, (20, 3, 3, 3), **window(2, fused_activation_function="RELU6"))
    y = g.weighted("DEPTHWISE_CONV_2D", x, (1, 3, 3, 20), 3, **window(dilation_w_factor=2, depth_multiplier=1))
    features = g.op("ADD", x, g.weighted("CONV_2D", y, (20, 1, 1, 20), **window()), out=g.like(scale=0.07))
    logits = g.weighted("FULLY_CONNECTED", g.op("MEAN", features, np.int32([1, 2]), out=g.like()), (11, 20))
    assert_matches_reference(g.to_bytes(features, logits))


@pytest.mark.parametrize(
    ("either_device", "type"), [("as it is", "float32"), ("bare gpu", "int8")], indirect=["either_device"]
)
def test_attention_and_softmax(either_device, type):
    g = Layers(type)
    scores = g.op("BATCH_MATMUL", g.like(2, 5, 19), g.like(1, 9, 19), out=g.like(scale=1.5), adj_y=True)
    shares = g.like() if type == "float32" else spec("int8", scale=1 / 256, zero=-128)
    assert_matches_reference(g.to_bytes(scores, g.op("SOFTMAX", scores, out=shares, beta=0.5)))


def test_tables_pooling_and_movement(either_device):
    g = Layers("int8")
    x = g.op("HARD_SWISH", g.op("QUANTIZE", spec("float32", 1, 6, 7, 5), out=g.like(scale=0.02)), out=g.like())
    pooled = g.op("AVERAGE_POOL_2D", x, out=g.like(), filter_height=4, filter_width=3, **window(2, "VALID"))
    resized = g.op("RESIZE_BILINEAR", pooled, np.int32([6, 7]), out=g.like(), half_pixel_centers=True)
    joined = g.op("CONCATENATION", x, resized, out=g.like(), axis=3)
    padded = g.op("PAD", joined, np.int32([[0, 0], [1, 0], [0, 0], [0, 0]]), out=g.like())
    assert_matches_reference(
        g.to_bytes(g.op("DEQUANTIZE", g.op("RESHAPE", padded, np.int32([-1]), out=g.like()))), tolerance=0
    )


def test_long_reductions_and_functions(either_device):
    g = GraphBuilder()
    curve = g.op("LOG", g.op("ADD", g.op("TANH", spec("float32", 3, 1004)), np.float32(1.5)))
    positions = g.op("ARG_MAX", spec("int8", 301, 6, scale=1), np.int32(0), out="int64", output_type="int64")
    assert_matches_reference(g.to_bytes(g.op("MEAN", curve, np.int32([1])), positions))


def test_integers_wrap(either_device):
    g = GraphBuilder()
    x = g.add(spec("int32", 37))
    grown = g.op("ADD", g.op("MUL", x, x, out="int32"), np.int32(2**31 - 1), out="int32")
    assert_matches_reference(g.to_bytes(g.op("GREATER", grown, x, out="bool")))


def test_a_product_and_a_sum_round_twice():
    g = GraphBuilder()
    content = g.to_bytes(g.op("ADD", g.op("MUL", spec("float32", 999), spec("float32", 999)), spec("float32", 999)))
    assert_matches_reference(content, tolerance=0)


def test_division_and_square_root_in_integers_have_every_bit(monkeypatch):
    pretend(monkeypatch, **BARE_GPU)
    rng = np.random.default_rng(2)
    special = np.float32([0, -0.0, 1, -3, 2, 4, np.inf, -np.inf, np.nan, 1e-45, 4e-45, 1.1754942e-38, 3.4028235e38])
    a, b = (
        np.concatenate([grid.ravel(), random_array(rng, "int32", 50_000).view(np.float32)])
        for grid in np.meshgrid(special, special)
    )
    g = GraphBuilder()
    x = g.add(spec("float32", a.size))
    content = g.to_bytes(g.op("DIV", x, spec("float32", a.size)), g.op("SQRT", x))
    assert_matches_reference(content, [a, b], tolerance=0)


def test_float64_scaling_in_integers_rounds_as_float64_does(monkeypatch):
    """Sums that are odd multiples of 3, times the double nearest 1/6, lie just under a half until they are rounded."""
    pretend(monkeypatch, **BARE_GPU)
    rng = np.random.default_rng(3)
    scales = np.float32([1, 2, 5, 0.25, 0, 1e-30, 1e20, 2.0**-22, *rng.uniform(0, 6, 24)])
    bias = np.zeros(scales.size, np.int32)
    bias[5:8] = -(2**31) + 128, 0, 2**31 - 128
    weights = constant(np.ones((scales.size, 1), np.int8), scale=scales)
    g = GraphBuilder()
    y = g.op("FULLY_CONNECTED", spec("int8", 256, 1, scale=1), weights, bias, out=spec("int8", scale=6))
    assert_matches_reference(g.to_bytes(y), [np.arange(-128, 128, dtype=np.int8)[:, None]])


def hybrid_then_comparison():
    g, weights = GraphBuilder(), constant(random_array(np.random.default_rng(4), "int8", (4, 8)), scale=0.01)
    y = g.op("FULLY_CONNECTED", spec("float32", 4, 8), weights, None, asymmetric_quantize_inputs=True)
    return g.to_bytes(g.op("NEG", y), g.op("LESS", y, np.float32(0), out="bool"))


def test_what_needs_float64_or_denormals_falls_back(monkeypatch):
    pretend(monkeypatch, **BARE_GPU)
    assert_matches_reference(hybrid_then_comparison(), on_cpu=["FULLY_CONNECTED", "LESS"])


def test_a_device_with_float64_and_denormals_runs_those_too():
    traits = first_device().traits
    if not (traits.has_float64 and traits.keeps_denormals):
        pytest.skip("the device lacks float64 or denormals")
    assert_matches_reference(hybrid_then_comparison())


@pytest.mark.usefixtures("either_device")
def test_sines_and_cosines_of_any_angle():
    sizes = np.concatenate([[0, np.inf, np.nan], np.geomspace(1e-6, 3e38, 2000)])
    angles = np.concatenate([sizes, -sizes]).astype(np.float32)
    graph = GraphBuilder(spec("float32", *angles.shape))
    graph.returning(*(graph.op(op, 0) for op in ("SIN", "COS")))
    assert_matches_reference(graph.to_bytes(), [angles], tolerance=1e-6)
