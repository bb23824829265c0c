"""Turns tokens into text as they come, and finds stop strings in it."""

from collections.abc import Sequence

from .tokenizers import Tokenizer

_INCOMPLETE = "\ufffd"


class TextStream:
    """A token's text depends on the one before it, and a character can span several, so a window of them is decoded."""

    def __init__(self, tokenizer: Tokenizer, last_of_prompt: int, stops: Sequence[str]) -> None:
        self._tokenizer, self._stops = tokenizer, stops
        self._window: list[int] = []
        self._context = self._given = 0  # tokens at the window's start that are done with, and characters given out
        if _INCOMPLETE not in tokenizer.decode([last_of_prompt]):
            self._start_window([last_of_prompt])
        self.withheld = ""
        """Text that may yet turn out to begin a stop string."""
        self.has_stopped = False

    def add(self, token: int) -> str:
        """The text that is now certain to be part of the answer."""
        text = self.withheld + self._new_text(token)
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.withheld, self.has_stopped = "", True
            return text[: min(found)]
        open_ends = (k for k in range(len(text)) if any(stop.startswith(text[k:]) for stop in self._stops))
        certain = next(open_ends, len(text)) if self._stops else len(text)
        self.withheld = text[certain:]
        return text[:certain]

    def _new_text(self, token: int) -> str:
        self._window.append(token)
        whole = self._tokenizer.decode(self._window)
        text = whole.rstrip(_INCOMPLETE)[self._given :]
        self._given += len(text)
        if text and not whole.endswith(_INCOMPLETE):
            self._start_window(self._window[self._context :])
        return text

    def _start_window(self, tokens: list[int]) -> None:
        self._window, self._context, self._given = tokens, len(tokens), len(self._tokenizer.decode(tokens))
