"""Ops that reshape, cut, repeat, join and pad."""

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.schema import dtype_of
from featherlite.testing import TensorData
from support.op_cases import Case, const, counting, quantized, strings

GRID = counting(2, 3)
IMAGE = counting(1, 2, 2, 1)


def strided(data, begin, end, strides, **masks):
    return Case("STRIDED_SLICE", data, const(begin), const(end), const(strides), **masks)


ANSWERS = [
    (Case("RESHAPE", GRID, const([-1, 2])), [[[0, 1], [2, 3], [4, 5]]]),
    (Case("RESHAPE", GRID, np.int32([6])), [range(6)]),
    (Case("RESHAPE", np.float32([7]), new_shape=[0]), [7]),
    (Case("RESHAPE", counting(0, 6), const([0, 2, -1])), [counting(0, 2, 3)]),
    (Case("SQUEEZE", IMAGE), [[[0, 1], [2, 3]]]),
    (Case("SQUEEZE", IMAGE, squeeze_dims=[-1]), [[[[0, 1], [2, 3]]]]),
    (Case("EXPAND_DIMS", GRID, const(-2)), [[[[0, 1, 2]], [[3, 4, 5]]]]),
    (Case("TRANSPOSE", GRID, const([-1, 0])), [[[0, 3], [1, 4], [2, 5]]]),
    (Case("SLICE", GRID, const([1, 1]), const([1, -1])), [[[4, 5]]]),
    (
        strided(counting(2, 3, 4), [0, 0, 2], [0, 1, 0], [1, 1, 1], ellipsis_mask=1, begin_mask=2, end_mask=4),
        [[[[2, 3]], [[14, 15]]]],
    ),
    (strided(GRID, [-1, 9], [0, -9], [1, -2], shrink_axis_mask=1), [[5, 3]]),
    (strided(GRID, [0, 1, 1], [0, 1, 2], [1, 1, 1], new_axis_mask=1, offset=True), [[[[4, 5]]]]),
    (strided(counting(3), [-9], [-9], [-1], end_mask=1), [[]]),
    (Case("SPLIT", const(0), GRID, out=["float32"] * 2, num_splits=2), [[[0, 1, 2]], [[3, 4, 5]]]),
    (Case("SPLIT_V", GRID, const([-1, 0, 1]), const(1), out=3, num_splits=3), [GRID[:, :2], [[], []], [[2], [5]]]),
    (Case("UNPACK", GRID, out=3, num=3, axis=-1), [[0, 3], [1, 4], [2, 5]]),
    (Case("BROADCAST_TO", counting(2, 1), const([1, 2, 2])), [[[[0, 0], [1, 1]]]]),
    (Case("TILE", counting(2, 1), const([2, 2], np.int64)), [[[0, 0], [1, 1], [0, 0], [1, 1]]]),
    (Case("SPACE_TO_DEPTH", counting(1, 2, 4, 1), block_size=2), [[[[[0, 1, 4, 5], [2, 3, 6, 7]]]]]),
    (Case("DEPTH_TO_SPACE", np.float32([[[[0, 1, 4, 5], [2, 3, 6, 7]]]]), block_size=2), [counting(1, 2, 4, 1)]),
    (Case("CONCATENATION", GRID, counting(2, 0), GRID[:, :1], axis=-1), [[[0, 1, 2, 0], [3, 4, 5, 3]]]),
    (Case("CONCATENATION", const(4), const(2)), [[4, 2]]),
    (
        Case("CONCATENATION", quantized(np.uint8([9]), 0.5, 10), quantized(np.uint8([0, 3, 200]), 1.0)),
        [[9, 10, 16, 255]],
    ),
    (Case("PACK", GRID[0], GRID[1], values_count=2, axis=1), [GRID.T]),
    (Case("PAD", quantized(np.int8([1, 2]), 0.5, -7), const([[1, 2]])), [[-7, 1, 2, -7, -7]]),
    (Case("PADV2", GRID, const([[0, 0], [1, 0]]), np.float32(9)), [[[9, 0, 1, 2], [9, 3, 4, 5]]]),
    (Case("MIRROR_PAD", counting(3), const([[2, 1]]), mode="REFLECT"), [[2, 1, 0, 1, 2, 1]]),
    (Case("MIRROR_PAD", counting(3), const([[3, 1]]), mode="SYMMETRIC"), [[2, 1, 0, 0, 1, 2, 2]]),
    (Case("SPACE_TO_BATCH_ND", counting(1, 3, 1) + 1, const([2]), const([[1, 0]])), [[[[0], [2]], [[1], [3]]]]),
    (Case("BATCH_TO_SPACE_ND", counting(2, 2, 1), const([2]), const([[1, 0]])), [[[[2], [1], [3]]]]),
    (Case("SHAPE", GRID, out=["int64"], out_type="int64"), [[2, 3]]),
    (Case("RANK", GRID, out=["int32"]), [2]),
    (Case("BROADCAST_ARGS", np.int32([3, 1, 0]), np.int32([5, 1])), [[3, 5, 0]]),
    (Case("BITCAST", np.float32(1), out=["uint8"]), [[0, 0, 128, 63]]),
    (Case("BITCAST", np.int16([[1, 1]]), out=["uint32"]), [[65537]]),
    (Case("CONCATENATION", strings("a"), strings("bc", "")), [strings("a", "bc", "")]),
    (Case("PACK", strings("a").reshape(()), strings("b").reshape(()), values_count=2), [strings("a", "b")]),
    (Case("PAD", np.float32(3), const(np.zeros((0, 2)))), [3]),
    (Case("TILE", GRID, const([0, 2])), [counting(0, 6)]),
    (Case("PAD", strings("a"), const([[1, 0]])), [strings("", "a")]),
    (Case("TILE", strings("a", "bc"), const([2])), [strings("a", "bc", "a", "bc")]),
    (Case("PACK", strings("a"), strings("bc"), values_count=2), [[[b"a"], [b"bc"]]]),
]

REFUSALS = [
    (Case("RESHAPE", GRID, const([4, -1])), r"cannot reshape \[2, 3\] to \[4, -1\]\.$"),
    (Case("RESHAPE", GRID, const([-1, -1])), "one -1"),
    (Case("RESHAPE", GRID, const([0, -1])), "cannot reshape"),
    (Case("RESHAPE", GRID, const([6]), out=["int32"]), "one type"),
    (Case("SQUEEZE", GRID, squeeze_dims=[0]), "size is not 1"),
    (Case("EXPAND_DIMS", GRID, const(3)), "axis 3 is out of range"),
    (Case("TRANSPOSE", GRID, const([1, 1])), "one axis twice"),
    (Case("SLICE", GRID, np.int32([-1, 0]), const([1, 1])), "does not fit"),
    (Case("SLICE", GRID, const([0, 2]), const([1, 2])), "does not fit"),
    (strided(GRID, [0], [1], [0]), "a stride is 0"),
    (strided(GRID, [2], [3], [1], shrink_axis_mask=1), "index 2 is out of range"),
    (strided(GRID, [0] * 3, [1] * 3, [1] * 3), "indexes 3 axes"),
    (strided(GRID, [0] * 2, [1] * 2, [1] * 2, ellipsis_mask=3), "more than one ellipsis"),
    (Case("SPLIT", const(1), GRID, out=["float32"] * 2, num_splits=2), "does not divide into 2"),
    (Case("SPLIT_V", GRID, const([4, -1]), const(1), out=2, num_splits=2), "does not divide"),
    (Case("UNPACK", GRID, out=3, num=3), "does not unpack into 3"),
    (Case("BROADCAST_TO", GRID, const([2, 1])), "cannot broadcast"),
    (Case("TILE", GRID, const([1, -1])), "cannot be negative"),
    (Case("SPACE_TO_DEPTH", IMAGE, block_size=3), "do not divide"),
    (Case("DEPTH_TO_SPACE", IMAGE, block_size=0), "should be positive"),
    (Case("CONCATENATION", GRID, GRID.T), r"cannot join \[2, 3\] and \[3, 2\]"),
    (Case("CONCATENATION", quantized(np.int8([1]), 0.5), quantized(np.int8([1]), 0.25)), "one scale and zero point"),
    (Case("PACK", GRID, GRID.T, values_count=2), "should have shape"),
    (Case("PAD", GRID, const([[0, 0], [-1, 0]])), "cannot be negative"),
    (
        Case("PAD", quantized(np.int8([1]), 1.0), const([[1, 0]]), out=[TensorData("int8", scale=1, zero_point=200)]),
        "fit",
    ),
    (Case("MIRROR_PAD", counting(3), const([[3, 0]]), mode="REFLECT"), "can mirror 2 cells, not 3"),
    (Case("SPACE_TO_BATCH_ND", counting(1, 3, 1), const([2]), const([[0, 0]])), "do not divide"),
    (Case("BATCH_TO_SPACE_ND", counting(2, 1, 1), const([2]), const([[2, 1]])), "negative shape"),
    (Case("BROADCAST_ARGS", np.int32([2]), np.int32([3])), "do not broadcast"),
    (Case("BITCAST", np.int8([1, 2, 3]), out=["int32"]), "last axis of 4"),
]


@pytest.mark.parametrize(("case", "expected"), ANSWERS, ids=[case.op for case, _ in ANSWERS])
@pytest.mark.on_numpy("BITCAST BROADCAST_ARGS CONCATENATION PACK PAD RESHAPE SPLIT_V STRIDED_SLICE TILE")
def test_gives(backend, case, expected):
    case.assert_gives(expected, backend)


@pytest.mark.parametrize(("case", "message"), REFUSALS, ids=[case.op for case, _ in REFUSALS])
def test_refuses(case, message):
    case.assert_refused(message)


@pytest.mark.parametrize("type", ["bool", "uint16", "bfloat16", "float64", "complex64", "complex128"])
@pytest.mark.on_numpy("TRANSPOSE")
def test_any_type_moves(backend, type):
    data = counting(2, 3, dtype=dtype_of(type))
    Case("TRANSPOSE", data, const([1, 0])).assert_gives([data.T], backend)


def test_a_built_in_batch_size_is_named_as_the_cause():
    interpreter = Interpreter(model_content=Case("RESHAPE", counting(1, 1, 4), const([1, 4])).to_bytes())
    interpreter.resize_tensor_input(0, [2, 1, 4])
    with pytest.raises(RuntimeError, match=r"reshape \[2, 1, 4\] to \[1, 4\]\.\nThe model has batch size 1 built in"):
        interpreter.allocate_tensors()
