"""Text to token ids and back, through the `tokenizers` or the `sentencepiece` library."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from ...schema.bundles.language import TokenizerFile
from ...system.caching import cached_property

TEXT_EXTRA = "the `text` extra: pip install tokenizers sentencepiece jinja2 llguidance"
INCOMPLETE = "\ufffd"  # what `decode` gives for a part of a character
MARKUP = re.compile(r"(<[^<>\s]{1,64}>|\[[^\[\]\s]{1,64}\])")  # what special tokens look like
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class Tokenizer(Protocol):
    """Special tokens, such as `<|im_end|>`, go by their names in both directions."""

    def encode(self, text: str, plain: bool = False) -> list[int]:
        """Adds no start token. With `plain`, it does not look for the tokens that the tokenizer calls special."""

    def decode(self, tokens: Sequence[int]) -> str:
        """A token that it does not know has no text. Bytes that are not UTF-8 become U+FFFD."""

    def token_named(self, name: str) -> int | None: ...

    def name_of(self, token: int) -> str:
        """The token as the vocabulary spells it, or an empty string if it is not there."""

    def added_tokens(self) -> list[tuple[int, str, bool]]:
        """The tokens that may be matched by name: the id and the name of each, and whether it is special."""

    def frame(self) -> tuple[list[int], list[int]]:
        """What the tokenizer itself would put before a text, and after it."""


def load_tokenizer(file: TokenizerFile) -> Tokenizer:
    """Raises ImportError if its library is not installed."""
    return _TokenizerJson(file) if file.format == "tokenizer.json" else _SentencePiece(file)


def bytes_of_tokens(tokenizer: Tokenizer, tokens: Iterable[int]) -> list[bytes]:
    """What each token adds to a text. That may be only a part of a character."""
    before = tokenizer.encode("a")[-1:]  # some tokenizers drop a space at the very start
    skipped = len(tokenizer.decode(before))
    byte_of = {character: byte for byte, character in characters_of_bytes().items()}

    def bytes_of(token: int) -> bytes:
        text = tokenizer.decode([*before, token])[skipped:]
        if INCOMPLETE not in text or INCOMPLETE in (name := tokenizer.name_of(token)):
            return text.encode()
        if byte := _BYTE_TOKEN.fullmatch(name):
            return bytes.fromhex(byte[1])
        return name.translate(byte_of).encode("latin-1", "replace")

    return list(map(bytes_of, tokens))


@contextmanager
def _blaming_the_tokenizer(problem: str = "the tokenizer is damaged") -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        raise ValueError(f"{problem}: {str(error)[:200]}") from error


def _unreadable(file: TokenizerFile) -> str:
    return f"{file.name} is damaged, or is neither a tokenizer.json nor a SentencePiece model"


class _TokenizerJson:
    def __init__(self, file: TokenizerFile) -> None:
        import tokenizers

        with _blaming_the_tokenizer(_unreadable(file)):
            loaded: Any = tokenizers.Tokenizer.from_str(str(file.content, "utf-8-sig"))
            if hasattr(loaded, "compile"):
                loaded.padding = loaded.truncation = None
                loaded = loaded.compile()
            else:  # before version 1, which is what the exporter installs
                loaded.no_padding()
                loaded.no_truncation()
        self._library, self._is_before_version_1 = loaded, not hasattr(tokenizers, "CompiledTokenizer")

    def encode(self, text: str, plain: bool = False) -> list[int]:
        with _blaming_the_tokenizer():
            if plain and self._is_before_version_1:
                return list(self._plain_copy.encode(text, add_special_tokens=False).ids)
            options = {"encode_special_tokens": True} if plain else {}
            return list(self._library.encode(text, add_special_tokens=False, **options).ids)

    @cached_property
    def _plain_copy(self) -> Any:
        """Before version 1 this is a setting of the whole tokenizer, which other threads may be using."""
        copy = self._library.from_str(self._library.to_str())
        copy.encode_special_tokens = True
        return copy

    def decode(self, tokens: Sequence[int]) -> str:
        with _blaming_the_tokenizer():
            return str(self._library.decode(tokens, skip_special_tokens=False))

    def token_named(self, name: str) -> int | None:
        token: int | None = self._library.token_to_id(name)
        return token

    def name_of(self, token: int) -> str:
        return self._library.id_to_token(token) or ""

    def added_tokens(self) -> list[tuple[int, str, bool]]:
        added = self._library.get_added_tokens_decoder() if self._is_before_version_1 else self._library.added_tokens
        return [(token, each.content, each.special) for token, each in added.items()]

    def frame(self) -> tuple[list[int], list[int]]:
        with _blaming_the_tokenizer():
            plain, framed = self.encode("a"), list(self._library.encode("a").ids)
            start = framed.index(plain[0]) if plain else 0
            return framed[:start], framed[start + len(plain) :]


class _SentencePiece:
    def __init__(self, file: TokenizerFile) -> None:
        import sentencepiece

        with _blaming_the_tokenizer(_unreadable(file)):
            self._library: Any = sentencepiece.SentencePieceProcessor()
            self._library.LoadFromSerializedProto(bytes(file.content))
        self._size = self._library.GetPieceSize()
        self._characters = characters_of_bytes() if file.maps_bytes else {}
        self._bytes = {character: byte for byte, character in self._characters.items()}

    def encode(self, text: str, plain: bool = False) -> list[int]:
        """The library never finds a control token in text, so they are looked for here."""
        if plain:
            return self._encode_plain(text)
        tokens, between = [], list[str]()
        for part in MARKUP.split(text):
            if (token := self.token_named(part)) is not None and self._library.IsControl(token):
                tokens += [*self._encode_plain("".join(between)), token]
                between.clear()
            else:
                between.append(part)
        return tokens + self._encode_plain("".join(between))

    def decode(self, tokens: Sequence[int]) -> str:
        parts, plain = [], list[int]()
        with _blaming_the_tokenizer():
            for token in tokens:
                if token < self._size and self._library.IsControl(token):
                    parts += [self._decode_plain(plain), self._library.IdToPiece(token)]
                    plain.clear()
                elif token < self._size:
                    plain.append(token)
            return "".join(parts) + self._decode_plain(plain)

    def token_named(self, name: str) -> int | None:
        token: int = self._library.PieceToId(name)
        return None if self._library.IsUnknown(token) else token

    def name_of(self, token: int) -> str:
        return str(self._library.IdToPiece(token)) if token < self._size else ""

    def added_tokens(self) -> list[tuple[int, str, bool]]:
        """The library does not say which pieces are user-defined, but their score is 0."""
        with _blaming_the_tokenizer():
            names = self._library.IdToPiece(list(range(self._size)))
        return [
            (token, name, self._library.IsControl(token))
            for token, name in enumerate(names)
            if MARKUP.fullmatch(name) and not self._library.IsByte(token)
            if self._library.IsControl(token) or not self._library.GetScore(token)
        ]

    def frame(self) -> tuple[list[int], list[int]]:
        start, end = self._library.bos_id(), self._library.eos_id()
        return [start] * (start >= 0), [end] * (end >= 0)

    def _encode_plain(self, text: str) -> list[int]:
        if self._characters:
            text = text.encode().decode("latin-1").translate(self._characters)
        with _blaming_the_tokenizer():
            return list(self._library.EncodeAsIds(text))

    def _decode_plain(self, tokens: list[int]) -> str:
        text = str(self._library.DecodeIds(tokens))
        if self._bytes:
            return text.translate(self._bytes).encode("latin-1", "replace").decode("utf-8", "replace")
        return text


def characters_of_bytes() -> dict[int, int]:
    """A byte that prints in Latin-1 stands for itself. The others are numbered from 256 on."""
    blank = (byte for byte in range(256) if byte == ord(" ") or not chr(byte).isprintable())
    return {byte: 256 + position for position, byte in enumerate(blank)}
