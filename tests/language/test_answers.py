"""Thoughts, tool calls, log probabilities, the repetition penalty and schemas."""

import json
import re

import numpy as np
import pytest

from featherlite import LanguageModel
from featherlite.schema import write_model
from featherlite.schema.bundles.litertlm import SectionKind
from featherlite.system.garbage import collector_paused
from fuzzing.language import TinyLanguageModel, litertlm, message
from support.language import (
    PARTS_TEMPLATE,
    THOUGHT_CHANNEL,
    TOOL,
    chat_model,
    expected_logits,
    ids,
    recite,
    scripted,
    sentencepiece_model,
)

pytest.importorskip("tokenizers")
pytest.importorskip("llguidance")

SCHEMA = {
    "type": "object",
    "properties": {
        "café": {"type": "string", "maxLength": 4},
        "n": {"type": "array", "items": {"type": "integer", "minimum": 3, "maximum": 12}, "maxItems": 2},
    },
    "required": ["café", "n"],
    "additionalProperties": False,
}


@pytest.fixture(
    scope="module", params=[(), ("<think>", "</think>", "<tool_call>", "</tool_call>")], ids=["text", "tokens"]
)
def model(request):
    """Its markers are either spelled a byte at a time, or tokens of their own."""
    return chat_model((7, PARTS_TEMPLATE), THOUGHT_CHANNEL, added=request.param)


@pytest.fixture(scope="module")
def with_random_weights():
    graph = write_model(TinyLanguageModel(context_length=96, prefill_lengths=()).model())
    return LanguageModel(litertlm({"prefill_decode": graph}), backend="reference")


def read(answer):
    pieces = list(answer)
    calls = [call["function"] for piece in pieces for call in piece.tool_calls]
    return "".join(piece.thought for piece in pieces), "".join(piece.text for piece in pieces), calls


@pytest.mark.parametrize(
    ("said", "settings", "thought", "text"),
    [
        ("<think>a<b</think>c<", {}, "a<b", "c<"),
        ("a</think>b", {"thinking": True}, "a", "b"),  # the template has opened the thought
        ("b", {"thinking": False}, "", "b"),
        ("a<think>b</thi", {}, "b</thi", "a"),
        ("<think>a.b</think>c.d", {"stop": ["."]}, "a.b", "c"),
    ],
)
def test_thoughts_are_apart_from_the_answer(model, said, settings, thought, text):
    recite(model, said)
    answer = model.generate("hi", **settings)
    assert read(answer) == (thought, text, [])
    assert answer.message == {"role": "assistant", "content": text}


def test_qwen_s_tool_calls_come_back_parsed(model):
    record = recite(model, 'A<tool_call>\n{"name": "get", "arguments": {"type": "é"}}\n</tool_call>' * 2)
    answer = model.generate("hi", tools=[TOOL], stop=["name"])
    assert read(answer) == ("", "AA", [{"name": "get", "arguments": {"type": "é"}}] * 2)
    next(model.generate([answer.message, {"role": "tool", "content": "x"}], tools=[TOOL]))
    assert record.prompts[-1].endswith('"arguments": {"type": "é"}}</tool_call></s>tool:x</s>')
    assert read(model.generate("hi"))[1].startswith("A<tool_call>")  # no tools were offered

    parameters = "<parameter=type>\n1\n</parameter>\n<parameter=n>\n[1]\n</parameter>"
    recite(model, f"<tool_call>\n<function=get>\n{parameters}\n</function>\n</tool_call>")
    assert read(model.generate("hi", tools=[TOOL]))[2] == [{"name": "get", "arguments": {"type": "1", "n": [1]}}]


@pytest.mark.parametrize(
    "call", ['{"name": "get"', "[]</tool_call>", '{"name": "get", "arguments": {"a": NaN}}</tool_call>']
)
def test_a_malformed_or_unfinished_call_is_given_as_text(model, call):
    recite(model, f"A<tool_call>{call}")
    assert read(model.generate("hi", tools=[TOOL])) == ("", f"A<tool_call>{call}", [])


@pytest.mark.parametrize(
    ("fields", "start", "end", "quote", "waiting"),
    [
        (
            [(6, message((3, b"")))],
            "<start_function_call>",
            "<end_function_call>",
            "<escape>",
            "<start_function_response>",
        ),
        ([(6, message((3, message((5, "(("), (6, "))"), (10, "'"), (12, "?")))))], "((", "))", "'", "?"),
        ([(6, message((8, b""))), (7, PARTS_TEMPLATE)], "<|tool_call>", "<tool_call|>", '<|"|>', "<|tool_response>"),
    ],
)
def test_gemma_s_tool_calls_come_back_parsed(fields, start, end, quote, waiting):
    model = chat_model(*fields)
    arguments = f'{{s:{quote}a,b:"{{\n{quote},n:[-1.5,true,null],o:{{k:{quote}{quote}}}}}'
    recite(model, f"{start}call:get{arguments}{end}{start}call:now{{}}{end}{waiting}made up")
    first = {"name": "get", "arguments": {"s": 'a,b:"{\n', "n": [-1.5, True, None], "o": {"k": ""}}}
    assert read(model.generate("hi", tools=[TOOL])) == ("", "", [first, {"name": "now", "arguments": {}}])


def test_an_answer_frees_its_cache_when_it_is_closed_or_dropped(model):
    record = recite(model, "abc")
    with collector_paused():
        with model.generate("hi", draft=False) as answer:
            next(answer)
            assert record.running == [False]
        assert (record.running, list(answer), answer.ending) == ([], [], None)
        next(answer := model.generate("hi"))
        assert record.running == [True]
        del answer
        assert record.running == []


def test_logprobs_are_the_model_s_own_whatever_the_sampling(with_random_weights):
    pieces = list(with_random_weights.generate([5, 6], 6, logprobs=3, temperature=3, seed=0, repetition_penalty=2))
    logits = expected_logits([5, 6, *(token for _, token in pieces)])[1:-1]
    assert len(pieces) == 6
    for piece, want in zip(pieces, logits - np.log(np.exp(logits).sum(1, keepdims=True)), strict=True):
        assert piece.logprob == pytest.approx(want[piece.token], abs=1e-4)
        assert [each.token for each in piece.alternatives] == np.argsort(-want)[:3].tolist()
        for each in piece.alternatives:
            assert (each.logprob, ids(each.bytes)) == (pytest.approx(want[each.token], abs=1e-4), [each.token])
    assert next(with_random_weights.generate([5], logprobs=0)).logprob < 0
    assert next(with_random_weights.generate([5])).logprob is None


def test_the_repetition_penalty_counts_the_tokens_of_the_answer_only(with_random_weights):
    plain = [piece.token for piece in with_random_weights.generate([5, 6], 12)]
    prompt = [5, 6, *plain[:4]]
    made = [piece.token for piece in with_random_weights.generate(prompt, 12, repetition_penalty=1.5)]
    assert made[0] == plain[4] and made[:8] != plain[4:]
    for count, row in enumerate(expected_logits(prompt + made)[len(prompt) - 1 : -1]):
        for token in set(made[:count]):
            row[token] *= 1.5 if row[token] < 0 else 1 / 1.5
        assert row.argmax() == made[count]
    with pytest.raises(ValueError, match="repetition_penalty"):
        with_random_weights.generate([5], repetition_penalty=0)


def assert_fits(text):
    value = json.loads(text)
    assert list(value) == ["café", "n"] and len(value["café"]) <= 4
    assert len(value["n"]) <= 2 and set(value["n"]) <= set(range(3, 13))


@pytest.mark.parametrize("seed", range(4))
def test_even_a_random_model_fits_a_schema(with_random_weights, seed):
    answer = with_random_weights.generate([5], schema=SCHEMA, temperature=5, seed=seed)
    assert_fits(read(answer)[1])
    assert answer.ending == "stop"


def test_a_schema_with_a_sentencepiece_tokenizer():
    tokenizer = SectionKind.SENTENCEPIECE, sentencepiece_model()
    bundle = litertlm({"prefill_decode": scripted("", vocabulary_size=320)}, tokenizer=tokenizer)
    model = LanguageModel(bundle, backend="reference")
    for seed in range(4):
        assert_fits(read(model.generate([5], schema=SCHEMA, temperature=50, seed=seed))[1])


def test_a_schema_follows_a_thought_and_markers_in_its_strings_are_text(model):
    recite(model, 'no JSON</think>"a"')
    assert read(model.generate("hi", schema={"type": "string"}, thinking=True)) == ("no JSON", '"a"', [])
    recite(model, "12")
    assert read(model.generate("hi", schema={"type": "integer"})) == ("", "12", [])
    assert read(model.generate("hi", schema={"const": "<think></s>"})) == ("", '"<think></s>"', [])


def test_a_stop_string_of_the_model_does_not_end_the_thought_before_a_schema():
    model = chat_model((7, PARTS_TEMPLATE), THOUGHT_CHANNEL, (2, message((2, "User:"))))
    recite(model, "User: asks</think>12")
    assert read(model.generate("hi", thinking=True)) == ("", "", [])
    assert read(model.generate("hi", schema={"type": "integer"}, thinking=True)) == ("User: asks", "12", [])


def test_with_a_schema_a_thought_is_opened_for_a_model_that_would_do_that_itself():
    model = chat_model((7, "{{ messages[0].content }}"), THOUGHT_CHANNEL)
    record = recite(model, "a</think>1")
    assert read(model.generate("hi", schema={"type": "integer"}, thinking=True)) == ("a", "1", [])
    assert record.prompts == ["hi<think>"]


def test_a_model_cannot_go_on_with_digits_or_spaces_for_ever(model):
    def answer(said, schema, max_tokens=None):
        recite(model, said)
        return read(model.generate("hi", max_tokens, schema=schema))[1]

    assert answer("1" * 99, {"type": "integer"}) == "1" * 20
    assert answer("[" + " " * 99, {"const": [7]}) == "[" + " " * 32 + "7" + " " * 32 + "]"
    assert answer("[" + " " * 99, {"const": [7]}, max_tokens=5) == "[7]"
    assert json.loads(answer(json.dumps('"' + "1" * 30), {"type": "string"})) == '"' + "1" * 30


def test_json_that_is_cut_short_comes_with_a_warning(model):
    with pytest.warns(RuntimeWarning, match="JSON is incomplete"):
        list(model.generate("hi", 2, schema=SCHEMA))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"schema": {"type": "thing"}}, "cannot be enforced"),
        ({"schema": {"type": "array", "uniqueItems": True, "x-guidance": {"lenient": True}}}, "uniqueItems"),
        ({"schema": {"$ref": "other.json"}}, "cannot be enforced"),
        ({"schema": "{}"}, "in a dict"),
        ({"schema": {}, "stop": ["}"]}, "cannot be combined"),
        ({"schema": {}, "tools": [TOOL]}, "cannot be combined"),
        ({"tools": [print]}, "a tool should be like"),
        ({"thinking": "yes"}, "thinking should be"),
        ({"logprobs": -1}, "logprobs should be"),
    ],
)
def test_a_wrong_argument_is_refused_before_the_model_runs(model, settings, words):
    with pytest.raises(ValueError, match=re.escape(words)):
        model.generate("hi", **settings)
