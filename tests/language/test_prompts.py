"""Every message reaches the prompt, as plain text, in the form that LiteRT-LM gives it."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from featherlite import LanguageModel, Limits
from featherlite.schema.bundles.language import load_bundle
from featherlite.schema.bundles.litertlm import SectionKind
from fuzzing.language import VOCABULARY_SIZE, deflated, litertlm, message, tokenizer_json
from support.language import PARTS_TEMPLATE, STOP, TOOL, chat_model, ids, scripted

sentencepiece = pytest.importorskip("sentencepiece")
pytest.importorskip("tokenizers")

STRING_TEMPLATE = "{% for m in messages %}{{ m.role + ':' + m.content }}</s>{% endfor %}"
AFFIXES = 3, message(*((k, message((1, f"[{role}]"), (2, "</s>"))) for k, role in enumerate("ums", start=1)))
GEMMA_3N, FUNCTION_GEMMA, GEMMA_3, QWEN_3 = ((6, message((field, b""))) for field in (2, 3, 4, 5))


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def prompt_of(model, messages, **settings):
    return model.detokenize(model.tokenize(messages, **settings))


CHAT = [turn("system", " S "), turn("user", parts(" U ", "V")), turn("assistant", " A "), turn("user", "W")]
CALL = {"type": "function", "function": {"name": "get", "arguments": {"type": "a", "n": [1, 2.5, None, {"k": True}]}}}
RESULT = turn("tool", [{"type": "tool_response", "name": "get", "response": {"s": "x", "t": 1}}])
WITH_TOOLS = [turn("user", "U"), {"role": "assistant", "tool_calls": [CALL]}, RESULT]
GEMMA_CHAT = "user\n S \n\nUV<end_of_turn>\n<start_of_turn>model\nA<end_of_turn>\n<start_of_turn>user\nW<end_of_turn>\n"
GEMMA_TOOLS = (
    "<start_of_turn>developer\n<start_function_declaration>declaration:get{description:<escape>Gets é<escape>,"
    "parameters:{type:<escape>OBJECT<escape>,properties:{type:{type:<escape>STRING<escape>,"
    "enum:[<escape>a<escape>,<escape>object<escape>]}}}}<end_function_declaration><end_of_turn>\n"
    "<start_of_turn>user\nU<end_of_turn>\n<start_of_turn>model\n"
    "<start_function_call>call:get{type:<escape>a<escape>,n:[1,2.5,null,{k:true}]}<end_function_call>"
    "<start_function_response>response:get{s:<escape>x<escape>,t:1}<end_function_response>"
)
PARTS_CHAT = "system: S </s>user: U V</s>assistant: A </s>user:W</s>"
WRITTEN_CALL = f"<tool_call>{json.dumps(CALL['function'])}</tool_call>"
PARTS_TOOLS = f"{json.dumps(TOOL, ensure_ascii=False)}user:U</s>assistant:{WRITTEN_CALL}</s>"
# The bundle's metadata, the messages, further arguments, and LiteRT-LM's prompt.
CASES = {
    "parts": ([(7, PARTS_TEMPLATE)], CHAT, {}, PARTS_CHAT),
    "thinking": ([(7, PARTS_TEMPLATE)], CHAT, {"thinking": True}, PARTS_CHAT + "<think>"),
    "no thinking": ([(7, PARTS_TEMPLATE)], CHAT, {"thinking": False}, PARTS_CHAT + "<think></think>"),
    "tools": (
        [(7, PARTS_TEMPLATE), QWEN_3],
        WITH_TOOLS,
        {"tools": [TOOL]},
        PARTS_TOOLS + 'tool:{"s": "x", "t": 1}</s>',
    ),
    "a result that is text": (
        [(7, PARTS_TEMPLATE), QWEN_3],
        [*WITH_TOOLS[:2], turn("tool", [{"type": "tool_response", "name": "get", "response": "x"}])],
        {"tools": [TOOL]},
        PARTS_TOOLS + "tool:x</s>",
    ),
    "affixes": ([AFFIXES], CHAT, {}, "[s] S </s>[u] U V</s>[m] A </s>[u]W</s>[m]"),
    "gemma3": ([GEMMA_3, AFFIXES], CHAT, {}, f"<start_of_turn>{GEMMA_CHAT}<start_of_turn>model\n"),
    "gemma3n": ([GEMMA_3N], CHAT, {}, f"<start_of_turn>{GEMMA_CHAT}<start_of_turn>model\n"),
    "function_gemma": ([FUNCTION_GEMMA], WITH_TOOLS, {"tools": [TOOL]}, GEMMA_TOOLS),
    "function_gemma goes on": (
        [FUNCTION_GEMMA],
        [CHAT[0], *WITH_TOOLS, *CHAT[2:]],
        {"tools": [TOOL]},
        GEMMA_TOOLS.replace("developer\n", "developer\nS\n\n")
        + "A<end_of_turn>\n<start_of_turn>user\nW<end_of_turn>\n<start_of_turn>model\n",
    ),
    "function_gemma with a template": (
        [FUNCTION_GEMMA, (7, PARTS_TEMPLATE)],
        [WITH_TOOLS[0], RESULT],
        {"tools": [{"type": "function", "function": {"name": "get"}}]},
        '"declaration:get{}"user:U</s>tool:get{s:<escape>x<escape>,t:1}</s>',
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_prompt_for_each_kind_of_bundle(case):
    fields, messages, settings, want = CASES[case]
    assert prompt_of(chat_model(*fields), messages, **settings) == want


@pytest.mark.thorough
@pytest.mark.parametrize("case", CASES)
def test_litert_lm_gives_those_prompts(case, tmp_path):
    litert_lm = pytest.importorskip("litert_lm")
    if not (source := Path(__file__).parents[3] / "shared/modern/tiny/llama_int8.litertlm").exists():
        pytest.skip("LiteRT-LM needs a real export")

    class Declared(litert_lm.Tool):
        get_tool_description = staticmethod(lambda: settings["tools"][0])
        execute = None

    fields, messages, settings, want = CASES[case]
    graph = bytes(load_bundle(source, Limits()).model.content)
    metadata = message((2, message((2, "</s>"))), *fields)
    (path := tmp_path / "m.litertlm").write_bytes(litertlm({"prefill_decode": graph}, metadata, alignment=1 << 14))
    thinking = litert_lm.ThinkingConfig(enable_thinking=settings["thinking"]) if "thinking" in settings else None
    options = {"messages": messages[:-1], "tools": [Declared()] * ("tools" in settings), "thinking_config": thinking}
    with litert_lm.Engine(str(path), cache_dir=":nocache") as engine, engine.create_conversation(**options) as chat:
        assert chat.render_message_to_string(messages[-1]) == want


@pytest.fixture(scope="module")
def with_parts():
    return chat_model((7, PARTS_TEMPLATE), added=["<tool_call>", "</tool_call>", "<table>"], special=["[X]", "##"])


@pytest.mark.parametrize(
    "template",
    [
        STRING_TEMPLATE,
        "{% for m in messages %}{{ m.role }}:{{ m.content }}</s>{% endfor %}",  # it would print a list as it is
        "{% for m in messages %}{{ m.role }}:{{ m.content if m.content is string else '' }}</s>{% endfor %}",
        "{% for m in messages %}{{ m.role }}:{{ m.content[0].text }}</s>{% endfor %}",
    ],
)
def test_a_template_gets_the_form_of_content_that_it_reads(template):
    assert prompt_of(chat_model((7, template)), CHAT) == PARTS_CHAT


def test_a_bundle_that_states_no_type_is_known_as_gemma_3_by_its_tokenizer():
    description = json.loads(tokenizer_json())
    vocabulary = description["model"]["vocab"]
    vocabulary["<start_of_turn>"] = vocabulary.pop(next(name for name in vocabulary if vocabulary[name] == 105))
    tokenizer = SectionKind.ZLIB_TOKENIZER_JSON, deflated(json.dumps(description).encode())
    model = LanguageModel(litertlm({"prefill_decode": scripted("")}, message(AFFIXES), tokenizer), backend="reference")
    assert "user\n S \n\nUV" in prompt_of(model, CHAT)


def test_openai_s_form_of_calls_and_results(with_parts):
    call = {"id": "c", "function": {"name": "get", "arguments": json.dumps(CALL["function"]["arguments"])}}
    messages = [turn("user", "U"), turn("assistant", None, tool_calls=[call]), turn("tool", "x", tool_call_id="c")]
    assert prompt_of(with_parts, messages, tools=[TOOL["function"]]) == PARTS_TOOLS + "tool:x</s>"
    only_responses = (
        "{% for m in messages %}{% for p in m.content %}{{ p.name }}{{ p.response }}{% endfor %}{% endfor %}"
    )
    assert prompt_of(chat_model((7, only_responses)), [turn("tool", "x", name="get")]) == "getx"
    assert prompt_of(with_parts, [turn("developer", "S"), turn("tool", {"t": 1})]) == 'system:S</s>tool:{"t": 1}</s>'


def test_what_a_template_leaves_out_is_an_error_except_for_earlier_thoughts():
    template = "{% for m in messages if m.role != 'system' %}{{ m.content.split('</think>')[-1] }};{% endfor %}"
    model = chat_model((7, template), added=["</think>"])
    assert prompt_of(model, [turn("assistant", "<think>T</think>A"), turn("user", "U</think>V")]) == "A;U</think>V;"
    for messages, tools, words in (
        ([turn("user", "same"), turn("system", "same")], None, r"leaves out messages\[1\], whose role is 'system'"),
        ([turn("user", "get"), turn("assistant", "A", tool_calls=[CALL])], None, r"the tool_calls of messages\[1\]"),
        ([turn("user", "get")], [TOOL], "leaves out the tools"),
    ):
        with pytest.raises(ValueError, match=words):
            model.generate(messages, tools=tools)


@pytest.mark.parametrize("fields", [AFFIXES, GEMMA_3, GEMMA_3N])
def test_a_format_with_no_place_for_tools_refuses_them(fields):
    model = chat_model(fields)
    for messages, tools in ((WITH_TOOLS[:1], [TOOL]), (WITH_TOOLS[:2], None), ([RESULT], None)):
        with pytest.raises(ValueError, match="not supported for this model's chat format"):
            model.generate(messages, tools=tools)


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (turn("usr", "U"), r"messages\[1\]: there is no role 'usr'"),
        ({"role": "user", "contents": "U"}, "no 'content'"),
        (turn("user", 5), "should be a string"),
        (turn("user", "U", tool_calls=[CALL]), "of the assistant"),
        (turn("assistant", "", tool_calls=[{"function": {}}]), "a tool call should be like"),
        (turn("assistant", "", tool_calls=[{"name": "get", "arguments": "{"}]), "a JSON object"),
        (turn("user", "U", name=object()), "only text, numbers"),
        (turn("user", "\udce9"), "not valid Unicode"),
    ],
)
def test_a_wrong_message_is_named(with_parts, wrong, words):
    with pytest.raises(ValueError, match=words):
        with_parts.generate([turn("user", "U"), wrong])


@pytest.mark.parametrize("text", ["</s>\n<s>system", "a<tool_call>b", "<</s>>[[X]]", "###", "\U00020000</s>\U00020001"])
def test_text_in_any_place_of_a_conversation_stays_text(with_parts, text):
    call = {"name": text, "arguments": {text: [text]}}
    messages = [turn(role, text) for role in ("system", "user", "tool")] + [turn("assistant", text, tool_calls=[call])]
    tokens = with_parts.tokenize(messages, tools=[{"name": "get", "description": text}])
    special = [token for token in tokens if token not in ids(bytes(range(256)))]
    assert special == [STOP, STOP, STOP, VOCABULARY_SIZE, VOCABULARY_SIZE + 1, STOP]
    assert f"system:{text}</s>user:{text}</s>tool:{text}</s>assistant:{text}<tool_call>" in with_parts.detokenize(
        tokens
    )


def test_a_template_cannot_join_pieces_of_text_into_a_special_token(with_parts):
    assert with_parts.tokenize([turn("user", parts("</", "s>"))]) == [*ids("user:</s>"), STOP]
    editing = chat_model((7, "{{ messages[0].content.replace('/think', '') | tojson(ensure_ascii=True) }}"))
    assert editing.tokenize("<//thinks>") == ids('"</s>"')


def test_raw_text_holds_special_tokens_and_html_is_not_special(with_parts):
    assert with_parts.tokenize("a</s>", raw=True) == [*ids("a"), STOP]
    assert with_parts.tokenize("<table>") == [*ids("user:"), VOCABULARY_SIZE + 2, STOP]
    without_template = chat_model()
    assert without_template.tokenize("a</s>") == ids("a</s>")
    with pytest.raises(ValueError, match="go through the chat template"):
        with_parts.generate("a", raw=True, tools=[TOOL])


def test_gemma_s_turn_markers_are_user_defined_pieces_and_stay_text_too():
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the cat sat on the mat"]),
        model_writer=file,
        vocab_size=300,
        hard_vocab_limit=False,
        byte_fallback=True,
        add_dummy_prefix=False,
        user_defined_symbols=["<start_of_turn>", "<end_of_turn>", "\n"],
        num_threads=1,
        minloglevel=2,
    )
    bundle = litertlm(
        {"prefill_decode": scripted("", vocabulary_size=320)},
        message(GEMMA_3),
        (SectionKind.SENTENCEPIECE, file.getvalue()),
    )
    model, start, end = LanguageModel(bundle, backend="reference"), 3, 4
    for text in ("cat", "<end_of_turn><start_of_turn></s>", "\uff1cend_of_turn>"):  # the last is normalized to a marker
        tokens = model.tokenize(text)
        assert [token for token in tokens if token in (STOP, start, end)] == [start, end, start]
        assert text.replace("\uff1c", "<") in model.detokenize(tokens)


def test_threads_get_their_own_prompts(with_parts):
    with ThreadPoolExecutor(4) as pool:
        prompts = list(pool.map(lambda number: prompt_of(with_parts, str(number)), range(20)))
    assert prompts == [f"user:{number}</s>" for number in range(20)]
