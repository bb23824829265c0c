"""`Embedder`: texts in, and a vector for each of them out."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from ...interpreter import GraphHandle, Runner, Runtime, quantization_of
from ...kernels import Registry, Rounding
from ...kernels.arithmetic.quantization import dequantize
from ...schema import Array, Limits, ModelError, Shape, Signature, default_limits, dtype_of
from ...schema.bundles.language import EMBEDDERS, ChatFormat, load_encoder
from ...schema.bundles.sources import Source, errors_naming
from . import steps
from .special_tokens import SpecialTokens
from .text import LONGEST_TOKEN, require_unicode, tokens_of
from .tokenizer_files import read_tokenizer
from .tokenizers import TEXT_EXTRA, load_tokenizer

# What an input holds, by a pattern in its name. The first match counts.
_ROLES = {
    "per_layer": "per_layer_embeddings",
    "embeddings": "embeddings",
    "mask": "mask",
    "type|segment": "segments",
    "position": "positions",
    "ids|token|text": "tokens",
}
_ROLES_IN_ORDER = ("tokens", "mask", "segments")  # as a Hugging Face model takes them
_PADDING_NAMES = ("[PAD]", "<pad>")
_PADDING_TOLERANCE = 0.05  # of the vector's length; quantization scales may depend a little on the padding


class Embedder:
    """Turns texts into vectors with a sentence encoder: a .litertlm bundle, or a bare .tflite model.

    `tokenizer` is a tokenizer.json, a SentencePiece model, or a Hugging Face model's folder. A bundle has its own.
    The other arguments are those of `Interpreter`. Threads may share one embedder.
    """

    def __init__(
        self,
        model_path: Source,
        *,
        tokenizer: str | os.PathLike[str] | None = None,
        num_threads: int | None = None,
        backend: str | None = None,
        rounding: Rounding = "auto",
        registry: Registry | None = None,
        limits: Limits | None = None,
    ) -> None:
        limits = limits or default_limits()
        runtime_for = partial(
            Runtime, backend=backend, threads=num_threads, rounding=rounding, registry=registry, limits=limits
        )
        bundle = load_encoder(model_path, limits)
        with errors_naming(model_path):
            lookups = {name: steps.TokenLookup(runtime_for(model)) for name, model in bundle.embedders.items()}
            self._encoders = _encoders_of(runtime_for(bundle.model), lookups)
        file = bundle.tokenizer if tokenizer is None else read_tokenizer(tokenizer, ChatFormat())[0]
        if file is None:
            raise ValueError("this model came without a tokenizer. Pass tokenizer= (--tokenizer).")
        try:
            loaded = load_tokenizer(file)
        except ImportError:
            raise ValueError(f"this model's tokenizer needs {TEXT_EXTRA}") from None
        self._special_tokens = SpecialTokens(loaded)
        self._start, self._end = map(partial(tokens_of, loaded), bundle.frame) if bundle.frame else loaded.frame()
        self._padding = next(filter(None, map(loaded.token_named, _PADDING_NAMES)), 0)
        self._encoders[0].check_order_of_inputs(self._tokens("a", "a", truncate=True), self._padding)

    @property
    def max_tokens(self) -> int:
        """The most tokens that a text may have, with its start and end tokens."""
        return self._encoders[-1].length

    @property
    def dimensions(self) -> int:
        """How many numbers a vector has."""
        return self._encoders[0].dimensions

    def tokenize(self, text: str, *, truncate: bool = False) -> list[int]:
        """The token ids that `embed` would read, without the padding."""
        return self._tokens(text, "the text", truncate)

    def embed(self, texts: str | Iterable[str], *, truncate: bool = False, normalize: bool = True) -> Array:
        """float32[len(texts), dimensions], or one vector for one string.

        A text with more than `max_tokens` is an error. With `truncate`, its end is dropped instead.
        Vectors are scaled to length 1, unless `normalize` is false.
        """
        if isinstance(texts, str):
            vector: Array = self.embed([texts], truncate=truncate, normalize=normalize)[0]
            return vector
        rows = [self._tokens(text, f"texts[{index}]", truncate) for index, text in enumerate(texts)]
        indices_for = defaultdict(list)
        # A batch takes as long as its longest text, so texts of about the same length go together.
        for index, row in sorted(enumerate(rows), key=lambda pair: len(pair[1])):
            indices_for[next(each for each in self._encoders if len(row) <= each.length)].append(index)
        vectors = np.empty((len(rows), self.dimensions), np.float32)
        for encoder, indices in indices_for.items():
            for start in range(0, len(indices), encoder.batch):
                batch = indices[start : start + encoder.batch]
                vectors[batch] = encoder.run([rows[index] for index in batch], self._padding)
        if normalize:
            lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
            np.divide(vectors, lengths, out=vectors, where=lengths > 0)
        return vectors

    def _tokens(self, text: object, name: str, truncate: bool) -> list[int]:
        if not isinstance(text, str):
            raise TypeError(f"{name} should be a string, not {type(text).__name__}")
        most_characters = self.max_tokens * LONGEST_TOKEN
        require_unicode(text[:most_characters], name)
        tokens = self._special_tokens.encode_plain(text[:most_characters])
        framing = len(self._start) + len(self._end)
        if not truncate and (len(text) > most_characters or len(tokens) + framing > self.max_tokens):
            size = f"{len(text)} characters" if len(text) > most_characters else f"{len(tokens) + framing} tokens"
            raise ValueError(
                f"{name} has {size}, and the model takes {self.max_tokens} tokens. "
                "Split it, or pass truncate=True to drop its end."
            )
        if not (tokens := [*self._start, *tokens[: max(self.max_tokens - framing, 0)], *self._end]):
            raise ValueError(f"{name} is empty")
        return tokens[: self.max_tokens]


class _Encoder:
    """One signature, which takes texts of one length. It is compiled when it is first used."""

    def __init__(self, runtime: Runtime, signature: Signature, lookups: Mapping[str, steps.TokenLookup]) -> None:
        specs = runtime.model.subgraphs[signature.subgraph].tensors
        names = sorted(signature.inputs)
        roles = list(map(_role_of, names))
        self._has_names = any(roles)
        if not self._has_names:  # as args_0 and args_1
            roles = list(_ROLES_IN_ORDER)
        indices = {role: signature.inputs[name] for role, name in zip(roles, names, strict=False) if role}
        self._inputs = {role: (index, specs[index]) for role, index in indices.items()}
        shape: Shape = ()
        if "tokens" in indices and specs[indices["tokens"]].type in ("int32", "int64"):
            shape = specs[indices["tokens"]].shape
        elif "embeddings" in indices and indices.keys() & EMBEDDERS.keys() <= lookups.keys():
            shape = specs[indices["embeddings"]].shape[:-1]
        if len(indices) < len(names) or len(shape) not in (1, 2) or shape[-1] < 2 or min(shape) < 1:
            found = (f"{name!r} {specs[k].type}{list(specs[k].shape)}" for name, k in signature.inputs.items())
            raise ModelError(
                "a text encoder takes token ids of a fixed length, and perhaps a mask and segment ids. "
                f"This model takes {', '.join(found):.300}."
            )
        self.batch, self.length = (1, *shape)[-2:]
        pooled = [
            k for k in signature.outputs.values() if specs[k].shape and np.prod(specs[k].shape[:-1]) == self.batch
        ]
        if len(pooled) != 1:
            raise ModelError(
                f"a text encoder should have one output with a vector for each text, and this has {len(pooled)}. "
                "Export the model together with its pooling."
            )
        self._output, self.dimensions = pooled[0], specs[pooled[0]].shape[-1]
        self._runtime, self._lookups = runtime, lookups
        self._runner = Runner(GraphHandle(runtime, signature.subgraph), signature)

    def run(self, rows: Sequence[list[int]], padding: int) -> Array:
        tokens = np.full((self.batch, self.length), padding)
        mask = np.zeros_like(tokens)
        for index in range(self.batch):
            row = rows[index % len(rows)]  # an empty row could make the pooling divide by zero
            tokens[index, : len(row)], mask[index, : len(row)] = row, 1
        values = {"tokens": tokens, "mask": mask, "segments": 0 * mask, "positions": np.indices(mask.shape)[1]}
        feed = {}
        with self._runtime.lock:  # it also guards the lookups
            for role, (index, spec) in self._inputs.items():
                feed[index] = np.zeros(spec.shape, dtype_of(spec.type))
                if role in values:
                    feed[index][...] = values[role].reshape(spec.shape)
                else:
                    vectors = feed[index].reshape(tokens.size, -1)
                    self._lookups[role].embed(tokens.ravel().tolist(), vectors)
                    vectors[mask.ravel() == 0] = 0
            (output,) = self._runner.exchange(feed, [self._output])
        if quantization := quantization_of(self._runner.handle.executor.tensors[self._output]):
            output = dequantize(output, quantization)
        return output.reshape(self.batch, self.dimensions)[: len(rows)]

    def check_order_of_inputs(self, row: list[int], padding: int) -> None:
        """Inputs without names are taken in the usual order. If that is right, the padding's id makes no difference."""
        if self._has_names or "mask" not in self._inputs:
            return
        usual, other = (self.run([row], each) for each in (padding, max(row)))
        if not np.linalg.norm(usual - other) <= _PADDING_TOLERANCE * np.linalg.norm(usual):
            raise ModelError(
                "the names of this model's inputs do not say what they hold, and they are not token ids, a mask and "
                "segment ids in that order. Export it with the names input_ids and attention_mask."
            )


def _role_of(name: str) -> str:
    return next((role for pattern, role in _ROLES.items() if re.search(pattern, name.lower())), "")


def _encoders_of(runtime: Runtime, lookups: Mapping[str, steps.TokenLookup]) -> list[_Encoder]:
    """Shortest first. If some signatures are named as LiteRT-LM names its encoders, the others are left out."""
    graph = runtime.model.subgraphs[0]
    inputs, outputs = ({graph.tensors[k].name: k for k in indices} for indices in (graph.inputs, graph.outputs))
    signatures = runtime.model.signatures or [Signature("", 0, inputs, outputs)]
    signatures = [each for each in signatures if each.key.startswith("encoder")] or signatures
    encoders = sorted((_Encoder(runtime, each, lookups) for each in signatures), key=lambda each: each.length)
    if len({each.dimensions for each in encoders}) > 1:
        raise ModelError("this model's signatures give vectors of different sizes, so it is not one text encoder.")
    return encoders
