"""Native code computes only the rows that an output needs, and every output stays as it was."""

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.delegates.ir.operations import Convolve
from featherlite.delegates.native import pipeline
from featherlite.delegates.native.instance import NativeInstance
from support.marks import thorough
from support.native_runs import assert_right, check, native, run_rounds, without_stored_plans
from support.random_models.encoders import (
    READ_PADDING,
    SKIP_PADDING,
    Encoder,
    first_token,
    last_token,
    mask_of,
    random_encoder,
    random_sliced_graph,
    times_mask,
)
from support.traced_graphs import constant, feed, integers, quantization


@pytest.fixture
def lengths(monkeypatch):
    """Gets the number of tokens of each second plan that an interpreter starts to use."""
    noted, bind = [], NativeInstance._bind_other
    monkeypatch.setattr(
        NativeInstance, "_bind_other", lambda self, other: noted.append(other.tokens) or bind(self, other)
    )
    return noted


def _reference(graph):
    return Interpreter(model_content=graph.to_bytes(), backend="reference")


@pytest.mark.parametrize("ending", SKIP_PADDING + READ_PADDING)
def test_padding_is_skipped_only_if_no_output_reads_it(ending, lengths):
    check(Encoder(0, [mask_of(64, 9, 16), mask_of(64, 3, 49)], ending))
    assert lengths == ([16] if ending in SKIP_PADDING else [])


def test_the_length_is_the_shortest_that_holds_the_last_real_token(lengths):
    with_a_hole = mask_of(64, 3) | np.eye(64, dtype=np.int32)[[16]]
    check(
        Encoder(1, [mask_of(64, 8), mask_of(64, 64), with_a_hole, mask_of(64, 1), mask_of(64, 9)[:, ::-1]], times_mask)
    )
    assert lengths == [8, 24]


@pytest.mark.parametrize(("mask", "hidden"), [(mask_of(64, 0), -1e30), (mask_of(64, 5), -4)], ids=["empty", "weak"])
def test_a_mask_that_hides_no_key_skips_nothing(mask, hidden, lengths):
    check(Encoder(2, [mask], first_token, hidden))
    assert not lengths


def test_nan_in_the_padding_still_reaches_a_masked_sum():
    graph = Encoder(1, [mask := mask_of(64, 8)], times_mask)
    x = graph.inputs[0].rounds[0].copy()
    x[0, 40, 1] = np.nan
    assert np.isnan(feed(_reference(graph), [x, mask])).all()
    assert np.isnan(feed(native(graph), [x, mask])).all()


def test_nan_in_an_input_that_also_gives_the_mask_still_reaches_a_masked_sum(lengths):
    def times_first_channel_as_mask(g, x):
        first = g.op("SLICE", [g.inputs[0], integers([0, 0, 0]), integers([-1, -1, 1])], x)
        mask = g.op("CAST", [g.op("GREATER", [first, constant(np.float32(0))], ("bool", None))], x)
        return g.op("MEAN", [g.op("MUL", [x, mask], x), integers([1])], x, exact=False)

    graph = Encoder(1, [mask := mask_of(64, 8)], times_first_channel_as_mask)
    x, ours = graph.inputs[0].rounds[0].copy(), native(graph)
    x[..., 0] = mask
    assert np.isfinite(feed(ours, [x, mask])).all() and lengths == [8]
    x[0, 40, 1] = np.nan
    assert np.isnan(feed(ours, [x, mask])).all()


def test_an_input_that_is_only_added_to_the_scores_may_hold_infinities(lengths):
    class WithFloatMask(Encoder):
        def _offsets(self, hidden):
            return self.input([np.where(mask, 0, hidden).astype(np.float32) for mask in self.mask.rounds])

    check(WithFloatMask(1, [mask_of(64, 8)], first_token, hidden=-np.inf))
    assert lengths == [8]


def test_a_text_does_not_depend_on_the_length_of_the_others_in_its_batch(lengths):
    class WithByteWeights(Encoder):
        def _weights(self, values):
            return constant(np.int8(np.rint(values * 40)), quantization(1 / 40))

    graph = WithByteWeights(5, [mask_of(64, 16, 5)], times_mask)
    assert graph.depth_of_head == 16  # enough for int16 products to pay at the full length
    graph.rounding, x = "auto", graph.inputs[0].rounds[0]
    ours = native(graph)
    (beside_short,), (beside_long,) = (feed(ours, [x, mask_of(64, 16, other)]) for other in (5, 64))
    assert lengths == [16]
    np.testing.assert_allclose(beside_short[0], beside_long[0], rtol=0, atol=1e-6)


def test_a_bad_index_in_the_padding_is_still_an_error(lengths):
    def with_embedding(g, x):
        table, ids = constant(np.ones((5, g.width), np.float32)), g.input([np.zeros((1, 64), np.int32)])
        return times_mask(g, g.op("ADD", [x, g.op("GATHER", [table, ids], x)], x))

    graph = Encoder(1, [mask_of(64, 8)], with_embedding)
    x, mask, ids = (each.rounds[0] for each in graph.inputs)
    with pytest.raises(RuntimeError, match="GATHER"):
        feed(native(graph), [x, mask, ids + 5 * (np.arange(64) == 63).astype(np.int32)])
    assert lengths == [8]


@pytest.mark.parametrize("threads", [1, 2])
def test_run_many_gives_the_bits_of_single_runs(threads):
    graph = Encoder(1, [mask_of(64, length) for length in (8, 64, 20, 3, 64, 64, 5) * 2], times_mask)
    ours = native(graph, threads)
    assert_right(graph, rounds := run_rounds(ours, graph))
    many = ours.run_many(*(np.stack(each.rounds) for each in graph.inputs))
    np.testing.assert_array_equal(many, [outputs[0] for outputs in rounds])


def test_kept_tensors_have_their_padded_rows(lengths):
    graph = Encoder(1, [mask_of(64, 8)], times_mask)
    ours = native(graph, experimental_preserve_all_tensors=True)
    assert_right(graph, run_rounds(ours, graph))
    assert not lengths


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("ending", [first_token, last_token])
def test_the_last_block_computes_one_row_after_its_keys_and_values(ending, batch, monkeypatch):
    rows, select = [], pipeline.select_launch

    def select_and_note(operation, *arguments, **options):
        if isinstance(operation, Convolve):
            rows.append(operation.out.size // operation.filter.weights.shape[0])
        return select(operation, *arguments, **options)

    graph = Encoder(3, [mask_of(21, *[21] * batch)], ending)
    with without_stored_plans():
        ours = native(graph)
        monkeypatch.setattr(pipeline, "select_launch", select_and_note)
        assert_right(graph, run_rounds(ours, graph))
    assert rows[-4:] == [21 * batch, batch, batch, batch]


@pytest.mark.parametrize("index", [-1, 64])
def test_a_constant_index_out_of_range_is_an_error(index):
    graph = Encoder(1, [mask_of(64, 8)], lambda g, x: g.op("GATHER", [x, integers(0)], x, axis=1))
    graph.steps[-1][1][1] = integers(index)
    with pytest.raises(RuntimeError, match="GATHER"):
        run_rounds(native(graph), graph)


@pytest.mark.parametrize("seed", thorough(range(4)))
def test_random_encoder(seed):
    check(random_encoder(seed), thread_counts=(1, 3))


@pytest.mark.parametrize("seed", [*range(4), *thorough(range(4, 16))])
def test_random_graph_that_ends_in_a_slice(seed):
    check(random_sliced_graph(seed), thread_counts=(1, 3))
