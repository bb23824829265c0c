import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featherlite import Interpreter
from support.builder import GraphBuilder, one_op, spec
from support.oracle import assert_matches_litert, random_values, run

generators = st.integers(0, 2**32).map(np.random.default_rng)
types = st.sampled_from(["float32", "int8", "int32"])
COMBINERS = ["STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"]
ROWS = {"index_vector_dim": 1, "offset_dims": [1], "collapsed_slice_dims": [0], "start_index_map": [0]}


def body(op, type="int32"):
    return one_op(op, np.zeros((2, 1), type), type) if op else GraphBuilder(type, type).returning(1)


def result(op, arrays, *bodies, backend="reference", **options):
    arrays = [np.int32(values) for values in arrays]
    content = one_op(op, arrays, "int32", **options).to_bytes(callees=bodies)
    return run(Interpreter(model_content=content, backend=backend), arrays)[0].tolist()


@pytest.mark.on_numpy("STABLEHLO_GATHER")
def test_gather_moves_a_window_inside(backend):
    arrays = [[1, 2], [3, 4], [5, 6]], [[1], [9], [-1]]
    assert result("STABLEHLO_GATHER", arrays, backend=backend, slice_sizes=[1, 2], **ROWS) == [[3, 4], [5, 6], [1, 2]]


@pytest.mark.parametrize(("op", "wanted"), [(None, [20, 2, 30]), ("STABLEHLO_ADD", [31, 2, 33])])
@pytest.mark.on_numpy("STABLEHLO_SCATTER")
def test_scatter_takes_updates_in_order_and_drops_those_outside(backend, op, wanted):
    arrays = [1, 2, 3], [0, 0, 2, 3, -1], [10, 20, 30, 40, 50]
    options = {"index_vector_dim": 1, "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0]}
    got = result("STABLEHLO_SCATTER", arrays, body(op), backend=backend, update_computation_subgraph_index=1, **options)
    assert got == wanted


@pytest.mark.parametrize(
    ("low", "high", "gap", "wanted"),
    [
        (1, -1, 1, [0, 1, 0, 2, 0]),
        (-1, 2, 2, [0, 0, 2, 0, 0, 3, 0, 0]),
        (-9, 7, 0, [0]),
        (0, -(2**41), 2**40, [1, 0, 0]),
    ],
)
def test_pad_spreads_and_crops(low, high, gap, wanted):
    options = {"edge_padding_low": [low], "edge_padding_high": [high], "interior_padding": [gap]}
    assert result("STABLEHLO_PAD", [[1, 2, 3], 0], **options) == wanted


@pytest.mark.on_numpy("REDUCE_WINDOW")
def test_reduce_window_starts_from_its_initial_value(backend):
    assert result("REDUCE_WINDOW", [[1, 2, 3, 4], 10, [2], [1], [2]], backend=backend, reduce_function="ADD") == [
        14,
        16,
    ]


@pytest.mark.parametrize(
    ("op", "arrays", "options", "message"),
    [
        ("STABLEHLO_GATHER", [[[1]], [[0]]], {**ROWS, "slice_sizes": [1, 2]}, "do not fit"),
        ("STABLEHLO_GATHER", [[[1]], [[0]]], {**ROWS, "start_index_map": [2]}, "below 2"),
        ("STABLEHLO_PAD", [[1], 0], {"interior_padding": [-1]}, "negative number"),
        ("REDUCE_WINDOW", [[1], 0, [1], [0], [1]], {"reduce_function": "ADD"}, "must be >= 1"),
        ("STABLEHLO_REDUCE_WINDOW", [[1], 0], {"window_dimensions": [1], "body_subgraph_index": 2}, "SUB"),
        (
            "STABLEHLO_REDUCE_WINDOW",
            [[1], 0],
            {"window_dimensions": [2**40], "padding": [2**40, 0], "body_subgraph_index": 1},
            "far more than",
        ),
    ],
)
def test_refusals(op, arrays, options, message):
    with pytest.raises(RuntimeError, match=message):
        result(op, arrays, body("ADD"), body("SUB"), **options)


def random_windows(rng, type):
    """An operand, indices, window sizes, and the axes that tie them together."""
    shape = rng.integers(1, 5, rng.integers(1, 4))
    dropped = np.flatnonzero(rng.random(len(shape)) < 0.4).tolist()
    sizes = [1 if axis in dropped else int(rng.integers(1, n + 1)) for axis, n in enumerate(shape)]
    start_axes = rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)].tolist()
    batch = rng.integers(1, 4, rng.integers(1, 3)).tolist()
    vector_axis = int(rng.integers(len(batch) + 1))
    indices = rng.integers(-2, 6, [*batch[:vector_axis], len(start_axes), *batch[vector_axis:]])
    kept = [size for axis, size in enumerate(sizes) if axis not in dropped]
    window_axes = sorted(rng.permutation(len(batch) + len(kept))[: len(kept)].tolist())
    packed = [(kept if axis in window_axes else batch).pop(0) for axis in range(len(batch) + len(kept))]
    return random_values(rng, type, shape), indices, sizes, packed, (vector_axis, window_axes, dropped, start_axes)


@given(rng=generators, type=types)
def test_gather_matches_litert(rng, type):
    operand, indices, sizes, packed, axes = random_windows(rng, type)
    graph = one_op(
        "STABLEHLO_GATHER",
        [operand, indices],
        spec(type, *packed),
        slice_sizes=sizes,
        **dict(zip(ROWS, axes, strict=True)),
    )
    assert_matches_litert(graph.to_bytes(), [operand, indices])


@given(rng=generators, type=types, op=st.sampled_from([None, *COMBINERS]))
def test_scatter_matches_litert(rng, type, op):
    operand, indices, _, packed, axes = random_windows(rng, type)
    names = "index_vector_dim", "update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"
    arrays = [operand, indices, random_values(rng, type, packed)]
    options = dict(zip(names, axes, strict=True), update_computation_subgraph_index=1)
    assert_matches_litert(
        one_op("STABLEHLO_SCATTER", arrays, type, **options).to_bytes(callees=[body(op, type)]), arrays
    )


@given(rng=generators, type=types, op=st.sampled_from(COMBINERS))
def test_pad_and_reduce_window_match_litert(rng, type, op):
    rank = int(rng.integers(1, 4))
    arrays = [random_values(rng, type, rng.integers(5, 8, rank)), random_values(rng, type, [1])]
    lows, highs = rng.integers(-1, 3, (2, rank)).tolist()
    steps, sizes, strides, dilations = rng.integers(1, 3, (4, rank)).tolist()
    gaps = [step - 1 for step in steps]
    pad = one_op("STABLEHLO_PAD", arrays, type, edge_padding_low=lows, edge_padding_high=highs, interior_padding=gaps)
    assert_matches_litert(pad.to_bytes(), arrays)
    options = {"window_dimensions": sizes, "window_strides": strides, "window_dilations": dilations}
    options |= {"base_dilations": steps, "padding": np.transpose([lows, highs]).ravel().tolist()}
    graph = one_op("STABLEHLO_REDUCE_WINDOW", arrays, type, body_subgraph_index=1, **options)
    assert_matches_litert(graph.to_bytes(callees=[body(op, type)]), arrays)
