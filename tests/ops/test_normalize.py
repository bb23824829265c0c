import numpy as np
import pytest

from featherlite.testing import TensorData, assert_close
from support.elementwise_cases import assert_op_matches_litert, evaluate, model_of, random_tensor, rounds
from support.oracle import assert_matches_litert, random_values

LRN = "LOCAL_RESPONSE_NORMALIZATION"
UNIT = {"int8": TensorData("int8", scale=1 / 128), "uint8": TensorData("uint8", scale=1 / 128, zero_point=128)}


def test_rows_get_length_one_and_zeros_stay(backend):
    assert_close(evaluate("L2_NORMALIZATION", np.float32([[3, -4], [0, 0]]), backend=backend), [[0.6, -0.8], [0, 0]])


@pytest.mark.on_numpy("L2_NORMALIZATION")
def test_quantized_rows_get_length_128(backend):
    rows, like = np.int8([[31, -39], [1, 1], [1, 9]]), [TensorData("int8", scale=0.3, zero_point=1)]
    result = evaluate("L2_NORMALIZATION", rows, like=like, output=UNIT["int8"], backend=backend)
    assert result.tolist() == [[77, -102], [0, 0], [0, 127]]


@pytest.mark.parametrize(("radius", "sums"), [(0, [1, 4, 9, 16]), (1, [5, 14, 29, 25]), (2**31 - 1, [30] * 4)])
def test_the_window_includes_both_ends(backend, radius, sums):
    x = np.float32([[[[1, 2, 3, 4]]]])
    result = evaluate(LRN, x, radius=radius, bias=1, alpha=2, beta=0.5, backend=backend)
    assert_close(result, x / np.sqrt(1 + 2 * np.array(sums)))


def test_a_large_channel_does_not_drown_distant_ones():
    result = evaluate(LRN, np.float32([1e18, 0, 0, 3, 4]), radius=1, bias=1e-30, alpha=1, beta=0.5)
    assert_close(result, [1, 0, 0, 0.6, 0.8])


@pytest.mark.parametrize(
    ("op", "data", "options", "problem"),
    [
        ("L2_NORMALIZATION", TensorData("float32"), {}, "is a scalar"),
        ("L2_NORMALIZATION", TensorData("int8", (2,), scale=0.5), {}, "scale 1/128 and zero point 0"),
        ("L2_NORMALIZATION", TensorData("float32", (2,)), {"fused_activation_function": "RELU"}, "no fused activation"),
        (LRN, TensorData("float32", (2,)), {"radius": -1}, "should not be negative"),
    ],
)
def test_refusals(op, data, options, problem):
    with pytest.raises(RuntimeError, match=problem):
        model_of(op, [data], data, **options).build()


@pytest.mark.parametrize("type", ["float32", "int8", "uint8"])
def test_l2_normalization_matches_litert(type):
    for rng in rounds():
        data = random_tensor(rng, type, (50, int(2 ** rng.uniform(0, 8))))
        assert_op_matches_litert(rng, "L2_NORMALIZATION", [data], UNIT.get(type, type))


def test_local_response_normalization_matches_literts_default_kernel():
    """Its reference kernel leaves out the window's last channel."""
    for rng in rounds():
        data = TensorData("float32", (1, 2, 3, int(rng.integers(1, 20))))
        options = {"radius": int(rng.integers(0, 9)), "bias": 1.5, "alpha": rng.random(), "beta": rng.random()}
        model, x = model_of(LRN, [data], "float32", **options), random_values(rng, "float32", data.shape)
        assert_matches_litert(model, [x], kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
