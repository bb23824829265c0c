"""The loop that makes an answer, a token at a time, and decides where it ends."""

import warnings
from collections.abc import Callable, Iterator, Set
from typing import Literal, NamedTuple

from .streaming import TextStream

Ending = Literal["stop", "max_tokens", "context"]


class Piece(NamedTuple):
    """One generated token. `text` is empty while a character is incomplete, and None without a tokenizer."""

    text: str | None
    token: int


class Answer(Iterator[Piece]):
    """The pieces of one answer. The model runs as they are asked for."""

    def __init__(
        self,
        prompt: list[int],
        next_token: Callable[[list[int]], int],
        *,
        stream: TextStream | None,
        stop_sequences: Set[tuple[int, ...]],
        max_tokens: int | None,
        context_length: int,
    ) -> None:
        self.prompt_tokens = len(prompt)
        """How many tokens the prompt has, with its template."""
        self.ending: Ending | None = None
        """Why the answer ended, once all of it has been read."""
        self._tokens, self._next_token, self._stream = list(prompt), next_token, stream
        self._stop_sequences, self._stop_lengths = stop_sequences, set(map(len, stop_sequences))
        self._max_tokens, self._context_length = max_tokens, context_length
        self._pieces = self._all_pieces()

    def __next__(self) -> Piece:
        return next(self._pieces)

    def _all_pieces(self) -> Iterator[Piece]:
        stream = self._stream
        held_back: Piece | None = None  # if the answer ends on it, it also gets the text that the stream withholds
        while (ending := self._ending_so_far()) is None:
            self._tokens.append(token := self._next_token(self._tokens))
            if any(tuple(self._tokens[-length:]) in self._stop_sequences for length in self._stop_lengths):
                ending = "stop"
                break
            if held_back:
                yield held_back
            piece = Piece(stream.add(token) if stream else None, token)
            held_back = piece if stream and stream.withheld else None
            if not held_back:
                yield piece
        if held_back and stream:
            yield held_back._replace(text=f"{held_back.text}{stream.withheld}")
        self.ending = ending
        if ending == "context":
            warnings.warn(full_cache_note(self._context_length), RuntimeWarning, stacklevel=3)

    def _ending_so_far(self) -> Ending | None:
        if self._stream and self._stream.has_stopped:
            return "stop"
        if len(self._tokens) - self.prompt_tokens == self._max_tokens:
            return "max_tokens"
        # The last token is never run, so it needs no place in the cache.
        return "context" if len(self._tokens) > self._context_length else None


def full_cache_note(context_length: int) -> str:
    return f"the answer was cut short: with its prompt, it filled the model's cache of {context_length} tokens"
