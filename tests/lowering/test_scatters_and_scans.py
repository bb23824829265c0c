"""The ops that become scans, and those that write only part of their output. Floats too must keep every bit."""

import numpy as np
import pytest

from featherlite import Interpreter
from support.builder import GraphBuilder, one_op, spec
from support.native_checks import assert_all_native, assert_native_and_right
from support.oracle import random_values, run

INTS = np.int32


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_exact(model, inputs=None, rng=None):
    assert_native_and_right(model, rng, inputs=inputs, relative=0, invokes=2)


def assert_refused(g, inputs):
    interpreter = Interpreter(model_content=g.to_bytes(), backend="native")
    assert_all_native(interpreter)
    with pytest.raises(RuntimeError, match="out of range"):
        run(interpreter, inputs)


@pytest.mark.parametrize(
    ("type", "shape", "axis"),
    [
        ("float32", (100,), 0),
        ("float32", (2, 14, 9), 1),
        ("int32", (3, 17), -1),
        ("int64", (1, 4), 0),
        ("float32", (2, 5, 4), 1),
        ("float32", (3, 43), 0),
    ],
)
def test_cumsum(type, shape, axis, rng):
    g = GraphBuilder(spec(type, *shape))
    for exclusive, reverse in ((False, False), (True, False), (True, True)):
        g.outputs += (g.op("CUMSUM", 0, np.array(axis, INTS), out=type, exclusive=exclusive, reverse=reverse),)
    assert_exact(g, rng=rng)


@pytest.mark.parametrize(("type", "scale"), [("float32", None), ("int32", None), ("int8", 0.02), ("int16", 1e-4)])
def test_reduce_prod(type, scale, rng):
    g, out = GraphBuilder(spec(type, 2, 3, 1, 5, scale=scale)), spec(type, scale=scale and 4 * scale)
    g.returning(*(g.op("REDUCE_PROD", 0, INTS(axes), out=out) for axes in ([0], [2], [1, 3], [0, 1, 2, 3])))
    assert_exact(g, rng=rng)


@pytest.mark.parametrize("type", ["int32", "int64"])
def test_a_long_product_of_integers_takes_every_factor_once(type, rng):
    g = GraphBuilder(spec(type, 3, 129), spec(type, 150))
    g.returning(*(g.op("REDUCE_PROD", k, INTS([-1]), out=type) for k in (0, 1)))
    assert_exact(g, [(2 * rng.integers(1, 99, shape) + 1).astype(type) for shape in ((3, 129), 150)])


def test_reduce_any_and_all(rng):
    g = GraphBuilder(spec("bool", 20, 3))
    g.returning(*(g.op(op, 0, INTS(axes), out="bool") for op in ("REDUCE_ANY", "REDUCE_ALL") for axes in ([1], [0, 1])))
    assert_exact(g, rng=rng)


@pytest.mark.parametrize(("type", "depth"), [("float32", 2), ("float32", 3), ("int8", 1), ("bool", 2)])
def test_scatter_nd_adds_repeated_indices_in_order(type, depth, rng):
    shape = (3, 2, 11)
    inputs = [rng.integers(0, shape[:depth], (5, 8, depth)), random_values(rng, type, (5, 8, *shape[depth:]))]
    g = GraphBuilder(spec("int64", *inputs[0].shape), spec(type, *inputs[1].shape))
    assert_exact(g.returning(g.op("SCATTER_ND", 0, 1, INTS(shape), out=type)), inputs)
    for stray in (-1, shape[depth - 1], 2**32):
        inputs[0][2, 3, -1] = stray
        assert_refused(g, inputs)


@pytest.mark.parametrize("values", [(), (9,)])
def test_sparse_to_dense_keeps_the_last_of_repeated_indices(values, rng):
    inputs = [rng.integers(0, (2, 3), (9, 2), INTS), random_values(rng, "float32", values), np.array(7, np.float32)]
    g = GraphBuilder(spec("int32", 9, 2), spec("float32", *values), "float32")
    assert_exact(g.returning(g.op("SPARSE_TO_DENSE", 0, INTS([2, 3]), 1, 2)), inputs)
    inputs[0][8] = 0, 3
    assert_refused(g, inputs)


@pytest.mark.parametrize("type", ["float32", "int32"])
def test_segment_ops(type, rng):
    inputs = [random_values(rng, type, (4, 6, 5)), rng.integers(-2, 4, (4, 6), INTS)]
    if type == "float32":
        inputs[0][:2, :, 0] = np.nan
    g = GraphBuilder(spec(type, 4, 6, 5), spec("int32", 4, 6))
    g.returning(g.op("SEGMENT_SUM", 0, INTS([0, 0, 0, 1]), out=type))
    for kind in ("SUM", "PROD", "MAX", "MIN"):
        g.outputs += (g.op(f"UNSORTED_SEGMENT_{kind}", 0, 1, np.array(5, INTS), out=type),)
    assert_exact(g, inputs)
    inputs[1][3, 5] = 5
    assert_refused(g, inputs)


@pytest.mark.parametrize("body_op", [None, "STABLEHLO_ADD", "STABLEHLO_MAXIMUM"])
def test_stablehlo_scatter_drops_what_falls_outside(body_op, rng):
    body = GraphBuilder("float32", "float32")
    body.returning(body.op(body_op, 0, 1) if body_op else 1)
    starts = np.int64([[0, 0], [4, 2], [-1, 1], [2, -1], [2**40, 0], [0, 1]])
    inputs = [random_values(rng, "float32", (5, 4)), starts, random_values(rng, "float32", (3, 6))]
    axes = {"update_window_dims": [0], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0, 1]}
    g = one_op("STABLEHLO_SCATTER", inputs, "float32", index_vector_dim=1, update_computation_subgraph_index=1, **axes)
    assert_exact(g.to_bytes(callees=[body]), inputs)


@pytest.mark.parametrize(("starts", "vector_axis"), [([[0, 9, -3], [2**40, 1, 2]], 0), ([1, 7, -1], 1)])
def test_stablehlo_gather_moves_windows_inside(starts, vector_axis, rng):
    inputs = [random_values(rng, "int8", (4, 5, 6)), np.int64(starts)]
    axes = {"offset_dims": [0, 2], "collapsed_slice_dims": [1], "start_index_map": [2, 1][: 2 - vector_axis]}
    assert_exact(
        one_op("STABLEHLO_GATHER", inputs, "int8", index_vector_dim=vector_axis, slice_sizes=[3, 1, 2], **axes), inputs
    )


@pytest.mark.parametrize(
    ("type", "body_op"),
    [
        ("float32", "STABLEHLO_MAXIMUM"),
        ("int8", "STABLEHLO_MULTIPLY"),
        ("int64", "STABLEHLO_ADD"),
        ("bool", "STABLEHLO_AND"),
    ],
)
def test_reduce_window_with_padding_and_both_dilations(type, body_op, rng):
    body = GraphBuilder(type, type)
    body.returning(body.op(body_op, 0, 1, out=type))
    inputs = [random_values(rng, type, (6, 9)), np.ones((), type)]
    inputs[0][2, 3] = np.nan if type == "float32" else 1
    sizes = {"window_dimensions": [3, 2], "window_strides": [1, 2], "padding": [1, 2, -1, 0]}
    gaps = {"base_dilations": [2, 1], "window_dilations": [1, 3]}
    g = one_op("STABLEHLO_REDUCE_WINDOW", inputs, type, body_subgraph_index=1, **sizes, **gaps)
    assert_exact(g.to_bytes(callees=[body]), inputs)


def test_spreading_ops(rng):
    g = GraphBuilder(spec("float32", 3, 4), "float32")
    g.returning(g.op("DILATE", 0, INTS([2, 3]), 1))
    for low, high in (([1, -2], [0, 3]), ([-9, 0], [9, 0])):
        g.outputs += (
            g.op("STABLEHLO_PAD", 0, 1, edge_padding_low=low, edge_padding_high=high, interior_padding=[0, 2]),
        )
    assert_exact(g, rng=rng)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_diagonals(shape, rng):
    g = GraphBuilder(spec("int8", 2, *shape), spec("int8", 2, 3))
    assert_exact(g.returning(g.op("MATRIX_SET_DIAG", 0, 1, out="int8"), g.op("MATRIX_DIAG", 1, out="int8")), rng=rng)
