import numpy as np
import pytest

from featherlite.testing import TensorData
from support.elementwise_cases import (
    assert_op_matches_litert,
    broadcastable_shapes,
    evaluate,
    every_value,
    model_of,
    random_tensor,
    rounds,
)

# For a value that is under, equal to and over the other, and for NaN.
COMPARISONS = {
    "EQUAL": [0, 1, 0, 0],
    "NOT_EQUAL": [1, 0, 1, 1],
    "LESS": [1, 0, 0, 0],
    "LESS_EQUAL": [1, 1, 0, 0],
    "GREATER": [0, 0, 1, 0],
    "GREATER_EQUAL": [0, 1, 1, 0],
}


@pytest.mark.parametrize("op", COMPARISONS)
def test_float_comparisons(backend, op):
    result = evaluate(op, np.float32([1, 2, 3, np.nan]), np.float32(2), output="bool", backend=backend)
    assert result.tolist() == COMPARISONS[op]


@pytest.mark.parametrize("op", COMPARISONS)
@pytest.mark.parametrize("scale", [0.25, 4, 1e6])
def test_quantized_comparisons_use_real_values(op, scale):
    like = [TensorData("int8", scale=scale, zero_point=10), TensorData("int8", scale=2 * scale)]
    assert evaluate(op, np.int8([29, 30, 31]), np.int8([10]), like=like, output="bool").tolist() == COMPARISONS[op][:3]


@pytest.mark.on_numpy("EQUAL")
def test_strings_compare_for_equality(backend):
    result = evaluate("EQUAL", np.array([b"a", b"ab", b""]), np.array([b"ab"]), output="bool", backend=backend)
    assert result.tolist() == [False, True, False]


@pytest.mark.parametrize(("op", "expected"), [("LOGICAL_AND", [[0, 0], [0, 1]]), ("LOGICAL_OR", [[0, 1], [1, 1]])])
def test_truth_tables(backend, op, expected):
    assert evaluate(op, np.array([[False], [True]]), np.array([False, True]), backend=backend).tolist() == expected


@pytest.mark.parametrize(
    ("op", "condition", "expected"),
    [
        ("SELECT", [[True, False], [False, True]], [[1, -2], [-3, 4]]),
        ("SELECT", [True, False], [[1, 2], [-3, -4]]),
        ("SELECT", False, [[-1, -2], [-3, -4]]),
        ("SELECT_V2", [True, False], [[1, -2], [3, -4]]),
    ],
)
def test_select_goes_by_rows_and_select_v2_broadcasts(backend, op, condition, expected):
    x = np.float32([[1, 2], [3, 4]])
    assert evaluate(op, np.array(condition), x, -x, output="float32", backend=backend).tolist() == expected


@pytest.mark.parametrize("op", ["SELECT", "SELECT_V2"])
@pytest.mark.parametrize("shape", [(), (1, 1)])
def test_a_single_choice_keeps_the_files_output_shape(backend, op, shape):
    result = evaluate(
        op, np.array([True]), np.int32(4), np.int32([5]), output=TensorData("int32", shape), backend=backend
    )
    assert (result.shape, result.item()) == (shape, 4)


@pytest.mark.parametrize(
    ("op", "inputs", "output", "problem"),
    [
        ("LESS", [TensorData("string")] * 2, "bool", "the input is string"),
        ("LESS", [TensorData("int32")] * 2, "int32", "the output is int32"),
        ("LOGICAL_OR", [TensorData("int32")] * 2, "int32", "should be bool"),
        ("SELECT_V2", [TensorData("int32")] * 3, "int32", "the condition is int32"),
        ("SELECT", [TensorData("bool", (3,)), *[TensorData("int32", (2, 3))] * 2], "int32", "its first axis"),
        ("SELECT", [TensorData("bool"), TensorData("int32", (2,)), TensorData("int32")], "int32", "one shape"),
    ],
)
def test_refusals(op, inputs, output, problem):
    with pytest.raises(RuntimeError, match=problem):
        model_of(op, inputs, output).build()


@pytest.mark.parametrize("op", COMPARISONS)
def test_quantized_comparisons_match_litert(op):
    for rng in rounds():
        type = str(rng.choice(["int8", "uint8", "int16"]))
        row = every_value(type)[:: 40 if type == "int16" else 3]
        values = [row[:, None], row]
        inputs = [random_tensor(rng, type, x.shape, scales=(1, 60)) for x in values]
        assert_op_matches_litert(rng, op, inputs, "bool", values)


@pytest.mark.parametrize("type", ["float32", "int8", "int64", "bool"])
def test_select_v2_matches_litert(type):
    for rng in rounds():
        shapes = broadcastable_shapes(rng, 3)
        inputs = [TensorData(kind, shape) for kind, shape in zip(["bool", type, type], shapes, strict=True)]
        assert_op_matches_litert(rng, "SELECT_V2", inputs, type)
