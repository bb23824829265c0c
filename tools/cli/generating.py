"""What `run` and `chat` share for language models: their options, and an answer written out as it comes."""

import sys
import time
import warnings
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, TextIO

from ...kernels import Rounding
from ...kernels.registry_file import FileRegistry
from ...models.files import File, naming
from ...system.caching import cached_property
from ..output.plain import printable, printable_lines, to_json
from .options import OptionTable, with_options
from .terminal import remark, spinner

if TYPE_CHECKING:
    from ...models.language.answer import Answer, Piece
    from ...models.language.model import LanguageModel, Prompt

CONTEXT_LENGTH_HELP = "The most tokens of a prompt and its answer together. Default: what the model states."
_OPTIONS: OptionTable = {
    "Generating text": {
        "system": (str | None, "A system message, to go before the conversation.", {"metavar": "TEXT"}),
        "max_tokens": (int | None, "The most tokens of an answer. Default: until the model stops.", {"min": 0}),
        "temperature": (float | None, "Sample at this temperature. Default: take the likeliest token.", {}),
        "top_k": (int | None, "Sample among this many of the likeliest tokens.", {}),
        "top_p": (float | None, "Sample among the likeliest tokens whose probabilities add up to this.", {}),
        "seed": (int | None, "Makes sampling repeatable.", {}),
        "stop": (list[str] | None, "End the answer before this text. Give it again for more.", {"metavar": "TEXT"}),
        "repetition_penalty": (float | None, "Above 1, it makes the answer less likely to repeat a token.", {}),
        "thinking": (bool, "Ask the model to reason before it answers. Thoughts go to standard error.", {}),
        "no_thinking": (bool, "Ask the model to answer at once.", {}),
        "schema": (str | None, "A JSON Schema that the answer must fit.", {"metavar": "FILE"}),
        "tools": (str | None, "A JSON list of functions. Calls are printed, and never run.", {"metavar": "FILE"}),
        "no_draft": (bool, "Turn drafting off. The answer stays the same.", {}),
        "context_length": (int | None, CONTEXT_LENGTH_HELP, {"min": 1}),
        "tokenizer": (
            str | None,
            "For a bare .tflite: tokenizer.json, a SentencePiece model, or a Hugging Face model's folder.",
            {"metavar": "PATH"},
        ),
    }
}


@dataclass(frozen=True)
class Generation:
    system: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: list[str] | None = None
    repetition_penalty: float | None = None
    thinking: bool = False
    no_thinking: bool = False
    schema: str | None = None
    tools: str | None = None
    no_draft: bool = False
    context_length: int | None = None
    tokenizer: str | None = None

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "Generation":
        return cls(**{each.name: options.pop(each.name) for each in fields(cls)})

    def first_messages(self) -> list[dict[str, Any]]:
        return [] if self.system is None else [{"role": "system", "content": self.system}]

    def load(self, path: str, **engine: Any) -> "LanguageModel":
        from ...models.language.model import LanguageModel

        with spinner("loading the model"):
            return LanguageModel(
                path, tokenizer=self.tokenizer, context_length=self.context_length, **engine_arguments(**engine)
            )

    @cached_property
    def for_template(self) -> dict[str, Any]:
        """The arguments that `tokenize` and `generate` share."""
        if self.thinking and self.no_thinking:
            raise ValueError("give --thinking or --no-thinking, not both")
        thinking = self.thinking if self.thinking or self.no_thinking else None
        return {"thinking": thinking, "tools": _read_json(self.tools)}

    @cached_property
    def _schema(self) -> Any:
        return _read_json(self.schema)

    def start(
        self, model: "LanguageModel", prompt: "Prompt", raw: bool = False, logprobs: int | None = None
    ) -> "Answer":
        return model.generate(
            prompt,
            self.max_tokens,
            raw=raw,
            temperature=self.temperature,
            top_k=self.top_k,
            top_p=self.top_p,
            seed=self.seed,
            stop=self.stop,
            repetition_penalty=self.repetition_penalty,
            schema=self._schema,
            logprobs=logprobs,
            draft=not self.no_draft,
            **self.for_template,
        )


with_generation = with_options(_OPTIONS, defaults=Generation)


def engine_arguments(backend: str | None, threads: int, rounding: Rounding, registry: str | None) -> dict[str, Any]:
    """The arguments of `LanguageModel` and `Embedder` for these options."""
    kernels = None if registry is None else FileRegistry.read(registry)
    return {"backend": backend, "num_threads": threads, "rounding": rounding, "registry": kernels}


def _read_json(path: str | None) -> Any:
    if path is None:
        return None
    file = File.read(path)
    with naming(path):
        return file.json()


@dataclass
class Reply:
    """As much of an answer as was read, with its times."""

    text: str | None = None
    thought: str = ""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    logprobs: list[dict[str, Any]] = field(default_factory=list)  # for each token, if they were asked for
    ending: str = "interrupt"  # or "stop", "max_tokens" or "context"
    prompt_tokens: int = 0
    first_token_ms: float | None = None
    tokens_per_second: float | None = None  # after the first

    def add(self, piece: "Piece") -> None:
        self.tokens.append(piece.token)
        self.thought += piece.thought
        self.tool_calls += piece.tool_calls
        if piece.text is not None:
            self.text = (self.text or "") + piece.text
        if piece.scored:
            chosen, *others = (
                {"token": each.token, "text": each.text, "logprob": each.logprob}
                for each in (piece.scored, *piece.alternatives)
            )
            self.logprobs.append({**chosen, "alternatives": others})


def reply_to(
    model: "LanguageModel",
    prompt: "Prompt",
    generation: Generation,
    raw: bool = False,
    logprobs: int | None = None,
    is_shown: bool = True,
) -> Reply:
    """Ctrl-C ends the answer, and what was made until then is returned."""
    from ...models.language.answer import CUT_SHORT

    reply, times, started, printer = Reply(), [], time.perf_counter(), _Printer()
    with warnings.catch_warnings(record=True) as caught:  # they are shown after the answer's last line
        warnings.filterwarnings("always", CUT_SHORT)
        try:
            with generation.start(model, prompt, raw, logprobs) as answer:
                reply.prompt_tokens = answer.prompt_tokens
                for piece in answer:
                    times.append(time.perf_counter())
                    reply.add(piece)
                    if is_shown:
                        printer.show(piece)
            reply.ending = answer.ending or reply.ending
        except KeyboardInterrupt:
            pass
        finally:
            printer.end_line()
    if times:
        reply.first_token_ms = (times[0] - started) * 1000
    if len(times) > 1:
        reply.tokens_per_second = (len(times) - 1) / (times[-1] - times[0])
    for warning in caught:
        if is_shown or not str(warning.message).startswith(CUT_SHORT):
            remark("note", str(warning.message))
    return reply


class _Printer:
    """The answer goes to standard output, with a line of JSON for each tool call. Thoughts go to standard error."""

    def __init__(self) -> None:
        self._open: TextIO | None = None  # the stream whose last line is unfinished

    def show(self, piece: "Piece") -> None:
        self._write(piece.thought, sys.stderr)
        self._write(f"{' ' * bool(self._open)}{piece.token}" if piece.text is None else piece.text, sys.stdout)
        for call in piece.tool_calls:
            self.end_line()
            print(printable(to_json(call["function"])), flush=True)

    def end_line(self) -> None:
        if self._open:
            print(file=self._open, flush=True)
        self._open = None

    def _write(self, text: str, stream: TextIO) -> None:
        if text:
            if stream is not self._open:
                self.end_line()
            print(printable_lines(text), end="", file=stream, flush=True)
            self._open = stream
