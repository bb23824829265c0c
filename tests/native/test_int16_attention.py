"""Attention with int16 products: where it is chosen, how accurate it is, and what hidden keys and bad values do."""

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.delegates.native.microkernels.int16_attention import Int16AttentionSpec
from support.guard_pages import guarding
from support.large_layers import projection, steady_graph
from support.marks import thorough
from support.native_runs import RUNNABLE, check, int16_attention_wherever_possible, native, noting_launches, run_rounds
from support.random_models.attention_layers import attend
from support.random_models.weights import Form
from support.traced_graphs import feed, integers

_LOWEST = np.finfo(np.float32).min


def _level(name):
    return RUNNABLE.get(name) or RUNNABLE[f"emulated-{name}"]


def _attention(g, queries, keys, depth, heads=2):
    """The inputs are the queries, the keys, the values and a mask, which hides nothing."""
    operands = [g.computed((1, heads, count, depth)) for count in (queries, keys, keys)]
    mask = g.computed((queries, keys), 0, 0)
    return attend(g, *operands, lambda scores: g.op("ADD", [scores, mask], scores))


def _is_int16(launch, _):
    return isinstance(launch.spec, Int16AttentionSpec)


def _layer(rounding="auto", weights="int8", queries=64, keys=64, is_also_output=False):
    g = steady_graph(rounding)
    mixed = _attention(g, queries, keys, depth=16)
    rows = g.op("RESHAPE", [g.op("TRANSPOSE", [mixed, integers([0, 2, 1, 3])], mixed), integers([queries, 32])], mixed)
    rows.is_exact = True  # so that it may be quantized, although a step can then differ
    return g.returning(projection(g, rows, Form(weights), units=8), *[rows] * is_also_output)


@pytest.mark.parametrize(
    ("level", "options", "is_chosen"),
    [
        ("avx2", {}, True),
        ("avx2", {"rounding": "litert"}, False),
        ("avx2", {"weights": "float32"}, False),
        ("avx2", {"is_also_output": True}, False),
        ("avx2", {"queries": 32}, False),
        ("avx2", {"keys": 256}, False),
        ("avx512-vnni", {}, True),
        ("avx512", {}, False),
        ("neon-dot", {}, False),
    ],
)
def test_it_is_chosen_only_before_a_step_of_8_bits_and_where_it_pays(level, options, is_chosen):
    graph, target = _layer(**options), _level(level)
    with noting_launches() as launches:
        (got, *_), *_ = run_rounds(native(graph, target=target), graph)
    runs_x86_code = target.architecture or target.features  # another CPU's stand-in has no fast products
    assert any(_is_int16(*each) for each in launches) == bool(is_chosen and runs_x86_code)
    wanted = graph.outputs[0].rounds[0]
    assert np.linalg.norm(got - wanted) < 0.003 * np.linalg.norm(wanted)


@pytest.mark.parametrize("unused_keys", [0, 8])
def test_keys_with_a_large_bias_keep_their_differences(unused_keys):
    graph = _layer()
    ours, (queries, keys, values, mask) = native(graph), (each.rounds[0].copy() for each in graph.inputs)
    keys[0, 1, :, 3] += 2000  # which adds the same to all of a query's scores
    keys[:, :, :unused_keys], mask[:, :unused_keys] = 0, _LOWEST
    reference = Interpreter(model_content=graph.to_bytes(), backend="reference")
    (got,), (wanted,) = (feed(each, [queries, keys, values, mask]) for each in (ours, reference))
    assert np.linalg.norm(got - wanted) < 0.003 * np.linalg.norm(wanted)


@pytest.mark.parametrize("level", ["avx2", *thorough(["plain", "neon-dot", "avx512-vnni"])])
@pytest.mark.parametrize(("queries", "keys", "depth"), [(16, 1, 2), (37, 263, 22)])
def test_odd_sizes_on_any_number_of_threads(level, queries, keys, depth):
    graph = steady_graph()
    graph.returning(_attention(graph, queries, keys, depth)).expected["int16 products"] = _is_int16
    with int16_attention_wherever_possible(), guarding("end"):
        check(graph, (1, 3), _level(level))


@pytest.fixture(scope="module")
def attention():
    """A function from the four inputs to the result, for 16 queries and 201 keys of 64 channels."""
    graph = steady_graph()
    graph.returning(_attention(graph, 16, 201, 64, heads=1))
    with int16_attention_wherever_possible(), noting_launches() as launches:
        run_rounds(interpreter := native(graph), graph)
    assert any(_is_int16(*each) for each in launches)
    return lambda *inputs: feed(interpreter, [*(each[None, None] for each in inputs[:3]), inputs[3]])[0][0, 0]


def _inputs():
    rng = np.random.default_rng(0)
    queries, keys, values = (rng.normal(0, 0.6, (count, 64)).astype(np.float32) for count in (16, 201, 201))
    return queries, keys, values, np.zeros((16, 201), np.float32)


def _assert_accurate(got, queries, keys, values, mask):
    """Each row must be well within a step of 8 bits."""
    scores = queries.astype(np.float64) @ keys.T + mask
    shares = np.exp(scores - scores.max(1, keepdims=True))
    wanted = shares @ values / shares.sum(1, keepdims=True)
    assert (np.abs(got - wanted).max(1) <= 1e-3 * np.abs(wanted).max(1)).all()


@pytest.mark.parametrize("size", [0, 1e-25, 1, 1e30])
def test_sums_cannot_overflow(attention, size):
    """All are equal, so each is rounded to the largest step."""
    queries, keys, values, mask = _inputs()
    queries[:], keys[:], values[:] = 1, 1, size
    queries[1::2, 1:], keys[100:] = 0, -1
    _assert_accurate(attention(queries, keys, values, mask), queries, keys, values, mask)


def test_a_large_key_or_value_costs_the_others_no_precision(attention):
    queries, keys, values, mask = _inputs()
    queries[:, 0], keys[7, 0], values[7] = 1, -1e9, 1e12
    values[9] *= 1e6
    mask[:, 9], mask[3] = -14, _LOWEST  # a query that sees nothing takes the mean
    _assert_accurate(attention(queries, keys, values, mask), queries, keys, values, mask)


@pytest.mark.parametrize(
    ("hidden", "bad"),
    [(np.r_[:5, 131:201], bad) for bad in (np.nan, np.inf)] + [(np.r_[3:201:2], bad) for bad in (0, 1e20)],
)
def test_hidden_keys_change_no_bit(attention, hidden, bad):
    queries, keys, values, mask = _inputs()
    mask[:, hidden] = _LOWEST
    clean = attention(queries, keys, values, mask)
    _assert_accurate(clean, queries, keys, values, mask)
    spoiled = hidden if np.isfinite(bad) else hidden[hidden > 5]  # only keys that are skipped can hide a NaN
    keys[spoiled] = values[spoiled] = bad
    np.testing.assert_array_equal(attention(queries, keys, values, mask), clean)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_bad_values_show_where_they_are_read_and_nowhere_else(attention, bad):
    clean = attention(*_inputs())
    for operand in range(3):
        inputs = _inputs()
        inputs[operand][4, 9] = bad
        is_finite = np.isfinite(got := attention(*inputs)).all(1)
        if operand == 0:
            np.testing.assert_array_equal(np.delete(got, 4, 0), np.delete(clean, 4, 0))
            assert not (np.isnan(bad) and is_finite[4])
        elif operand == 2 or np.isnan(bad):
            assert not is_finite.any()
        else:  # the key's score is infinite, so it gets all of the weight or none
            assert is_finite[inputs[0][:, 9] * bad < 0].all()
