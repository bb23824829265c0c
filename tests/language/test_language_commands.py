import io
import json
import sys

import pytest

from featherlite import commands
from featherlite.models.language.steps import Step
from featherlite.schema import write_model
from featherlite.tools.cli import run_model
from featherlite.tools.cli.generating import Generation
from fuzzing.language import TinyLanguageModel, embedder, litertlm, tokenizer_json
from support.commands import cli, save
from support.language import (
    PARTS_TEMPLATE,
    START,
    STOP,
    THOUGHT_CHANNEL,
    TOOL,
    chat_model,
    ids,
    recite,
    record_runs,
    saying,
    scripted,
)
from support.tiny_graphs import chain

pytest.importorskip("tokenizers")


@pytest.fixture(autouse=True)
def _on_numpy(monkeypatch):
    monkeypatch.setenv("FEATHERLITE_BACKEND", "reference")


@pytest.fixture
def bundle(tmp_path):
    return save(tmp_path / "m.litertlm", saying("Sure."))


def type_in(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content), encoding="utf-8"))


def fed(runs):
    return [token for _, _, tokens in runs for token in tokens]


def interrupt_at(monkeypatch, token):
    feed = Step.feed

    def interrupted(step, tokens, start):
        if tokens == token:
            monkeypatch.setattr(Step, "feed", feed)
            raise KeyboardInterrupt
        feed(step, tokens, start)

    monkeypatch.setattr(Step, "feed", interrupted)


def test_run_model_answers_a_prompt(bundle, monkeypatch):
    runs = record_runs(monkeypatch)
    assert cli(bundle, "Why", "not?", "--system", "Be", entry=run_model) == (0, "Sure.\n", "")
    assert fed(runs) == [START, *ids("s:Be"), STOP, *ids("u:Why not?"), STOP, *ids(">Sure.")]
    assert cli("run", bundle, ">", "--raw", "--stop", "x", "--stop", "re", "--top-k", 1).out == "Su\n"
    result = json.loads(cli("run", bundle, ">", "--raw", "--max-tokens", 2, "--json").out)
    assert [result[key] for key in ("text", "tokens", "ending", "prompt_tokens")] == ["Su", ids("Su"), "max_tokens", 2]
    assert "tokens/s" in cli("run", bundle, ">", "--raw", "--bench").out


def test_a_prompt_may_be_piped_in(bundle, monkeypatch):
    runs = record_runs(monkeypatch)
    type_in(monkeypatch, b"\xef\xbb\xbfa\r\n>\r\n")
    assert cli("run", bundle, "--raw").out == "Sure.\n"
    assert fed(runs)[:4] == [START, *ids("a\n>")]
    type_in(monkeypatch, b"")
    assert "needs a prompt" in cli("run", bundle).err


def test_piped_text_may_follow_a_prompt_and_a_file_name_is_not_the_file(bundle, monkeypatch, tmp_path):
    runs = record_runs(monkeypatch)
    type_in(monkeypatch, b"c>\n")
    assert cli("run", bundle, "a", "-", "b", "-", "--raw") == (0, "Sure.\n", "")
    assert fed(runs) == [START, *ids("a - b\n\nc>Sure.")]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").touch()
    assert "the name 'notes.txt', not the file" in cli("run", bundle, "Shorten", "notes.txt").err


def test_chat_refuses_piped_lines_that_are_not_utf_8(bundle, monkeypatch):
    type_in(monkeypatch, b"\xef\xbb\xbf1\r2\ncaf\xe9\n")
    printed = cli("chat", bundle)
    assert printed.out == "Sure.\nSure.\n"
    assert "standard input, line 2" in printed.err and "UTF-8" in printed.err


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    path = save(tmp_path / "m.litertlm", saying("\x1b[2J\r\n\t\x9b\u202e"))
    assert cli("run", path, ">", "--raw").out == "\\x1b[2J\\r\n\t\\x9b\\u202e\n"


def test_a_full_cache_and_ctrl_c_end_the_answer(bundle, monkeypatch):
    printed = cli("run", bundle, "x" * 61 + ">", "--raw")
    assert (printed.status, printed.out) == (0, "Su\n")
    assert "note: " in printed.err and "cache of 64 tokens" in printed.err
    interrupt_at(monkeypatch, ids("r"))
    assert cli("run", bundle, ">", "--raw") == (130, "Sur\n", "")


def test_a_bare_model_takes_ids_or_a_tokenizer(tmp_path):
    path, tokenizer = save(tmp_path / "m.tflite", scripted("ok")), save(tmp_path / "t.json", tokenizer_json())
    assert cli("run", path, "--tokens", f"1,{ids('>')[0]}", "--max-tokens", 2).out == "{} {}\n".format(*ids("ok"))
    assert cli("run", path, "hi>", "--tokenizer", tokenizer).out == "ok\n"
    assert "add --tokenizer" in cli("run", path, "Why is the sky blue?").err
    assert "no chat template" in cli("chat", path, "--tokenizer", tokenizer).err


def test_options_that_do_not_apply_are_refused(bundle, tmp_path):
    other = save(tmp_path / "m.tflite", chain())
    assert "--output does not apply" in cli("run", bundle, "hi", "-o", "x.png").err
    assert "not a language model" in cli("run", other, "hi", "--temperature", 1).err
    assert "top_p should be" in cli("chat", bundle, "--top-p", 2).err  # before it reads a line
    assert "--prompt is for a language model" in cli("bench", other, "--prompt", 4).err


def test_chat_keeps_the_conversation_through_ctrl_c_until_it_is_cleared(bundle, monkeypatch):
    runs = record_runs(monkeypatch)
    interrupt_at(monkeypatch, ids("r"))
    type_in(monkeypatch, b"1\n\n2\r\n/clear\n3\n/quit\n4\n")
    assert cli("chat", bundle) == (0, "Sur\nSure.\nSure.\n", "")
    first, second = [START, *ids("u:1"), STOP, *ids(">Su")], [*ids("a:Sur"), STOP, *ids("u:2"), STOP, *ids(">Sure.")]
    assert fed(runs) == [*first, *second, *ids("3"), STOP, *ids(">Sure.")]


@pytest.fixture
def with_embedder(tmp_path):
    model = TinyLanguageModel(prefill_lengths=[4], takes_embeddings=True, is_recurrent=True).model()
    models = {"prefill_decode": write_model(model), "embedder": write_model(embedder()), "vision_encoder": chain()}
    return save(tmp_path / "m.litertlm", litertlm(models))


def test_inspect_describes_a_bundle_and_opens_its_models(with_embedder):
    words = cli("inspect", with_embedder).words
    for line in (
        "context length 24 tokens",
        "cache 1.5 KiB when it is full, and 32 B of recurrent state",
        "tokenizer tokenizer.json",
        "stop tokens </s>",
        "not used for text vision_encoder",
        "signatures prefill_4(input_pos, embeddings, mask, state) -> state",
    ):
        assert line.split() in words
    assert commands.inspect(with_embedder).language.signatures == {"prefill_4": 4, "decode": 1}
    assert [port.name for port in commands.inspect(f"{with_embedder}/embedder").inputs] == ["token_ids"]
    assert commands.inspect(scripted("ok")).language.tokenizer is None


def test_bench_gives_rates_ops_and_memory(with_embedder):
    result = commands.bench(with_embedder, runs=20, warmups=1, prompt=10)
    rates = result.language
    assert (rates.prompt_tokens, rates.prefill_signature, rates.cache_bytes) == (10, "prefill_4", 2 * 24 * 32 + 32)
    assert rates.decode_tokens_per_second == pytest.approx(1000 / result.latency.p50_ms)
    assert "FULLY_CONNECTED" in {node.op for node in result.nodes} - {node.op for node in rates.prefill_nodes}
    printed = cli("bench", with_embedder, "--runs", 1, "--warmups", 0).out
    assert all(words in printed for words in ("tokens/s", "prefill_4:", "decode:", "attention", "the cache takes"))
    assert "from 1 to 23" in cli("bench", with_embedder, "--prompt", 24).err


@pytest.fixture
def reciting(monkeypatch):
    """Makes the commands load a model that gives this answer. Returns its record."""

    def use(text, **settings):
        model = chat_model((7, PARTS_TEMPLATE), THOUGHT_CHANNEL, **settings)
        monkeypatch.setattr(Generation, "load", lambda *_, **engine: model)
        return recite(model, text)

    return use


def test_thoughts_go_to_standard_error_and_are_not_fed_back(bundle, reciting, monkeypatch):
    record = reciting("T</think>A")
    type_in(monkeypatch, b"1\n2\n")
    assert cli("chat", bundle, "--thinking") == (0, "A\nA\n", "T\nT\n")
    assert record.prompts[1] == "user:1</s>assistant:A</s>user:2</s><think>"
    result = json.loads(cli("run", bundle, "hi", "--thinking", "--json", "--logprobs", 1).out)
    assert (result["thought"], result["text"], result["logprobs"][0]["alternatives"][0]["text"]) == ("T", "A", "T")
    assert cli("run", bundle, "hi", "--no-thinking", "--no-draft").status == 0
    assert record.prompts[-1].endswith("<think></think>")


def test_tools_a_schema_and_a_penalty_as_flags(bundle, reciting, monkeypatch, tmp_path):
    call = '{"name": "get", "arguments": {}}'
    record = reciting(f"<tool_call>{call}</tool_call>" * 2)
    tools, schema = save(tmp_path / "t.json", json.dumps([TOOL]).encode()), save(tmp_path / "s.json", b'{"const": 7}')
    type_in(monkeypatch, b"1\nx\ny\n")
    assert cli("chat", bundle, "--tools", tools).out == f"{call}\n" * 4
    assert record.prompts[1].endswith("</tool_call></s>tool:x</s>tool:y</s>")
    assert cli("run", bundle, "hi", "--schema", schema).out == "7\n"
    assert "repetition_penalty should be" in cli("run", bundle, "hi", "--repetition-penalty", 0).err
    assert "Add --json" in cli("run", bundle, "hi", "--logprobs", 1).err


def test_chat_drops_the_oldest_turns_when_the_context_is_full(bundle, reciting, monkeypatch):
    record = reciting("A", context_length=64)
    type_in(monkeypatch, b"1\n2\n3\n4\n" + b"5" * 70)
    printed = cli("chat", bundle, "--system", "S")
    assert printed.out == "A\n" * 4 and printed.err.count("the oldest 1 turn had to be dropped") == 2
    assert record.prompts[3] == "system:S</s>user:3</s>assistant:A</s>user:4</s>"
    assert printed.status == 1 and "context holds 64" in printed.err
