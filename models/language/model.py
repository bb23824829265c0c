"""`LanguageModel`: prompts in, and pieces of an answer out."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from ...interpreter import Runtime
from ...kernels import Registry, Rounding
from ...schema import Array, Limits, default_limits
from ...schema.bundles.language import TokenizerFile, load_bundle
from ...schema.bundles.sources import Source
from ...system.caching import cached_property
from ...system.garbage import collector_paused
from ...system.threads import in_background
from .answer import Answer, Generation
from .decoder import Decoder
from .messages import Json, Message, Tool, checked_tools
from .placeholders import sized_model
from .sampling import Sampler, require_count
from .steps import TokenLookup
from .streaming import Splitter
from .text import PromptTooLongError, Text
from .tokenizers import Tokenizer, load_tokenizer

if TYPE_CHECKING:
    from .json_schema import JsonConstraint, Vocabulary

Prompt = str | Sequence[Message] | Sequence[int] | Array


class LanguageModel:
    """Generates text with a .litertlm bundle, a MediaPipe .task bundle, or a bare .tflite model.

    `tokenizer` is a tokenizer.json, a SentencePiece model, or a Hugging Face model's folder. `context_length` is the
    most tokens of a prompt and its answer. The other arguments are those of `Interpreter`. Threads may share one model.
    """

    def __init__(
        self,
        model_path: Source,
        *,
        tokenizer: str | os.PathLike[str] | None = None,
        context_length: int | None = None,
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
        with collector_paused(), ExitStack() as threads:
            loading: list[Callable[[], Tokenizer]] = []

            def start_loading(file: TokenizerFile) -> None:  # it takes longer than all the rest of a warm load
                loading.append(threads.enter_context(in_background(partial(load_tokenizer, file))))

            bundle = load_bundle(model_path, limits, is_cached=True, on_tokenizer=None if tokenizer else start_loading)
            model, layout, self._context_length = sized_model(bundle.model, bundle.executor, context_length)
            tokenizer_file, chat = bundle.tokenizer, bundle.chat
            if tokenizer is not None:
                from .tokenizer_files import read_tokenizer

                tokenizer_file, chat = read_tokenizer(tokenizer, chat)
            if tokenizer_file and not loading:
                start_loading(tokenizer_file)
            embedders = {name: TokenLookup(runtime_for(each)) for name, each in bundle.embedders.items()}
            self._decoder = Decoder(runtime_for(model), layout, embedders)
            self._decoder.prepare_for_prompts()
            self._text = Text(tokenizer_file, chat, self._context_length, load=lambda _: loading[0]())
        self._suppressed = [token for token in chat.suppressed_tokens if token < layout.vocabulary_size]

    @property
    def context_length(self) -> int:
        """How many tokens the cache holds: a prompt and its answer together."""
        return self._context_length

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
        repetition_penalty: float | None = None,
        thinking: bool | None = None,
        tools: Sequence[Tool] | None = None,
        schema: Mapping[str, Any] | None = None,
        logprobs: int | None = None,
        draft: bool = True,
    ) -> Answer:
        """Yields a piece for each token of the answer, up to a stop token, a string of `stop`, or `max_tokens`.

        The prompt is a string, a list of messages, or token ids. A string is one user turn, or with `raw` the whole
        text. The model keeps no conversation, so pass all the messages each time. An answer that fills the cache ends
        with a RuntimeWarning.

        `thinking` sets the template's `enable_thinking`. `tools` declares functions, whose calls come back in
        `piece.tool_calls` and are never run. `schema` is a JSON Schema that the answer must fit. `logprobs=K` fills in
        `piece.logprob`, and K `piece.alternatives`. `draft=False` turns drafting off, which changes only the speed.
        """
        sampler = Sampler(temperature, top_k, top_p, seed, repetition_penalty)
        require_count("max_tokens", max_tokens, least=0)
        require_count("logprobs", logprobs, least=0)
        tokens, channels = self.tokenize(prompt, raw, thinking=thinking, tools=tools), self._text.channels
        if schema is not None and thinking and channels and not self._text.open_channel(tokens):
            # The schema would not let the model start a thought by itself.
            tokens += self._text.require_tokenizer().encode(channels[0].start)
        if not self._checked(tokens):
            raise ValueError("the prompt is empty. Give at least one token.")
        generation = Generation(
            prompt=tokens,
            open_sequence=partial(self._decoder.sequence, draft=draft),
            text=self._text,
            sampler=sampler,
            splitter=self._splitter(tokens, stop, checked_tools(tools), is_json=schema is not None),
            constraint=None if schema is None else self._constraint(schema),
            suppressed=self._suppressed,
            logprobs=logprobs,
            max_tokens=max_tokens,
            context_length=self.context_length,
        )
        return Answer(generation)

    def tokenize(
        self, prompt: Prompt, raw: bool = False, *, thinking: bool | None = None, tools: Sequence[Tool] | None = None
    ) -> list[int]:
        """The token ids that `generate` would read for these arguments. They may be more than the context holds."""
        if not isinstance(thinking, bool | None):
            raise ValueError(f"thinking should be True, False or None, and is {thinking!r:.40}")
        declared = checked_tools(tools)
        if messages := self._messages_of(prompt, raw):
            return self._in_vocabulary(self._text.encode_conversation(messages, declared, thinking))
        if declared or thinking is not None:
            raise ValueError(
                "tools and thinking go through the chat template. Give messages, or a string without raw=True, "
                "to a model that has a template."
            )
        return self._in_vocabulary(self._text.encode(prompt, raw)) if isinstance(prompt, str) else self._ids(prompt)

    def detokenize(self, token_ids: Sequence[int] | Array) -> str:
        """The text of these tokens. Special tokens are given by name."""
        return self._text.require_tokenizer().decode(self._ids(token_ids))

    def logits(self, token_ids: Sequence[int] | Array) -> Array:
        """float32[len(token_ids), vocabulary]. Row k scores the token that follows the first k + 1."""
        return self._decoder.all_logits(self._checked(token_ids))

    def _messages_of(self, prompt: Any, raw: bool) -> Sequence[Message] | None:
        """None if the prompt does not go through the template."""
        if isinstance(prompt, Mapping):
            raise TypeError("messages should come in a list, even if there is only one")
        if isinstance(prompt, str):
            return [{"role": "user", "content": prompt}] if self._text.has_template and not raw else None
        if not _is_list(prompt):
            raise TypeError(
                f"the prompt should be a string, a list of messages or a list of token ids, not {type(prompt).__name__}"
            )
        if not (len(prompt) and isinstance(prompt[0], Mapping | str | tuple)):
            return None
        if raw:
            raise ValueError("messages need the template, which raw=True skips. Give a string, or leave raw out.")
        return list(prompt)

    def _in_vocabulary(self, tokens: list[int]) -> list[int]:
        size = self._decoder.layout.vocabulary_size
        if (largest := max(tokens, default=0)) >= size:
            raise ValueError(
                f"the tokenizer gave the id {largest}, and the model's vocabulary has {size} tokens. "
                "Use the tokenizer that the model was trained with."
            )
        return tokens

    def _checked(self, token_ids: Any) -> list[int]:
        """Token ids that fit in the context."""
        if _is_list(token_ids) and len(token_ids) > self.context_length:
            raise PromptTooLongError(
                f"the prompt has {len(token_ids)} tokens, and the model's context holds {self.context_length}. "
                "Shorten it, or raise context_length, for which the model may have to be exported again."
            )
        return self._ids(token_ids)

    def _ids(self, token_ids: Any) -> list[int]:
        if not _is_list(token_ids):
            raise TypeError(f"token ids should be a list of ints, not {type(token_ids).__name__}")
        size = self._decoder.layout.vocabulary_size
        for token in token_ids:
            if not (isinstance(token, Integral) and 0 <= int(token) < size):
                raise ValueError(f"token ids should be a flat list of ints from 0 to {size - 1}, not {token!r:.40}")
        return list(map(int, token_ids))

    def _splitter(self, prompt: list[int], stop: Sequence[str] | None, tools: list[Json], is_json: bool) -> Splitter:
        stops = list(stop) if stop is not None and _is_list(stop) else [] if stop is None else [stop]
        if not all(isinstance(each, str) and each for each in stops):
            raise ValueError(f"stop should be a list of strings that are not empty, and is {stop!r:.80}")
        if is_json and (stops or tools):
            raise ValueError("a schema decides the whole answer, so it cannot be combined with stop or tools")
        if stops:
            self._text.require_tokenizer()
        return Splitter(self._text, prompt, list(map(str, stops)), tools, is_json)

    def _constraint(self, schema: Mapping[str, Any]) -> "JsonConstraint":
        from .json_schema import JsonConstraint  # it imports llguidance

        return JsonConstraint(self._schema_vocabulary, schema)

    @cached_property
    def _schema_vocabulary(self) -> "Vocabulary":
        from .json_schema import Vocabulary

        text, size = self._text, self._decoder.layout.vocabulary_size
        stops = {sequence[-1] for sequence in text.stop_sequences if len(sequence) == 1}
        return Vocabulary(text.require_tokenizer(), text.special_tokens, size, stops, banned=set(self._suppressed))


def _is_list(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)
