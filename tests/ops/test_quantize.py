from dataclasses import replace

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.schema import SparseLevel, Sparsity, dtype_of, encode_values
from featherlite.testing import SingleOpModel, TensorData, assert_close
from support.layer_cases import decimal, edited, random_quantized, run_layer
from support.oracle import assert_matches_litert, random_values, run

ROUNDS = 4
HALVES = TensorData("int8", scale=0.5, zero_point=3)
BY_ROW = TensorData("int8", (2, 2), scale=[1, 0.25], zero_point=[0, 10])


def test_halves_round_away_from_zero_and_the_rest_saturates(backend):
    data = np.float32([0.25, -0.25, 1.25, 1e20, np.inf, -np.inf, np.nan])
    assert run_layer("QUANTIZE", data, output=HALVES, backend=backend).tolist() == [4, 2, 6, 127, 127, -128, 3]


@pytest.mark.parametrize(("type", "expected"), [("int4", [-8, 1, 7]), ("uint4", [0, 1, 15]), ("int2", [-2, 1, 1])])
@pytest.mark.on_numpy("QUANTIZE")
def test_narrow_types_saturate_at_their_own_ends(type, expected, backend):
    out = run_layer("QUANTIZE", np.float32([-99, 1, 99]), output=TensorData(type, scale=1), backend=backend)
    assert out.tolist() == expected


@pytest.mark.on_numpy("DEQUANTIZE", "QUANTIZE")
def test_each_channel_has_its_own_scale(backend):
    real = np.float32([[1, 2], [1, 2]])
    steps = run_layer("QUANTIZE", real, output=BY_ROW, backend=backend)
    assert steps.tolist() == [[1, 2], [14, 18]]
    assert_close(run_layer("DEQUANTIZE", steps, like=BY_ROW, output="float32", backend=backend), real, tolerance=0)


def test_uint8_becomes_int8(backend):
    like = TensorData("uint8", scale=0.5, zero_point=131)
    out = run_layer("QUANTIZE", np.uint8([0, 131, 255]), like=like, output=HALVES, backend=backend)
    assert out.tolist() == [-128, 3, 127]


def test_a_huge_ratio_of_scales_saturates(backend):
    settings = {"like": TensorData("int16", scale=1), "output": TensorData("int8", scale=1e-12), "backend": backend}
    assert run_layer("QUANTIZE", np.int16([-32768, -2, 0, 4]), **settings).tolist() == [-128, -128, 0, 127]


@pytest.mark.parametrize("type", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.on_numpy("DEQUANTIZE")
def test_small_floats_are_widened(type, backend):
    data = np.array([0.5, -3, 0], dtype_of(type))
    assert run_layer("DEQUANTIZE", data, output="float32", backend=backend).tolist() == [0.5, -3, 0]


@pytest.mark.parametrize(("narrow_range", "expected"), [(False, [0, 2, 2, 6]), (True, [0, 0, 3, 6])])
@pytest.mark.on_numpy("FAKE_QUANT")
def test_fake_quant_snaps_to_steps(narrow_range, expected, backend):
    options = {"min": 0.0, "max": 6.0, "num_bits": 2, "narrow_range": narrow_range}
    assert_close(run_layer("FAKE_QUANT", np.float32([-1, 1.2, 2.9, 9]), backend=backend, **options), expected)


def test_densify_fills_gaps_with_zero(backend):
    model = SingleOpModel("DENSIFY")
    model.add_const_input(np.zeros((2, 3), np.float32))
    model.add_output("float32")
    sparsity = Sparsity((0, 1), (), (SparseLevel(2), SparseLevel(0, np.int32([0, 1, 3]), np.int32([1, 0, 2]))))

    def make_sparse(graph):
        sparse = replace(graph.tensors[0], sparsity=sparsity, data=encode_values(np.float32([7, 8, 9]), "float32"))
        return replace(graph, tensors=(sparse, graph.tensors[1]))

    (dense,) = run(Interpreter(model_content=edited(model, make_sparse), backend=backend), [])
    assert dense.tolist() == [[0, 7, 0], [8, 0, 9]]


@pytest.mark.parametrize(
    ("op", "data", "settings", "message"),
    [
        ("QUANTIZE", np.float32([1]), {"output": "int8"}, "needs one scale"),
        ("QUANTIZE", np.float32([1]), {"output": TensorData("int8", scale=0)}, "not positive"),
        ("QUANTIZE", np.ones((3, 2), np.float32), {"output": BY_ROW}, "2 scales along axis 0"),
        ("DEQUANTIZE", np.int8([1]), {"output": "float32"}, "needs one scale"),
        ("FAKE_QUANT", np.float32([1]), {"min": 1.0, "max": 1.0, "num_bits": 8}, "the range is empty"),
        ("FAKE_QUANT", np.float32([1]), {"max": 1.0, "num_bits": 2**30}, "from 2 to 16"),
    ],
)
def test_refusals(op, data, settings, message):
    with pytest.raises(RuntimeError, match=message):
        run_layer(op, data, **settings)


@pytest.mark.parametrize("target", ["float32", "int8", "uint8", "int16"])
@pytest.mark.parametrize("source", ["float32", "int8", "uint8", "int16"])
def test_matches_litert(source, target):
    if (source, target) == ("int16", "uint8"):
        source, target = "int32", "int16"  # LiteRT lacks the first pair
    for rng in map(np.random.default_rng, range(ROUNDS)):
        if source == target == "float32":
            model = SingleOpModel(
                "FAKE_QUANT", min=-decimal(rng, 1), max=decimal(rng, 1), num_bits=int(rng.integers(2, 17))
            )
        else:
            model = SingleOpModel("DEQUANTIZE" if target == "float32" else "QUANTIZE")
        data = random_quantized(rng, source, (500,), 0.0003 if source == "int16" else 0.03)
        model.add_input(replace(data, zero_point=0) if source == "int32" else data)
        model.add_output(random_quantized(rng, target, about=0.03))
        values = random_values(rng, source, (500,))
        assert_matches_litert(model, [values.round(2) if source == "float32" else values], relative=0)
