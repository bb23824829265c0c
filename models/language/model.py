"""`LanguageModel`: prompts in, and pieces of an answer out."""

import os
import warnings
from collections.abc import Generator, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np

from ...interpreter.runtime import Runtime
from ...interpreter.settings import OpResolverType, backend_name, thread_count
from ...kernels import Registry, Rounding
from ...schema import Array, Limits, default_limits
from ...schema.garbage import collector_paused
from ...schema.language import load_bundle
from ...schema.parallel import in_background
from ...schema.sources import Source
from .decoder import Decoder
from .layout import find_layout
from .sampling import Sampler, require_count
from .steps import Embedder
from .streaming import TextStream
from .text import Message, Text

Prompt = str | Sequence[Message] | Sequence[int] | Array
Ending = Literal["stop", "max_tokens", "context"]


class Piece(NamedTuple):
    """One generated token. `text` is empty while a character is incomplete, and None without a tokenizer."""

    text: str | None
    token: int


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
        backend, limits = backend_name(backend, None, OpResolverType.AUTO), limits or default_limits()
        threads = thread_count(num_threads)
        start = partial(Runtime, backend=backend, threads=threads, rounding=rounding, registry=registry, limits=limits)
        with collector_paused():
            bundle = load_bundle(model_path, limits)
            layout, file, chat = find_layout(bundle.model), bundle.tokenizer, bundle.chat
            if tokenizer is not None:
                from .tokenizer_files import read_tokenizer

                file, chat = read_tokenizer(tokenizer, chat)
            with in_background(partial(Text, file, chat, layout.context_length)) as loaded_text:
                embedders = {name: Embedder(start(model)) for name, model in bundle.embedders.items()}
                self._decoder = Decoder(start(bundle.model), layout, embedders)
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
    ) -> Generator[Piece, None, Ending]:
        """Yields a piece for each token of the answer, up to a stop token, a string of `stop`, or `max_tokens`.

        The prompt is a string (one user turn, or with `raw` the text as it is), a list of messages, or token ids. No
        conversation is kept, but whatever a prompt starts with that was run before is not run again. An answer that
        fills the cache ends with a RuntimeWarning.
        """
        sampler = Sampler(temperature, top_k, top_p, seed)
        return self._noting_a_full_cache(self._answer(self._prompt_tokens(prompt, raw), max_tokens, sampler, stop))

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
            tokens = self._checked(self._encoded(prompt, raw))
        if not tokens:
            raise ValueError("the prompt is empty. Give at least one token.")
        return tokens

    def _encoded(self, prompt: Any, raw: bool) -> Any:
        if isinstance(prompt, str):
            if raw or not self._text.has_template:
                return self._text.encode(prompt)
            prompt = [{"role": "user", "content": prompt}]
        if not (isinstance(prompt, list | tuple) and prompt and isinstance(prompt[0], Mapping | str)):
            return prompt
        if raw:
            raise ValueError("messages need the template, which raw=True skips. Give a string, or leave raw out.")
        return self._text.encode(self._text.render(prompt))

    def _checked(self, token_ids: Any) -> list[int]:
        if not isinstance(token_ids, Sequence | np.ndarray) or isinstance(token_ids, str | bytes | bytearray):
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

    def _answer(
        self, prompt: list[int], max_tokens: int | None, sampler: Sampler, stop: Sequence[str] | None
    ) -> Generator[Piece, None, Ending]:
        """Checks its arguments now, and runs the model as pieces are asked for."""
        require_count("max_tokens", max_tokens, least=0)
        stops = [stop] if isinstance(stop, str) else list(stop or ())
        if not all(isinstance(each, str) and each for each in stops):
            raise ValueError(f"stop should be a list of strings that are not empty, and is {stop!r}")
        tokenizer = self._text.require_tokenizer() if stops else self._text.tokenizer
        stream = TextStream(tokenizer, prompt[-1], [*stops, *self._text.stop_strings]) if tokenizer else None
        return self._pieces(prompt, max_tokens, sampler, stream)

    def _pieces(
        self, prompt: list[int], max_tokens: int | None, sampler: Sampler, stream: TextStream | None
    ) -> Generator[Piece, None, Ending]:
        tokens, room = list(prompt), self.context_length - len(prompt) + 1  # the last token needs no place
        ending: Ending = "context" if max_tokens is None or max_tokens > room else "max_tokens"
        stop_lengths = set(map(len, self._text.stop_sequences))
        waiting: Piece | None = None  # if the answer ends here, it also gets the text that is being withheld
        for _ in range(room if max_tokens is None else min(room, max_tokens)):
            tokens.append(token := self._next_token(tokens, sampler))
            if any(tuple(tokens[-length:]) in self._text.stop_sequences for length in stop_lengths):
                ending = "stop"
                break
            if waiting:
                yield waiting
            waiting = Piece(stream.add(token) if stream else None, token)
            if not (stream and stream.withheld):
                yield waiting
                waiting = None
            if stream and stream.has_stopped:
                return "stop"
        if waiting and stream:
            yield Piece(f"{waiting.text}{stream.withheld}", waiting.token)
        return ending

    def _next_token(self, tokens: list[int], sampler: Sampler) -> int:
        with self._lock:
            logits = self._decoder.next_logits(tokens)
            if self._suppressed:
                logits = logits.copy()
                logits[self._suppressed] = -np.inf
            return sampler.pick(logits)

    def _noting_a_full_cache(self, pieces: Generator[Piece, None, Ending]) -> Generator[Piece, None, Ending]:
        ending = yield from pieces
        if ending == "context":
            warnings.warn(full_cache_note(self.context_length), RuntimeWarning, stacklevel=2)
        return ending


def full_cache_note(context_length: int) -> str:
    return f"the answer was cut short: with its prompt, it filled the model's cache of {context_length} tokens"
