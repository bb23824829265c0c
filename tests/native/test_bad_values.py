"""One NaN, infinity or huge value spoils only the outputs that it spoils on NumPy and in LiteRT."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.delegates.native.backend import NativeBackend
from featherlite.delegates.native.instance import NativeInstance
from support.marks import thorough
from support.native_runs import RUNNABLE, native, winograd_wherever_possible, without_stored_plans
from support.opencl import first_device, spy
from support.oracle import litert
from support.random_models import attention_layers, compute_layers, sequence_layers
from support.random_models.graphs import RandomGraph
from support.random_models.weights import Form, weighted
from support.traced_graphs import TracedGraph, constant, feed, integers, variable

BAD_VALUES = [np.nan, np.inf, -np.inf, 1e6, -3.4e38]
_TOLERANCE = 1e-4  # of the largest clean value, or of 1


@pytest.fixture(autouse=True)
def _small_images_get_winograd():
    with winograd_wherever_possible():
        yield


def with_bad_value(graph, value, position=None):
    """Each round's inputs. One element of one float input is replaced in the first round."""
    rounds = [[tensor.rounds[k].copy() for tensor in graph.inputs] for k in range(graph.round_count)]
    floats = [array for array in rounds[0] if array.dtype == np.float32]
    chosen = graph.pick(floats) if position is None else floats[position]
    chosen.flat[graph.between(0, chosen.size - 1)] = value
    return rounds


def outputs_for(interpreter, rounds):
    return [array for inputs in rounds for array in feed(interpreter, inputs)]


def assert_spoils_no_more(graph, got, wanted, by_pixel=False):
    """An output is spoiled if the bad value changes it in `wanted`. All others must keep their clean values.

    `by_pixel` counts a pixel as spoiled if any of its channels is, as junk can saturate to the clean value by chance.
    """
    clean = [tensor.rounds[k] for k in range(graph.round_count) for tensor in graph.outputs]
    for ours, theirs, before in zip(got, wanted, clean, strict=True):
        if before.dtype.kind not in "fc":
            np.testing.assert_array_equal(ours[theirs == before], before[theirs == before])
            continue
        tolerance = _TOLERANCE * np.abs(before[np.isfinite(before)]).max(initial=1)
        with np.errstate(all="ignore"):
            is_intact = np.abs(theirs - before) <= tolerance / 10
        is_intact = is_intact.all(axis=-1) if by_pixel else is_intact
        np.testing.assert_allclose(ours[is_intact], before[is_intact], rtol=0, atol=tolerance)


_SAME = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
_FLOAT = Form("float32")


def _image(g, channels):
    return g.computed((g.pick([1, 2]), g.pick([7, 8, 12]), 2 * g.between(8, 10), channels))


def winograd(g):
    return compute_layers.plain_convolution(g, _image(g, g.between(16, 24)))


def winograd_after_other_layers(g):
    x = weighted(g, "CONV_2D", _image(g, 3), (16, 1, 1, 3), 0, _FLOAT, **_SAME)
    return g.op("ADD", [weighted(g, "CONV_2D", x, (16, 3, 3, 16), 0, _FLOAT, **_SAME), x], x)


def winograd_in_a_loop(g):
    arguments = [g.input([np.int32([2])]), _image(g, 16)]
    test, body = g.callee(arguments), g.callee(arguments)
    test.returning(test.op("GREATER", [test.inputs[0], integers([0])], ("bool", None)))
    left, x = body.inputs
    body.returning(body.op("SUB", [left, integers([1])], left), _convolved(body, x))
    return g.op("WHILE", arguments, arguments, exact=False, cond_subgraph_index=test, body_subgraph_index=body)[1]


def pixel_groups(g, units):
    return weighted(g, "CONV_2D", _image(g, 5), (units, g.between(1, 3), g.between(3, 5), 5), 0, _FLOAT, **_SAME)


def row_pairs(g):
    """Rows of taps that overlap, and enough of them for two rows of outputs to share products."""
    return weighted(g, "CONV_2D", _image(g, 16), (24, 5, 3, 16), 0, _FLOAT, **_SAME | {"stride_h": g.between(1, 2)})


def dynamic_range_convolution(g):
    return weighted(g, "CONV_2D", _image(g, 8), (8, 3, 3, 8), 0, Form("int8"), **_SAME)


def dynamic_range_product(g):
    options = {"asymmetric_quantize_inputs": g.chance(0.5)}
    return weighted(g, "FULLY_CONNECTED", g.computed((5, 40)), (9, 40), 0, Form("int8"), **options)


def attention(g):
    return attention_layers.attention(g, g.computed((1, 2, g.pick([2, 20]), 16)), keys=g.between(64, 90), channels=16)


def gated_delta(g):
    sequence_layers.gated_delta(g, g.computed((1, 2, g.pick([5, 40]), 8)))
    return g.tensors[-2]  # the answers


def any_layers(g):
    x = _image(g, g.channels())
    layers = ["convolution", "depthwise", "transposed_convolution", "pool", "resize", "softmax"]
    for _ in range(2):
        x = getattr(compute_layers, g.pick(layers))(g, x)
    return x


_SUBJECTS = [winograd, winograd_after_other_layers, dynamic_range_convolution, dynamic_range_product]
_SUBJECTS += [winograd_in_a_loop, row_pairs, attention, gated_delta, any_layers]


def _graph(subject, seed):
    g, result = RandomGraph(seed), None
    g.is_extreme = g.shapes_vary = False
    g.round_count, g.rounding = 1, "litert"
    while result is None:
        with g.attempt():
            result = subject(g)
    return g.returning(result)


def _on(backend, graph):
    return Interpreter(model_content=graph.to_bytes(), backend=backend, rounding=graph.rounding)


def _check(graph, ours, must_show=False):
    """If `must_show`, NaN and infinity must also reach every output that they reach on NumPy."""
    reference = _on("reference", graph)
    for position in range(sum(tensor.type == "float32" for tensor in graph.inputs)):
        for value in BAD_VALUES * 2:
            rounds = with_bad_value(graph, value, position)
            got, wanted = outputs_for(ours, rounds), outputs_for(reference, rounds)
            assert_spoils_no_more(graph, got, wanted)
            if must_show and not np.isfinite(value):
                np.testing.assert_array_equal(np.isfinite(got), np.isfinite(wanted))


@pytest.mark.parametrize("seed", [0, *thorough([1, 2])])
@pytest.mark.parametrize("subject", _SUBJECTS)
def test_native_code_spoils_what_numpy_spoils(subject, seed):
    graph = _graph(subject, seed)
    _check(graph, native(graph, threads=1 + seed), must_show=subject is not attention)


def test_opencl_spoils_what_numpy_spoils():
    first_device()
    graph = _graph(dynamic_range_product, 0)
    _check(graph, _on("opencl", graph), must_show=True)


@pytest.mark.parametrize(("level", "units"), [("avx2", 4), ("avx512", 7)])
def test_groups_of_pixels_spoil_no_neighbour(level, units):
    graph = _graph(partial(pixel_groups, units=units), 0)
    _check(graph, native(graph, target=RUNNABLE.get(level) or RUNNABLE[f"emulated-{level}"]), must_show=True)


@pytest.mark.skipif(not find_spec("ai_edge_litert"), reason="LiteRT, the oracle, is not installed")
@pytest.mark.parametrize("subject", [winograd, winograd_after_other_layers, dynamic_range_convolution, any_layers])
def test_nothing_is_spoiled_that_litert_keeps(subject, backend):
    graph = _graph(subject, 0)
    ours, theirs = _on(backend, graph), litert(graph.to_bytes())
    for value in BAD_VALUES:
        rounds = with_bad_value(graph, value)
        assert_spoils_no_more(graph, outputs_for(ours, rounds), outputs_for(theirs, rounds), by_pixel=True)


def _convolved(graph, x):
    weights = np.random.default_rng(0).normal(0, 0.01, (16, 3, 3, 16))
    return graph.op("CONV_2D", [x, constant(weights, dtype=np.float32)], x, **_SAME)


def _noise(height=12):
    return np.random.default_rng(1).normal(size=(1, height, 10, 16)).astype(np.float32)


def _one_convolution():
    graph = TracedGraph()
    return graph.returning(_convolved(graph, graph.input([_noise()])))


def _assert_same(ours, reference, inputs):
    for got, wanted in zip(feed(ours, inputs), feed(reference, inputs), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize(
    "region", [np.s_[:, :2], np.s_[:, :9], np.s_[:, 3:], np.s_[:, -1], np.s_[:, 0], np.s_[:, :, 5:]], ids=str
)
def test_a_region_of_no_data_spoils_only_its_own_windows_at_any_scale(region, scale):
    graph, image = _one_convolution(), _noise() * np.float32(scale)
    image[region] = -9999 * scale
    (got,), (wanted,) = (feed(each, [image]) for each in (native(graph), _on("reference", graph)))
    fits_in_buffer = np.abs(wanted).max(axis=3) < 10 * scale
    assert fits_in_buffer.any()
    np.testing.assert_allclose(got[fits_in_buffer], wanted[fits_in_buffer], rtol=0, atol=1e-5 * scale)


def test_the_largest_outlier_that_passes_the_guard_hardly_moves_its_neighbours(monkeypatch):
    ours, image = native(_one_convolution()), _noise()
    made = spy(monkeypatch, NativeInstance, "_bind_other")
    image /= np.linalg.norm(image, axis=3, keepdims=True)
    (clean,) = feed(ours, [image])
    for y, x in np.ndindex(4, 4):
        changed = image.copy()
        changed[0, 4 + y, 4 + x] *= 250  # the limit is 128 times the norm of four pixels
        errors = np.abs(feed(ours, [changed])[0] - clean)
        errors[0, 3 + y : 6 + y, 3 + x : 6 + x] = 0
        assert 0 < errors.max() < _TOLERANCE * np.abs(clean).max()
    assert not made


@pytest.mark.parametrize("side", [np.s_[:, :, :4], np.s_[:, :, -1], np.s_[:, 0], np.s_[:, -1, -1]], ids=str)
def test_the_guard_reaches_along_both_axes(side, monkeypatch):
    made, image = spy(monkeypatch, NativeInstance, "_bind_other"), _noise()
    with without_stored_plans():
        feed(ours := native(_one_convolution()), [image])
        assert not made
        image[side] = 1e6
        feed(ours, [image])
    assert made


def test_the_plan_without_shortcuts_is_made_once_and_used_only_when_needed(monkeypatch):
    ours, image = native(_one_convolution()), _noise()  # a level's self-check makes programs too
    made = spy(monkeypatch, NativeBackend, "_stored_plan")
    padded = 1000 * image
    padded[:, [0, -1]] = 0
    first, *_ = (feed(ours, [each]) for each in (image, padded, 0 * image, 1e-12 * image, np.maximum(image, 0)))
    assert len(made) == 1
    for _ in range(2):
        assert np.isnan(feed(ours, [image * np.float32(np.nan)])).all()
        np.testing.assert_array_equal(feed(ours, [image]), first)
    assert len(made) == 2


def test_the_plan_without_shortcuts_is_for_the_present_shapes():
    graph, image = _one_convolution(), _noise()
    ours = native(graph)
    for height in (12, 20):
        feed(ours, [_noise(height)])
    image[0, 4, 5, 6] = np.nan
    _assert_same(ours, _on("reference", graph), [image])


@pytest.mark.parametrize("state_comes_first", [False, True])
def test_state_is_updated_once(state_comes_first):
    graph, image = TracedGraph(), _noise()
    x, row = graph.input([image]), graph.input([np.ones((1, 4), np.float32)])
    identity = constant(np.eye(4, dtype=np.float32))
    add_to_state = partial(
        graph.op, "RNN", [row, identity, identity, constant(np.zeros(4, np.float32)), variable([1, 4])], row
    )
    steps = [add_to_state, partial(_convolved, graph, x)][:: 1 if state_comes_first else -1]
    graph.returning(*(step() for step in steps))
    ours, reference = native(graph), _on("reference", graph)
    image[0, 4, 5, 6] = np.nan
    for _ in range(3):
        _assert_same(ours, reference, [image, row.rounds[0]])


@pytest.mark.parametrize("are_values_turned", [False, True])
def test_an_infinite_value_stays_infinite_where_blocks_of_keys_overlap(are_values_turned):
    graph, values = TracedGraph(), np.ones((1, 1, 21, 16), np.float32)
    values = values.mT.copy() if are_values_turned else values
    inputs = [np.ones((1, 1, 1, 16), np.float32), np.ones((1, 1, 21, 16), np.float32), values]
    operands = map(graph.input, ([each] for each in inputs))
    graph.returning(attention_layers.attend(graph, *operands, lambda x: x, are_values_turned=are_values_turned))
    values[0, 0, 15, 15] = np.inf
    _assert_same(native(graph), _on("reference", graph), inputs)
