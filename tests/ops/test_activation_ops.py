from dataclasses import replace

import numpy as np
import pytest

from featherlite.testing import TensorData, assert_close
from support.elementwise_cases import assert_op_matches_litert, evaluate, every_value, model_of, random_tensor, rounds

X = np.float32([-4, -1, 0, 0.5, 7])


@pytest.mark.parametrize(
    ("op", "options", "expected"),
    [
        ("RELU", {}, [0, 0, 0, 0.5, 7]),
        ("RELU6", {}, [0, 0, 0, 0.5, 6]),
        ("RELU_N1_TO_1", {}, [-1, -1, 0, 0.5, 1]),
        ("RELU_0_TO_1", {}, [0, 0, 0, 0.5, 1]),
        ("LEAKY_RELU", {"alpha": 0.25}, [-1, -0.25, 0, 0.5, 7]),
        ("HARD_SWISH", {}, [0, -1 / 3, 0, 7 / 24, 7]),
        ("ELU", {}, [-0.981684, -0.632121, 0, 0.5, 7]),
        ("GELU", {}, [-0.000127, -0.158655, 0, 0.345731, 7]),
        ("GELU", {"approximate": True}, [-0.000070, -0.158808, 0, 0.345714, 7]),
        ("LOGISTIC", {}, [0.017986, 0.268941, 0.5, 0.622459, 0.999089]),
        ("TANH", {}, [-0.999329, -0.761594, 0, 0.462117, 0.999998]),
    ],
)
def test_float_values(backend, op, options, expected):
    assert_close(evaluate(op, X, backend=backend, **options), expected)


def test_logistic_of_huge_values_is_exact(backend):
    assert_close(evaluate("LOGISTIC", np.float32([-np.inf, -200, 200, np.inf]), backend=backend), [0, 0, 1, 1], 1e-30)


def test_prelu_has_a_slope_for_each_channel(backend):
    result = evaluate("PRELU", np.float32([[-2, -2], [3, -8]]), np.float32([0.5, -1]), backend=backend)
    assert result.tolist() == [[-1, 2], [3, 8]]


def test_micro_relu6_ignores_the_outputs_scale(backend):
    tensors = {"like": [TensorData("int8", scale=0.1, zero_point=-10)], "output": TensorData("int8", scale=0.05)}
    raw = np.int8([-50, 0, 100])
    assert evaluate("RELU6", raw, backend=backend, **tensors).tolist() == [0, 20, 120]
    assert evaluate("RELU6", raw, backend=backend, rounding="micro", **tensors).tolist() == [-10, 0, 50]


def curve_output(op, type):
    if type == "int16":
        return TensorData(type, scale=2**-15)
    scale, zero_point = (1 / 256, -128) if op == "LOGISTIC" else (1 / 128, 0)
    return TensorData(type, scale=scale, zero_point=zero_point + 128 * (type == "uint8"))


@pytest.mark.parametrize("op", ["LOGISTIC", "TANH"])
def test_micro_curves_give_the_nearest_step(op):
    raw, data = every_value("int8"), TensorData("int8", scale=0.11, zero_point=9)
    real = (raw.astype(int) - 9) * 0.11
    exact = 256 / (1 + np.exp(-real)) - 128 if op == "LOGISTIC" else 128 * np.tanh(real)
    result = evaluate(op, raw, like=[data], output=curve_output(op, "int8"), rounding="micro")
    assert_close(result, np.clip(exact, -128, 127), 0.501)


@pytest.mark.parametrize(
    ("op", "inputs", "output", "problem"),
    [
        ("RELU", [TensorData("int8")], "int8", "needs one positive scale"),
        ("TANH", [TensorData("int16", scale=0.001)], TensorData("int16", scale=0.001), "should be 1/32768"),
        ("HARD_SWISH", [TensorData("int8", scale=1)], TensorData("int8", scale=0.001), "under 128 times"),
        ("PRELU", [TensorData("float32", (3,)), TensorData("float32", (2, 3))], "float32", "should broadcast to"),
        ("PRELU", [TensorData("float32"), TensorData("int8")], "float32", "alpha is int8"),
    ],
)
def test_refusals(op, inputs, output, problem):
    with pytest.raises(RuntimeError, match=problem):
        model_of(op, inputs, output).build()


LITERT_TYPES = {
    "int8": "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU HARD_SWISH GELU LOGISTIC TANH ELU",
    "uint8": "RELU6 LEAKY_RELU HARD_SWISH GELU LOGISTIC TANH",
    "int16": "RELU RELU6 LEAKY_RELU GELU LOGISTIC TANH",
}


@pytest.mark.parametrize(("op", "type"), [(op, type) for type, ops in LITERT_TYPES.items() for op in ops.split()])
def test_quantized_activations_match_litert(op, type):
    for rng in rounds():
        values = every_value(type)
        data = random_tensor(rng, type, values.shape, scales=(1, 100))
        output = curve_output(op, type) if op in ("LOGISTIC", "TANH") else random_tensor(rng, type)
        options = {"LEAKY_RELU": {"alpha": rng.integers(-50, 150) / 100}, "GELU": {"approximate": rng.random() < 0.5}}
        assert_op_matches_litert(rng, op, [data], output, [values], **options.get(op, {}))


@pytest.mark.parametrize("op", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("scale", [2**-12, 2**-12 * 0.9995, 2**-11 * 1.0005, 2**-10])
def test_int16_curves_match_litert_near_powers_of_two(op, scale):
    values = every_value("int16")
    data = TensorData("int16", values.shape, scale=scale)
    assert_op_matches_litert(None, op, [data], curve_output(op, "int16"), [values])


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize("type", ["float32", "float16"])
def test_float_gelu_matches_litert(type, approximate):
    rng, data = np.random.default_rng(0), TensorData(type, (500,))
    assert_op_matches_litert(rng, "GELU", [data], type, approximate=approximate)


@pytest.mark.parametrize("type", ["float32", "int8", "uint8", "int16"])
def test_prelu_matches_litert(type):
    for rng in rounds():
        data = random_tensor(rng, type, (2, 5, 7, 9))
        alpha = random_tensor(rng, "int8" if type == "int16" else type, scales=(1, 20))
        shape = [(9,), (1, 1, 9), (5, 7, 9), data.shape][rng.integers(4)]
        assert_op_matches_litert(rng, "PRELU", [data, replace(alpha, shape=shape)], random_tensor(rng, type))
