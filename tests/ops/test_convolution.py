import numpy as np
import pytest

from featherlite.testing import SingleOpModel, TensorData, assert_close
from support.layer_cases import Form, RandomLayer, decimal, random_activation, run_layer, sizes
from support.op_cases import Case, const
from support.oracle import assert_matches_litert, random_values

ROUNDS = 6
IMAGE = np.arange(1, 10, dtype=np.float32).reshape(1, 3, 3, 1)
UNIT_STRIDE = {"stride_h": 1, "stride_w": 1}
FLOAT = Form("float32", "float32", "float32")
SHARED_FORMS = [
    FLOAT,
    Form("uint8", "uint8", "int32"),
    Form("int8", "int8", "int32"),
    Form("int8", "int8", "int32", per_channel=True),
    Form("int16", "int8", "int64", per_channel=True),
    Form("float32", "int8", "float32", per_channel=True),
]
INT4 = Form("int8", "int4", "int32", per_channel=True)
NARROW_16X8 = Form("int16", "int8", "int32", per_channel=True)


def ones(*shape):
    return np.ones(shape, np.float32)


def transposed(op, shape, weights, data, bias=None, **settings):
    model = SingleOpModel(op, **settings)
    wanted = model.add_input(TensorData("int32", (len(shape),)))
    model.add_const_input(weights)
    source = model.add_input(TensorData("float32", data.shape))
    if bias is not None:
        model.add_const_input(bias)
    out = model.add_output("float32")
    model.build()
    model.populate(wanted, shape)
    model.populate(source, data)
    model.invoke()
    return model.extract(out)


def test_same_padding_puts_the_odd_cell_at_the_end(backend):
    out = run_layer("CONV_2D", IMAGE, ones(1, 2, 2, 1), np.float32([1]), backend=backend, **UNIT_STRIDE)
    assert_close(out, [13, 17, 10, 25, 29, 16, 16, 18, 10])


def test_groups_see_only_their_own_channels_and_need_no_bias(backend):
    weights = np.float32([1, 10, 100, 1000]).reshape(2, 1, 1, 2)
    out = run_layer("CONV_2D", np.float32([[[[1, 2, 3, 4]]]]), weights, backend=backend, **UNIT_STRIDE)
    assert_close(out, [21, 4300])


def test_depthwise_takes_its_multiplier_from_the_shapes(backend):
    data, weights = np.float32([[[[1, 2]]]]), np.float32([[[[1, 2, 3, 4]]]])
    out = run_layer("DEPTHWISE_CONV_2D", data, weights, backend=backend, depth_multiplier=7, **UNIT_STRIDE)
    assert_close(out, [1, 2, 6, 8])


@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D"])
@pytest.mark.parametrize(("taps", "expected"), [(3, IMAGE), (2, 0 * IMAGE)])
@pytest.mark.on_numpy("CONV_2D", "DEPTHWISE_CONV_2D")
def test_a_huge_dilation_leaves_only_the_centre_tap(op, taps, expected, backend):
    dilation = {"dilation_h_factor": 2**29, "dilation_w_factor": 2**29}
    assert_close(run_layer(op, IMAGE, ones(1, taps, taps, 1), backend=backend, **dilation, **UNIT_STRIDE), expected)


@pytest.mark.parametrize(("shape", "expected"), [((0, 3, 3, 1), (0, 2, 2, 1)), ((1, 1, 3, 1), (1, 0, 2, 1))])
@pytest.mark.on_numpy("CONV_2D")
def test_an_output_may_be_empty(shape, expected, backend):
    out = run_layer("CONV_2D", ones(*shape), ones(1, 2, 2, 1), backend=backend, padding="VALID", **UNIT_STRIDE)
    assert out.shape == expected


@pytest.mark.on_numpy("CONV_2D")
def test_float16_is_summed_in_float32(backend):
    weights = np.float16([2048, 1, 1, 1, 1]).reshape(1, 1, 1, 5)
    assert run_layer("CONV_2D", np.ones_like(weights), weights, backend=backend, **UNIT_STRIDE).item() == 2052


def test_conv_3d_sums_a_volume(backend):
    data = np.arange(12, dtype=np.float32).reshape(1, 3, 2, 2, 1)
    out = run_layer("CONV_3D", data, ones(2, 2, 2, 1, 1), backend=backend, padding="VALID", stride_d=1, **UNIT_STRIDE)
    assert_close(out, [28, 60])


@pytest.mark.on_numpy("CONV_3D_TRANSPOSE", "TRANSPOSE_CONV")
def test_transposed_windows_overlap_and_add(backend):
    weights, data = np.float32([1, 2, 3]).reshape(1, 1, 3, 1), np.float32([1, 10]).reshape(1, 1, 2, 1)
    options = {"padding": "VALID", "stride_h": 1, "stride_w": 2, "backend": backend}
    assert_close(transposed("TRANSPOSE_CONV", [1, 1, 5, 1], weights, data, ones(1), **options), [2, 3, 14, 21, 31])
    out = transposed(
        "CONV_3D_TRANSPOSE", [1, 1, 1, 5, 1], weights[..., None, :][None, 0], data[None], stride_d=1, **options
    )
    assert_close(out, [1, 2, 13, 20, 30])


def test_transposed_windows_overlap_and_add_into_a_constant_shape(backend):
    weights, data = const(np.reshape([1, 2, 3], (1, 1, 3, 1)), "f"), np.float32([1, 10]).reshape(1, 1, 2, 1)
    options = {"padding": "VALID", "stride_h": 1, "stride_w": 2}
    case = Case("TRANSPOSE_CONV", const([1, 1, 5, 1]), weights, data, out=["float32"], **options)
    case.assert_gives([np.reshape([1, 2, 13, 20, 30], (1, 1, 5, 1))], backend)


@pytest.mark.parametrize(
    ("op", "constants", "options", "message"),
    [
        ("CONV_2D", [ones(1, 1, 1, 3)], {}, "4 channels, and the weights take 3"),
        ("CONV_2D", [ones(3, 1, 1, 2)], {}, "3 output channels do not divide into 2 groups"),
        ("CONV_2D", [ones(2, 1, 1, 4), ones(3)], {}, "bias has 3 values, and should have 2"),
        ("CONV_2D", [ones(2, 1, 4)], {}, "should have rank 4"),
        ("CONV_2D", [ones(1, 1, 1, 4)], {"stride_h": 0}, "must be >= 1"),
        ("CONV_2D", [np.ones((1, 1, 1, 4), np.int8)], {}, "need one scale"),
        ("DEPTHWISE_CONV_2D", [ones(1, 1, 1, 6)], {}, "not a multiple of 4"),
        ("DEPTHWISE_CONV_2D", [ones(2, 1, 1, 4)], {}, "should start with 1"),
    ],
)
def test_refuses_operands_that_do_not_fit(op, constants, options, message):
    with pytest.raises(RuntimeError, match=message):
        run_layer(op, ones(1, 2, 2, 4), *constants, **(UNIT_STRIDE | options))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ([1, 9, 9, 1], r"needs an input of \[1, 9, 9, 1\]"),
        ([1, 3, 3, 2], "asks for 2 channels"),
        ([1, 3, 3], "3 sizes"),
    ],
)
def test_refuses_a_transposed_shape_that_the_input_cannot_give(shape, message):
    with pytest.raises(RuntimeError, match=message):
        transposed("TRANSPOSE_CONV", shape, ones(1, 2, 2, 1), IMAGE, **UNIT_STRIDE)


def micro_transposed(bias_type, backend="reference"):
    model = SingleOpModel("TRANSPOSE_CONV", rounding="micro", backend=backend, **UNIT_STRIDE)
    model.add_const_input(np.int32([1, 1, 1, 1]))
    model.add_const_input([[[[3]]]], TensorData("int8", scale=1))
    data = model.add_input(TensorData("int16", (1, 1, 1, 1), scale=1))
    model.add_const_input([-100], TensorData(bias_type, scale=1))
    out = model.add_output(TensorData("int16", scale=2))
    model.build()
    model.populate(data, [1000])
    model.invoke()
    return model.extract(out).item()


@pytest.mark.on_numpy("TRANSPOSE_CONV")
def test_a_transposed_convolution_takes_micros_int16_bias(backend):
    assert micro_transposed("int16", backend) == 1450


def test_refuses_the_bias_that_micro_misreads():
    with pytest.raises(RuntimeError, match="misreads an int32 bias"):
        micro_transposed("int32")


def random_geometry(rng, axes, dilates=True):
    """Options, then the sizes of the larger tensor, of the window, and of the smaller tensor."""
    taps, strides, dilations = (np.array(sizes(rng, len(axes), 1, most)) for most in (4, 3, 3 if dilates else 1))
    is_same, extents = rng.random() < 0.6, (taps - 1) * dilations + 1
    large = np.array(sizes(rng, len(axes), 1, 6)) + (0 if is_same else extents - 1)
    small = -(-large // strides) if is_same else (large - extents) // strides + 1
    options = {"padding": "SAME" if is_same else "VALID", "fused_activation_function": random_activation(rng)}
    for axis, stride, dilation in zip(axes, strides.tolist(), dilations.tolist(), strict=True):
        options |= {f"stride_{axis}": stride} | ({f"dilation_{axis}_factor": dilation} if dilates else {})
    return options, large.tolist(), taps.tolist(), small.tolist()


def compare(layer, backend="reference", output_shape=None):
    if output_shape:
        layer.model.add_const_input(np.int32(output_shape))
    for add in (layer.add_weights, layer.add_data) if output_shape else (layer.add_data, layer.add_weights):
        add()
    layer.add_bias()
    layer.add_output()
    assert_matches_litert(layer.model, layer.inputs, backend)


@pytest.mark.parametrize("form", [*SHARED_FORMS, INT4, NARROW_16X8, Form("float32", "int8", "float32")], ids=str)
def test_conv_2d_matches_litert(form):
    for rng in map(np.random.default_rng, range(ROUNDS)):
        options, image, taps, _ = random_geometry(rng, "hw")
        batch, groups, depth, units = sizes(rng, 4, 1, 3)
        if form.data == "float32" and form.weights == "int8":
            groups, units = groups if form.per_channel else 1, units + 3  # LiteRT needs unequal scales for groups
        shapes = (batch, *image, groups * depth), (groups * units, *taps, depth)
        compare(RandomLayer(rng, form, SingleOpModel("CONV_2D", **options), *shapes, units_axis=0))


@pytest.mark.parametrize("form", [*SHARED_FORMS, INT4, Form("int16", "int8", None)], ids=str)
def test_depthwise_matches_litert(form):
    for rng in map(np.random.default_rng, range(ROUNDS)):
        options, image, taps, _ = random_geometry(rng, "hw")
        batch, channels, multiplier = sizes(rng, 3, 1, 3)
        model = SingleOpModel("DEPTHWISE_CONV_2D", depth_multiplier=multiplier, **options)
        compare(RandomLayer(rng, form, model, (batch, *image, channels), (1, *taps, channels * multiplier), 3))


@pytest.mark.parametrize("form", [*SHARED_FORMS, NARROW_16X8, Form("int16", "int8", None)], ids=str)
def test_transpose_conv_matches_litert(form):
    for rng in map(np.random.default_rng, range(ROUNDS)):
        options, large, taps, small = random_geometry(rng, "hw", dilates=False)
        batch, channels, units = sizes(rng, 3, 1, 4)
        model = SingleOpModel("TRANSPOSE_CONV", **options)
        layer = RandomLayer(rng, form, model, (batch, *small, channels), (units, *taps, channels), 0)
        compare(layer, output_shape=(batch, *large, units))


def test_3d_convolutions_match_litert():
    for rng in map(np.random.default_rng, range(ROUNDS)):
        options, large, taps, small = random_geometry(rng, "dhw")
        batch, channels, units = sizes(rng, 3, 1, 3)
        weights = (*taps, channels, units)
        compare(RandomLayer(rng, FLOAT, SingleOpModel("CONV_3D", **options), (batch, *large, channels), weights, 4))
        layer = RandomLayer(
            rng, FLOAT, SingleOpModel("CONV_3D_TRANSPOSE", **options), (batch, *small, units), weights, 3
        )
        compare(layer, output_shape=(batch, *large, channels))


@pytest.mark.parametrize("form", SHARED_FORMS, ids=str)
@pytest.mark.on_numpy("CONV_2D")
def test_an_image_of_several_blocks_matches_litert(form, backend):
    model = SingleOpModel("CONV_2D", **UNIT_STRIDE)
    compare(RandomLayer(np.random.default_rng(0), form, model, (2, 20, 21, 80), (3, 3, 3, 80), 0), backend)


@pytest.mark.parametrize("about", [0.7, 0.25, 0.1, 0.01, 0.0003])
def test_many_sums_near_ties_match_litert(about, backend):
    rng = np.random.default_rng(0)
    scales = [about, *(decimal(rng, about / 2) for _ in range(19))]
    model = SingleOpModel("CONV_2D", **UNIT_STRIDE)
    model.add_input(TensorData("int8", (1, 50, 50, 2), scale=1))
    largest = min(round(1 / about), 127)
    model.add_const_input(rng.integers(-largest, largest + 1, (20, 1, 1, 2)), TensorData("int8", scale=scales))
    model.add_const_input(rng.integers(-50 / about, 50 / about, 20), TensorData("int32", scale=scales))
    model.add_output(TensorData("int8", scale=1, zero_point=-7))
    assert_matches_litert(model, [random_values(rng, "int8", (1, 50, 50, 2))], backend)


def test_a_16x8_sum_wraps_in_int32_as_in_litert(backend):
    model = SingleOpModel("CONV_2D", **UNIT_STRIDE)
    model.add_input(TensorData("int16", (1, 1, 8, 900), scale=1))
    model.add_const_input(np.full((1, 1, 1, 900), 127), TensorData("int8", scale=1))
    model.add_const_input([0], TensorData("int32", scale=1))
    model.add_output(TensorData("int16", scale=100_000))
    data = random_values(np.random.default_rng(0), "int16", (1, 1, 8, 900)) // 4 + 24_000
    assert_matches_litert(model, [data], backend)
