"""`LanguageModel`: prompts in, and pieces of an answer out."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from ...interpreter import Runtime
from ...kernels import Registry, Rounding
from ...schema import Array, Limits, default_limits
from ...schema.bundles.language import load_bundle
from ...schema.bundles.sources import Source
from ...system.garbage import collector_paused
from ...system.threads import in_background
from .answer import Answer
from .decoder import Decoder
from .layout import find_layout
from .sampling import Sampler, require_count
from .steps import Embedder
from .streaming import TextStream
from .text import Message, Text

Prompt = str | Sequence[Message] | Sequence[int] | Array


class LanguageModel:
    """Generates text with a .litertlm bundle, a MediaPipe .task bundle, or a bare .tflite model.

    `tokenizer` is a tokenizer.json, a SentencePiece model, or a Hugging Face model's folder. The other arguments are
    those of `Interpreter`. Threads may share one: they take turns, token by token.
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
            Runtime,
            backend=backend,
            threads=num_threads,
            rounding=rounding,
            registry=registry,
            limits=limits,
        )
        with collector_paused():
            bundle = load_bundle(model_path, limits)
            layout = find_layout(bundle.model)
            tokenizer_file, chat = bundle.tokenizer, bundle.chat
            if tokenizer is not None:
                from .tokenizer_files import read_tokenizer

                tokenizer_file, chat = read_tokenizer(tokenizer, chat)
            with in_background(partial(Text, tokenizer_file, chat, layout.context_length)) as loaded_text:
                embedders = {name: Embedder(runtime_for(model)) for name, model in bundle.embedders.items()}
                self._decoder = Decoder(runtime_for(bundle.model), layout, embedders)
                self._decoder.prepare_for_prompts()
                self._text = loaded_text()
        self._lock = self._decoder.runtime.lock
        self._suppressed = [token for token in chat.suppressed_tokens if token < layout.vocabulary_size]

    @property
    def context_length(self) -> int:
        """How many tokens the cache holds: a prompt and its answer together."""
        return self._decoder.layout.context_length

    def generate(
        self,
        prompt: Prompt,
        max_tokens: int | None = None,
        *,
        raw: bool = False,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Sequence[str] | None = None,
    ) -> Answer:
        """Yields a piece for each token of the answer, up to a stop token, a string of `stop`, or `max_tokens`.

        The prompt is a string (one user turn, or with `raw` the text as it is), a list of messages, or token ids. No
        conversation is kept, but whatever a prompt starts with that was run before is not run again. An answer that
        fills the cache ends with a RuntimeWarning.
        """
        sampler = Sampler(temperature, top_k, top_p, seed)
        require_count("max_tokens", max_tokens, least=0)
        tokens = self._prompt_tokens(prompt, raw)
        return Answer(
            tokens,
            partial(self._next_token, sampler=sampler),
            stream=self._text_stream(tokens, stop),
            stop_sequences=self._text.stop_sequences,
            max_tokens=max_tokens,
            context_length=self.context_length,
        )

    def logits(self, token_ids: Sequence[int] | Array) -> Array:
        """float32[len(token_ids), vocabulary]. Row k scores the token that follows the first k + 1."""
        tokens = self._checked(token_ids)
        rows = np.empty((len(tokens), self._decoder.layout.vocabulary_size), np.float32)
        with self._lock:
            self._decoder.forget()
            for position in range(len(tokens)):
                rows[position] = self._decoder.next_logits(tokens[: position + 1])
        return rows

    def _prompt_tokens(self, prompt: Any, raw: bool) -> list[int]:
        with self._lock:  # the template's process serves one at a time
            text = self._prompt_text(prompt, raw)
            tokens = self._checked(prompt if text is None else self._encoded(text))
        if not tokens:
            raise ValueError("the prompt is empty. Give at least one token.")
        return tokens

    def _prompt_text(self, prompt: Any, raw: bool) -> str | None:
        """What the model is to read, or None if the prompt is token ids."""
        if isinstance(prompt, Mapping):
            raise TypeError("messages should come in a list, even if there is only one")
        if isinstance(prompt, str):
            if raw or not self._text.has_template:
                return prompt
            return self._text.render([{"role": "user", "content": prompt}])
        if not _is_list(prompt):
            raise TypeError(
                f"the prompt should be a string, a list of messages or a list of token ids, not {type(prompt).__name__}"
            )
        if not (len(prompt) and isinstance(prompt[0], Mapping | str | tuple)):
            return None
        if raw:
            raise ValueError("messages need the template, which raw=True skips. Give a string, or leave raw out.")
        return self._text.render(prompt)

    def _encoded(self, text: str) -> list[int]:
        tokens, size = self._text.encode(text), self._decoder.layout.vocabulary_size
        if (largest := max(tokens, default=0)) >= size:
            raise ValueError(
                f"the tokenizer gave the id {largest}, and the model's vocabulary has {size} tokens. "
                "Use the tokenizer that the model was trained with."
            )
        return tokens

    def _checked(self, token_ids: Any) -> list[int]:
        if not _is_list(token_ids):
            raise TypeError(f"token ids should be a list of ints, not {type(token_ids).__name__}")
        if len(token_ids) > self.context_length:
            raise ValueError(
                f"the prompt has {len(token_ids)} tokens, and the model's context holds {self.context_length}. "
                "Shorten it, or export the model with a longer cache."
            )
        size = self._decoder.layout.vocabulary_size
        for token in token_ids:
            if not (isinstance(token, Integral) and 0 <= int(token) < size):
                raise ValueError(f"token ids should be a flat list of ints from 0 to {size - 1}, not {token!r:.40}")
        return list(map(int, token_ids))

    def _text_stream(self, prompt: list[int], stop: Sequence[str] | None) -> TextStream | None:
        stops = [stop] if isinstance(stop, str) else list(stop or ())
        if not all(isinstance(each, str) and each for each in stops):
            raise ValueError(f"stop should be a list of strings that are not empty, and is {stop!r}")
        tokenizer = self._text.require_tokenizer() if stops else self._text.tokenizer
        return TextStream(tokenizer, prompt[-1], [*stops, *self._text.stop_strings]) if tokenizer else None

    def _next_token(self, tokens: list[int], sampler: Sampler) -> int:
        with self._lock:
            logits = self._decoder.next_logits(tokens)
            if self._suppressed:
                logits = logits.copy()
                logits[self._suppressed] = -np.inf
            return sampler.pick(logits)


def _is_list(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)
