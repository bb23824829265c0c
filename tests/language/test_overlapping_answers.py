"""An answer depends only on its arguments: not on the cache, on other answers, or on drafting."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from featherlite import LanguageModel, Limits
from featherlite.models.language import decoder
from featherlite.models.language.drafting import propose
from featherlite.models.language.steps import Step, WideStep
from featherlite.schema import write_model
from fuzzing.language import TinyLanguageModel
from support.language import record_runs

TINY = Path(__file__).parents[3] / "shared/modern/tiny"
BUILT = {
    "plain": TinyLanguageModel(),
    "recurrent": TinyLanguageModel(prefill_lengths=(4, 6), is_recurrent=True),
    "recurrent with padding": TinyLanguageModel(prefill_lengths=(4, 6), is_recurrent=True, padding_token=7),
}
EXPORTED = ["llama_int8.litertlm", "llama_f32.tflite", "lfm2_int8.litertlm", "qwen3_gpu_int4b32.tflite"]
MODELS = [*BUILT, *(pytest.param(name, marks=pytest.mark.thorough) for name in EXPORTED)]
TOKENS = np.random.default_rng(2).integers(8, 250, 64).tolist()


@cache
def source_of(name):
    if name not in BUILT and not TINY.exists():
        pytest.skip("the exported models are not here")
    return write_model(BUILT[name].model()) if name in BUILT else TINY / name


def load(name, backend="native", **settings):
    return LanguageModel(source_of(name), backend=backend, **settings)


def answer(model, prompt, count=5, **settings):
    """The tokens with their exact log-probabilities, so that a change in any bit shows."""
    return [(piece.token, piece.logprob) for piece in model.generate(prompt, count, logprobs=0, **settings)]


def record_widths(monkeypatch):
    """For each step of several tokens from now on, how many different ones it had."""
    widths, decode = [], WideStep.decode

    def recording(step, slots):
        widths.append(len({(id(slot.state), slot.position) for slot in slots}))
        return decode(step, slots)

    monkeypatch.setattr(WideStep, "decode", recording)
    return widths


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("name", MODELS)
def test_an_answer_is_the_same_whatever_the_cache_held(name, backend):
    used, rng = load(name, backend), np.random.default_rng(0)
    first = TOKENS[:7]
    second = [*first, *(token for token, _ in answer(used, first)), *TOKENS[20:25]]
    prompts = [first, second, TOKENS[:3], TOKENS[:13], TOKENS[:18], TOKENS[30:47], second[:9]]
    wanted = [answer(load(name, backend), prompt) for prompt in prompts[:2]] + [answer(used, p) for p in prompts[2:]]
    for choice in rng.integers(len(prompts), size=25):
        assert answer(used, prompts[choice]) == wanted[choice]
        if rng.random() < 0.2:
            used.logits(second)


@pytest.mark.parametrize("name", MODELS)
def test_logits_agree_with_generate(name):
    model = load(name)
    for length in (1, 6, 17):
        pieces = answer(model, TOKENS[:length])
        rows = model.logits(TOKENS[:length] + [token for token, _ in pieces])
        assert model.logits(TOKENS[:length])[-1].tobytes() == model._decoder.next_logits(TOKENS[:length]).tobytes()
        if not model._decoder.layout.recurrent:
            assert rows.argmax(1)[length - 1 : -1].tolist() == [token for token, _ in pieces]
    if name in EXPORTED and not model._decoder.layout.recurrent:
        assert model._decoder._exact_lengths and not model._decoder._inexact_lengths


@pytest.mark.parametrize("name", MODELS)
def test_interleaved_answers_are_decoded_together_and_do_not_change(name, monkeypatch):
    model, prompts = load(name), [TOKENS[k : k + 3 + k] for k in range(6)]
    alone = [answer(model, prompt, draft=False) for prompt in prompts]
    widths = record_widths(monkeypatch)
    for count in (2, 6):
        answers = [model.generate(prompt, 5, logprobs=0, draft=False) for prompt in prompts[:count]]
        in_turns = [[(piece.token, piece.logprob) for piece in pieces] for pieces in zip(*answers, strict=True)]
        assert list(map(list, zip(*in_turns, strict=True))) == alone[:count]
        assert max(widths) >= count
    assert not model._decoder.open_sequences


def test_threads_are_decoded_together_and_do_not_change(monkeypatch):
    model, prompts = load("plain"), [TOKENS[k : k + 2] for k in range(4)]
    alone = [answer(model, prompt, 12, draft=False) for prompt in prompts]
    widths, in_step = record_widths(monkeypatch), threading.Barrier(4)

    def ask(prompt):
        pieces = []
        for piece in model.generate(prompt, 12, logprobs=0, draft=False):
            pieces.append((piece.token, piece.logprob))
            in_step.wait()
        return pieces

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, prompts)) == alone
    assert max(widths) >= 2


def test_an_answer_that_ends_while_a_step_is_gathered_keeps_its_cache_for_that_step(monkeypatch):
    model, prompts = load("plain"), [TOKENS[:1], TOKENS[10:11]]
    wanted = load("plain").logits(prompts[1])[0]
    leaving, leader, newcomer = (model._decoder.sequence().__enter__() for _ in range(3))
    leaving.next_logits(TOKENS[20:21]), leader.next_logits(prompts[0])
    leaving.expect(TOKENS[20:22]), newcomer.expect(prompts[1])
    monkeypatch.setattr(newcomer, "logits", leaving.__exit__)  # as its own thread might, at that very moment
    leader.next_logits(TOKENS[:2])
    monkeypatch.undo()
    assert newcomer.logits().tobytes() == wanted.tobytes()


def test_logits_take_several_tokens_in_a_step(monkeypatch):
    model, widths = load("plain"), record_widths(monkeypatch)
    rows, runs = model.logits(TOKENS[:17]), record_runs(monkeypatch)
    widths.clear()
    assert model.logits(TOKENS[:18])[:16].tobytes() == rows[:16].tobytes()
    assert widths[:2] == [8, 8] and len(runs) < 8


@pytest.mark.parametrize("name", ["plain", "recurrent with padding"])
def test_answers_share_one_cache_if_the_memory_limit_allows_no_more(name):
    needed = load(name, "reference")
    answer(needed, TOKENS[:9]), answer(needed, TOKENS[9:12])
    model = load(name, "reference", limits=Limits(memory_bytes=needed._decoder.runtime.context.budget.used))
    prompts = TOKENS[:9], TOKENS[9:12]
    alone = [answer(model, prompt) for prompt in prompts]
    in_turns = zip(*(model.generate(prompt, 5, logprobs=0) for prompt in prompts), strict=True)
    assert [[(p.token, p.logprob) for p in pieces] for pieces in zip(*in_turns, strict=True)] == alone
    assert len(model._decoder.caches) == 1


def test_caches_give_way_to_a_signature_that_needs_their_memory():
    alone = load("plain", "reference")
    budget, cache_bytes = alone._decoder.runtime.context.budget, alone._decoder.caches[0].nbytes
    loaded, short = budget.used, answer(alone, TOKENS[:1])
    wanted = answer(alone, TOKENS[:5])
    assert budget.used > loaded  # that prompt needs another signature
    model = load("plain", "reference", limits=Limits(memory_bytes=budget.used + cache_bytes - 1))
    with model.generate(TOKENS[:1], 5, logprobs=0) as other:
        pieces = [next(other)]
        assert answer(model, TOKENS[:5]) == wanted
        assert [(piece.token, piece.logprob) for piece in [*pieces, *other]] == short


def test_a_finished_conversation_keeps_its_cache_for_its_next_turn(monkeypatch):
    monkeypatch.setattr(decoder, "_TOKENS_WORTH_A_CACHE", 4)
    model = load("plain")
    for start in (0, 20):
        answer(model, TOKENS[start : start + 17], 1)
    runs = record_runs(monkeypatch)
    answer(model, TOKENS[:18], 1)
    assert len(model._decoder.caches) == 2 and min(start for _, start, _ in runs) >= 16
    for start in range(30, 40):
        answer(model, TOKENS[start : start + 17], 1)
    assert len(model._decoder.caches) == 4


@pytest.mark.parametrize("settings", [{}, {"temperature": 0.05, "seed": 3}], ids=["greedy", "sampled"])
def test_drafting_changes_only_the_number_of_steps(settings, monkeypatch):
    monkeypatch.setattr(decoder, "_MATCH_WORTH_COMPILING", 3)
    model, steps, decode = load("plain"), [], Step.decode
    plain = answer(model, TOKENS[:2], 20, draft=False, **settings)
    right, wrong = [token for token, _ in plain], TOKENS[40:60]
    monkeypatch.setattr(Step, "decode", lambda step, slot: steps.append(1) or decode(step, slot))
    widths = record_widths(monkeypatch)
    for guesses, is_quicker in ((right, True), (wrong, False)):
        monkeypatch.setattr(
            decoder, "propose", lambda tokens, most, guesses=guesses: (guesses[len(tokens) - 2 :][:most], 10)
        )
        steps.clear(), widths.clear()
        assert answer(model, TOKENS[:2], 20, **settings) == plain
        assert widths and (len(steps + widths) < 12) == is_quicker


@pytest.mark.filterwarnings("ignore:the answer was cut short")
def test_a_draft_may_run_past_max_tokens_or_the_end_of_the_context(monkeypatch):
    model = load("plain")
    prompt = TOKENS[: model.context_length - 10]
    plain = answer(model, prompt, None, draft=False)
    whole = [*prompt, *(token for token, _ in plain), *TOKENS]
    monkeypatch.setattr(decoder, "propose", lambda tokens, most: (whole[len(tokens) :][:most], 16))
    widths = record_widths(monkeypatch)
    for count in (3, None, 9):
        assert answer(model, prompt, count) == plain[:count]
    assert len(plain) == 11 and max(widths) == 8


def test_a_draft_is_what_followed_the_longest_earlier_match():
    assert propose([1, 2, 3, 4, 5, 6, 7, 2, 3, 4, 9, 1, 2, 3, 4], 3) == ([5, 6, 7], 4)
    assert propose([1, 2, 3, 1, 2, 3], 5) == ([1, 2, 3, 1, 2], 3)
    assert propose([1, 2, 3, 4, 2], 3) == ([], 0)


def test_a_wide_step_that_gives_other_bits_is_not_used(monkeypatch):
    decode = WideStep.decode
    monkeypatch.setattr(WideStep, "decode", lambda step, slots: decode(step, slots) + 1e-3)
    model = load("plain")
    alone = [answer(model, TOKENS[k : k + 2]) for k in range(2)]
    in_turns = zip(*(model.generate(TOKENS[k : k + 2], 5, logprobs=0) for k in range(2)), strict=True)
    assert [[(p.token, p.logprob) for p in pieces] for pieces in zip(*in_turns, strict=True)] == alone
    assert model._decoder._wide_steps == {4: None}
