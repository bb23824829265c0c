"""Ops that gather, scatter, fill, search and look up."""

from dataclasses import replace

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.schema import BlockQuantization
from support import oracle
from support.builder import GraphBuilder, constant, spec
from support.op_cases import Case, const, counting, quantized, strings

GRID = counting(2, 3)
ROWS = counting(3, 2) + 1
HUGE = np.finfo(np.float32).max
ONE, ZERO = np.float32(1), np.float32(0)
REAL = ["float32"]


def segments(kind, ids):
    return Case(f"UNSORTED_SEGMENT_{kind}", ROWS, np.int32(ids), const(2))


def bags(combiner, places=((0, 0), (2, 0), (2, 1))):
    inputs = np.int32([0, 1, 2]), np.int32(places), const([3, 2]), np.float32([2, 3, 4]), ROWS
    return Case("EMBEDDING_LOOKUP_SPARSE", *inputs, out=REAL, combiner=combiner)


ANSWERS = [
    (Case("GATHER", GRID, np.int16([2, 0]), axis=-1), [[[2, 0], [5, 3]]]),
    (Case("GATHER", GRID, np.int64([2, 0]), axis=1, batch_dims=1), [[2, 3]]),
    (Case("GATHER", GRID[0], np.int32(2)), [2]),
    (Case("GATHER", GRID, np.int32([])), [counting(0, 3)]),
    (Case("GATHER", strings("a", "bc"), np.int32([1, 1, 0])), [strings("bc", "bc", "a")]),
    (Case("GATHER_ND", GRID, np.int32([[1, 2], [0, 1]])), [[5, 1]]),
    (Case("GATHER", strings("a", "bc"), np.int32(1)), [b"bc"]),
    (Case("GATHER", counting(0, 3), np.int32([])), [counting(0, 3)]),
    (Case("GATHER_ND", strings("a", "bc"), np.int32([1])), [b"bc"]),
    (Case("GATHER_ND", GRID, np.int32([1])), [[3, 4, 5]]),
    (Case("SCATTER_ND", np.int32([[2], [0], [2]]), ROWS, const([3, 2]), out=REAL), [[[3, 4], [0, 0], [6, 8]]]),
    (Case("SPARSE_TO_DENSE", np.int32([[1, 0]]), const([2, 2]), np.float32([7]), ONE, out=REAL), [[[1, 1], [7, 1]]]),
    (Case("DYNAMIC_UPDATE_SLICE", GRID, np.float32([[8, 9]]), np.int32([-4, 2])), [[[0, 8, 9], [3, 4, 5]]]),
    (Case("DILATE", counting(3), const([2]), np.float32(9)), [[0, 9, 1, 9, 2]]),
    (Case("MATRIX_DIAG", np.int32([[4, 5]])), [[[[4, 0], [0, 5]]]]),
    (Case("MATRIX_SET_DIAG", GRID, np.float32([8, 9])), [[[8, 1, 2], [3, 9, 5]]]),
    (Case("FILL", const([2, 1]), np.float32(3), out=REAL), [[[3], [3]]]),
    (Case("FILL", np.int64([2]), strings("ab").reshape(()), out=["string"]), [strings("ab", "ab")]),
    (Case("ZEROS_LIKE", ROWS), [np.zeros((3, 2))]),
    (Case("RANGE", np.int32(7), np.int32(0), np.int32(-3)), [[7, 4, 1]]),
    (Case("RANGE", ZERO, ONE, np.float32(0.375)), [[0, 0.375, 0.75]]),
    (Case("ONE_HOT", np.int32([1, -1, 2]), const(2), ONE, ZERO, out=REAL, axis=-1), [[[0, 1], [0, 0], [0, 0]]]),
    (Case("WHERE", GRID % 4, out=["int64"]), [[[0, 1], [0, 2], [1, 0], [1, 2]]]),
    (Case("UNIQUE", np.int8([5, 2, 5, 7, 2]), out=["int8", "int32"]), [[5, 2, 7], [0, 1, 0, 2, 1]]),
    (Case("UNIQUE", strings("b", "a", "b"), out=["string", "int64"]), [strings("b", "a"), [0, 1, 0]]),
    (Case("BUCKETIZE", GRID, out=["int32"], boundaries=[1, 3.5]), [[[0, 1, 1], [1, 2, 2]]]),
    (Case("TOPK_V2", np.int8([-128, 3, 9, 3]), const(3), out=["int8", "int32"]), [[9, 3, 3], [2, 1, 3]]),
    (Case("TOPK_V2", np.float32([np.nan, -1, 2]), const(2), out=["float32", "int16"]), [[2, -1], [2, 1]]),
    (Case("SEGMENT_SUM", ROWS, np.int32([0, 0, 1])), [[[4, 6], [5, 6]]]),
    (segments("SUM", [1, -1, 1]), [[[0, 0], [6, 8]]]),
    (segments("PROD", [1, -1, 1]), [[[1, 1], [5, 12]]]),
    (segments("MAX", [1, 0, 1]), [[[3, 4], [5, 6]]]),
    (segments("MIN", [1, 0, 1]), [[[3, 4], [1, 2]]]),
    (segments("MAX", [-1, -1, -1]), [np.full((2, 2), -HUGE)]),
    (Case("EMBEDDING_LOOKUP", np.int32([2, 0]), ROWS, out=REAL), [[[5, 6], [1, 2]]]),
    (Case("EMBEDDING_LOOKUP", np.int32([1]), quantized(np.int8([[1], [-6]]), [2, 0.5]), out=REAL), [[[-3]]]),
    (Case("EMBEDDING_LOOKUP", np.int32([0]), quantized(np.uint8([[255, 2]]), 0.5), out=REAL), [[[-0.5, 1]]]),
    (Case("EMBEDDING_LOOKUP", np.int32([0]), quantized(np.uint8([[255, 2]]), 0.5, 5), out=REAL), [[[125, -1.5]]]),
    (bags("SUM"), [[[2, 4], [0, 0], [29, 36]]]),
    (bags("MEAN"), [[[1, 2], [0, 0], [29 / 7, 36 / 7]]]),
    (bags("SQRTN"), [[[1, 2], [0, 0], [29 / 5, 36 / 5]]]),
    (
        Case("HASHTABLE_LOOKUP", np.int32([9, 5, 10]), np.int32([-1, 4, 9]), ROWS, out=["float32", "uint8"]),
        [[[5, 6], [0, 0], [0, 0]], [1, 0, 0]],
    ),
    (Case("SKIP_GRAM", strings(" a b\tc "), ngram_size=2, max_skip_size=1), [strings("a b", "a c", "b c")]),
    (Case("SKIP_GRAM", strings("a b"), ngram_size=2, include_all_ngrams=True), [strings("a b", "a", "b")]),
]

REFUSALS = [
    (Case("GATHER", GRID, np.int32([0, -1])), "index -1 is out of range for an axis of size 2"),
    (Case("GATHER", GRID, np.int32([0, 0, 0]), axis=1, batch_dims=1), "should agree"),
    (Case("GATHER_ND", GRID, np.int32([[0, 3]])), "index 3 is out of range for an axis of size 3"),
    (Case("SCATTER_ND", np.int32([[2]]), np.float32([1]), const([2]), out=REAL), "index 2 is out of range"),
    (Case("SCATTER_ND", np.int32([[0]]), ROWS, const([3, 2]), out=REAL), r"should have shape \[1, 2\]"),
    (Case("SPARSE_TO_DENSE", np.int32([-1]), const([2]), ONE, ZERO, out=REAL), "index -1 is out of range"),
    (Case("DYNAMIC_UPDATE_SLICE", GRID, ROWS, np.int32([0, 0])), "does not fit"),
    (Case("DILATE", counting(3), const([0]), ZERO), "should be positive"),
    (Case("MATRIX_SET_DIAG", GRID, counting(3)), r"should have shape \[2\]"),
    (Case("FILL", np.int32([-2]), ONE, out=REAL), "negative shape"),
    (Case("ZEROS_LIKE", np.int8([1])), "the input is int8"),
    (Case("RANGE", ZERO, ONE, ZERO), "cannot count from 0.0 to 1.0 in steps of 0.0"),
    (Case("RANGE", ZERO, np.float32(np.inf), ONE), "cannot count"),
    (Case("ONE_HOT", np.int32([1]), const(-2), ONE, ZERO, out=REAL), "negative shape"),
    (Case("WHERE", np.True_, out=["int64"]), "rank 1 or more"),
    (Case("BUCKETIZE", GRID, out=["int32"], boundaries=[2, 1]), "rising order"),
    (Case("TOPK_V2", GRID, const(4), out=["float32", "int32"]), "only 3 values"),
    (Case("SEGMENT_SUM", ROWS, np.int32([0, 1, 0])), "rise by 0 or 1"),
    (segments("SUM", [0, 2, 0]), "segment 2 is out of range"),
    (Case("EMBEDDING_LOOKUP", np.int32([3]), ROWS, out=REAL), "id 3 is out of range"),
    (Case("EMBEDDING_LOOKUP", np.int32([0]), np.int8([[1]]), out=REAL), "has no scale"),
    (bags("SUM", [(0, 0), (1, 0), (3, 0)]), "index 3 is out of range"),
    (Case("HASHTABLE_LOOKUP", np.int32([1]), np.int32([3, 2, 1]), ROWS, out=["float32", "uint8"]), "rising order"),
    (Case("LSH_PROJECTION", counting(1, 33), np.int32([1]), out=["int32"], type="DENSE"), "the most is 32"),
    (Case("SKIP_GRAM", strings("a " * 400), ngram_size=99, max_skip_size=999), "too many"),
]


@pytest.mark.parametrize(("case", "expected"), ANSWERS, ids=[case.op for case, _ in ANSWERS])
@pytest.mark.on_numpy(
    "BUCKETIZE DILATE EMBEDDING_LOOKUP EMBEDDING_LOOKUP_SPARSE FILL GATHER GATHER_ND HASHTABLE_LOOKUP MATRIX_DIAG",
    "MATRIX_SET_DIAG RANGE SCATTER_ND SEGMENT_SUM SKIP_GRAM SPARSE_TO_DENSE TOPK_V2 UNIQUE UNSORTED_SEGMENT_MAX",
    "UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM WHERE ZEROS_LIKE",
)
def test_gives(backend, case, expected):
    case.assert_gives(expected, backend)


@pytest.mark.parametrize(("case", "message"), REFUSALS, ids=[case.op for case, _ in REFUSALS])
def test_refuses(case, message):
    case.assert_refused(message)


def blockwise_lookup(zero_points):
    g, table = GraphBuilder(spec("int32", 1)), constant([[1, 2, 3, 4], [-8, 7, 0, 2]], "int4")
    table = g.add(replace(table, block_quantization=BlockQuantization(2, zero_points, block_size=2)))
    g.add(np.float16([[1, 1], [0.5, 3]]))  # tensor 2: the scales
    g.add(np.int8([[0, 0], [1, 2]]))  # tensor 3: the zero points
    content = g.to_bytes(g.op("EMBEDDING_LOOKUP", 0, table))
    return oracle.run(Interpreter(model_content=content), [np.int32([1])])[0].tolist()


def test_each_block_of_a_row_has_its_own_scale_and_zero_point():
    assert blockwise_lookup(zero_points=-1) == blockwise_lookup(zero_points=0) == [[-4, 3.5, 0, 6]]
    assert blockwise_lookup(zero_points=3) == [[-4.5, 3, -6, 0]]
