"""Allows only the tokens that keep an answer within a JSON Schema, through the llguidance library."""

import json
import re
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from ...schema import Array
from .special_tokens import SpecialTokens
from .tokenizers import TEXT_EXTRA, Tokenizer, bytes_of_tokens

try:
    import llguidance
except ImportError:
    raise ValueError(f"schema= (--schema) needs {TEXT_EXTRA}") from None

# Models answer better if they may indent. A small one may write white space or digits for ever, so both are limited.
_OPTIONS: Any = {"whitespace_pattern": r"[ \t\n]{1,32}"}
_MOST_DIGITS = 20  # enough for any 64-bit number
_LAST_TOKENS = 64  # an answer with no more room than this spends none of it on white space
_NOT_TEXT = b"\xff"  # llguidance never matches text with a token whose bytes begin so
_LONGEST_ERROR = 300


class Vocabulary:
    """A model's tokens as llguidance needs them. Making this takes a while, so a model keeps it."""

    def __init__(
        self, tokenizer: Tokenizer, special: SpecialTokens, size: int, stops: Set[int], banned: Set[int]
    ) -> None:
        self.stops = sorted(token for token in stops if token < size)
        not_text = {*special.names, *stops, *banned}
        texts = bytes_of_tokens(tokenizer, range(size))
        adapter = _Adapter(special, [_NOT_TEXT + b"%d" % k if k in not_text else text for k, text in enumerate(texts)])
        self.texts, self.numeric = texts, [token for token, text in enumerate(texts) if text[:1].isdigit()]
        self.blank = [token for token, text in enumerate(texts) if text.isspace()]
        self.library = llguidance.LLTokenizer(llguidance.TokenizerWrapper(adapter))


class _Adapter:
    """What `llguidance.TokenizerWrapper` expects. An extra last token stands for all of the model's stop tokens."""

    def __init__(self, special: SpecialTokens, tokens: list[bytes]) -> None:
        self.tokens, self.eos_token_id, self.bos_token_id = [*tokens, _NOT_TEXT + b"end"], len(tokens), None
        self._special, self._by_text = special, {text: token for token, text in enumerate(tokens)}
        self._longest = max(map(len, tokens))

    def __call__(self, text: bytes) -> list[int]:
        """Tokens for text that the schema dictates, such as a key. They must spell exactly that text."""
        usual = [token for token in self._special.encode_plain(text.decode()) if token < self.eos_token_id]
        if b"".join(self.tokens[token] for token in usual) == text:
            return usual
        tokens = []  # the tokenizer changed the text, as by putting a space first
        while text:
            starts = (text[:length] for length in range(min(len(text), self._longest), 0, -1))
            if (start := next(filter(self._by_text.__contains__, starts), None)) is None:
                break
            tokens.append(self._by_text[start])
            text = text[len(start) :]
        return tokens


class JsonConstraint:
    """Follows one answer through its schema."""

    def __init__(self, vocabulary: Vocabulary, schema: Mapping[str, Any]) -> None:
        if not isinstance(schema, Mapping):
            raise ValueError(f"schema should be a JSON Schema in a dict, not {type(schema).__name__}")
        try:
            # That key holds options for the library, one of which makes it ignore keywords that it cannot enforce.
            stated = json.dumps({key: value for key, value in schema.items() if key != "x-guidance"})
            grammar = llguidance.LLMatcher.grammar_from_json_schema(stated, overrides=_OPTIONS)
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"the schema is not valid JSON: {error}") from None
        self._vocabulary, self._stops, self._text = vocabulary, vocabulary.stops, bytearray()
        self._matcher = llguidance.LLMatcher(vocabulary.library, grammar, log_level=0)
        self._check()

    @property
    def is_complete(self) -> bool:
        """Whether nothing can follow the text so far."""
        return self._matcher.is_stopped()

    def restrict(self, logits: Array, room: int) -> Array:
        """A copy in which the tokens that cannot come next are impossible. The answer may have `room` more tokens."""
        allowed = np.unpackbits(np.frombuffer(self._matcher.compute_bitmask(), np.uint8), bitorder="little")
        self._check()
        allowed[self._stops] = allowed[logits.size]
        if not allowed[: logits.size].any():
            raise ValueError("the model has no token for the text that the schema needs next. Simplify the schema.")
        if wasteful := self._wasteful_tokens(room):
            others = allowed.copy()
            others[wasteful] = 0
            allowed = others if others[: logits.size].any() else allowed  # the schema may demand a longer number
        return np.where(allowed[: logits.size], logits, -np.inf)

    def without_stops(self, logits: Array) -> Array:
        """A copy in which no stop token is possible. It is for a thought, since the JSON must still follow."""
        logits = logits.copy()
        logits[self._stops] = -np.inf
        return logits

    def accept(self, token: int) -> None:
        if token not in self._stops:
            self._matcher.consume_token(token)
            self._text += self._vocabulary.texts[token]
            self._check()

    def _wasteful_tokens(self, room: int) -> list[int]:
        is_long_number = len(self._text) >= _MOST_DIGITS and self._text[-_MOST_DIGITS:].isdigit()
        tokens = self._vocabulary.numeric * is_long_number + self._vocabulary.blank * (room <= _LAST_TOKENS)
        is_in_string = tokens and re.sub(rb"\\.", b"", self._text).count(b'"') % 2
        return [] if is_in_string else tokens

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().partition("\n")[0][:_LONGEST_ERROR]
            raise ValueError(f"the schema cannot be enforced: {reason}")
