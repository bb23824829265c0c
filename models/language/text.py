"""A model's conventions for text: its tokenizer, its way of writing a conversation, and its start and stop tokens."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...schema.bundles.foreign import listed
from ...schema.bundles.language import ROLES, Affixes, ChatFormat, Token, TokenizerFile
from ...system.caching import cached_property
from .tokenizers import TEXT_EXTRA, Tokenizer, load_tokenizer

if TYPE_CHECKING:
    from .templates import Template

Message = Mapping[str, Any]
_USUAL_STOP_TOKENS = ("<|endoftext|>", "<|im_end|>", "<|end_of_text|>", "<|eot_id|>", "</s>", "<eos>", "<end_of_turn>")
_LONGEST_TOKEN = 256  # characters
_NO_AFFIXES = Affixes("", "")


class Text:
    """Token ids need no tokenizer, so its absence is an error only once text is asked for."""

    def __init__(self, file: TokenizerFile | None, chat: ChatFormat, context_length: int) -> None:
        self._chat, self._context_length = chat, context_length
        self._lack = "this model came without a tokenizer. Pass tokenizer= (--tokenizer), or give token ids"
        self.tokenizer: Tokenizer | None = None
        try:
            self.tokenizer = load_tokenizer(file) if file else None
        except ImportError:
            self._lack = f"this model's tokenizer needs {TEXT_EXTRA}"
        self.stop_sequences = {token for token in chat.stop_tokens if isinstance(token, tuple)}
        self.stop_strings: list[str] = []
        if self.tokenizer:
            self._add_named_stops(self.tokenizer)
            self._turn_long_stops_into_strings(self.tokenizer)

    @property
    def has_template(self) -> bool:
        return bool(self._chat.template or self._chat.affixes or self._chat.preamble)

    def require_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise ValueError(self._lack)
        return self.tokenizer

    def name_of(self, token: Token) -> str:
        if isinstance(token, str):
            return token
        return self.tokenizer.decode(token) if self.tokenizer else " ".join(f"#{number}" for number in token)

    def encode(self, text: str) -> list[int]:
        """With the start token, once."""
        tokenizer = self.require_tokenizer()
        if len(text) > self._most_characters:
            raise ValueError(
                f"the prompt has more than {self._most_characters} characters, and the model's context holds "
                f"{self._context_length} tokens. Shorten it."
            )
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"the prompt is not valid Unicode, at character {error.start}. Give it as UTF-8."
            ) from None
        tokens, start = tokenizer.encode(text), self.start_tokens
        return tokens if tokens[: len(start)] == start else start + tokens

    def render(self, messages: Sequence[Message]) -> str:
        """The conversation, up to where the answer begins."""
        self.require_tokenizer()
        if not self.has_template:
            raise ValueError(
                "this model has no chat template, so it cannot take messages. Pass as tokenizer= (--tokenizer) a "
                "folder that has the template too, such as the exporter's output."
            )
        for message in messages:
            _check(message)
        if self._chat.template:
            variables = {"messages": list(map(dict, messages)), "add_generation_prompt": True, **self._token_names}
            return self._template.render(variables, self._most_characters + 1)
        affixes, turns = self._chat.affixes, [self._chat.preamble]
        for message in messages:
            if message["role"] not in ROLES:
                raise ValueError(f"a message has the role {message['role']!r:.40}, and this model has {listed(ROLES)}")
            prefix, suffix = affixes.get(message["role"], _NO_AFFIXES)
            turns += [prefix, message["content"], suffix]
        return "".join(turns) + affixes.get("assistant", _NO_AFFIXES).prefix

    @property
    def _most_characters(self) -> int:
        return self._context_length * _LONGEST_TOKEN

    @cached_property
    def _template(self) -> "Template":
        from .templates import Template  # token ids should not wait for the import of subprocess

        return Template(self._chat.template)

    @cached_property
    def start_tokens(self) -> list[int]:
        tokenizer, start = self.require_tokenizer(), self._chat.start_token
        if start is None:
            return tokenizer.start_tokens()
        if isinstance(start, tuple):
            return list(start)
        return tokenizer.encode(start) if (token := tokenizer.token_named(start)) is None else [token]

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
        """Exporters give `<|im_end|>` as "<|im_end|>\\n", and again after each mark that may come before it."""
        stated = dict.fromkeys(token for token in self._chat.stop_tokens if isinstance(token, str))
        for text in stated if self._chat.stop_tokens else _USUAL_STOP_TOKENS:
            if (token := tokenizer.token_named(text.strip() or text)) is not None:
                self.stop_sequences.add((token,))
            elif text in stated and text[1:] not in stated:
                self.stop_strings.append(text)

    def _turn_long_stops_into_strings(self, tokenizer: Tokenizer) -> None:
        """Text that may begin a stop string is withheld, so their first tokens stay out of the answer too."""
        for sequence in sorted(self.stop_sequences):
            if len(sequence) > 1 and (text := tokenizer.decode(sequence)):
                self.stop_sequences.remove(sequence)
                self.stop_strings.append(text)


def _check(message: object) -> None:
    if not (isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))):
        raise ValueError(
            f"a message should be like {{'role': 'user', 'content': 'Hello'}}, and one is {message!r:.80}. "
            "Its content is one string: pictures, sound and lists of parts are not supported."
        )
