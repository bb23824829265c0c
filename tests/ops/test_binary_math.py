import numpy as np
import pytest

from featherlite.testing import TensorData, assert_close
from support.elementwise_cases import assert_op_matches_litert, broadcastable_shapes, evaluate, rounds
from support.oracle import random_values


@pytest.mark.parametrize(
    ("op", "type", "first", "second", "expected"),
    [
        ("MAXIMUM", "float32", [1, 5, np.nan], [2], [2, 5, 2]),
        ("MINIMUM", "int8", [1, 5, -128], [2], [1, 2, -128]),
        ("POW", "float32", [2, 9, -2], [-1, 0.5, 3], [0.5, 3, -8]),
        ("POW", "int32", [2, -3, 0], [10, 3, 0], [1024, -27, 1]),
        ("FLOOR_DIV", "int32", [7, -7, 7], [2, 2, -2], [3, -4, -4]),
        ("FLOOR_DIV", "float32", [7, -0.5], [2], [3, -1]),
        ("FLOOR_MOD", "int64", [7, -7, 7], [3, 3, -3], [1, 2, -2]),
        ("FLOOR_MOD", "float32", [5.5, -0.5], [2], [1.5, 1.5]),
        ("ATAN2", "float32", [1, 1, 0], [1, -1, 2], [np.pi / 4, 3 * np.pi / 4, 0]),
        ("BITWISE_XOR", "uint8", [0b1100, 255], [0b1010], [0b0110, 245]),
        ("RIGHT_SHIFT", "int8", [-128, -128, 64, 64], [1, 100, -1, 7], [-64, -1, 64, 0]),
    ],
)
@pytest.mark.on_numpy("ATAN2 BITWISE_XOR FLOOR_DIV FLOOR_MOD POW RIGHT_SHIFT")
def test_values(backend, op, type, first, second, expected):
    assert_close(evaluate(op, np.array(first, type), np.array(second, type), backend=backend), expected)


@pytest.mark.parametrize(
    ("op", "operands", "expected"),
    [
        ("ADD", [[127, 1], [1, 2]], [-128, 3]),
        ("SUBTRACT", [[5, 1], [1, 2]], [4, -1]),
        ("MULTIPLY", [[5, -3], [2, 2]], [10, -6]),
        ("DIVIDE", [[7, -7], [2, 2]], [3, -3]),
        ("REMAINDER", [[7, -7], [3, 3]], [1, -1]),
        ("MAXIMUM", [[7, -7], [3, 3]], [7, 3]),
        ("MINIMUM", [[7, -7], [3, 3]], [3, -7]),
        ("AND", [[12, -1], [10, 5]], [8, 5]),
        ("OR", [[12, 0], [10, 5]], [14, 5]),
        ("SHIFT_LEFT", [[3, 3, 3], [2, 8, -1]], [12, 0, 0]),
        ("CLAMP", [0, [-4, 2, 9], 5], [0, 2, 5]),
        ("NEGATE", [[4, -2]], [-4, 2]),
    ],
)
def test_stablehlo_integers(op, operands, expected):
    assert evaluate(f"STABLEHLO_{op}", *(np.array(x, "int8") for x in operands)).tolist() == expected


def test_stablehlo_cube_root():
    assert_close(evaluate("STABLEHLO_CBRT", np.float32([-8, 27])), [-2, 3])


@pytest.mark.parametrize(("direction", "expected"), [("LT", [1, 0, 0]), ("GE", [0, 1, 1]), ("NE", [1, 0, 1])])
def test_stablehlo_compare(direction, expected):
    options = {"comparison_direction": f"STABLEHLO_COMPARISON_DIRECTION_{direction}", "output": "bool"}
    assert evaluate("STABLEHLO_COMPARE", np.int32([1, 2, 3]), np.int32([2, 2, 2]), **options).tolist() == expected


@pytest.mark.parametrize(
    ("op", "type", "second", "problem"),
    [
        ("POW", "int32", -1, "exponent is negative"),
        ("FLOOR_DIV", "float32", 0, "divisor holds a zero"),
        ("FLOOR_MOD", "int32", 0, "divisor holds a zero"),
        ("STABLEHLO_DIVIDE", "int32", 0, "divisor holds a zero"),
        ("BITWISE_XOR", "float32", 1, "the input is float32"),
    ],
)
@pytest.mark.on_numpy
def test_refusals(backend, op, type, second, problem):
    with pytest.raises(RuntimeError, match=problem):
        evaluate(op, np.array([2], type), np.array([second], type), backend=backend)


LITERT_TYPES = {
    "MAXIMUM": ["float32", "uint8", "int16", "int64"],
    "MINIMUM": ["float32", "float16", "int8", "int32"],
    "FLOOR_DIV": ["float32", "int8", "int16", "int32"],
    "FLOOR_MOD": ["float32", "int8", "int16", "int64"],
    "BITWISE_XOR": ["int8", "uint16", "uint32"],
    "RIGHT_SHIFT": ["int8", "uint8", "int16", "int32"],
}


@pytest.mark.parametrize("op", LITERT_TYPES)
def test_broadcasting_matches_litert(op):
    for rng in rounds():
        type, shapes = str(rng.choice(LITERT_TYPES[op])), broadcastable_shapes(rng, 2)
        values = [
            random_values(rng, type, shapes[0]),
            np.asarray(rng.choice([-7, -2, 1, 3, 9], shapes[1])).astype(type),
        ]
        assert_op_matches_litert(rng, op, [TensorData(type, shape) for shape in shapes], type, values)
