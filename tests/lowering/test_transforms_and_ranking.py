"""FFTs, the Hadamard rotation, TOPK_V2 and int64 arithmetic, as native code."""

import numpy as np
import pytest

from support.builder import GraphBuilder, one_op, spec
from support.native_checks import assert_native_and_right, floats
from support.op_cases import Case

INTS = np.int32


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("shape", "lengths"),
    [
        ((3, 1, 400), (1, 512)),
        ((1, 4096), (1, 4096)),
        ((2, 1, 500), (1, 400)),
        ((1, 225), (1, 225)),
        ((2, 1, 74), (1, 74)),
        ((2, 1, 3), (1, 1)),
        ((2, 5, 40), (6, 64)),
    ],
)
def test_real_fft(shape, lengths, rng):
    graph = GraphBuilder(spec("float32", *shape))
    assert_native_and_right(graph.returning(graph.op("RFFT2D", 0, INTS(lengths), out="complex64")), rng, relative=1e-6)


def test_a_spectrum_stays_native_through_moves_and_parts(rng):
    graph = GraphBuilder(spec("float32", 5, 1, 64))
    frames = graph.op("RESHAPE", graph.op("RFFT2D", 0, INTS([1, 64]), out="complex64"), INTS([5, 33]), out="complex64")
    turned = graph.op(
        "TRANSPOSE",
        graph.op("SLICE", frames, INTS([1, 2]), INTS([3, 30]), out="complex64"),
        INTS([1, 0]),
        out="complex64",
    )
    parts = [graph.op(op, turned) for op in ("REAL", "IMAG", "COMPLEX_ABS", "CAST")]
    assert_native_and_right(graph.returning(turned, *parts), rng)


def test_a_magnitude_neither_overflows_nor_vanishes():
    z = np.complex64([3e30 + 4e30j, 3e-30 - 4e-30j, -3 + 4j, 0, complex(np.nan, -np.inf), complex(1, np.nan)])
    (got,) = assert_native_and_right(one_op("COMPLEX_ABS", [z], "float32"), inputs=[z])
    np.testing.assert_allclose(got, [5e30, 5e-30, 5, 0, np.inf, np.nan], rtol=3e-7)


@pytest.mark.parametrize("size", [1, 32, 1024])
def test_hadamard_rotation(size, rng):
    case = Case("aeq.hadamard_rotation", floats(rng, 3, 2 * size), hadamard_size=size)
    assert_native_and_right(case.to_bytes(), rng, relative=1e-6)


def top_k(values, k, index_type="int32"):
    graph = GraphBuilder(spec(values.dtype.name, *values.shape))
    return graph.returning(*graph.node("TOPK_V2", [0, INTS(k)], [values.dtype.name, index_type]))


@pytest.mark.parametrize(("shape", "k"), [((2, 8401), 300), ((1001,), 5), ((3, 2, 70), 70), ((4, 129), 1)])
def test_top_k_breaks_ties_by_position(shape, k, rng):
    values = rng.integers(-128, 128, shape, np.int8)
    assert_native_and_right(top_k(values, k, "int16"), inputs=[values])


def test_top_k_puts_nan_last_and_takes_both_zeros_as_equal():
    values = np.float32([np.nan, -0.0, -np.inf, 0, -np.nan, np.inf, -1, 1e-3, -2])
    _, order = assert_native_and_right(top_k(values, 9), inputs=[values], relative=0)
    assert order.tolist() == [5, 7, 1, 3, 6, 8, 2, 0, 4]


def test_the_end_of_a_detector_that_needs_no_suppression(rng):
    graph = GraphBuilder(spec("float32", 1, 50 * 7), spec("float32", 50, 4))
    scores, found = graph.node("TOPK_V2", [0, INTS(20)], ["float32", "int32"])
    wide = graph.op("CAST", found, out="int64")
    anchors, classes = (graph.op(op, wide, np.int64(7), out="int64") for op in ("FLOOR_DIV", "FLOOR_MOD"))
    boxes = graph.op("GATHER_ND", 1, graph.op("RESHAPE", anchors, INTS([20, 1]), out="int64"))
    assert_native_and_right(graph.returning(scores, boxes, graph.op("CAST", classes)), rng)


def test_int64_arithmetic_keeps_all_its_bits():
    ends = np.int64([-(2**63), -(2**53) - 1, -(2**32), -7, -1, 1, 3, 2**31, 2**63 - 1])
    graph = GraphBuilder(spec("int64", 9, 1), spec("int64", 9))
    results = [graph.op(op, 0, 1, out="int64") for op in ("ADD", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR")]
    results += [graph.op("LESS", 0, 1, out="bool"), graph.op("SIGN", 1, out="int64"), graph.op("CAST", 1, out="int32")]
    results += [graph.op(op, results[1], INTS([0]), out="int64") for op in ("SUM", "REDUCE_MIN")]
    assert_native_and_right(graph.returning(*results), inputs=[ends[:, None], ends])
