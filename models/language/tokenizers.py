"""Text to token ids and back, through the `tokenizers` or the `sentencepiece` library."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from ...schema.bundles.language import TokenizerFile

TEXT_EXTRA = "the `text` extra: pip install tokenizers sentencepiece jinja2"
_MARKUP = re.compile(r"(<[^<>\s]{1,64}>|\[[^\[\]\s]{1,64}\])")  # what SentencePiece's control tokens look like


class Tokenizer(Protocol):
    """Special tokens, such as `<|im_end|>`, go by their names in both directions."""

    def encode(self, text: str) -> list[int]:
        """Adds no start token."""

    def decode(self, tokens: Sequence[int]) -> str:
        """A token that it does not know has no text. Bytes that are not UTF-8 become U+FFFD."""

    def token_named(self, name: str) -> int | None: ...

    def start_tokens(self) -> list[int]:
        """What the tokenizer itself would put before a text."""


def load_tokenizer(file: TokenizerFile) -> Tokenizer:
    """Raises ImportError if its library is not installed."""
    return _TokenizerJson(file) if file.format == "tokenizer.json" else _SentencePiece(file)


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
        self._library = loaded

    def encode(self, text: str) -> list[int]:
        with _blaming_the_tokenizer():
            return list(self._library.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        with _blaming_the_tokenizer():
            return str(self._library.decode(tokens, skip_special_tokens=False))

    def token_named(self, name: str) -> int | None:
        token: int | None = self._library.token_to_id(name)
        return token

    def start_tokens(self) -> list[int]:
        with _blaming_the_tokenizer():
            plain, framed = self.encode("a"), list(self._library.encode("a").ids)
            return framed[: framed.index(plain[0])] if plain else []


class _SentencePiece:
    def __init__(self, file: TokenizerFile) -> None:
        import sentencepiece

        with _blaming_the_tokenizer(_unreadable(file)):
            self._library: Any = sentencepiece.SentencePieceProcessor()
            self._library.LoadFromSerializedProto(bytes(file.content))
        self._size = self._library.GetPieceSize()
        self._characters = characters_of_bytes() if file.maps_bytes else {}
        self._bytes = {character: byte for byte, character in self._characters.items()}

    def encode(self, text: str) -> list[int]:
        """The library never finds a control token in text, and templates hold them."""
        tokens, plain = [], list[str]()
        for part in _MARKUP.split(text):
            if (token := self.token_named(part)) is not None and self._library.IsControl(token):
                tokens += [*self._encode_plain("".join(plain)), token]
                plain.clear()
            else:
                plain.append(part)
        return tokens + self._encode_plain("".join(plain))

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

    def start_tokens(self) -> list[int]:
        return [token for token in [self._library.bos_id()] if token >= 0]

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
