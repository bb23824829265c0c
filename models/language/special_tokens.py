"""Keeps a user's text from being read as special tokens, such as the one that ends a turn.

A template mixes its own special tokens with the users' text. To tell them apart afterwards, each character of that
text that could begin a special token is first swapped for a stand-in: a rare character that is not otherwise in use.
Any special token that is then in the template's output was written by the template.
"""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from .tokenizers import MARKUP, Tokenizer

_UNKNOWN = ("<unk>", "[UNK]")  # ordinary text gives these, for characters that the vocabulary lacks
_HTML_TAG = re.compile(r"</?[a-z][a-z0-9]*>")
_BRACKETS = "<["
_FIRST_STAND_IN = 0x20000  # rare ideographs, which have no case and which `repr` leaves as they are
_NEVER = "(?!)"


class SpecialTokens:
    """A tokenizer's special tokens, and those of its added tokens that look like markup.

    Gemma's turns and Qwen's tool calls are marked by tokens of the second kind. But Gemma also has tokens for HTML
    tags, which are ordinary text. So a token that looks like an HTML tag counts only if `chat_format` has it.
    """

    def __init__(self, tokenizer: Tokenizer, chat_format: str = "") -> None:
        self._tokenizer = tokenizer
        self.names = {
            token: name
            for token, name, is_special in tokenizer.added_tokens()
            if name[1:].strip() and name not in _UNKNOWN
            if is_special or (MARKUP.fullmatch(name) and (name in chat_format or not _HTML_TAG.fullmatch(name)))
        }
        self._tokens = {name: token for token, name in self.names.items()}
        self._unbracketed = [name for name in self._tokens if name[0] not in _BRACKETS]
        # Matching any markup and looking it up is much faster than matching thousands of names.
        odd_names = (name for name in self._tokens if not MARKUP.fullmatch(name))
        self._candidate = re.compile(f"{_any_of(odd_names)}|{MARKUP.pattern}")

    def stand_ins(self, used: str) -> "StandIns":
        """`used` has every character of the messages and of the template."""
        return StandIns({name[0] for name in self._tokens}, self._unbracketed, used)

    def encode_plain(self, text: str) -> list[int]:
        """The tokens of the text, none of which is special."""
        tokens = self._tokenizer.encode(text, plain=True)
        return [each for token in tokens for each in (self._spelled(token) if token in self.names else [token])]

    def encode_prompt(self, prompt: str, stand_ins: "StandIns") -> list[int]:
        """The tokens of a template's output, in which the users' text still has its stand-ins."""
        written, text = self._find(prompt), stand_ins.restore(prompt)
        tokens = self._tokenizer.encode(text)
        special = [token for token in tokens if token in self.names]
        if special == [self._tokens[found[0]] for found in written] and len(self._find(text)) == len(written):
            return tokens  # encoding it whole keeps the tokenizer's rules for the spaces around special tokens
        tokens, position = [], 0
        for found in written:
            tokens += [*self.encode_plain(text[position : found.start()]), self._tokens[found[0]]]
            position = found.end()
        return tokens + self.encode_plain(text[position:])

    def _find(self, text: str) -> list[re.Match[str]]:
        found, position = [], 0
        while candidate := self._candidate.search(text, position):
            if candidate[0] in self._tokens:
                found.append(candidate)
            position = candidate.end() if candidate[0] in self._tokens else candidate.start() + 1
        return found

    def _spelled(self, token: int) -> list[int]:
        """The token's name, a character at a time. Encoding a lone character could add a space before it."""
        spelled = []
        for character in self.names[token]:
            own = self._tokenizer.token_named(character) if character.isascii() else None
            spelled += self._tokenizer.encode(character, plain=True) if own is None else [own]
        return spelled


class StandIns:
    """Swaps characters for stand-ins and back. The length of the text stays the same."""

    def __init__(self, characters: Iterable[str], unbracketed_names: Sequence[str], used: str) -> None:
        taken = set(used)
        free = (each for each in map(chr, range(_FIRST_STAND_IN, sys.maxunicode + 1)) if each not in taken)
        self._stand_ins = dict(zip(sorted(characters), free, strict=False))
        # Every bracket is swapped, since a template may join or cut strings so that a name is formed.
        self._brackets = {ord(each): self._stand_ins[each] for each in _BRACKETS if each in self._stand_ins}
        self._other_opening = re.compile(f"(?={_any_of(unbracketed_names)}).", re.DOTALL)

    def insert(self, value: Any, kept: Sequence[str] = ()) -> Any:
        """A copy of a JSON value with stand-ins in its strings, except within the markers in `kept`."""
        if isinstance(value, dict):
            return {self.insert(key): self.insert(item, kept) for key, item in value.items()}
        if isinstance(value, list):
            return [self.insert(item, kept) for item in value]
        if not isinstance(value, str):
            return value
        spans = re.split(f"({_any_of(kept)})", value) if kept else [value]
        spans[::2] = map(self._swapped, spans[::2])
        return "".join(spans)

    def _swapped(self, text: str) -> str:
        return self._other_opening.sub(lambda found: self._stand_ins[found[0]], text).translate(self._brackets)

    def unescape(self, text: str) -> str:
        """Undoes what a template's `tojson(ensure_ascii=True)` did to the stand-ins."""
        for stand_in in self._stand_ins.values():
            text = text.replace(json.dumps(stand_in)[1:-1], stand_in)
        return text

    def restore(self, text: str) -> str:
        return text.translate({ord(stand_in): character for character, stand_in in self._stand_ins.items()})


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(filter(None, texts), key=len, reverse=True))) or _NEVER
