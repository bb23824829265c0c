import json

import numpy as np
import pytest

from featherlite import Embedder, LanguageModel
from featherlite.interpreter import Runner
from featherlite.models.language import embedding
from fuzzing.language import WEIGHTS, litertlm, tokenizer_json
from support.commands import cli, save
from support.language import START, STOP, encoder, encoder_bundle, ids, saying
from support.tiny_graphs import chain

pytest.importorskip("tokenizers")


def vector_of(tokens):
    total = WEIGHTS["embedding"][tokens].sum(0)
    return total / np.linalg.norm(total)


@pytest.fixture
def load(tmp_path):
    """A bare model, with a tokenizer that puts <s> and </s> around a text."""
    special = {name: {"id": name, "ids": [token], "tokens": [name]} for name, token in (("<s>", START), ("</s>", STOP))}
    start, end = ({"SpecialToken": {"id": name, "type_id": 0}} for name in special)
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    frame = {
        "type": "TemplateProcessing",
        "single": [start, first, end],
        "pair": [first, second],
        "special_tokens": special,
    }
    (path := tmp_path / "tokenizer.json").write_text(
        json.dumps({**json.loads(tokenizer_json()), "post_processor": frame})
    )
    return lambda model: Embedder(model, tokenizer=path, backend="reference")


@pytest.mark.parametrize("settings", [{}, {"names": ("args_0", "args_1")}, {"batch": 2}, None], ids=str)
def test_each_text_is_padded_to_the_shortest_signature_that_fits(load, settings, monkeypatch):
    embedder = Embedder(encoder_bundle(), backend="reference") if settings is None else load(encoder(**settings))
    lengths, exchange = [], Runner.exchange
    monkeypatch.setattr(
        Runner,
        "exchange",
        lambda self, feed, out: lengths.append(feed[min(feed)].shape[1]) or exchange(self, feed, out),
    )
    texts = ["abc", "", "</s>", "é", "abcdef"]
    vectors = embedder.embed(texts)
    assert vectors.dtype == np.float32 and (embedder.max_tokens, embedder.dimensions) == (8, 8)
    np.testing.assert_allclose(vectors, [vector_of([START, *ids(text), STOP]) for text in texts], atol=1e-6)
    assert sorted(lengths) == ([4, 8, 8] if settings == {"batch": 2} else [4, 4, 8, 8, 8])
    assert embedder.embed([]).shape == (0, 8)
    np.testing.assert_allclose(embedder.embed("", normalize=False), WEIGHTS["embedding"][[START, STOP]].sum(0), 1e-6)


def test_texts_of_about_the_same_length_share_a_batch(load, monkeypatch):
    embedder, batches, run = load(encoder(batch=2)), [], embedding._Encoder.run
    monkeypatch.setattr(
        embedding._Encoder, "run", lambda self, rows, pad: batches.append(list(map(len, rows))) or run(self, rows, pad)
    )
    vectors = embedder.embed(texts := ["abcdef", "abc", "fedcba", "cba"])
    np.testing.assert_allclose(vectors, [vector_of([START, *ids(text), STOP]) for text in texts], atol=1e-6)
    assert batches == [[5, 5], [8, 8]]


def test_a_bundle_that_takes_token_ids_and_states_no_start_token_follows_its_tokenizer(load):
    vector = load(litertlm({"text_encoder": encoder()}, metadata=b"")).embed("a")
    np.testing.assert_allclose(vector, vector_of([START, *ids("a"), STOP]), atol=1e-6)


def test_a_text_that_is_too_long_is_an_error_unless_it_may_be_truncated(load):
    embedder = load(encoder())
    for text, words in (
        ("abcdefg", r"texts\[1\] has 9 tokens.*takes 8.*truncate=True"),
        ("abcdef" * 10**5, "characters"),
    ):
        with pytest.raises(ValueError, match=words):
            embedder.embed(["a", text])
        np.testing.assert_array_equal(embedder.embed(text, truncate=True), embedder.embed("abcdef"))
    with pytest.raises(TypeError, match=r"texts\[0\] should be a string"):
        embedder.embed([b"a"])


def test_what_is_not_a_text_encoder_is_refused(load):
    for model, words in (
        (encoder(names=("args_1", "args_0")), "not token ids, a mask and segment ids in that order"),
        (encoder(names=("input_ids", "pixels")), "This model takes.*'pixels'"),
        (encoder(is_pooled=False), "together with its pooling"),
        (chain(1), "takes token ids"),
        (saying("ok"), "no 'text_encoder' model"),
    ):
        with pytest.raises(ValueError, match=words):
            load(model)
    with pytest.raises(ValueError, match="Pass tokenizer="):
        Embedder(encoder(), backend="reference")


def test_a_bundle_with_only_a_text_encoder_embeds_the_prompt_of_run(tmp_path):
    path = save(tmp_path / "m.litertlm", encoder_bundle())
    want = vector_of([START, *ids("hi"), STOP])
    np.testing.assert_allclose(
        np.array(cli("run", path, "hi", "--backend", "reference").out.split(), float), want, 1e-5
    )
    with pytest.raises(ValueError, match=r"Use featherlite\.Embedder"):
        LanguageModel(path)


@pytest.mark.thorough
def test_litert_lm_gives_the_same_vector(tmp_path):
    litert_lm = pytest.importorskip("litert_lm")
    path = save(tmp_path / "m.litertlm", encoder_bundle(alignment=1 << 14))
    with litert_lm.EmbeddingEngine(str(path), cache_dir=":nocache") as engine:
        want = engine.compute_embedding("hello").embedding
    np.testing.assert_allclose(Embedder(path, backend="reference").embed("hello"), want, atol=1e-6)
