import numpy as np
import pytest

from featherlite.testing import TensorData, assert_close
from support.elementwise_cases import (
    assert_op_matches_litert,
    broadcastable_shapes,
    evaluate,
    every_value,
    model_of,
    random_tensor,
    rounds,
)

ACTIVATIONS = ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("ADD", [[8, 2], [-1, -7]]),
        ("SUB", [[4, 10], [-5, 1]]),
        ("MUL", [[12, -24], [-6, 12]]),
        ("DIV", [[3, -1.5], [-1.5, 0.75]]),
        ("SQUARED_DIFFERENCE", [[16, 100], [25, 1]]),
    ],
)
@pytest.mark.parametrize("type", ["float32", "int32"])
@pytest.mark.on_numpy("DIV")
def test_a_column_against_a_row(backend, op, type, expected):
    result = evaluate(op, np.array([[6], [-3]], type), np.array([2, -4], type), backend=backend)
    assert result.tolist() == np.array(expected).astype(type).tolist()


def test_the_activation_follows_the_arithmetic(backend):
    result = evaluate("SUB", np.float32([9, 3, 0]), np.float32(1), backend=backend, fused_activation_function="RELU6")
    assert result.tolist() == [6, 2, 0]


def test_infinite_results_become_the_largest_float_as_in_litert():
    largest = np.finfo(np.float32).max
    np.testing.assert_array_equal(evaluate("DIV", np.float32([1, -1, 0]), np.float32(0)), [largest, -largest, np.nan])


@pytest.mark.on_numpy("ADD")
def test_empty_tensors_broadcast(backend):
    assert evaluate("ADD", np.zeros((0, 1), "float32"), np.zeros(3, "float32"), backend=backend).shape == (0, 3)


def test_a_resize_changes_the_broadcast_shape(backend):
    model = model_of("MUL", [TensorData("float32", (1, 1)), np.float32([1, 2])], "float32", backend=backend)
    model.build()
    model.interpreter.resize_tensor_input(0, [2, 1])
    model.interpreter.allocate_tensors()
    model.interpreter.set_tensor(0, np.float32([[3], [4]]))
    model.invoke()
    assert model.extract(2).tolist() == [[3, 6], [4, 8]]


def test_complex_product():
    assert evaluate("MUL", np.complex64([1 + 2j]), np.complex64([3 - 1j])).tolist() == [5 + 5j]


def test_add_n_adds_all_its_inputs(backend):
    assert evaluate("ADD_N", *np.float32([[1, 2], [10, 20], [100, 200]]), backend=backend).tolist() == [111, 222]


def test_quantized_add_n_adds_real_values():
    like = [TensorData("int8", scale=scale, zero_point=1) for scale in (1, 0.5, 2)]
    result = evaluate("ADD_N", *np.int8([[2, 101], [5, 1], [-1, 101]]), like=like, output=TensorData("int8", scale=1))
    assert result.tolist() == [-1, 127]


@pytest.mark.parametrize(("rounding", "expected"), [("litert", [0, 2]), ("micro", [-1, 2])])
@pytest.mark.on_numpy("ADD")
def test_only_litert_shifts_int16_inputs_whose_scales_are_powers_of_two(backend, rounding, expected):
    like = [TensorData("int16", scale=2**-10), TensorData("int16", scale=2**-11)]
    result = evaluate("ADD", np.int16([-1, 1]), np.int16([1, 1]), like=like, rounding=rounding, backend=backend)
    assert result.tolist() == expected


@pytest.mark.parametrize("type", ["int8", "uint8", "int16"])
def test_every_quantized_quotient_is_within_a_step(type):
    """LiteRT shifts by more than 31 bits for some small quotients, and returns junk."""
    dividends = every_value(type)[:: 15 if type == "int16" else 1, None]
    divisors = dividends[dividends != 3]
    like, output = (
        [TensorData(type, scale=0.03), TensorData(type, scale=0.05, zero_point=3)],
        TensorData(type, scale=0.4),
    )
    exact = dividends * 0.03 / ((divisors.astype(int) - 3) * 0.05) / 0.4
    result = evaluate("DIV", dividends, divisors, like=like, output=output)
    assert_close(result, np.clip(exact, np.iinfo(type).min, np.iinfo(type).max), 0.51)


@pytest.mark.parametrize(("data", "zero"), [(TensorData("int32"), 0), (TensorData("int8", scale=1, zero_point=5), 5)])
@pytest.mark.on_numpy("DIV")
def test_integer_division_by_zero_is_refused(backend, data, zero):
    with pytest.raises(RuntimeError, match=r"DIV.*divisor holds a zero"):
        evaluate("DIV", *np.array([[1, 2], [1, zero]], data.type), like=[data, data], backend=backend)


@pytest.mark.parametrize(
    ("op", "inputs", "output", "problem"),
    [
        ("ADD", [TensorData("float32", (2, 3)), TensorData("float32", (2,))], "float32", r"\[2, 3\] and \[2\] do not"),
        ("ADD", [TensorData("float32"), TensorData("int32")], "float32", "one type"),
        ("SUB", [TensorData("float32")], "float32", "should have 2"),
        ("ADD", [TensorData("int8", scale=1)] * 2, TensorData("int8", scale=1e-7), "would overflow"),
        ("MUL", [TensorData("int8", scale=1), TensorData("int8")], TensorData("int8", scale=1), "one positive scale"),
        ("MUL", [TensorData("int16", scale=1, zero_point=1)] * 2, TensorData("int16", scale=1), "zero point 0"),
        ("ADD_N", [TensorData("float32", (2,)), TensorData("float32", (1,))], "float32", "one shape"),
    ],
)
def test_refusals(op, inputs, output, problem):
    with pytest.raises(RuntimeError, match=problem):
        model_of(op, inputs, output).build()


@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize("type", ["float32", "int32", "int8", "uint8", "int16"])
def test_broadcasting_matches_litert(op, type):
    for rng in rounds():
        inputs = [random_tensor(rng, type, shape) for shape in broadcastable_shapes(rng, 2)]
        output, activation = random_tensor(rng, type, scales=(10, 900)), str(rng.choice(ACTIVATIONS))
        assert_op_matches_litert(rng, op, inputs, output, fused_activation_function=activation)


@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL", "SQUARED_DIFFERENCE"])
def test_every_pair_of_int8_values_matches_litert(op):
    pairs = [grid.ravel() for grid in np.meshgrid(every_value("int8"), every_value("int8"))]
    for rng in rounds():
        inputs = [random_tensor(rng, "int8", pairs[0].shape) for _ in pairs]
        assert_op_matches_litert(rng, op, inputs, random_tensor(rng, "int8", scales=(10, 300)), pairs)


@pytest.mark.parametrize("type", ["int8", "uint8", "int16"])
def test_quantized_division_matches_litert(type):
    """Dividends are large, to stay clear of the quotients that LiteRT gets wrong."""
    for rng in rounds():
        first, second, output = (random_tensor(rng, type, (4000,)) for _ in range(3))
        values = every_value(type)
        distance = np.abs(values.astype(int) - first.zero_point)
        large, nonzero = values[distance > distance.max() // 4], values[values != second.zero_point]
        assert_op_matches_litert(rng, "DIV", [first, second], output, [rng.choice(x, 4000) for x in (large, nonzero)])


@pytest.mark.parametrize("op", ["ADD", "SUB"])
def test_power_of_two_scales_match_litert(op):
    for rng in rounds():
        exponents = rng.permutation([-12, -12 - rng.integers(0, 5)])
        inputs = [TensorData("int16", (300,), scale=2.0**exponent) for exponent in exponents]
        options = {"pot_scale_int16": rng.random() < 0.8, "fused_activation_function": str(rng.choice(ACTIVATIONS))}
        assert_op_matches_litert(rng, op, inputs, TensorData("int16", scale=2**-12), **options)


@pytest.mark.parametrize(("type", "zero_point"), [("int8", 0), ("uint8", 128)])
def test_int16_product_into_8_bits_matches_litert(type, zero_point):
    inputs, output = (
        [TensorData("int16", (500,), scale=2**-15)] * 2,
        TensorData(type, scale=2**-7, zero_point=zero_point),
    )
    assert_op_matches_litert(np.random.default_rng(0), "MUL", inputs, output)
