"""A model's conventions for text: its tokenizer, its way of writing a conversation, and its start and stop tokens."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ...schema.bundles.language import Channel, ChatFormat, Token, TokenizerFile
from ...system.caching import cached_property
from .messages import Json, Message, checked_messages
from .tokenizers import TEXT_EXTRA, Tokenizer, load_tokenizer
from .tool_calls import call_syntax

if TYPE_CHECKING:  # loading a model should not wait for these
    from .prompts import PromptWriter
    from .special_tokens import SpecialTokens

_USUAL_STOP_TOKENS = ("<|endoftext|>", "<|im_end|>", "<|end_of_text|>", "<|eot_id|>", "</s>", "<eos>", "<end_of_turn>")
LONGEST_TOKEN = 256  # characters
_GEMMA_3_TURN = "<start_of_turn>", 105  # LiteRT-LM knows Gemma 3 by this token, in a bundle that states no type
_USUAL_THOUGHT = Channel("<think>", "</think>")
_LONGEST_THOUGHT_START = 32  # tokens


class PromptTooLongError(ValueError):
    """A prompt does not fit in the model's context."""


class Text:
    """Token ids need no tokenizer, so its absence is an error only once text is asked for."""

    def __init__(
        self,
        file: TokenizerFile | None,
        chat: ChatFormat,
        context_length: int,
        load: Callable[[TokenizerFile], Tokenizer] = load_tokenizer,
    ) -> None:
        self._chat, self._context_length = chat, context_length
        self._lack = "this model came without a tokenizer. Pass tokenizer= (--tokenizer), or give token ids"
        self.tokenizer: Tokenizer | None = None
        try:
            self.tokenizer = load(file) if file else None
        except ImportError:
            self._lack = f"this model's tokenizer needs {TEXT_EXTRA}"
        self.stop_sequences = {token for token in chat.stop_tokens if isinstance(token, tuple)}
        self.stop_strings: list[str] = []
        if self.tokenizer:
            self._add_named_stops(self.tokenizer)
            self._turn_long_stops_into_strings(self.tokenizer)
            if chat.model_type is None and self.tokenizer.token_named(_GEMMA_3_TURN[0]) == _GEMMA_3_TURN[1]:
                self._chat = replace(chat, model_type="gemma3")
        self.channels, self.call_syntax = chat.thought_channels, call_syntax(self._chat)
        self._stop_lengths = set(map(len, self.stop_sequences))

    @property
    def has_template(self) -> bool:
        return self._writer.has_format

    def require_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise ValueError(self._lack)
        return self.tokenizer

    def name_of(self, token: Token) -> str:
        if isinstance(token, str):
            return token
        return self.tokenizer.decode(token) if self.tokenizer else " ".join(f"#{number}" for number in token)

    def encode(self, text: str, raw: bool) -> list[int]:
        """The tokens of a text that gets no template. Only a `raw` one can hold special tokens."""
        tokenizer = self.require_tokenizer()
        self._check(text)
        return self._with_start(tokenizer.encode(text) if raw else self.special_tokens.encode_plain(text))

    def encode_conversation(self, messages: Sequence[Message], tools: list[Json], thinking: bool | None) -> list[int]:
        """The tokens up to where the answer begins. Only the template's own text can hold special tokens."""
        self.require_tokenizer()
        if not self.has_template:
            raise ValueError(
                "this model has no chat template, so it cannot take messages. Pass as tokenizer= (--tokenizer) a "
                "folder that has the template too, such as the exporter's output."
            )
        variables = {**self._token_names, **({} if thinking is None else {"enable_thinking": thinking})}
        # An earlier answer keeps its thought markers, which templates look for so as to drop the thought.
        kept = [marker for channel in (*self.channels, _USUAL_THOUGHT) for marker in channel]
        try:
            given = json.dumps([checked_messages(messages), tools], ensure_ascii=False)
            self._check(given)
            stand_ins = self.special_tokens.stand_ins(used=given + self._format_text)
            checked, tools = json.loads(given)
            checked = [stand_ins.insert(each, kept if each["role"] == "assistant" else ()) for each in checked]
            prompt = self._writer.write(checked, stand_ins.insert(tools), variables)
        except (TypeError, RecursionError) as error:
            raise ValueError(f"messages and tools can hold only text, numbers, lists and dicts: {error}") from None
        self._check(prompt)
        if "ensure_ascii" in self._chat.template:
            prompt = stand_ins.unescape(prompt)
        return self._with_start(self.special_tokens.encode_prompt(prompt, stand_ins))

    def open_channel(self, prompt: list[int]) -> Channel | None:
        """Some templates end by starting a thought, so that the answer begins inside it."""
        if not (self.channels and self.tokenizer):
            return None
        end = self.tokenizer.decode(prompt[-_LONGEST_THOUGHT_START:]).rstrip()
        return next((channel for channel in self.channels if end.endswith(channel.start.rstrip())), None)

    def ends_with_stop(self, tokens: list[int]) -> bool:
        return any(tuple(tokens[-length:]) in self.stop_sequences for length in self._stop_lengths)

    @cached_property
    def special_tokens(self) -> "SpecialTokens":
        from .special_tokens import SpecialTokens

        return SpecialTokens(self.require_tokenizer(), self._format_text)

    @cached_property
    def _writer(self) -> "PromptWriter":
        from .prompts import PromptWriter

        return PromptWriter(self._chat, self._most_characters)

    @property
    def _format_text(self) -> str:
        """All the text that the chat format can write."""
        chat = self._chat
        markers = (marker for pair in (*chat.affixes.values(), *self.channels) for marker in pair)
        named = (token for token in (chat.start_token, *chat.stop_tokens) if isinstance(token, str))
        return " ".join([chat.template, chat.preamble, *markers, *named, *self.call_syntax])

    @property
    def _most_characters(self) -> int:
        return self._context_length * LONGEST_TOKEN

    def _check(self, text: str) -> None:
        if len(text) > self._most_characters:
            raise PromptTooLongError(
                f"the prompt has more than {self._most_characters} characters, and the model's context holds "
                f"{self._context_length} tokens. Shorten it."
            )
        require_unicode(text, "the prompt")

    def _with_start(self, tokens: list[int]) -> list[int]:
        start = self.start_tokens
        return tokens if tokens[: len(start)] == start else start + tokens

    @cached_property
    def start_tokens(self) -> list[int]:
        tokenizer, start = self.require_tokenizer(), self._chat.start_token
        return tokenizer.frame()[0] if start is None else tokens_of(tokenizer, start)

    @cached_property
    def _token_names(self) -> dict[str, str]:
        """Bundles do not say which stop token is the template's `eos_token`. Exporters list that one by id."""
        stops = sorted(self._chat.stop_tokens, key=lambda token: isinstance(token, str))
        return {
            "bos_token": self.name_of(tuple(self.start_tokens)),
            "eos_token": self.name_of(stops[0]) if stops else "",
            **self._chat.token_names,
        }

    def _add_named_stops(self, tokenizer: Tokenizer) -> None:
        """Exporters list `<|im_end|>` as "<|im_end|>\\n", and also with each punctuation mark before it."""
        stated = dict.fromkeys(token for token in self._chat.stop_tokens if isinstance(token, str))
        for text in stated if self._chat.stop_tokens else _USUAL_STOP_TOKENS:
            if (token := tokenizer.token_named(text.strip() or text)) is not None:
                self.stop_sequences.add((token,))
            elif text in stated and text[1:] not in stated:
                self.stop_strings.append(text)

    def _turn_long_stops_into_strings(self, tokenizer: Tokenizer) -> None:
        """Text that may begin a stop string is held back, which keeps the first tokens out of the answer too."""
        for sequence in sorted(self.stop_sequences):
            if len(sequence) > 1 and (text := tokenizer.decode(sequence)):
                self.stop_sequences.remove(sequence)
                self.stop_strings.append(text)


def tokens_of(tokenizer: Tokenizer, stated: Token) -> list[int]:
    """The ids of a start or end token, which a bundle gives as ids, as a name, or as any text."""
    if isinstance(stated, tuple):
        return list(stated)
    return tokenizer.encode(stated) if (token := tokenizer.token_named(stated)) is None else [token]


def require_unicode(text: str, name: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{name} is not valid Unicode: it has {text[error.start]!a}. Give it as UTF-8.") from None
