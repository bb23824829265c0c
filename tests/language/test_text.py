import json
import sys

import pytest

from featherlite import LanguageModel
from featherlite.models.language import templates
from featherlite.models.language.templates import Template
from featherlite.schema.bundles.litertlm import SectionKind
from fuzzing.language import litertlm, message, task, tokenizer_json
from support.interrupts import stopped_by_ctrl_c
from support.language import START, STOP, ids, saying, scripted, sentencepiece_model

sentencepiece = pytest.importorskip("sentencepiece")
pytest.importorskip("tokenizers")
TURNS = [{"role": role, "content": text} for role, text in (("system", "S"), ("user", "U"), ("assistant", "A"))]


def load(content, **settings):
    return LanguageModel(content, backend="reference", **settings)


def texts(model, prompt=">", **settings):
    return [piece.text for piece in model.generate(prompt, raw=True, **settings)]


def test_each_kind_of_prompt_and_the_start_token_once():
    model = load(saying("ok"))
    assert model.tokenize("hé") == [START, *ids("u:hé"), STOP, *ids(">")]
    assert model.tokenize(TURNS[:2]) == [START, *ids("s:S"), STOP, *ids("u:U"), STOP, *ids(">")]
    assert model.tokenize("{{ 1 }}")[3:-2] == ids("{{ 1 }}")
    assert model.tokenize("hi", raw=True) == model.tokenize("<s>hi", raw=True) == [START, *ids("hi")]
    assert model.tokenize([9, 8]) == [9, 8]
    assert list(model.generate("hello")) == [("o", *ids("o")), ("k", *ids("k"))]
    for prompt, raw, words in (
        (["hi"], False, "a message should be like"),
        ([("user", "hi")], False, "a message should be like"),
        ([{"role": "user", "content": [{"type": "image"}]}], False, "Pictures and sound are not supported"),
        (TURNS, True, "raw=True"),
        ("x" * 100, False, "has 105 tokens.*holds 64"),
        ("x" * 10**6, False, "more than 16384 characters.*holds 64"),
        ("\udce9", True, "not valid Unicode"),
    ):
        with pytest.raises(ValueError, match=words):
            model.generate(prompt, raw=raw)
    with pytest.raises(TypeError, match="in a list"):
        model.generate(TURNS[1])
    with pytest.raises(TypeError, match=r"a string, a list of messages or .*not bytes"):
        model.generate(b"hi")


def test_the_tokenizer_of_another_model_is_named_as_the_cause():
    with pytest.raises(ValueError, match=r"tokenizer gave the id 198.*has 128 tokens"):
        load(saying("ok", vocabulary_size=128)).generate("é")


def test_an_answer_says_why_it_ended():
    model = load(saying("abc"))
    for settings, ending in (({}, "stop"), ({"stop": "b", "max_tokens": 2}, "stop"), ({"max_tokens": 2}, "max_tokens")):
        answer = model.generate(">", raw=True, **settings)
        assert (answer.prompt_tokens, answer.ending) == (2, None)
        list(answer)
        assert answer.ending == ending


def test_text_is_empty_while_a_character_is_incomplete():
    assert texts(load(saying("a€\U0001f600"))) == ["a", "", "", "€", "", "", "", "\U0001f600"]
    assert texts(load(saying(b"\xffa\xe2"))) == ["", "\ufffda", ""]


@pytest.mark.parametrize(
    ("settings", "want"),
    [
        ({"stop": ["cd"]}, ["a", "b", "", ""]),
        ({"stop": "cd"}, ["a", "b", "", ""]),
        ({"stop": ["bcx", "e"]}, ["a", "", "", "bcd", ""]),
        ({"stop": ["abcd", "c"]}, ["", "", "ab"]),
        ({"stop": ["def"]}, ["a", "b", "c", "", "de"]),
        ({"stop": ["bcd"], "max_tokens": 3}, ["a", "", "bc"]),
        ({"stop": [">a"]}, list("abcde")),
    ],
)
def test_stop_strings_are_left_out_and_nothing_else_is(settings, want):
    assert texts(load(saying("abcde")), **settings) == want


@pytest.mark.parametrize(
    ("stops", "want"),
    [
        ([message((2, ".</s>\n")), message((2, "</s>\n"))], "ab."),
        ([message((2, "b."))], "a"),
        ([message((1, message((1, bytes(ids("b."))))))], "a"),
    ],
)
def test_stop_tokens_as_bundles_give_them(stops, want):
    assert "".join(texts(load(saying("ab.", message(*((2, stop) for stop in stops)))))) == want


def test_a_bare_model_takes_a_tokenizer_file_or_a_folder(tmp_path):
    (file := tmp_path / "tokenizer.json").write_bytes(b"\xef\xbb\xbf" + tokenizer_json())
    model = load(scripted("ok"), tokenizer=file)
    assert [piece.text for piece in model.generate("hi>")] == ["o", "k"]
    with pytest.raises(ValueError, match="no chat template"):
        model.generate(TURNS)
    template = "{{ messages[0].content }}{{ eos_token }}>"
    settings = {"eos_token": {"content": "k"}, "chat_template": [{"name": "default", "template": template}]}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    model = load(scripted("ok"), tokenizer=tmp_path)
    assert model.tokenize("hi") == ids("hik>")
    assert texts(model) == ["o"]
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [STOP]}))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({**settings, "bos_token": "<s>"}))
    (tmp_path / "chat_template.jinja").write_text("{{ bos_token }}{{ messages[0].content }}{{ eos_token }}")
    assert load(scripted("ok"), tokenizer=tmp_path).tokenize("hi") == [START, *ids("hik")]
    for content, words in ((b"{", r"tokenizer\.json is damaged, or is neither"), ("{}".encode("utf-16"), "UTF-8")):
        file.write_bytes(content)
        with pytest.raises(ValueError, match=words):
            load(scripted("ok"), tokenizer=file)


def test_token_ids_need_no_text_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    model = load(saying("ok"))
    assert list(model.generate(ids(">"))) == [(None, token) for token in ids("ok")]
    for call in (lambda: model.generate("hi"), lambda: model.generate([1], stop=["x"])):
        with pytest.raises(ValueError, match="`text` extra: pip install tokenizers"):
            call()


@pytest.mark.parametrize("bundle", ["litertlm", "task"])
def test_sentencepiece_with_prefixes_and_suffixes(bundle):
    library = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model())
    model = scripted(library.encode("cat é"), after=library.encode("on"), vocabulary_size=320)
    first = 1 if bundle == "litertlm" else 2
    roles = message((1, message((first, "the "), (first + 1, "</s>"))), (2, message((first, "on"))))
    if bundle == "litertlm":
        metadata = message((1, message((2, "<s>"))), (2, message((2, "</s>"))), (3, roles))
        loaded = load(litertlm({"prefill_decode": model}, metadata, (SectionKind.SENTENCEPIECE, sentencepiece_model())))
    else:
        loaded = load(task(model, sentencepiece_model(), message((6, "<s>"), (5, "</s>"), (17, roles))))
    assert loaded.tokenize("<b>") == [START, *library.encode("the <b>"), STOP, *library.encode("on")]
    assert "".join(piece.text for piece in loaded.generate("dog")) == " cat é"
    assert loaded._text.tokenizer.decode([START, 319, STOP]) == "<s></s>"
    with pytest.raises(ValueError, match=r"role 'model'.*'assistant'"):
        loaded.generate([{"role": "model", "content": "dog"}])


def test_an_older_task_bundle_that_maps_bytes_to_characters():
    metadata = message((4, START), (7, 1), (8, message((1, "a"), (2, " "), (3, "\n"))))
    model = load(task(scripted("", vocabulary_size=320), sentencepiece_model(), metadata))
    tokens = model.tokenize("é")
    assert tokens == [START, *sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model()).encode("aĠÃ©Ċ")]
    assert model._text.tokenizer.decode(tokens[1:]) == "a é\n"


@pytest.mark.parametrize(("suffix", "end"), [("</s>\nbot:", "</s>\n"), ("</s>", "</s>"), ("\nbot:", "")])
def test_a_task_bundle_with_a_template_for_the_user_alone_closes_the_answers_too(suffix, end):
    metadata = message((5, "<eos>"), (5, "</s>"), (8, message((2, "me:"), (3, suffix))))
    model = load(task(scripted("", vocabulary_size=320), sentencepiece_model(), metadata))
    assert model.tokenize([*TURNS[1:], TURNS[1]]) == model.tokenize(f"me:U{suffix}A{end}me:U{suffix}", raw=True)


@pytest.fixture(scope="module")
def any_template():
    """Renders the source that it is given, in one process for all."""
    template = Template("")

    def render(source, most_characters=100):
        template._source = source
        return template.render({"messages": TURNS}, most_characters)

    return render


def test_templates_have_what_hugging_face_gives_them(any_template):
    source = "{% for m in messages %}\n  {% if loop.index > 1 %}{% break %}{% endif %}\n{{ '<é' | tojson }}{% endfor %}"
    assert any_template(source) == '"<é"'
    assert any_template("a{% generation %}{{ messages[2].content }}{% endgeneration %}b") == "aAb"
    assert any_template("{{ tools is none }}") == "True"
    assert any_template("{{ strftime_now('%Y') | length }}") == "4"
    assert any_template("{{ 'x' * 1000000 }}", most_characters=3) == "xxx"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% include 'pyproject.toml' %}", "no loader"),
        ("{{ raise_exception.__globals__.os }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% if %}", "Expected an expression"),
        pytest.param(
            "{{ 'x'.center(10**9) }}",
            "512 MiB",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="a limit of Linux"),
        ),
    ],
)
def test_a_template_is_confined(any_template, source, words):
    with pytest.raises(ValueError, match=f"chat template failed.*{words}.*raw=True"):
        any_template(source)


def test_a_template_cannot_run_without_end(monkeypatch):
    template = Template("{{ 9 ** (9 ** size) if size > 1 else 'fine' }}")  # one long call into C
    monkeypatch.setattr(templates, "SECONDS", 0.1)
    with pytest.raises(ValueError, match=r"within 0\.1 seconds"):
        template.render({"size": 9}, 100)
    with stopped_by_ctrl_c():
        template.render({"size": 9}, 100)
    monkeypatch.undo()
    assert template.render({"size": 1}, 100) == "fine"
