"""Turns tokens into text as they come, and sorts that text into the answer, thoughts and tool calls."""

from collections.abc import Sequence

from .messages import Json
from .text import Text
from .tokenizers import INCOMPLETE, Tokenizer
from .tool_calls import parse_call


class Detokenizer:
    """A token's text depends on the one before it, and a character can span several, so it decodes a few at a time."""

    def __init__(self, tokenizer: Tokenizer, last_of_prompt: int) -> None:
        self._tokenizer = tokenizer
        self._window: list[int] = []
        self._context = 0  # how many tokens at the window's start were finished before
        self._given = 0  # how many characters of the window's text have been returned
        if INCOMPLETE not in tokenizer.decode([last_of_prompt]):
            self._start_window([last_of_prompt])

    def add(self, token: int) -> str:
        """The characters that this token completes."""
        self._window.append(token)
        whole = self._tokenizer.decode(self._window)
        text = whole.rstrip(INCOMPLETE)[self._given :]
        self._given += len(text)
        if text and not whole.endswith(INCOMPLETE):
            self._start_window(self._window[self._context :])
        return text

    def _start_window(self, tokens: list[int]) -> None:
        self._window, self._context, self._given = tokens, len(tokens), len(self._tokenizer.decode(tokens))


class Output:
    """What some of the model's text turned out to be."""

    def __init__(self) -> None:
        self.text = self.thought = ""
        self.tool_calls: list[Json] = []


class Splitter:
    """Finds markers in text that arrives in pieces. Text that may be the start of a marker is held back."""

    def __init__(self, text: Text, prompt: list[int], stops: Sequence[str], tools: list[Json], is_json: bool) -> None:
        """The caller's `stops` count only in the answer's own text. With `is_json`, nothing in that is a marker."""
        self._stops, self._is_json = stops, is_json
        self._model_stops = [] if is_json else text.stop_strings  # a thought must not end an answer before its JSON
        self._syntax, self._tools = text.call_syntax if tools else None, tools
        self._channels, self.open_channel = text.channels, text.open_channel(prompt)
        self.has_stopped = False
        self._held = ""
        self._call: str | None = None  # the text so far of an unfinished tool call, after its start marker

    @property
    def is_holding(self) -> bool:
        return bool(self._held) or self._call is not None

    def add(self, text: str) -> Output:
        output, text = Output(), self._held + text
        while found := [(at, -len(marker), marker) for marker in self._markers() if (at := text.find(marker)) >= 0]:
            at, _, marker = min(found)
            self._write(text[:at], output)
            text = text[at + len(marker) :]
            self._pass(marker, output)
            if self.has_stopped or (self._is_json and not self.open_channel):
                text = ""  # the schema's text begins with the next token
        markers = self._markers()
        first = max(len(text) - max(map(len, markers), default=0), 0)
        open_ends = (k for k in range(first, len(text)) if any(marker.startswith(text[k:]) for marker in markers))
        certain = next(open_ends, len(text))
        self._write(text[:certain], output)
        self._held = text[certain:]
        return output

    def finish(self, output: Output) -> None:
        """Adds what was held back. A tool call that was left unfinished is given as text."""
        self._write(self._held, output)
        if self._syntax and self._call is not None:
            output.text += self._syntax.start + self._call
        self._held, self._call = "", None

    def _markers(self) -> list[str]:
        if self.open_channel:
            return list(filter(None, [self.open_channel.end, *self._model_stops]))
        if self._syntax and self._call is not None:
            return [self._syntax.end, *self._model_stops]
        if self._is_json:
            return []
        for_calls = filter(None, [self._syntax.start, self._syntax.response_start]) if self._syntax else ()
        return [*(channel.start for channel in self._channels), *for_calls, *self._stops, *self._model_stops]

    def _write(self, text: str, output: Output) -> None:
        if self.open_channel:
            output.thought += text
        elif self._call is not None:
            self._call += text
        else:
            output.text += text

    def _pass(self, marker: str, output: Output) -> None:
        starts = {channel.start: channel for channel in self._channels}
        if self.open_channel and marker == self.open_channel.end:
            self.open_channel = None
        elif self._syntax and self._call is not None and marker == self._syntax.end:
            if call := parse_call(self._call, self._syntax, self._tools):
                output.tool_calls.append(call)
            else:
                output.text += self._syntax.start + self._call + marker
            self._call = None
        elif marker in self._stops or marker in self._model_stops:
            self.has_stopped = True
        elif marker in starts:
            self.open_channel = starts[marker]
        elif self._syntax and marker == self._syntax.start:
            self._call = ""
        else:
            self.has_stopped = True  # the model is waiting for the results of its calls
