"""The accuracy of generated float functions, over every magnitude and on the special values.

A level may count a denormal as zero, going in or coming out.
"""

import math

import numpy as np
import pytest

from featherlite import Interpreter
from support.builder import GraphBuilder, one_op, spec
from support.oracle import run

_FLOAT = np.finfo(np.float32)
_ENDS = [0, np.inf, np.nan, _FLOAT.max, _FLOAT.tiny, _FLOAT.smallest_subnormal, 0.5, 1.5, 2.5, 2**23 - 0.5, 2**23 + 1]
_ENDS += [np.nextafter(np.float32(0.5), 0), 88.7228, 88.7229, 87.3365, 103.972, 103.973]


def _inputs():
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 0x7F800000, 20_000, np.int32).view(np.float32)
    sizes = np.concatenate([_ENDS, any_bits, rng.uniform(0, 110, 10_000), rng.uniform(0, 4, 10_000)])
    return np.concatenate([sizes, -sizes]).astype(np.float32)


X = _inputs()
_FLUSHED = np.where(np.abs(X) < _FLOAT.tiny, np.copysign(np.float32(0), X), X)


def _native(op, x=X, **options):
    interpreter = Interpreter(model_content=one_op(op, [x], "float32", **options).to_bytes(), backend="native")
    assert [node.backend for node in interpreter.plan()] == ["native"]
    return run(interpreter, [x])[0]


def _gelu(x):
    return 0.5 * x * np.vectorize(math.erfc)(-x / math.sqrt(2))


def _approximate_gelu(x):
    return x / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


# The exact function, the error allowed in units of the last place, and the absolute error allowed besides.
_CURVES = [
    ("EXP", {}, np.exp, 2, 0),
    ("LOG", {}, np.log, 3, 0),
    ("SIN", {}, np.sin, 2, 0),
    ("COS", {}, np.cos, 2, 0),
    ("TANH", {}, np.tanh, 4, 0),
    ("LOGISTIC", {}, lambda x: 1 / (1 + np.exp(-x)), 4, 0),
    ("ELU", {}, lambda x: np.where(x < 0, np.expm1(x), x), 3, 0),
    ("RSQRT", {}, lambda x: 1 / np.sqrt(x), 2, 0),
    ("GELU", {}, _gelu, 8, 1e-7),
    ("GELU", {"approximate": True}, _approximate_gelu, 8, 1e-7),
]


@pytest.mark.parametrize(("op", "options", "exact", "units", "absolute"), _CURVES)
def test_curves_are_within_a_few_units_of_the_last_place(op, options, exact, units, absolute):
    with np.errstate(all="ignore"):
        wanted = exact(X.astype(np.float64))
        got = _native(op, **options)
        flushed = exact(_FLUSHED.astype(np.float64))
        wanted = np.where(got == flushed.astype(np.float32), flushed, wanted)
        rounded = wanted.astype(np.float32)
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~is_finite], rounded[~is_finite])
    np.testing.assert_allclose(got[is_finite], wanted[is_finite], rtol=units * _FLOAT.eps, atol=absolute + _FLOAT.tiny)


@pytest.mark.parametrize(
    ("op", "exact"), [("FLOOR", np.floor), ("CEIL", np.ceil), ("ROUND", np.rint), ("SQRT", np.sqrt)]
)
def test_exact_functions_keep_even_the_sign_of_zero(op, exact):
    with np.errstate(all="ignore"):
        got = _native(op)
        wanted = np.where(got == exact(_FLUSHED), exact(_FLUSHED), exact(X))
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize(("op", "exact"), [("SIN", np.sin), ("COS", np.cos)])
def test_angles_keep_their_accuracy_next_to_a_zero_and_far_from_the_origin(op, exact):
    quarter_turns = np.arange(100_000) * (np.pi / 2)
    rotary = np.outer(np.arange(0, 131_072, 97), 10_000.0 ** -np.linspace(0, 1, 32)).ravel()
    nearest_to_a_quarter_turn = 16367173 * 2.0**72
    x = np.concatenate([quarter_turns, rotary, [nearest_to_a_quarter_turn]]).astype(np.float32)
    got = _native(op, x)
    np.testing.assert_allclose(got, exact(x.astype(np.float64)), rtol=2 * _FLOAT.eps)
    assert np.abs(got).max() == 1


def test_a_zero_angle_is_exact():
    zeros = np.float32([0, -0.0])
    assert _native("SIN", zeros).tobytes() == zeros.tobytes()
    assert _native("COS", zeros).tolist() == [1, 1]


def test_the_caller_keeps_its_denormals():
    _native("NEG")
    assert (np.float32(2**-126) / 4 * 4).tobytes() == np.float32(2**-126).tobytes()


def test_softmax_takes_masks_and_huge_logits_and_shows_nan():
    rows = np.array([[0, -np.inf, 0], [3e38, -3e38, 0], [-1e9, -1e9, -np.inf], [1, np.nan, 2]], np.float32)
    wanted = [[0.5, 0, 0.5], [1, 0, 0], [0.5, 0.5, 0], [np.nan] * 3]
    np.testing.assert_array_equal(_native("SOFTMAX", rows, beta=1.0), wanted)


@pytest.mark.parametrize("op", ["REDUCE_MAX", "REDUCE_MIN"])
@pytest.mark.parametrize("last", [np.nan, np.inf, -np.inf, 2])
def test_an_extreme_passes_over_nan_unless_there_is_nothing_else(op, last, backend):
    graph = GraphBuilder(spec("float32", 21))
    graph.returning(graph.op(op, 0, np.array([0], np.int32)))
    (got,) = run(Interpreter(model_content=graph.to_bytes(), backend=backend), [np.float32([np.nan] * 20 + [last])])
    np.testing.assert_array_equal(got, last)
