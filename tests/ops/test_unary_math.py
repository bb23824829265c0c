import math

import numpy as np
import pytest

from featherlite.testing import TensorData, assert_close, quantization_step, table_tolerance
from support.elementwise_cases import assert_op_matches_litert, evaluate, every_value, model_of, random_tensor, rounds

ANGLES = [0, 3.1415926, -3.1415926, 1]
HALF_TOLERANCE = 10 * float(np.finfo(np.float16).eps)
COLUMN = (1, 1, 4, 1)


@pytest.mark.parametrize(
    ("op", "type", "shape", "values", "expected", "tolerance"),
    [
        ("SIN", "float32", COLUMN, ANGLES, [0, 0, 0, 0.84147], 1e-5),
        ("SIN", "float16", COLUMN, ANGLES, [0, 0, 0, 0.84147], HALF_TOLERANCE),
        ("COS", "float32", COLUMN, ANGLES, [1, -1, -1, 0.54030], 1e-5),
        ("COS", "float16", COLUMN, ANGLES, [1, -1, -1, 0.54030], HALF_TOLERANCE),
        ("LOG", "float32", COLUMN, [1, 3.1415926, 1, 1], [0, 1.14473, 0, 0], 1e-5),
        ("ABS", "float32", (1, 2, 4, 1), [0, -6.2, 2, 4, 3, -2, 10, 1], np.float32([0, 6.2, 2, 4, 3, 2, 10, 1]), 0),
        ("ABS", "int32", (1, 2, 4, 1), [0, -6, 2, 4, 3, -2, 10, 1], [0, 6, 2, 4, 3, 2, 10, 1], 0),
        ("SQRT", "float32", COLUMN, [0, 1, 2, 4], [0, 1, 1.41421, 2], 1e-5),
        ("RSQRT", "float32", COLUMN, [1, 2, 4, 9], [1, 0.7071, 0.5, 0.33333], 1e-5),
        ("SQUARE", "float32", COLUMN, [1, 2, 0.5, -3], [1, 4, 0.25, 9], 1e-5),
        ("LOGICAL_NOT", "bool", COLUMN, [True, False, True, False], [False, True, False, True], 0),
        ("EXP", "float32", (3,), [0, 1, -np.inf], [1, math.e, 0], 1e-5),
        ("NEG", "int64", (2,), [2**40, -3], [-(2**40), 3], 0),
        ("SIGN", "float32", (3,), [-0.1, 0, 7], [-1, 0, 1], 0),
        ("FLOOR", "float32", (3,), [-0.5, 1.9, 2], [-1, 1, 2], 0),
        ("CEIL", "float32", (3,), [-1.5, 1.1, 2], [-1, 2, 2], 0),
        ("ROUND", "float32", (5,), [0.5, 1.5, 2.5, -2.5, 2.6], [0, 2, 2, -2, 3], 0),
    ],
)
@pytest.mark.on_numpy("NEG", "SIGN", "SIN", "COS")
def test_plain_values(backend, op, type, shape, values, expected, tolerance):
    result = evaluate(op, np.array(values, type).reshape(shape), backend=backend)
    assert (result.shape, result.dtype) == (shape, type)
    assert_close(result, expected, tolerance)


def invoked(op, data, output, real, backend):
    model = model_of(op, [data], output, backend=backend)
    model.build()
    model.quantize_and_populate(0, real)
    model.invoke()
    return model


def int8(shape, scale, zero_point):
    return TensorData("int8", shape, scale=scale, zero_point=zero_point)


def int16(shape, largest):
    return TensorData("int16", shape, -largest, largest)


LOG_INPUT = [0.1, 0.5, 1, 1.15, 2.3, 5.01, 11, 13.2]
LOGS = [-2.3026, -0.6931, 0, 0.1398, 0.8329, 1.6114, 2.3979, 2.5802]
SIGNED = np.array([15, 46, 78, -142, -1, -17, -49, 113])
SQUARES = np.array([0, 1, 2, 9, 16, 25, 1.44, 0.5])
LARGE = np.array([15, 46, 78, 142, 1, 17, 49, 113])
NEAR_ZERO = np.array([15, 46, 78, 142, 0.1, 1, 49, 113])
SMALL = np.array([1, 0.1, 4, 9])
CUBE, ROW = (1, 2, 2, 2), (1, 8)

# Each case: the op, its input and output, real inputs, real results with their tolerance, and the exact raw output.
QUANTIZED = {
    "log_int8": (
        ("LOG", TensorData("int8", CUBE, 0, 13.2), TensorData("int8", (), -2.3026, 2.5802)),
        (LOG_INPUT, LOGS, table_tolerance("int8", (0, 13.2), (-2.3026, 2.5802))),
        [-126, -42, -9, -1, 35, 76, 117, 127],
    ),
    "log_int16": (
        ("LOG", int16(CUBE, 13.2), int16((), 2.5802)),
        (LOG_INPUT, LOGS, table_tolerance("int16", (-13.2, 13.2), (-2.5802, 2.5802))),
        [-28997, -8817, -7, 1773, 10575, 20464, 30452, 32767],
    ),
    "abs_int8_output_by_scale": (
        ("ABS", int8(ROW, 1, 14), int8(ROW, 142 / 255, -128)),
        (SIGNED, abs(SIGNED), 1),
        [-101, -45, 12, 127, -126, -97, -40, 75],
    ),
    "abs_int8_output_by_range": (
        ("ABS", int8(ROW, 1, 14), TensorData("int8", ROW, 0, 142)),
        (SIGNED, abs(SIGNED), 1),
        [-101, -45, 12, 127, -126, -97, -40, 75],
    ),
    "abs_int16": (
        ("ABS", int16(ROW, 142), int16(ROW, 150)),
        (SIGNED, abs(SIGNED), quantization_step("int16", -150, 150)),
        [3276, 10049, 17039, 31019, 219, 3714, 10704, 24684],
    ),
    "sqrt_int8": (
        ("SQRT", int8(ROW, 25 / 255, -128), int8(ROW, 5 / 255, -128)),
        (SQUARES, SQUARES**0.5, 25 / 255),
        [-128, -78, -57, 25, 75, 126, -67, -93],
    ),
    "sqrt_int16": (
        ("SQRT", int16(ROW, 25), int16(ROW, 5)),
        (SQUARES, SQUARES**0.5, quantization_step("int16", -25, 25)),
        [0, 6554, 9267, 19660, 26213, 32767, 7863, 4632],
    ),
    "rsqrt_int8": (
        ("RSQRT", int8(ROW, 142 / 255, -128), int8(ROW, 1 / 255, -128)),
        (LARGE, LARGE**-0.5, 142 / 255),
        [-62, -90, -99, -107, 114, -67, -92, -104],
    ),
    "rsqrt_int8_near_zero": (
        ("RSQRT", int8(ROW, 142 / 255, -128), int8(ROW, 3.16 / 255, -128)),
        (NEAR_ZERO, NEAR_ZERO**-0.5, 142 / 255),
        [-107, -116, -119, -121, 127, -52, -116, -120],
    ),
    "rsqrt_int16": (
        ("RSQRT", int16(COLUMN, 10), int16(COLUMN, 4)),
        (SMALL, SMALL**-0.5, table_tolerance("int16", (-10, 10), (-4, 4))),
        [8192, 26166, 4096, 2731],
    ),
}


@pytest.mark.parametrize(("node", "reals", "raw"), QUANTIZED.values(), ids=QUANTIZED)
@pytest.mark.on_numpy("ABS", "LOG", "RSQRT", "SQRT")
def test_quantized_values(backend, node, reals, raw):
    values, expected, tolerance = reals
    model = invoked(*node, values, backend)
    assert_close(model.extract_dequantized(1), expected, tolerance)
    assert model.extract(1).ravel().tolist() == raw


def test_abs_saturates_when_the_output_keeps_the_inputs_scale(backend):
    model = invoked("ABS", int8(ROW, 1, 14), int8(ROW, 1, 14), SIGNED, backend)
    assert model.extract_dequantized(1).tolist() == [[15, 46, 78, 113, 1, 17, 49, 113]]


@pytest.mark.parametrize(
    ("op", "data", "output", "values"),
    [
        ("SQRT", int8((1, 1), 1 / 255, 0), int8((1, 1), 1 / 255, 0), [-1]),
        ("RSQRT", int8(ROW, 142 / 127, 0), int8(ROW, 1 / 255, -128), [15, 46, 78, 142, 1, 17, -49, 113]),
        ("RSQRT", int16(COLUMN, 10), int16(COLUMN, 10), [-1, 0, -4, -9]),
    ],
)
@pytest.mark.on_numpy("RSQRT")
def test_roots_refuse_negative_quantized_input_at_invoke(backend, op, data, output, values):
    model = model_of(op, [data], output, backend=backend)
    model.build()
    model.quantize_and_populate(0, values)
    with pytest.raises(RuntimeError, match=f"{op}.*negative"):
        model.invoke()


def test_micro_int16_rsqrt_is_exact_near_zero_where_a_table_is_not():
    raw, data, output = np.int16([0, 4, 16, 1024]), TensorData("int16", scale=2**-10), TensorData("int16", scale=2**-9)
    assert evaluate("RSQRT", raw, like=[data], output=output, rounding="micro").tolist() == [32767, 8192, 4096, 512]


@pytest.mark.parametrize(("op", "expected"), [("REAL", [3, -5]), ("IMAG", [-4, 12]), ("COMPLEX_ABS", [5, 13])])
@pytest.mark.parametrize(("type", "part"), [("complex64", "float32"), ("complex128", "float64")])
def test_parts_of_complex_numbers(op, expected, type, part):
    assert evaluate(op, np.array([3 - 4j, -5 + 12j], type), output=part).tolist() == expected


def test_erf_agrees_with_the_standard_library():
    x = np.concatenate([np.random.default_rng(0).normal(0, 2, 2000), [0, 1e-20, 40, -np.inf, np.nan]])
    np.testing.assert_allclose(evaluate("FlexErf", x), [math.erf(value) for value in x], rtol=1e-10)


@pytest.mark.parametrize(
    ("op", "data", "output", "problem"),
    [
        ("SIN", TensorData("int32"), "int32", "the input is int32"),
        ("SQRT", TensorData("float32"), "int32", "one type"),
        ("LOG", TensorData("int8"), "int8", "needs one positive scale"),
        ("ABS", int8((), 1, 10**6), int8((), 1, 0), "far outside int8"),
        ("EXP", int16((), 1), TensorData("int16", scale=1, zero_point=5), "zero point 0"),
        ("REAL", TensorData("complex64"), "float64", "the output is float64"),
    ],
)
def test_refusals(op, data, output, problem):
    with pytest.raises(RuntimeError, match=problem):
        model_of(op, [data], output).build()


@pytest.mark.parametrize("op", ["ABS", "EXP", "LOG", "SQRT", "RSQRT"])
@pytest.mark.parametrize("type", ["int8", "int16"])
def test_quantized_functions_match_litert(op, type):
    for rng in rounds():
        values, zero = every_value(type), random_tensor(rng, type).zero_point
        values = values[values >= zero] if "SQRT" in op else values
        data = TensorData(type, values.shape, scale=random_tensor(rng, type).scale, zero_point=zero)
        assert_op_matches_litert(rng, op, [data], random_tensor(rng, type), [values])
