"""`featherlite run` on a language model."""

import os
import re
import sys
import time
from collections.abc import Sequence
from typing import Any

from ...kernels import Rounding
from ...models.files import File, naming
from ...models.settings import Settings
from ...schema.bundles.language import EncoderBundleError
from .generating import Generation, engine_arguments, reply_to
from .terminal import counted, milliseconds, remark, say, show_json, table


def answer_prompt(
    path: str,
    words: Sequence[str],
    token_ids: list[int] | None,
    generation: Generation,
    *,
    raw: bool,
    logprobs: int | None,
    bench: bool,
    as_json: bool,
    backend: str | None,
    threads: int,
    rounding: Rounding,
    registry: str | None,
    **others: Any,
) -> None:
    for name, value in others.items():
        if value != getattr(Settings, name, None):
            raise ValueError(f"--{name.replace('_', '-')} does not apply when a language model answers a prompt")
    if logprobs is not None and not as_json:
        raise ValueError("--logprobs are printed only as JSON. Add --json.")
    prompt = _prompt(words, token_ids, generation, raw)
    engine: dict[str, Any] = {"backend": backend, "threads": threads, "rounding": rounding, "registry": registry}
    started = time.perf_counter()
    try:
        model = generation.load(path, **engine)
    except EncoderBundleError:
        if not isinstance(prompt, str) or raw or bench or generation != Generation(tokenizer=generation.tokenizer):
            raise
        _show_embedding(path, prompt, generation.tokenizer, as_json, engine)
        return
    load_ms = (time.perf_counter() - started) * 1000
    reply = reply_to(model, prompt, generation, raw, logprobs, is_shown=not as_json)
    if as_json:
        show_json({**vars(reply), "load_ms": load_ms})
    elif bench:
        rows = [("load", milliseconds(load_ms))]
        if reply.first_token_ms:
            rows.append(
                ("first token", f"{milliseconds(reply.first_token_ms)} ({counted(reply.prompt_tokens, 'token')})")
            )
        if reply.tokens_per_second:
            rows.append(("decode", f"{reply.tokens_per_second:.1f} tokens/s, on {counted(threads, 'thread')}"))
        say()
        table(rows, "<<")
    if reply.ending == "interrupt":
        raise KeyboardInterrupt


def _show_embedding(path: str, text: str, tokenizer: str | None, as_json: bool, engine: dict[str, Any]) -> None:
    from ...models.language.embedding import Embedder

    vector = Embedder(path, tokenizer=tokenizer, **engine_arguments(**engine)).embed(text)
    if as_json:
        show_json({"embedding": vector.tolist()})
    else:
        say(" ".join(map(str, vector)))


def _prompt(
    words: Sequence[str], token_ids: list[int] | None, generation: Generation, raw: bool
) -> str | list[int] | list[dict[str, str]]:
    if generation.system is not None and (raw or token_ids):
        raise ValueError("--system needs the template, which --raw and --tokens skip")
    if token_ids:
        if words:
            raise ValueError("give a prompt or --tokens, not both")
        return token_ids
    text = _prompt_text(words)
    if not text:
        raise ValueError('a language model needs a prompt, such as "Why is the sky blue?"; or use `featherlite chat`')
    return text if generation.system is None else [*generation.first_messages(), {"role": "user", "content": text}]


def _prompt_text(words: Sequence[str]) -> str:
    """A last word of `-` stands for standard input. Elsewhere it is more likely a dash, in a prompt without quotes."""
    for word in words:
        if os.path.splitext(word)[1] and os.path.isfile(word):
            remark(
                "warning", f"the model is given the name {word!r}, not the file. To add a text file, end with - < FILE"
            )
    if not words:
        return "" if sys.stdin.isatty() else _standard_input()
    if words[-1] == "-":
        return "\n\n".join(filter(None, [" ".join(words[:-1]), _standard_input()]))
    return " ".join(words)


def _standard_input() -> str:
    """With line feeds for line ends, and without the last, which editors and `echo` add."""
    with naming("standard input"):
        return re.sub(r"\r\n?", "\n", File("", sys.stdin.buffer.read()).text()).rstrip("\n")
