"""The ops whose kernels' own arithmetic is compiled, and the rest of 16x8. Each must give the bits that NumPy gives."""

import numpy as np
import pytest

from featherlite import Interpreter
from support.builder import GraphBuilder, constant, one_op, spec
from support.native_checks import assert_all_native, assert_native_and_right
from support.oracle import random_values, run

EVERY_INT16 = np.arange(-(2**15), 2**15).astype(np.int16)
ON_INT16 = ["RELU", "RELU6", "LEAKY_RELU", "ABS", "LOGISTIC", "TANH", "ELU", "GELU", "EXP", "LOG", "SQRT", "RSQRT"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_exact(g, inputs=None, rng=None, rounding="litert"):
    assert_native_and_right(g, rng, inputs=inputs, relative=0, rounding=rounding)


@pytest.mark.parametrize(
    ("op", "rounding"), [*((op, "litert") for op in ON_INT16), ("RSQRT", "micro"), ("RELU6", "micro")]
)
def test_a_function_of_every_int16(op, rounding, rng):
    values = EVERY_INT16.clip(0) if "SQRT" in op else EVERY_INT16
    g, options = GraphBuilder(), {"alpha": -0.3} if op == "LEAKY_RELU" else {}
    for scale in (2**-12, rng.uniform(1e-4, 1e-3), 3.0):
        out = spec("int16", scale=2**-15 if op in ("LOGISTIC", "TANH") else rng.uniform(1e-4, 1e-3))
        g.outputs += (g.op(op, spec("int16", 2**16, scale=scale), out=out, **options),)
    assert_exact(g, [values] * 3, rounding=rounding)


@pytest.mark.parametrize(
    ("op", "type", "out"),
    [
        ("MUL", "int16", "int16"),
        ("MUL", "int16", "int8"),
        ("SUB", "int16", "int16"),
        ("SQUARED_DIFFERENCE", "int16", "int16"),
        ("PRELU", "int16", "int16"),
        ("DIV", "int16", "int16"),
        ("DIV", "uint8", "uint8"),
        ("ADD_N", "int8", "int8"),
        ("LESS", "int8", "bool"),
        ("EQUAL", "int16", "bool"),
    ],
)
def test_quantized_ops_of_two_inputs(op, type, out, rng):
    zero = 5 if type != "int16" or op in ("PRELU", "DIV") else 0
    a, b = (random_values(rng, type, (3, 700)) for _ in "ab")
    a[0, :2] = b[0, :2] = np.iinfo(type).min, np.iinfo(type).max
    b[b == zero] = zero + 1
    scales = (2**-12, 2**-10, 2**-10) if op == "SUB" else (0.003, 0.002, 0.3 if op != "DIV" else 0.01)
    g = GraphBuilder(*(spec(type, 3, 700, scale=scale, zero=zero) for scale in scales[:2]))
    assert_exact(g.returning(g.op(op, 0, 1, out=out if out == "bool" else spec(out, scale=scales[2]))), [a, b])


@pytest.mark.parametrize(("op", "problem"), [("DIV", "holds a zero"), ("SQRT", "no square root")])
def test_refused_values_are_errors(op, problem):
    g = GraphBuilder(spec("int16", 3, scale=0.1))
    g.returning(g.op(op, *[0] * (1 + (op == "DIV")), out=spec("int16", scale=0.1)))
    interpreter = Interpreter(model_content=g.to_bytes(), backend="native")
    assert_all_native(interpreter)
    with pytest.raises(RuntimeError, match=problem):
        run(interpreter, [np.int16([4, 0, -1])])


@pytest.mark.parametrize(
    ("op", "type", "length", "out"),
    [
        ("LOG_SOFTMAX", "int8", 37, {"scale": 1 / 16, "zero": 127}),
        ("LOG_SOFTMAX", "uint8", 5000, {"scale": 1 / 16, "zero": 255}),
        ("L2_NORMALIZATION", "int8", 37, {"scale": 1 / 128}),
        ("L2_NORMALIZATION", "uint8", 3, {"scale": 1 / 128, "zero": 128}),
        ("SOFTMAX", "int8", 5000, {"scale": 1 / 256, "zero": -128}),
        ("SOFTMAX", "int16", 37, {"scale": 2**-15}),
        ("SOFTMAX", "int16", 70_000, {"scale": 2**-15}),
    ],
)
def test_quantized_rows(op, type, length, out, rng):
    rows = random_values(rng, type, (max(3, 5000 // length), length))
    rows[0], rows[1, 1:] = 3, np.iinfo(type).min  # the largest sum and the smallest
    g = GraphBuilder(spec(type, *rows.shape, scale=3e-4 if type == "int16" else 0.07, zero=3))
    g.returning(g.op(op, 0, out=spec(type, **out), **({"beta": 0.9} if op == "SOFTMAX" else {})))
    assert_exact(g, [rows])


@pytest.mark.parametrize(
    ("right", "out", "zero"), [("int16", "int16", 0), ("int8", "int16", -3), ("int16", "int32", 0)]
)
@pytest.mark.parametrize("is_adjoint", [False, True])
def test_int16_batch_matmul(right, out, zero, is_adjoint, rng):
    order = -1 if is_adjoint else 1
    a, b = random_values(rng, "int16", (2, 1, *(5, 70)[::order])), random_values(rng, right, (3, *(70, 9)[::order]))
    a[0], b[0] = -(2**15), np.iinfo(right).min
    g = GraphBuilder(spec("int16", *a.shape, scale=1e-3, zero=100 * zero), spec(right, *b.shape, scale=1e-3, zero=zero))
    result = spec(out, scale=1e-3 * np.iinfo(right).max / 100)
    assert_exact(g.returning(g.op("BATCH_MATMUL", 0, 1, out=result, adj_x=is_adjoint, adj_y=is_adjoint)), [a, b])


@pytest.mark.parametrize("is_asymmetric", [False, True])
def test_hybrid_batch_matmul_with_a_stack_of_matrices(is_asymmetric, rng):
    g, weights = GraphBuilder(spec("float32", 2, 1, 4, 19)), random_values(rng, "int8", (3, 19, 19))
    options = {"asymmetric_quantize_inputs": is_asymmetric, "adj_y": is_asymmetric}
    assert_exact(g.returning(g.op("BATCH_MATMUL", 0, constant(weights, scale=0.01), **options)), rng=rng)


@pytest.mark.parametrize(("type", "rounding"), [("int16", "litert"), ("uint8", "legacy")])
@pytest.mark.parametrize("mode", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_resize_bilinear(type, rounding, mode, rng):
    g = GraphBuilder(spec(type, 2, 7, 9, 3, scale=0.1))
    g.returning(g.op("RESIZE_BILINEAR", 0, np.int32([19, 5]), out=spec(type, scale=0.1), **mode))
    assert_exact(g, rng=rng, rounding=rounding)


def extremes(type):
    if type == "float32":
        return np.float32([0, -0.0, 1, -1, 2, -2, 3, 0.5, -2.5, 0.3, 31, 1e-3, 2e-38, 3e38, np.inf, -np.inf, np.nan])
    if type == "bool":
        return np.array([False, True])
    limits = np.iinfo(type)
    return np.array([0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 100, limits.max, limits.min, limits.min + 1, -1]).astype(type)


def every_pair(type):
    return [np.ascontiguousarray(each) for each in np.meshgrid(extremes(type), extremes(type))]


@pytest.mark.parametrize(
    ("type", "ops"),
    [
        ("float32", "STABLEHLO_ADD STABLEHLO_SUBTRACT STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM"),
        ("int8", "STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_SHIFT_LEFT RIGHT_SHIFT BITWISE_XOR"),
        ("int32", "STABLEHLO_SUBTRACT STABLEHLO_AND STABLEHLO_SHIFT_LEFT RIGHT_SHIFT"),
        ("int64", "STABLEHLO_MULTIPLY STABLEHLO_OR STABLEHLO_SHIFT_LEFT RIGHT_SHIFT"),
        ("bool", "STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_AND BITWISE_XOR"),
    ],
)
def test_plain_ops_at_the_ends_of_their_types(type, ops):
    pairs = every_pair(type)
    g = GraphBuilder(*(spec(type, *each.shape) for each in pairs))
    g.returning(*(g.op(op, 0, 1, out=type) for op in ops.split()))
    g.outputs += (
        g.op("STABLEHLO_COMPARE", 0, 1, out="bool", comparison_direction="STABLEHLO_COMPARISON_DIRECTION_GE"),
    )
    if type != "bool":
        g.outputs += (g.op("STABLEHLO_CLAMP", 0, extremes(type), 1, out=type),)
    assert_exact(g, pairs)


@pytest.mark.parametrize(("op", "units"), [("POW", 1), ("ATAN2", 4), ("FLOOR_DIV", 0), ("FLOOR_MOD", 0)])
def test_float_functions_of_two_inputs(op, units, rng):
    """They are within this many units in the last place, and have the right signs and special cases."""
    anything = (rng.uniform(-2, 2, (2, 3000)) * 2.0 ** rng.integers(-110, 127, (2, 3000))).astype(np.float32)
    inputs = np.hstack(
        [np.reshape(every_pair("float32"), (2, -1)), anything, rng.uniform(-9, 9, (2, 3000)).astype("f")]
    )
    inputs = list(inputs[:, inputs[1] != 0] if op == "FLOOR_DIV" else inputs)
    content = one_op(op, inputs, "float32").to_bytes()
    native, reference = (Interpreter(model_content=content, backend=name) for name in ("native", "reference"))
    assert_all_native(native)
    (got,), (wanted,) = run(native, inputs), run(reference, inputs)
    is_number = ~np.isnan(wanted)
    for values in (got, wanted):  # native code may flush a denormal to zero
        values[np.abs(values) < np.finfo(np.float32).tiny] *= 0
    np.testing.assert_array_equal(np.isnan(got), ~is_number)
    assert np.abs(got.view(np.int32).astype(np.int64) - wanted.view(np.int32))[is_number].max() <= units


def test_whole_powers_are_whole():
    inputs = [np.ascontiguousarray(each, np.float32) for each in np.meshgrid(np.arange(-10, 11), np.arange(8))]
    (got,) = assert_native_and_right(one_op("POW", inputs, "float32"), inputs=inputs)
    np.testing.assert_array_equal(got, inputs[0].astype(np.int64) ** inputs[1].astype(np.int64))


def test_integer_powers():
    bases, exponents = every_pair("int32")
    model = one_op("POW", [bases, exponents], "int32")
    assert_exact(model, [bases, exponents.clip(0)])
    with pytest.raises(RuntimeError, match="exponent is negative"):
        run(Interpreter(model_content=model.to_bytes(), backend="native"), [bases, exponents])


@pytest.mark.parametrize("type", ["float32", "int64", "int16", "bool"])
def test_casts_to_narrow_integers(type):
    g = GraphBuilder(spec(type, len(extremes(type))))
    assert_exact(g.returning(*(g.op("CAST", 0, out=out) for out in ("int8", "uint8", "int16"))), [extremes(type)])


@pytest.mark.parametrize("type", ["float32", "int64", "int16", "uint8"])
def test_bitcasts_to_bytes_and_back(type, rng):
    g = GraphBuilder(spec(type, 3, 5))
    parts = g.op("BITCAST", 0, out="int8")
    assert_exact(g.returning(parts, g.op("BITCAST", parts, out=type)), rng=rng)


@pytest.mark.parametrize("boundaries", [[], [1], [-2.5, 0, 0, 1, 31], list(range(-3, 4))])
def test_bucketize(boundaries):
    values = [extremes("float32")]
    assert_exact(one_op("BUCKETIZE", values, "int32", boundaries=boundaries), values)
