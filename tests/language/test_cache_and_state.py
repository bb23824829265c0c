import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from featherlite import Interpreter, LanguageModel, Limits
from featherlite.models.language.cache import cheapest_lengths
from featherlite.schema import write_model
from fuzzing.language import TinyLanguageModel, embedder, litertlm
from support.interrupts import lines_of
from support.language import expected_logits, record_runs
from support.tiny_graphs import chain

TOKENS = np.random.default_rng(1).integers(8, 259, 24).tolist()
PLAIN = TinyLanguageModel()
VARIANTS = {
    "plain": PLAIN,
    "no prefill": TinyLanguageModel(prefill_lengths=()),
    "bool mask": TinyLanguageModel(mask_type="bool"),
    "embedder": TinyLanguageModel(takes_embeddings=True),
    "recurrent": TinyLanguageModel(prefill_lengths=(4, 6), is_recurrent=True),
    "recurrent with padding": TinyLanguageModel(prefill_lengths=(4, 6), is_recurrent=True, padding_token=7),
}


@cache
def content_of(variant):
    model = write_model(variant.model())
    return (
        litertlm({"prefill_decode": model, "embedder": write_model(embedder())}) if variant.takes_embeddings else model
    )


def load(name, backend="reference"):
    return LanguageModel(content_of(VARIANTS[name]), backend=backend)


def assert_next_logits(model, tokens, name):
    want = expected_logits(tokens, VARIANTS[name].is_recurrent)[-1]
    np.testing.assert_allclose(model._decoder.next_logits(list(tokens)), want, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "where"),
    [*((name, "reference") for name in VARIANTS), ("plain", "native"), ("recurrent with padding", "native")],
)
def test_a_prompt_of_any_length_is_right_on_a_used_cache(name, where):
    model = load(name, where)
    for length in range(1, 25):
        assert_next_logits(model, np.roll(TOKENS, length)[:length].tolist(), name)
    for length in (3, 22, 24, 9, 9, 10, 2, 20):  # these share their starts
        assert_next_logits(model, TOKENS[:length], name)
    want = expected_logits(TOKENS, VARIANTS[name].is_recurrent)
    np.testing.assert_allclose(model.logits(np.array(TOKENS)), want, atol=2e-4)


def test_a_padding_token_in_the_prompt_still_counts():
    name = "recurrent with padding"
    assert_next_logits(load(name), [7, *TOKENS[:3], 7, 7, *TOKENS[:9], 7, 7], name)


def test_padding_is_used_where_the_graph_knows_it(monkeypatch):
    runs = record_runs(monkeypatch)
    for name, lengths in (("recurrent with padding", [6, 4, 1]), ("recurrent", [6, 1, 1, 1, 1])):
        runs.clear()
        next(load(name).generate(TOKENS[:10]))
        assert [length for length, _, _ in runs] == lengths


def test_the_cache_is_one_piece_of_memory_that_native_code_changes_in_place():
    decoder = (model := load("plain", "native"))._decoder
    next(model.generate(TOKENS[:4]))
    assert sorted(decoder.steps) == [1, 4, 16]
    for length, step in decoder.steps.items():
        signature = decoder.layout.prefills.get(length, decoder.layout.decode).signature
        for name, array in decoder.caches[-1].state.items():
            assert step.executor.tensors[signature.inputs[name]].array is array
            assert not step.executor.tensors[signature.outputs[name]].has_memory
    assert decoder.caches[-1].state["kv_cache_k_0"][0, 0].any(1).tolist() == [True] * 4 + [False] * 20


def test_only_the_signatures_that_are_needed_are_prepared():
    assert sorted(load("plain")._decoder.steps) == [1, 16]


def test_a_further_turn_runs_only_what_is_new(monkeypatch):
    model, runs = load("plain", "native"), record_runs(monkeypatch)
    for length in (4, 12):  # these show that both prefills give the same bits as decode
        list(model.generate(TOKENS[length : 2 * length], max_tokens=1))
    answer = [piece.token for piece in model.generate(TOKENS[:9], max_tokens=3)]
    runs.clear()
    next(model.generate([*TOKENS[:9], *answer, 5, 6, 7]))
    assert runs == [(4, 11, [answer[-1], 5, 6, 7]), (1, 14, [7])]


def test_recurrent_state_goes_back_to_the_last_prompt(monkeypatch):
    model, runs = load("recurrent"), record_runs(monkeypatch)
    list(model.generate(TOKENS[:9], max_tokens=4))
    runs.clear()
    assert_next_logits(model, TOKENS[:10], "recurrent")
    assert [start for _, start, _ in runs] == [8, 9]


@pytest.mark.parametrize(
    ("count", "may_pad", "lengths"),
    [
        (0, True, []),
        (3, True, [1, 1, 1]),
        (20, True, [32]),
        (40, True, [32, 32]),
        (130, True, [128, 1, 1]),
        (120, True, [128]),
        (300, True, [128, 128, 32, 32]),
        (34, False, [32, 1, 1]),
        (31, False, [1] * 31),
    ],
)
def test_the_choice_among_prefill_signatures(count, may_pad, lengths):
    assert cheapest_lengths(count, [128, 32, 1024], may_pad) == lengths


def test_answers_may_be_read_in_turns():
    model, prompts = load("recurrent"), (TOKENS[:5], TOKENS[3:12])
    alone = [list(model.generate(prompt, max_tokens=4)) for prompt in prompts]
    in_turns = zip(*(model.generate(prompt, max_tokens=4) for prompt in prompts), strict=True)
    assert list(in_turns) == list(zip(*alone, strict=True))


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["plain", "recurrent with padding"])
def test_ctrl_c_at_any_line_leaves_the_model_right(name):
    model = load(name, "native")

    def settle():
        model._decoder.forget()
        list(model.generate(TOKENS[:4], max_tokens=2))

    def action():
        list(model.generate(TOKENS[:8], max_tokens=2))

    settle(), action(), settle()
    lines = lines_of(action)
    positions = [k for k, line in enumerate(lines) if re.search(r"language.(decoder|steps|cache)\.py", line)]
    assert len(positions) > 50
    for position in positions:
        settle()
        lines_of(action, interrupt_at=position)
        assert_next_logits(model, TOKENS[: 9 + position % 2], name)


def test_a_full_cache_ends_the_answer_with_a_note():
    model = load("plain")
    with pytest.warns(RuntimeWarning, match="cache of 24 tokens") as notes:
        assert len(list(answer := model.generate(TOKENS[:20]))) == 5
    assert (answer.ending, notes[0].filename) == ("context", __file__)
    with pytest.raises(ValueError, match=r"has 25 tokens.*holds 24"):
        model.generate([*TOKENS, 1])


@pytest.mark.filterwarnings("error")
def test_an_answer_that_just_fits_has_no_note():
    model = load("plain")
    assert [len(list(model.generate(TOKENS[:20], max_tokens=most))) for most in (0, 5)] == [0, 5]


@pytest.mark.parametrize(
    ("prompt", "words"),
    [([], "empty"), ([259], "0 to 258"), ([-1], "0 to 258"), ([1.0], "ints"), ([[1, 2]], "flat"), ("hi", "tokenizer=")],
)
def test_a_wrong_prompt_is_refused_at_the_call(prompt, words):
    with pytest.raises(ValueError, match=words):
        load("no prefill").generate(prompt)


def test_the_default_rounding_is_the_interpreters():
    default = Interpreter(model_content=chain())._runtime.context.rounding
    assert load("no prefill")._decoder.runtime.context.rounding == default
    assert (
        LanguageModel(content_of(PLAIN), backend="reference", rounding="litert")._decoder.runtime.context.rounding
        == "litert"
    )


def test_the_cache_counts_against_the_limits():
    with pytest.raises(RuntimeError, match="limit memory_bytes"):
        LanguageModel(content_of(PLAIN), limits=Limits(memory_bytes=1000))


def test_models_that_cannot_be_driven_say_why():
    model = PLAIN.model()
    *prefills, decode = model.signatures
    inputs = {"audio_mask" if name == "mask" else name: index for name, index in decode.inputs.items()}
    for content, words in (
        (chain(), "not a language model"),
        (write_model(VARIANTS["embedder"].model()), "without its embedder"),
        (write_model(replace(model, signatures=(*prefills, replace(decode, inputs=inputs)))), "'audio_mask'"),
        (litertlm({"vision_encoder": chain()}), "no 'prefill_decode'.*'vision_encoder'"),
    ):
        with pytest.raises(ValueError, match=words):
            LanguageModel(content, backend="reference")
