"""What the tiny language model computes, written plainly; and a model that says what it is told to."""

import io
import json
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import numpy as np

from featherlite import LanguageModel
from featherlite.models.language.steps import Step
from featherlite.schema import Model, Signature, write_model
from featherlite.schema.bundles.litertlm import SectionKind
from fuzzing import language as tiny
from fuzzing.ops import ints
from support.builder import GraphBuilder, spec

START, STOP = 1, 2


def expected_logits(tokens, is_recurrent=False):
    x = tiny.WEIGHTS["embedding"][tokens].astype(np.float64)
    for position in range(1, len(x)) if is_recurrent else ():
        x[position] += tiny.DECAY * x[position - 1]
    x += tiny.WEIGHTS["position"][: len(x)]
    for _ in range(2):
        weights = np.exp(tiny.SOFTMAX_BETA * x @ x.T) * np.tri(len(x))
        x = weights / weights.sum(1, keepdims=True) @ x
    return x @ tiny.WEIGHTS["head"].T


def ids(text):
    """Of text with no special token in it."""
    return [len(tiny.SPECIAL_TOKENS) + byte for byte in (text.encode() if isinstance(text, str) else text)]


def scripted(answer, after=">", context_length=64, vocabulary_size=tiny.VOCABULARY_SIZE):
    """A model whose next token follows from the last alone, so none may be in the answer twice. Then it stops."""
    chain = [*(ids(part) if isinstance(part, str | bytes) else part for part in (after, answer))]
    chain = [*chain[0], *chain[1]]
    following = np.full(vocabulary_size, STOP, np.int32)
    following[chain[:-1]] = chain[1:]
    g = GraphBuilder()
    inputs = {
        "tokens": g.add(spec("int32", 1, 1)),
        "input_pos": g.add(spec("int32", 1)),
        "kv_cache_k_0": g.add(spec("float32", 1, context_length, 1, 1)),
    }
    token = g.op("GATHER", following, inputs["tokens"], out="int32")
    high, low = np.array(9, np.float32), np.array(0, np.float32)
    logits = g.op(
        "ONE_HOT", token, ints(vocabulary_size), high, low, out=spec("float32", 1, 1, vocabulary_size), axis=-1
    )
    outputs = {"logits": logits, "kv_cache_k_0": g.op("NEG", inputs["kv_cache_k_0"])}
    return write_model(Model((g.graph(*outputs.values()),), (Signature("decode", 0, inputs, outputs),)))


def saying(answer, metadata=tiny.METADATA, **settings):
    return tiny.litertlm({"prefill_decode": scripted(answer, **settings)}, metadata)


def chat_model(*fields, added=(), special=(), context_length=1024):
    """A model with these fields in its metadata. It has tokens with the names in `added` and `special` too."""
    description = json.loads(tiny.tokenizer_json())
    for token, name in enumerate([*added, *special], start=tiny.VOCABULARY_SIZE):
        like_others = description["added_tokens"][0]
        description["added_tokens"].append({**like_others, "id": token, "content": name, "special": name in special})
    graph = scripted("", context_length=context_length, vocabulary_size=len(description["added_tokens"]) + 256)
    metadata = tiny.message((2, tiny.message((2, "</s>"))), *fields)
    tokenizer = SectionKind.ZLIB_TOKENIZER_JSON, tiny.deflated(json.dumps(description).encode())
    return LanguageModel(tiny.litertlm({"prefill_decode": graph}, metadata, tokenizer), backend="reference")


def recite(model, text, on_token=lambda: None):
    """Makes the model prefer this text as its answer to any prompt. Returns a record of the answers that run."""
    script, record = [*model._text.tokenizer.encode(text), STOP], SimpleNamespace(prompts=[], running=[])

    @contextmanager
    def sequence(draft):
        prompt = []

        def next_logits(tokens):
            if not prompt:
                prompt.extend(tokens)
                record.prompts.append(model.detokenize(tokens))
            on_token()
            logits = np.zeros(model._decoder.layout.vocabulary_size, np.float32)
            logits[script[min(len(tokens) - len(prompt), len(script) - 1)]] = 9
            logits.flags.writeable = False
            return logits

        record.running.append(draft)
        try:
            yield SimpleNamespace(next_logits=next_logits, expect=lambda tokens: None)
        finally:
            record.running.pop()

    model._decoder.sequence = sequence
    return record


# It reads content only as a list of parts, as LiteRT-LM's own templates do.
PARTS_TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
    "{% for m in messages %}{{ m.role }}:"
    "{% for part in m.content %}{% if part.type == 'text' %}{{ part.text }}{% elif part.type == 'tool_response' %}"
    "{{ part.response | tojson if part.response is mapping or part.response is sequence else part.response }}"
    "{% endif %}{% endfor %}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}</s>{% endfor %}"
    "{% if enable_thinking is defined %}<think>{{ '' if enable_thinking else '</think>' }}{% endif %}"
)
THOUGHT_CHANNEL = 8, tiny.message((1, "thought"), (2, "<think>"), (3, "</think>"))
TOOL = {
    "type": "function",
    "function": {
        "name": "get",
        "description": "Gets é",
        "parameters": {"type": "object", "properties": {"type": {"type": "string", "enum": ["a", "object"]}}},
    },
}


def encoder(lengths=(4, 8), names=("input_ids", "attention_mask"), batch=1, is_pooled=True):
    """A text encoder that sums the embeddings of the tokens. `names` are those of the tokens and of the mask."""
    graphs, signatures = [], []
    for length in lengths:
        g = GraphBuilder()
        if names[0] == "embeddings":
            x = first = g.add(spec("float32", batch, length, tiny.WIDTH, name=names[0]))
            weights = mask = g.add(spec("float32", batch, length, name=names[1]))
        else:
            first, mask = (g.add(spec("int32", batch, length, name=name)) for name in names)
            x, weights = g.op("GATHER", tiny.WEIGHTS["embedding"], first), g.op("CAST", mask)
        weights = g.op("RESHAPE", weights, ints(batch, length, 1), out=spec("float32", batch, length, 1))
        y = g.op("MUL", x, weights, out=spec("float32", batch, length, tiny.WIDTH))
        y = g.op("SUM", y, ints(1), out=spec("float32", batch, tiny.WIDTH)) if is_pooled else y
        signatures.append(Signature(f"encoder_{length}", len(graphs), {names[0]: first, names[1]: mask}, {"out": y}))
        graphs.append(g.graph(y))
    return write_model(Model(tuple(graphs), tuple(signatures)))


def encoder_bundle(**settings):
    """Its start token is given by name, and its end token by id."""
    g = GraphBuilder()
    token = g.add(spec("int32", 1, 1, name="token_ids"))
    vector = g.op("GATHER", tiny.WEIGHTS["embedding"], token, out=spec("float32", 1, 1, tiny.WIDTH))
    lookup = Model((g.graph(vector),), (Signature("embedder", 0, {"token_ids": token}, {"embeddings": vector}),))
    models = {"text_encoder": encoder(names=("embeddings", "input_mask")), "embedder": write_model(lookup)}
    frame = (2, tiny.message((2, "<s>"))), (3, tiny.message((1, tiny.message((1, STOP)))))
    return tiny.litertlm(models, tiny.message((1, tiny.message((1, b""))), *frame), **settings)


def record_runs(monkeypatch):
    """Each run from now on: its signature's length, its first position, and its tokens."""
    runs, feed = [], Step.feed

    def recording(step, tokens, start):
        runs.append((step.length, start, list(tokens)))
        feed(step, tokens, start)

    monkeypatch.setattr(Step, "feed", recording)
    return runs


@cache
def sentencepiece_model(lines=("the cat sat on the mat", "a dog ran")):
    """Its control tokens are <s> and </s>, as 1 and 2."""
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        model_type="bpe",
        vocab_size=300,
        hard_vocab_limit=False,
        byte_fallback=True,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()
