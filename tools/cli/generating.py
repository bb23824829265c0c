"""What `run` and `chat` share for language models: their options, and an answer written out as it comes."""

import re
import time
import warnings
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from ...kernels import Rounding
from ...kernels.registry_file import FileRegistry
from ..output.plain import printable_lines
from .options import OptionTable, with_options
from .terminal import remark, spinner

if TYPE_CHECKING:
    from ...models.language.answer import Answer
    from ...models.language.model import LanguageModel, Prompt

_OPTIONS: OptionTable = {
    "Generating text": {
        "system": (str | None, "A system message, to go before the conversation.", {"metavar": "TEXT"}),
        "max_tokens": (int | None, "The most tokens of an answer. Default: until the model stops.", {"min": 0}),
        "temperature": (float | None, "Sample at this temperature. Default: take the likeliest token.", {}),
        "top_k": (int | None, "Sample among this many of the likeliest tokens.", {}),
        "top_p": (float | None, "Sample among the likeliest tokens whose probabilities add up to this.", {}),
        "seed": (int | None, "Makes sampling repeatable.", {}),
        "stop": (list[str] | None, "End the answer before this text. Give it again for more.", {"metavar": "TEXT"}),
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
    tokenizer: str | None = None

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "Generation":
        return cls(**{each.name: options.pop(each.name) for each in fields(cls)})

    def first_messages(self) -> list[dict[str, str]]:
        return [] if self.system is None else [{"role": "system", "content": self.system}]

    def load(
        self, path: str, backend: str | None, threads: int, rounding: Rounding, registry: str | None
    ) -> "LanguageModel":
        from ...models.language.model import LanguageModel

        with spinner("loading the model"):
            return LanguageModel(
                path,
                tokenizer=self.tokenizer,
                num_threads=threads,
                backend=backend,
                rounding=rounding,
                registry=None if registry is None else FileRegistry.read(registry),
            )

    def start(self, model: "LanguageModel", prompt: "Prompt", raw: bool = False) -> "Answer":
        return model.generate(
            prompt,
            self.max_tokens,
            raw=raw,
            temperature=self.temperature,
            top_k=self.top_k,
            top_p=self.top_p,
            seed=self.seed,
            stop=self.stop,
        )


with_generation = with_options(_OPTIONS, defaults=Generation)


@dataclass
class Reply:
    """As much of an answer as was read, with its times."""

    text: str | None = None
    tokens: list[int] = field(default_factory=list)
    ending: str = "interrupt"  # or "stop", "max_tokens" or "context"
    prompt_tokens: int = 0
    first_token_ms: float | None = None
    tokens_per_second: float | None = None  # after the first


def reply_to(
    model: "LanguageModel", prompt: "Prompt", generation: Generation, raw: bool = False, is_shown: bool = True
) -> Reply:
    """Ctrl-C ends it, and keeps what there is. Without a tokenizer, ids are shown."""
    from ...models.language.answer import full_cache_note

    reply, times, started = Reply(), [], time.perf_counter()
    note = full_cache_note(model.context_length)
    try:
        answer = generation.start(model, prompt, raw)
        reply.prompt_tokens = answer.prompt_tokens
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", re.escape(note))  # it is shown below, after the answer's last line
            for text, token in answer:
                times.append(time.perf_counter())
                reply.tokens.append(token)
                if text is not None:
                    reply.text = (reply.text or "") + text
                if is_shown:
                    separator = " " if len(times) > 1 else ""
                    print(f"{separator}{token}" if text is None else printable_lines(text), end="", flush=True)
        reply.ending = answer.ending or reply.ending
    except KeyboardInterrupt:
        pass
    finally:
        if is_shown and times:
            print(flush=True)
    if times:
        reply.first_token_ms = (times[0] - started) * 1000
    if len(times) > 1:
        reply.tokens_per_second = (len(times) - 1) / (times[-1] - times[0])
    if is_shown and reply.ending == "context":
        remark("note", note)
    return reply
