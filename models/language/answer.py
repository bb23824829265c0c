"""The loop that makes an answer, a token at a time, and decides where it ends."""

import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np

from ...schema import Array
from ...system.records import record
from .decoder import TokenSequence
from .messages import Json
from .sampling import Sampler, largest, log_probabilities
from .streaming import Detokenizer, Output, Splitter
from .text import Text
from .tokenizers import bytes_of_tokens

if TYPE_CHECKING:
    from .json_schema import JsonConstraint

Ending = Literal["stop", "max_tokens", "context"]
CUT_SHORT = "the answer was cut short"


class ScoredToken(NamedTuple):
    """A token that the model could choose at some place in an answer."""

    token: int
    logprob: float
    bytes: bytes | None  # its text as UTF-8, which may be a part of a character; None without a tokenizer

    @property
    def text(self) -> str | None:
        return None if self.bytes is None else self.bytes.decode(errors="replace")


class _TextAndToken(NamedTuple):
    text: str | None
    token: int


class Piece(_TextAndToken):
    """One generated token. It unpacks as `text, token`.

    `text` is what the token adds to the answer. It is None without a tokenizer.
    """

    thought: str = ""
    """What the token adds to the model's reasoning."""
    tool_calls: Sequence[Json] = ()
    """The calls that the token completes."""
    scored: ScoredToken | None = None
    """With `logprobs`, this token in the same form as its alternatives."""
    alternatives: Sequence[ScoredToken] = ()
    """With `logprobs=K`, the K likeliest tokens at this place, likeliest first."""

    @property
    def logprob(self) -> float | None:
        """With `logprobs`, the natural logarithm of the probability that the model gave the token."""
        return self.scored.logprob if self.scored else None


class Answer(Iterator[Piece]):
    """The pieces of one answer. The model runs as they are asked for."""

    def __init__(self, generation: "Generation") -> None:
        self.prompt_tokens = len(generation.prompt)
        """How many tokens the prompt has, with its template."""
        self.ending: Ending | None = None
        """Why the answer ended, once all of it has been read."""
        # The generator does not refer back to this object, so dropping an answer frees its cache at once.
        self._pieces = generation.pieces()
        self._is_json = generation.constraint is not None
        self._context_length = generation.context_length
        self._texts: list[str] = []
        self._calls: list[Json] = []

    def __next__(self) -> Piece:
        try:
            piece = next(self._pieces)
        except StopIteration as finished:
            self.ending = self.ending or finished.value
            if finished.value == "context":
                warnings.warn(full_cache_note(self._context_length), RuntimeWarning, stacklevel=2)
            elif finished.value == "max_tokens" and self._is_json:
                warnings.warn(f"{CUT_SHORT} by max_tokens, so its JSON is incomplete", RuntimeWarning, stacklevel=2)
            raise StopIteration from None
        self._texts.append(piece.text or "")
        self._calls += piece.tool_calls
        return piece

    @property
    def message(self) -> Json:
        """What has been read so far, as a message for the next turn. It leaves out the thoughts."""
        calls = {"tool_calls": list(self._calls)} if self._calls else {}
        return {"role": "assistant", "content": "".join(self._texts), **calls}

    def close(self) -> None:
        """Ends the answer, and frees its cache for another."""
        self._pieces.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@record
class Generation:
    """Everything that one answer is made from."""

    prompt: list[int]
    open_sequence: Callable[[], TokenSequence]
    text: Text
    sampler: Sampler
    splitter: Splitter
    constraint: "JsonConstraint | None"
    suppressed: list[int]
    logprobs: int | None
    max_tokens: int | None
    context_length: int

    def pieces(self) -> Generator[Piece, None, Ending]:
        tokens, splitter, tokenizer = list(self.prompt), self.splitter, self.text.tokenizer
        detokenizer = Detokenizer(tokenizer, tokens[-1]) if tokenizer else None
        # A piece waits while the splitter holds text back. If the answer ends there, that text is added to it.
        waiting: tuple[int, Output, Json] | None = None
        with self.open_sequence() as sequence:
            while (ending := self._ending(tokens)) is None:
                logits = sequence.next_logits(tokens)
                token = self._choose(logits, tokens)
                tokens = [*tokens, token]
                if self.text.ends_with_stop(tokens):
                    ending = "stop"
                    break
                if self._ending(tokens) is None:  # so that another answer's step can compute our next logits too
                    sequence.expect(tokens)
                scores = self._scores(logits, token)
                if waiting:
                    yield self._piece(*waiting)
                waiting = token, splitter.add(detokenizer.add(token)) if detokenizer else Output(), scores
                if not splitter.is_holding:
                    yield self._piece(*waiting)
                    waiting = None
        if waiting:
            splitter.finish(waiting[1])
            yield self._piece(*waiting)
        return ending

    def _ending(self, tokens: list[int]) -> Ending | None:
        if self.splitter.has_stopped or (self.constraint and self.constraint.is_complete):
            return "stop"
        if len(tokens) - len(self.prompt) == self.max_tokens:
            return "max_tokens"
        # The last token is never run, so it needs no place in the cache.
        return "context" if len(tokens) > self.context_length else None

    def _choose(self, logits: Array, tokens: list[int]) -> int:
        logits = self.sampler.penalized(logits, tokens[len(self.prompt) :])
        if self.suppressed:
            logits = logits.copy()
            logits[self.suppressed] = -np.inf
        if self.constraint is None:
            return self.sampler.pick(logits)
        if self.splitter.open_channel:
            return self.sampler.pick(self.constraint.without_stops(logits))
        end = min(self.context_length + 1, len(self.prompt) + (self.max_tokens or self.context_length))
        token = self.sampler.pick(self.constraint.restrict(logits, room=end - len(tokens)))
        self.constraint.accept(token)
        return token

    def _scores(self, logits: Array, token: int) -> Json:
        if self.logprobs is None:
            return {}
        scores = log_probabilities(logits)
        tokens = [token, *(largest(scores, self.logprobs).tolist() if self.logprobs else ())]
        texts = bytes_of_tokens(self.text.tokenizer, tokens) if self.text.tokenizer else [None] * len(tokens)
        scored, *alternatives = map(ScoredToken, tokens, scores[tokens].tolist(), texts)
        return {"scored": scored, "alternatives": alternatives}

    def _piece(self, token: int, output: Output, scores: Json) -> Piece:
        piece = Piece(output.text if self.text.tokenizer else None, token)
        vars(piece).update(scores, thought=output.thought, tool_calls=output.tool_calls)
        return piece


def full_cache_note(context_length: int) -> str:
    return f"{CUT_SHORT}: with its prompt, it filled the model's cache of {context_length} tokens"
