"""Winograd's method gives the same integers as a direct convolution, and floats that are as accurate."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from featherlite.delegates.native.microkernels.row_pairs import RowPairsSpec
from featherlite.delegates.native.microkernels.winograd import WinogradSpec
from featherlite.delegates.native.targets import LEVELS
from support.assembly import kernels_of
from support.edge_graphs import convolved, start
from support.guard_pages import guarding
from support.native_runs import RUNNABLE, check, native, noting_launches, winograd_wherever_possible
from support.traced_graphs import TracedGraph, constant, feed, integers, quantization

_LEVEL = RUNNABLE.get("avx2") or RUNNABLE["plain"]  # both lack byte products, so integers get the method too
_SCALES = {"int8": quantization(0.05, -7), "uint8": quantization(0.05, 140), "float32": None}
_VALID = {"padding": "VALID", "stride_h": 1, "stride_w": 1}


def _check(graph, thread_counts=(1,)):
    graph.expected["Winograd's method"] = lambda launch, _: isinstance(launch.spec, WinogradSpec)
    with winograd_wherever_possible():
        check(graph, thread_counts, _LEVEL)


@pytest.mark.parametrize(("type", "zero_point"), [("int8", 0), ("uint8", 0), ("uint8", 255)])
def test_the_largest_sums_and_transformed_values_are_exact(type, zero_point):
    """The images and filters are flat, or have the signs that make a transform largest. Their sums pass 2^25."""
    graph, ends, depth = TracedGraph(), np.array([np.iinfo(type).min, np.iinfo(type).max], type), 500

    def patterns(*rows):
        squares = [np.equal.outer(row, row) for row in rows]
        return ends[np.array([*squares, *np.logical_not(squares)], int)][..., None].repeat(depth, axis=3)

    x = graph.input([patterns([1] * 6, [1, 1, 0, 0, 1, 1], [0, 1, 1, 0, 0, 0])], quantization(1, zero_point))
    weights = constant(patterns([1, 1, 1], [1, 0, 1]), quantization(1, zero_point))
    middle = 128 * (type == "uint8")
    _check(graph.returning(graph.op("CONV_2D", [x, weights], (type, quantization(2.0**22, middle)), **_VALID)))


@pytest.mark.parametrize("side", ["start", "end"])
@pytest.mark.parametrize("type", _SCALES)
def test_tiles_and_vectors_that_reach_past_the_image(type, side):
    for seed, shape in enumerate([(1, 1, 2, 19), (3, 2, 9, 19), (1, 7, 4, 19), (2, 13, 31, 19)]):
        graph, x, rng = start(type, shape, _SCALES[type], seed)
        with guarding(side):
            _check(graph.returning(convolved(graph, x, rng, 21)), thread_counts=(1, 3))


@pytest.mark.parametrize("type", ["int8", "float32"])
def test_a_slice_of_channels_in_and_a_part_of_a_concatenation_out(type):
    graph, x, rng = start(type, (2, 9, 10, 40), _SCALES[type])
    part = graph.op("SLICE", [x, integers([0, 1, 0, 5]), integers([2, 8, 10, 24])], x)
    y = graph.op("ADD", [convolved(graph, part, rng, 24), part], x, exact=False)
    _check(graph.returning(graph.op("CONCATENATION", [part, y], x, axis=3)), thread_counts=(1, 3))


@pytest.mark.parametrize(("type", "units"), [("int8", 3), ("int8", 8), ("int8", 13), ("float32", 7), ("float32", 13)])
def test_output_channels_that_fill_at_most_one_block(type, units):
    graph, x, rng = start(type, (1, 6, 9, 16), _SCALES[type])
    _check(graph.returning(convolved(graph, x, rng, units)))


def test_threads_can_divide_the_channels_of_a_deep_layer():
    graph, x, rng = start("int8", (1, 7, 7, 250), _SCALES["int8"])
    _check(graph.returning(convolved(graph, x, rng, 203)), thread_counts=(1, 2, 3))


@pytest.mark.parametrize("size", [(5, 7), (7, 6)])
def test_a_small_image_has_the_same_bits_alone_as_in_a_batch(size):
    answers = []
    for batch in (1, 2):
        graph, x, _ = start("float32", (batch, *size, 19), None)
        x.rounds = [np.random.default_rng(1).normal(size=x.shape).astype(np.float32)] * graph.round_count
        graph.returning(convolved(graph, x, np.random.default_rng(2), 21))
        with guarding("end"):
            _check(graph, thread_counts=(1, 3))
        with winograd_wherever_possible():
            answers.append(feed(native(graph, target=_LEVEL), x.rounds[:1])[0][0])
    np.testing.assert_array_equal(*answers)


@pytest.mark.parametrize("bad", [np.inf, -3.4e38, 1e8])
def test_pairs_of_rows_give_a_direct_convolutions_answers_for_outliers(bad):
    """Some weights are zero, and the activation turns minus infinity into zero. Neither may let the outlier through."""
    graph, rng = TracedGraph(), np.random.default_rng(0)
    image, weights = (rng.uniform(-1, 1, shape).astype(np.float32) for shape in [(1, 11, 13, 16), (24, 3, 3, 16)])
    image[0, 2, 5, 3], weights[::2, 2] = bad, 0
    x, options = graph.input([image]), _VALID | {"stride_h": 2, "fused_activation_function": "RELU6"}
    with np.errstate(all="ignore"):
        y = graph.op("CONV_2D", [x, constant(weights)], x, **options)
    with noting_launches() as launches:
        (got,) = feed(native(graph.returning(y)), [image])
    assert any(isinstance(launch.spec, RowPairsSpec) for launch, _ in launches)
    np.testing.assert_allclose(got, y.rounds[0], rtol=0, atol=1e-4)


@pytest.mark.parametrize("depth", [16, 512])
def test_floats_are_within_two_millionths_of_the_largest_output(depth):
    graph, rng = TracedGraph(), np.random.default_rng(0)
    image = np.maximum(rng.normal(size=(1, 18, 18, depth)), 0).astype(np.float32)
    x, weights = graph.input([image]), rng.normal(size=(32, 3, 3, depth)).astype(np.float32)
    graph.returning(graph.op("CONV_2D", [x, constant(weights)], x, **_VALID))
    with winograd_wherever_possible(), noting_launches() as launches:
        (got,) = feed(native(graph), [image])
    assert any(isinstance(launch.spec, WinogradSpec) for launch, _ in launches)
    windows = sliding_window_view(image.astype(np.float64), (3, 3), axis=(1, 2))
    wanted = np.tensordot(windows, weights, ([4, 5, 3], [1, 2, 3]))
    np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-6 * np.abs(wanted).max())


@pytest.mark.parametrize(
    ("type", "side", "channels", "levels"),
    [
        ("float32", 28, 64, set(LEVELS)),
        ("float32", 4, 64, set()),
        ("int8", 28, 128, {"plain", "neon", "avx2", "avx512", "avx2-vnni", "avx512-vnni", "avx512-vbmi"}),
        ("int8", 7, 128, {"plain", "neon", "avx2", "avx512"}),
        ("int8", 28, 4, set()),
    ],
)
def test_the_shape_and_the_level_decide(type, side, channels, levels):
    graph, x, rng = start(type, (1, side, side, channels), _SCALES[type])
    graph.returning(convolved(graph, x, rng, channels))
    kernels = {name: kernels_of(graph, level) for name, level in LEVELS.items()}
    assert {name for name in LEVELS if any(isinstance(spec, WinogradSpec) for spec in kernels[name])} == levels
