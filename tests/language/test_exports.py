"""The forms of cache that exporters write: placeholder sizes, rings, transposed caches and int8."""

from unittest.mock import Mock

import numpy as np
import pytest

from featherlite import LanguageModel
from featherlite.delegates.passes import attention
from featherlite.interpreter import Runtime
from featherlite.models.language.layout import Window
from featherlite.models.language.masks import CausalMask, LocalMask
from featherlite.schema import ModelError
from fuzzing.language import VOCABULARY_SIZE
from fuzzing.ops import ints
from support.builder import GraphBuilder, spec
from support.exports import Export
from support.language import record_runs

TOKENS = np.random.default_rng(1).integers(8, 259, 40).tolist()


def assert_right(model, export, lengths=(23, 3, 12, 30, 31)):
    """The prompts go back and forth in one text, so the cache is also cut back."""
    want = export.expected_logits(TOKENS)
    for length in lengths:
        np.testing.assert_allclose(model._decoder.next_logits(TOKENS[:length]), want[length - 1], atol=2e-4)


@pytest.mark.parametrize(
    ("placeholder", "suggested", "wanted", "length"),
    [
        (4099, 0, None, 4096),
        (4099, 1000, None, 1000),
        (4099, 1000, 32, 32),
        (1031, 0, None, 1024),
        (1031, 1031, None, 1024),
        (53, 0, None, 32),
        (53, 0, 53, 53),
        (1000, 50, None, 1000),  # not a prime, so it is a real size
    ],
)
def test_a_placeholder_gives_way_to_the_context_length(placeholder, suggested, wanted, length):
    export = Export(context_length=placeholder)
    model = LanguageModel(export.bundle(suggested), context_length=wanted, backend="reference")
    assert model.context_length == length
    assert [spec.shape for spec in model._decoder.layout.state.values()] == [(1, 2, length, 16), (1, 2, 16, length)]
    assert_right(model, export, lengths=(23,))


def test_each_context_length_has_its_own_stored_plans_and_the_weights_stay_in_the_file(tmp_path):
    export, path = Export(context_length=53, prefill_lengths=()), tmp_path / "model.tflite"
    path.write_bytes(export.model())
    for length in (40, 32, 40):
        model = LanguageModel(path, context_length=length, backend="native")
        assert_right(model, export, lengths=(31,))
    resized = model._decoder.runtime.model
    weights = [t.data for t in resized.subgraphs[0].tensors if t.shape[:1] == (VOCABULARY_SIZE,)]
    assert len(weights) == 2 and all(np.shares_memory(each, np.frombuffer(resized.content, "B")) for each in weights)


def test_a_context_length_limits_a_cache_that_cannot_shrink():
    model = LanguageModel(Export().model(), context_length=10, backend="reference")
    with pytest.raises(ValueError, match="11 tokens, and the model's context holds 10"):
        model.generate(TOKENS[:11])
    with pytest.warns(RuntimeWarning, match="10 tokens"):
        assert len(list(model.generate(TOKENS[:8]))) == 3


def test_a_prime_that_divides_the_size_of_a_weight_is_left_alone():
    export = Export(context_length=37)  # the vocabulary has 7 times 37 tokens
    model = LanguageModel(export.model(), backend="reference")
    assert model.context_length == 32
    assert_right(model, export)


@pytest.mark.parametrize("wanted", [54, 0, 2.5, True])
def test_a_context_length_that_cannot_be_had_is_an_error(wanted):
    with pytest.raises(ValueError, match="at most 53 tokens" if wanted == 54 else "an int of at least 1"):
        LanguageModel(Export(context_length=53).model(), context_length=wanted)


@pytest.mark.parametrize("padding", ["", "token", "positions", "span"])
def test_a_ring_holds_the_latest_tokens_and_no_padding(padding, monkeypatch):
    export = Export(window=6, padding=padding, prefill_lengths=(7, 12))
    model, runs = LanguageModel(export.bundle(), backend="reference"), record_runs(monkeypatch)
    assert model._decoder.layout.recurrent == ("kv_cache_k_0", "kv_cache_v_0")
    assert_right(model, export, lengths=(20, 3, 13, 30, 31))
    assert any(len(tokens) < length for length, _, tokens in runs) == bool(padding)
    assert {length for length, _, _ in runs} == {1, 7}  # a run of 12 does not fit in the ring


def test_a_ring_runs_as_native_code_beside_a_placeholder_of_its_size():
    export = Export(context_length=53, window=6, ring=32, padding="span")
    assert_right(LanguageModel(export.bundle(), backend="native"), export)


def test_what_only_the_metadata_can_say_is_not_guessed():
    with pytest.raises(ModelError, match="Give the whole bundle"):
        LanguageModel(Export(window=6).model())
    with pytest.raises(ModelError, match="attend to later ones"):
        LanguageModel(Export().bundle(mask_type=2))


@pytest.mark.parametrize("axes", [(2, 3), (3, 2)])
@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_transposed_cache_needs_no_mask(axes, is_renamed):
    export = Export(axes=axes, has_mask=False, is_renamed=is_renamed)
    model = LanguageModel(export.bundle() if is_renamed else export.model(), backend="reference")
    assert (model.context_length, model._decoder.layout.recurrent) == (40, ())
    assert_right(model, export)


@pytest.mark.parametrize(("axes", "zero_point"), [((2, 3), 0), ((3, 2), -5)])
def test_an_int8_cache_is_read_where_it_lies(axes, zero_point):
    export = Export(context_length=4099, axes=axes, zero_point=zero_point)
    model = LanguageModel(export.model(), context_length=4099, backend="native")
    assert_right(model, export)
    (plan,) = model._decoder.step(1).executor.plans
    assert plan.arena_size < 4099 * 2 * 16  # so not even the keys were copied, let alone made floats


def test_a_causal_mask_is_right_wherever_the_last_feed_was():
    rows = np.ones((3, 20), bool)
    mask = CausalMask(rows)
    for start in (5, 6, 17, 0, 2, 1, 12):
        mask.feed(start)
        assert np.array_equal(rows, np.tri(3, 20, start))


def test_a_local_mask_follows_the_ring():
    def shown(length, width, start):
        rows = np.empty((length, width), bool)
        LocalMask(rows, Window(size=3, ring=4)).feed(start)
        return ["".join(".x"[int(each)] for each in row) for row in rows]

    assert shown(1, 4, start=1) == ["xx.."]
    assert shown(1, 4, start=5) == ["xx.x"]
    assert shown(3, 7, start=0) == ["....x..", "....xx.", "....xxx"]
    assert shown(3, 7, start=5) == ["x..xx..", "x...xx.", "....xxx"]


def test_layers_that_convert_one_mask_share_it_and_skip_what_it_hides(monkeypatch):
    """As in the exports for GPUs, a hidden key scores -10,000. One that was read would make the output NaN."""
    g, size = GraphBuilder(), 4096
    x, mask = g.add(spec("float32", 1, 1, 2, 16)), g.add(spec("bool", 1, 1, 1, size))
    cache = g.add(spec("float32", 1, 1, size, 16))
    keys = g.op("DYNAMIC_UPDATE_SLICE", cache, x, np.zeros(4, np.int32))
    for _ in range(3):
        own = g.op("CONCATENATION", mask, mask, out="bool", axis=2)
        scores = g.op("SELECT_V2", own, g.op("BATCH_MATMUL", x, keys, adj_y=True), np.float32([-1e4]))
        x = g.op("BATCH_MATMUL", g.op("SOFTMAX", scores, beta=1.0), keys)
    searches = Mock(wraps=attention._visible_keys)
    monkeypatch.setattr(attention, "_visible_keys", searches)
    runtime = Runtime.load(g.to_bytes(x, keys), backend="native")
    (executor,) = runtime.executors
    executor.carry({keys: cache})
    runtime.allocate(executor)
    for tensor, values in zip(executor.inputs, (0.5, np.arange(size) < 2, 0), strict=True):
        tensor.array[...] = values
    executor.tensors[cache].array[..., 64:, :] = np.nan
    executor.invoke()
    np.testing.assert_allclose(executor.tensors[x].array, 0.5)
    assert searches.call_count == 1


def test_a_query_gets_the_same_bits_from_an_int8_cache_however_many_there_are():
    random = np.random.default_rng(2)
    queries, stored = random.normal(size=(18, 16)), random.integers(-128, 128, (70, 16))

    def attended(rows, backend):
        g, int8 = GraphBuilder(), spec("int8", 1, 1, 70, 16, scale=0.013, zero=3)
        x, cache = g.add(spec("float32", 1, 1, rows, 16)), g.add(int8)
        first = g.op("QUANTIZE", g.op("SLICE", x, ints(0, 0, 0, 0), ints(1, 1, 1, 16)), out=int8)
        keys = g.op("DEQUANTIZE", updated := g.op("DYNAMIC_UPDATE_SLICE", cache, first, ints(0, 0, 9, 0), out=int8))
        out = g.op("BATCH_MATMUL", g.op("SOFTMAX", g.op("BATCH_MATMUL", x, keys, adj_y=True), beta=1.0), keys)
        runtime = Runtime.load(g.to_bytes(out, updated), backend=backend)
        (executor,) = runtime.executors
        executor.carry({updated: cache})
        runtime.allocate(executor)
        executor.tensors[x].array[...], executor.tensors[cache].array[...] = queries[:rows], stored
        executor.invoke()
        return executor.tensors[out].array[0, 0]

    many = attended(18, "native")
    np.testing.assert_allclose(many, attended(18, "reference"), atol=1e-5)
    assert many[:1].tobytes() == attended(1, "native").tobytes()
