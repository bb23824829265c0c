"""Times a language model's prefill and decode. `bench` and the report page both reach its decoder from here."""

import sys
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING

from ...delegates.timing import seconds_for
from ...models.language.cache import cheapest_lengths
from ...models.language.decoder import Decoder
from ...models.language.steps import Step
from ...models.settings import FilePath, Settings
from .node_times import NodeTime, time_nodes
from .timing import Latency, Progress, measure

if TYPE_CHECKING:
    from ...models.language.model import LanguageModel

_USUAL_PROMPT = 128
_PREFILL_RUNS = 3


@dataclass(frozen=True)
class LanguageBench:
    prompt_tokens: int
    prefill_ms: float  # from the prompt's ids to the first logits, with nothing in the cache
    prefill_tokens_per_second: float
    decode_tokens_per_second: float  # at the median
    prefill_signature: str | None  # the longest that the prompt used
    prefill_nodes: list[NodeTime]  # of one run of that signature, with those of the graphs that it calls
    cache_bytes: int  # when it is full
    peak_memory_bytes: int | None  # of the whole process, where the system tells


def load_decoder(source: FilePath | bytes, settings: Settings) -> Decoder:
    return _load(source, settings)._decoder


def step_for_prompt(
    source: FilePath | bytes, settings: Settings, prompt: str | list[int] | None, signature: str
) -> tuple[Step, int]:
    """The step that has this signature, ready to run on the end of the prompt, and the prompt's length in tokens."""
    model = _load(source, settings)
    layout = model._decoder.layout
    lengths = {step.signature.key: step.length for step in (*layout.prefills.values(), layout.decode)}
    if signature not in lengths:
        raise ValueError(f"signature {signature!r} does not take a prompt; these do: {', '.join(lengths)}")
    tokens = filler_prompt(model._decoder, None) if prompt is None else model._checked(model.tokenize(prompt))
    return ready_step(model._decoder, tokens, lengths[signature]), len(tokens)


def ready_step(decoder: Decoder, tokens: list[int], length: int = 1) -> Step:
    """Feeds the last `length` tokens to a step, after running the others. The cache is then as it is in real use."""
    before, step = tokens[:-length], decoder.step(length)
    decoder.forget()
    if before:
        decoder.next_logits(before)
    step.use(decoder.caches[-1].state)
    step.feed(tokens[-length:], len(before))
    return step


def filler_prompt(decoder: Decoder, length: int | None) -> list[int]:
    """One ordinary token, repeated."""
    layout = decoder.layout
    length = min(_USUAL_PROMPT, layout.context_length // 2) if length is None else length
    if not 0 < length < layout.context_length:
        raise ValueError(f"--prompt is {length}, and should be from 1 to {layout.context_length - 1} for this model")
    return [layout.vocabulary_size // 2] * length  # special tokens are at the ends


def time_language_model(
    decoder: Decoder, prompt: list[int], runs: int, warmups: int, progress: Progress | None
) -> tuple[LanguageBench, Latency]:
    """Also the latency of a decode. Its runs follow the prompt, and start over if they reach the end of the cache."""
    layout, length, tokens = decoder.layout, len(prompt), list(prompt)

    def prefill() -> None:
        decoder.forget()
        decoder.next_logits(tokens)

    def decode() -> None:
        if len(tokens) == layout.context_length:
            del tokens[length:]
        tokens.append(prompt[-1])
        sequence.next_logits(tokens)

    prefill()  # this one may compile
    prefill_seconds = median(seconds_for(prefill) for _ in range(_PREFILL_RUNS))
    longest = max(cheapest_lengths(length - 1, list(layout.prefills), may_pad=True), default=1)
    prefill_nodes = []
    if longest > 1:
        own, called = time_nodes(decoder.step(longest), _PREFILL_RUNS)
        prefill_nodes = own + called
        decoder.forget()  # profiling ran it again on the cache
    with decoder.sequence(draft=False) as sequence:
        sequence.next_logits(tokens)
        latency = measure(decode, runs, warmups, progress)
    rates = LanguageBench(
        prompt_tokens=length,
        prefill_ms=prefill_seconds * 1000,
        prefill_tokens_per_second=length / prefill_seconds,
        decode_tokens_per_second=1000 / latency.p50_ms,
        prefill_signature=layout.prefills[longest].signature.key if longest > 1 else None,
        prefill_nodes=prefill_nodes,
        cache_bytes=decoder.caches[-1].nbytes,
        peak_memory_bytes=_peak_memory(),
    )
    return rates, latency


def _load(source: FilePath | bytes, settings: Settings) -> "LanguageModel":
    from ...models.language.model import LanguageModel  # other commands should not wait for its imports

    return LanguageModel(
        source,
        num_threads=settings.threads,
        backend=settings.backend,
        rounding=settings.rounding,
        registry=settings.registry,
    )


def _peak_memory() -> int | None:
    if sys.platform not in ("linux", "darwin"):
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1024 if sys.platform == "linux" else 1)
