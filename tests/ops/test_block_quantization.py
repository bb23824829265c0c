"""Weights with a `block_shape`, and FULLY_CONNECTED with a `quant_spec`. They run on NumPy under every back end."""

from dataclasses import replace

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.kernels.arithmetic.quantization import integer_range
from featherlite.schema import BlockQuantization, Quantization, TensorSpec, encode_flexbuffer, encode_values
from featherlite.testing import SingleOpModel, TensorData
from support.layer_cases import decimal, edited, random_activation, random_quantized, sizes
from support.oracle import assert_matches_litert, assert_same, litert, random_values, run

ROUNDS = 30
CENTRED = "cint2_fp32_int4_e8m0_drq"


def with_blocks(model, index, scales, zero_points=None, quantization=None, **fields):
    """The model's file, with these block scales for one tensor."""

    def edit(graph):
        tables = [values for values in (scales, zero_points) if values is not None]
        added = [TensorSpec("", x.dtype.name, x.shape, data=encode_values(x, x.dtype.name)) for x in tables]
        tensors, first = list(graph.tensors), len(graph.tensors)
        blocks = BlockQuantization(first, first + 1 if len(added) == 2 else -1, **{"block_size": 0} | fields)
        tensors[index] = replace(tensors[index], block_quantization=blocks, quantization=quantization)
        return replace(graph, tensors=(*tensors, *added))

    return edited(model, edit)


def add_random_grid(rng, model, shape):
    """Adds weights of about 1 in size. Returns a function that gives the file, once the model is whole."""
    type = str(rng.choice(["int2", "int4", "uint4", "int8", "uint8", "int16"]))
    index = model.add_const_input(rng.integers(*integer_range(type), shape, endpoint=True), TensorData(type))
    block_shape = tuple(int(rng.integers(1, size + 3)) for size in shape)

    def table_shape():
        return [-(-size // block) if rng.random() < 0.8 else 1 for size, block in zip(shape, block_shape, strict=True)]

    scales = (rng.uniform(0.2, 1, table_shape()) / integer_range(type)[1]).astype(rng.choice(["float32", "float16"]))
    zero_points = (rng.integers(-4, 4, table_shape()) / 2).astype(rng.choice(["float32", "int8", "int32"]))
    fields = {"block_shape": block_shape, "block_size": int(rng.choice([0, 2]))}
    return lambda: with_blocks(model, index, scales, zero_points if rng.random() < 0.7 else None, **fields)


@pytest.mark.on_numpy("FULLY_CONNECTED")
@pytest.mark.parametrize("type", ["float32", "float16", "int8"])
def test_products_with_a_block_shape_match_litert(type, backend):
    for rng in map(np.random.default_rng, range(ROUNDS)):
        rows, units, depth = sizes(rng, 3, 1, 40)
        options = {"fused_activation_function": random_activation(rng)}
        model = SingleOpModel("FULLY_CONNECTED", asymmetric_quantize_inputs=rng.random() < 0.5, **options)
        model.add_input(random_quantized(rng, type, (rows, depth), 0.02))
        finish = add_random_grid(rng, model, (units, depth))
        if rng.random() < 0.3:
            model.add_null_input()
        elif type == "int8":
            scales = [decimal(rng, 0.01) for _ in range(rng.choice([1, units]))]
            model.add_const_input(rng.integers(-300, 300, units), TensorData("int32", scale=scales))
        else:
            model.add_const_input(random_values(rng, type, units))
        model.add_output(random_quantized(rng, type, about=0.1))
        assert_matches_litert(finish(), [random_values(rng, type, (rows, depth))], backend, relative=1e-6)


def test_by_default_a_block_shape_follows_the_file_as_litert_does():
    rng, model = np.random.default_rng(0), SingleOpModel("FULLY_CONNECTED")
    model.add_input(TensorData("float32", (2, 64)))
    index = model.add_const_input(rng.integers(-8, 8, (16, 64)), TensorData("int4"))
    model.add_output(TensorData("float32", (2, 16)))
    content = with_blocks(model, index, np.full((16, 2), 0.1, np.float16), block_size=32, block_shape=(1, 32))
    inputs = [rng.random((2, 64), np.float32)]
    assert_same(run(Interpreter(model_content=content), inputs), run(litert(content, "AUTO"), inputs))


@pytest.mark.on_numpy("EMBEDDING_LOOKUP")
@pytest.mark.parametrize("op", ["DEQUANTIZE", "EMBEDDING_LOOKUP"])
def test_values_with_a_block_shape_match_litert(op, backend):
    for rng in map(np.random.default_rng, range(ROUNDS)):
        model, inputs = SingleOpModel(op), []
        shape = sizes(rng, rng.integers(1, 5) if op == "DEQUANTIZE" else 2, 1, 9)
        if op == "EMBEDDING_LOOKUP":
            model.add_input(TensorData("int32", (5,)))
            inputs.append(rng.integers(0, shape[0], 5, np.int32))
        finish = add_random_grid(rng, model, shape)
        model.add_output("float32")
        assert_matches_litert(finish(), inputs, backend, relative=0)


@pytest.mark.parametrize(
    ("op", "fields", "cause"),
    [
        ("FULLY_CONNECTED", {"block_shape": (2,)}, "a positive size for each axis"),
        ("FULLY_CONNECTED", {"block_shape": (1, 0)}, "a positive size for each axis"),
        ("FULLY_CONNECTED", {"block_shape": (1, 1)}, r"should be a constant \[4, 4\]"),
        ("FULLY_CONNECTED", {"block_size": 2, "axes": (1, 0)}, "multi-axis"),
        ("DEQUANTIZE", {"block_size": 2}, "needs a block_shape"),
        ("BATCH_MATMUL", {"block_size": 2}, "need one scale"),
    ],
)
def test_blocks_that_cannot_be_honoured_are_refused_though_there_is_a_plain_scale_too(op, fields, cause):
    model = SingleOpModel(op)
    if op != "DEQUANTIZE":
        model.add_input(TensorData("float32", (1, 4)))
    index = model.add_const_input(np.ones((4, 4), np.int8))
    model.add_output("float32")
    plain = Quantization(np.float32([1]), np.int64([0]))
    content = with_blocks(model, index, np.ones((4, 2), np.float32), quantization=plain, **fields)
    with pytest.raises(RuntimeError, match=cause):
        Interpreter(model_content=content).allocate_tensors()


def specified(spec, weights, rows=1, scales=None, bias=None, type="int2", **options):
    stored = spec if isinstance(spec, bytes) else encode_flexbuffer(spec)
    model = SingleOpModel("FULLY_CONNECTED", quant_spec=stored, **options)
    model.add_input(TensorData("float32", (rows, weights.shape[1])))
    model.add_const_input(weights, TensorData(type, scale=scales or [1.0] * len(weights)))
    model.add_null_input() if bias is None else model.add_const_input(bias)
    model.add_output("float32")
    return model


@pytest.mark.on_numpy("FULLY_CONNECTED")
@pytest.mark.parametrize("name", [CENTRED, "int2_fp32_int4_e8m0_drq"])
def test_a_quant_spec_matches_litert(name, backend):
    for rng in map(np.random.default_rng, range(ROUNDS)):
        rows, units, blocks = sizes(rng, 3, 1, 6)
        model = specified(
            {"spec": name, "act_dilation": float(rng.choice([0, 0.3, 1, 1.5, 4]))},
            rng.integers(-2, 2, (units, 32 * blocks)),
            rows,
            scales=[decimal(rng, 0.1) for _ in range(units)],
            bias=random_values(rng, "float32", units) if rng.random() < 0.5 else None,
            fused_activation_function=str(rng.choice(["NONE", "NONE", "RELU", "TANH"])),
        )
        # Quarters, for ties and for magnitudes at the edge between two scales; and blocks of zeros.
        values = rng.integers(-32, 33, (rows, blocks, 32)) / 4 * rng.choice([0, 0.01, 0.125, 1], (rows, blocks, 1))
        assert_matches_litert(model, [np.float32(values).reshape(rows, -1)], backend)


def test_a_quant_spec_centres_the_weights_and_keeps_four_bits_of_the_input():
    model = specified({"spec": CENTRED, "act_dilation": 0}, np.eye(1, 32, dtype=np.int8))
    x = np.zeros((1, 32), np.float32)
    x[0, :2] = 13, 3  # steps of 2, with ties to even: 12 and 4
    assert Interpreter(model_content=model.to_bytes()).run(x).item() == 12 * 1.5 + 4 * 0.5


@pytest.mark.parametrize(
    ("spec", "settings", "cause"),
    [
        ({"spec": "int3_future"}, {}, "quant_spec is 'int3_future', and only cint2"),
        ({"spec": ["a"]}, {}, r"quant_spec is \['a'\]"),
        (b"junk", {}, "quant_spec is not a FlexBuffer"),
        ({"spec": CENTRED}, {}, "act_dilation should be a number"),
        ({"spec": CENTRED, "act_dilation": -1}, {}, "not negative"),
        ({"spec": CENTRED, "act_dilation": 0}, {"type": "int8"}, "should be int2"),
        ({"spec": CENTRED, "act_dilation": 0}, {"weights": np.ones((2, 48), np.int8)}, "blocks of 32"),
    ],
)
def test_a_quant_spec_that_cannot_be_honoured_is_refused(spec, settings, cause):
    with pytest.raises(RuntimeError, match=cause):
        specified(spec, **{"weights": np.ones((2, 32), np.int8)} | settings).build()
