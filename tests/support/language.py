"""What the tiny language model computes, written plainly; and a model that says what it is told to."""

import io
from functools import cache

import numpy as np

from featherlite.models.language.steps import Step
from featherlite.schema import Model, Signature, write_model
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
