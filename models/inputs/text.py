"""From a sentence to token numbers, by the tokenizer in a model's metadata or by a vocabulary file."""

import re
import string
import unicodedata
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ...schema import Array
from ...schema.metadata.standard import packed_file
from ...system.caching import cached_property
from ..files import File, import_extra, naming
from ..session import Port, Session
from ..settings import Fact, MissingOptionError

_USUAL_DELIMITER = re.compile(r"[^\w']+")
# This allows one character or class, perhaps repeated. A richer pattern could take exponential time in `re`.
_SIMPLE_PATTERN = re.compile(r"(\[(\\.|[^]\\])+\]|\\.|[^\\()|*+?{}])\+?")
_NUMBERED_WORD = re.compile(r"([^ \t]+)[ \t]+(\d{1,9})")
# This is compiled only when it is used, since that takes milliseconds.
_IDEOGRAPH = "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002ceaf\U0002f800-\U0002fa1f]"
_LONGEST_WORD = 100
_ROW_OF_NUMBERS = re.compile(r"[-+]?\d[-+.,;eE\d\s]*")
_ROLES = {"mask": re.compile("mask", re.IGNORECASE), "segments": re.compile("segment|type", re.IGNORECASE)}


class Tokenizer:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.ports = [port for port in session.inputs if port.tensor.dtype.kind in "if" and len(port.shape) in (1, 2)]
        stated = (session.metadata.tokenizer, *(port.metadata.tokenizer for port in session.inputs))
        self._stated = next(filter(None, stated), None)

    @property
    def vocabulary(self) -> Fact[str] | None:
        """The name of the vocabulary, or None if the model cannot take text."""
        if (given := self._session.settings.vocabulary) is not None:
            return Fact("given" if isinstance(given, bytes) else str(given), "flag", "--vocabulary")
        return Fact(self._stated.file, "metadata", "packed in the model") if self._stated else None

    def text_in(self, file: File) -> str | None:
        """The text of a .txt file, unless it is a table of token numbers or the model takes no text."""
        if file.suffix != ".txt" or not self.vocabulary:
            return None
        text = file.text()
        return None if _ROW_OF_NUMBERS.fullmatch(text.strip().rpartition("\n")[2]) else text

    def encode(self, text: str) -> dict[Port, Array]:
        """The token numbers and, for a model of BERT's kind, its mask and its segments."""
        roles = {_role(port): port for port in self.ports}
        if "ids" not in roles or len(roles) < len(self.ports):
            raise ValueError("text needs a model with one input of token numbers, and perhaps a mask and segments")
        start, body, end, padding = self._encoder(unicodedata.normalize("NFC", text))
        if not body:
            raise ValueError("the text holds no words")
        length = roles["ids"].signature[-1]
        room = len(body) if length < 0 else max(0, length - len(start) - len(end))
        if len(body) > room:
            if not self._session.settings.truncate:
                raise MissingOptionError(
                    f"the text has {len(body)} tokens, and the model takes {room}. To cut it short, add --truncate."
                )
            self._session.notes.assume(f"only the first {room} tokens of a longer text are used (--truncate)")
        ids = [*start, *body[:room], *end]
        spare = max(0, length - len(ids))
        rows = {"ids": ids + [padding] * spare, "mask": [1] * len(ids) + [0] * spare}
        rows["segments"] = [0] * len(rows["ids"])
        return {port: np.array(rows[role], np.int64) for role, port in roles.items()}

    @cached_property
    def _file(self) -> File:
        given = self._session.settings.vocabulary
        if given is not None:
            return File("the vocabulary", given) if isinstance(given, bytes) else File.read(given)
        assert self._stated
        return File(self._stated.file, packed_file(self._session.model, self._stated.file))

    @cached_property
    def _encoder(self) -> Callable[[str], tuple[list[int], list[int], list[int], int]]:
        """A function that gives the opening tokens, the tokens of a text, the closing ones, and the one that pads."""
        file, stated, notes = self._file, self._stated, self._session.notes
        with naming(file.name):
            if stated and stated.kind == "SentencePiece":
                notes.assume(f"text is put in lower case, and split into the pieces of {file.name}")
                return _sentence_pieces(file)
            numbers = _read_vocabulary(file)
            is_uncased = not any(word != word.lower() for word in numbers if word[0] not in "<[")
            notes.assume(f"text is {'put in lower case and ' * is_uncased}looked up in {file.name}")
            is_bert = stated.kind == "Bert" if stated else "[CLS]" in numbers
            needed = ("[CLS]", "[SEP]", "[UNK]") if is_bert else ("<PAD>", "<UNKNOWN>")
            if missing := [token for token in needed if token not in numbers]:
                raise ValueError(f"it is not a vocabulary that featherlite knows, as it has no {missing[0]}")
            delimiter = _delimiter(stated.delimiter) if stated and not is_bert else _USUAL_DELIMITER

        def encode(text: str) -> tuple[list[int], list[int], list[int], int]:
            if is_bert:
                pieces = [piece for word in _bert_words(text, is_uncased) for piece in _word_pieces(word, numbers)]
                return [numbers["[CLS]"]], pieces, [numbers["[SEP]"]], numbers.get("[PAD]", 0)
            words = list(filter(None, delimiter.split(text.lower() if is_uncased else text)))
            if words and not any(word in numbers for word in words):
                self._session.notes.warn("a text has no word that is in the vocabulary, so its answer means nothing")
            start = [numbers["<START>"]] if "<START>" in numbers else []
            return start, [numbers.get(word, numbers["<UNKNOWN>"]) for word in words], [], numbers["<PAD>"]

        return encode


def _role(port: Port) -> str:
    return next((role for role, name in _ROLES.items() if name.search(port.metadata.name or port.name)), "ids")


def _read_vocabulary(file: File) -> dict[str, int]:
    """A word on each line, which is numbered by its place unless a number follows it."""
    lines = [line.strip(" \t") for line in re.split(r"\r\n?|\n", file.text())]
    matches = [_NUMBERED_WORD.fullmatch(line) for line in lines]
    if not any(matches):
        return {word: number for number, word in enumerate(lines) if word}
    for number, (line, match) in enumerate(zip(lines, matches, strict=True), 1):
        if line and not match:
            raise ValueError(f"line {number} is not a word and its number, as other lines are")
    return {match[1]: int(match[2]) for match in matches if match}


def _delimiter(pattern: str) -> re.Pattern[str]:
    with suppress(re.error):
        if len(pattern) < _LONGEST_WORD and _SIMPLE_PATTERN.fullmatch(pattern):
            return re.compile(pattern, re.ASCII)  # as in RE2, which the metadata is written for
    raise ValueError(f"words are split at {pattern[:40]!r}, and only one class of characters is supported")


def _bert_words(text: str, is_uncased: bool) -> list[str]:
    """Each mark of punctuation and each Chinese character is a word of its own."""
    spaced = []
    for character in unicodedata.normalize("NFD", text.lower()) if is_uncased else text:
        category = unicodedata.category(character)
        if category[0] == "P" or character in string.punctuation or re.match(_IDEOGRAPH, character):
            spaced.append(f" {character} ")
        elif character.isspace() or not (category[0] == "C" or (is_uncased and category == "Mn")):
            spaced.append(character)
    return "".join(spaced).split()


def _word_pieces(word: str, numbers: dict[str, int]) -> list[int]:
    """Takes the longest known piece from the start of the word, until nothing is left."""
    pieces: list[int] = []
    while word:
        starts = ("##" * bool(pieces) + word[:end] for end in range(len(word), 0, -1))
        piece = next((start for start in starts if start in numbers), None) if len(word) <= _LONGEST_WORD else None
        if piece is None:
            return [numbers["[UNK]"]]
        word = word[len(piece) - 2 * bool(pieces) :]
        pieces.append(numbers[piece])
    return pieces


def _sentence_pieces(file: File) -> Callable[[str], tuple[list[int], list[int], list[int], int]]:
    sentencepiece = import_extra("sentencepiece", "text", "this model's tokenizer")
    try:
        pieces = sentencepiece.SentencePieceProcessor(model_proto=file.content)
    except RuntimeError as error:
        raise ValueError("it is not a SentencePiece model") from error
    start, end = ([pieces.piece_to_id(token)] for token in ("[CLS]", "[SEP]"))
    return lambda text: (start, pieces.encode(text.lower()), end, 0)
