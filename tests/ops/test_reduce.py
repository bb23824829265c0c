from dataclasses import replace

import numpy as np
import pytest

from featherlite.testing import TensorData
from support.elementwise_cases import assert_op_matches_litert, evaluate, model_of, random_tensor, rounds

TABLE = [[1, -6, 3], [4, 5, -6]]


@pytest.mark.parametrize(
    ("op", "type", "axes", "expected"),
    [
        ("SUM", "float32", [0], [5, -1, -3]),
        ("SUM", "int32", [1, -1, 0], 1),
        ("SUM", "float32", [], TABLE),
        ("MEAN", "float32", [0], [2.5, -0.5, -1.5]),
        ("MEAN", "int32", [0], [2, 0, -1]),
        ("REDUCE_PROD", "int64", [1], [-18, -120]),
        ("REDUCE_MAX", "float32", [-1], [3, 5]),
        ("REDUCE_MIN", "int8", [0], [1, -6, -6]),
    ],
)
@pytest.mark.on_numpy("MEAN", "REDUCE_PROD", "SUM")
def test_values(backend, op, type, axes, expected):
    assert evaluate(op, np.array(TABLE, type), constant=axes, backend=backend).tolist() == expected


@pytest.mark.parametrize(("op", "expected"), [("REDUCE_ANY", [[0, 1, 1]]), ("REDUCE_ALL", [[0, 0, 1]])])
@pytest.mark.on_numpy("REDUCE_ALL", "REDUCE_ANY")
def test_booleans_keeping_their_axes(backend, op, expected):
    flags = np.array([[0, 0, 1], [0, 1, 1]], bool)
    assert evaluate(op, flags, constant=[0], keep_dims=True, backend=backend).tolist() == expected


@pytest.mark.on_numpy("SUM")
def test_axes_may_change_between_invokes(backend):
    model = model_of("SUM", [np.float32(TABLE), TensorData("int32", (1,))], "float32", backend=backend)
    model.build()
    for axis, expected in [(0, [5, -1, -3]), (1, [-2, 3])]:
        model.populate(1, [axis])
        model.invoke()
        assert model.extract(2).tolist() == expected


@pytest.mark.parametrize(
    ("op", "expected"),
    [("SUM", 0), ("REDUCE_PROD", 1), ("MEAN", np.nan), ("REDUCE_MAX", np.finfo(np.float32).min)],
)
@pytest.mark.on_numpy("MEAN", "REDUCE_MAX", "REDUCE_PROD", "SUM")
def test_reducing_nothing(backend, op, expected):
    result = evaluate(op, np.zeros((2, 0), "float32"), constant=[1], backend=backend)
    np.testing.assert_array_equal(result, np.float32([expected] * 2), strict=True)


def test_an_empty_quantized_product_with_a_long_axis_ends_at_once():
    nothing, like = np.zeros((2**30, 0), "int8"), [TensorData("int8", scale=0.5)]
    assert evaluate("REDUCE_PROD", nothing, like=like, constant=[0]).shape == (0,)


def test_extremes_pass_over_nan():
    assert evaluate("REDUCE_MAX", np.float32([[np.nan, 2, 1], [3, np.nan, 4]]), constant=[1]).tolist() == [2, 4]


@pytest.mark.on_numpy("MEAN")
def test_a_mean_whose_total_overflows_int32_is_still_right(backend):
    rows, like = np.int16([[30000], [-30000], [7]]).repeat(2**17, 1), [TensorData("int16", scale=0.01)]
    assert evaluate("MEAN", rows, like=like, constant=[1], backend=backend).tolist() == [30000, -30000, 7]


@pytest.mark.parametrize(
    ("op", "data", "axes", "output", "problem"),
    [
        ("SUM", TensorData("float32", (2, 2)), np.int32([2]), "float32", "axis 2 is out of range"),
        ("SUM", TensorData("float32", (2,)), np.float32([0]), "float32", "the list of axes is float32"),
        ("REDUCE_ANY", TensorData("int32", (2,)), np.int32([0]), "int32", "should be bool"),
        ("REDUCE_MAX", TensorData("int8", (2,), scale=1), np.int32([0]), TensorData("int8", scale=2), "same scale"),
        ("ARG_MAX", TensorData("float32", (2, 0)), np.int32([1]), "int32", "axis 1 is empty"),
        ("ARG_MIN", TensorData("float32", (2, 2)), np.int32([0, 1]), "int32", "one number"),
        ("CUMSUM", TensorData("int8", (2,), scale=1), np.int32(0), TensorData("int8", scale=1), "no quantized form"),
    ],
)
def test_refusals(op, data, axes, output, problem):
    with pytest.raises(RuntimeError, match=problem):
        model_of(op, [data, axes], output).build()


@pytest.mark.parametrize(("op", "expected"), [("ARG_MAX", [1, 2, 0]), ("ARG_MIN", [0, 1, 0])])
def test_the_first_extreme_wins_and_nan_never_does(backend, op, expected):
    rows = np.float32([[1, 5, 5], [np.nan, -np.inf, 0], [np.nan] * 3])
    assert evaluate(op, rows, constant=-1, output="int64", output_type="int64", backend=backend).tolist() == expected


@pytest.mark.parametrize(
    ("exclusive", "reverse", "expected"),
    [(False, False, [1, 3, 7]), (True, False, [0, 1, 3]), (False, True, [7, 6, 4]), (True, True, [6, 4, 0])],
)
@pytest.mark.on_numpy("CUMSUM")
def test_running_totals(backend, exclusive, reverse, expected):
    result = evaluate(
        "CUMSUM", np.int32([[1, 2, 4]]), constant=1, exclusive=exclusive, reverse=reverse, backend=backend
    )
    assert result.tolist() == [expected]


def random_shape(rng, largest):
    return tuple(rng.integers(1, largest + 1, rng.integers(1, 5)).tolist())


@pytest.mark.parametrize("op", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
@pytest.mark.parametrize("type", ["float32", "int32", "int8", "uint8", "int16"])
def test_reductions_match_litert(op, type):
    for rng in rounds():
        data = random_tensor(rng, type, random_shape(rng, 9))
        axes = rng.integers(-len(data.shape), len(data.shape), rng.integers(1, 4), np.int32)
        output = data if op.startswith("REDUCE") else random_tensor(rng, type, scales=(10, 900 if op == "SUM" else 99))
        assert_op_matches_litert(rng, op, [data, axes], replace(output, shape=()), keep_dims=rng.random() < 0.5)


@pytest.mark.parametrize("type", ["float32", "int32", "int8", "int16"])
def test_products_match_litert(type):
    for rng in rounds():
        data, axes = random_tensor(rng, type, (2, 30, 2), scales=(5, 20)), np.int32([[0], [2], [2, 0]][rng.integers(3)])
        assert_op_matches_litert(rng, "REDUCE_PROD", [data, axes], random_tensor(rng, type))


@pytest.mark.parametrize("op", ["ARG_MAX", "ARG_MIN", "CUMSUM"])
def test_ops_along_one_axis_match_litert(op):
    for rng in rounds():
        type = str(
            rng.choice(["float32", "int32", "int64"] if op == "CUMSUM" else ["float32", "uint8", "int8", "bool"])
        )
        data = TensorData(type, random_shape(rng, 6))
        inputs = [data, np.int32(rng.integers(-len(data.shape), len(data.shape)))]
        if op == "CUMSUM":
            assert_op_matches_litert(rng, op, inputs, type, exclusive=rng.random() < 0.5, reverse=rng.random() < 0.5)
        else:
            assert_op_matches_litert(rng, op, inputs, "int32", output_type="int32")
