"""Times a language model's prefill and decode."""

import sys
from dataclasses import dataclass
from statistics import median

from ..delegates.timing import seconds_for
from ..models.language.decoder import Decoder, cheapest_lengths
from .node_times import NodeTime, time_nodes
from .timing import Latency, Progress, measure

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


def time_language_model(
    decoder: Decoder, prompt_length: int | None, runs: int, warmups: int, progress: Progress | None
) -> tuple[LanguageBench, Latency]:
    """Also the latency of a decode. Its runs follow the prompt, and start over if they reach the end of the cache."""
    layout = decoder.layout
    length = min(_USUAL_PROMPT, layout.context_length // 2) if prompt_length is None else prompt_length
    if not 0 < length < layout.context_length:
        raise ValueError(f"--prompt is {length}, and should be from 1 to {layout.context_length - 1} for this model")
    token = layout.vocabulary_size // 2  # special tokens are at the ends
    tokens = [token] * length

    def prefill() -> None:
        decoder.forget()
        decoder.next_logits(tokens)

    def decode() -> None:
        if len(tokens) == layout.context_length:
            del tokens[length:]
        tokens.append(token)
        decoder.next_logits(tokens)

    prefill()  # this one may compile
    prefill_seconds = median(seconds_for(prefill) for _ in range(_PREFILL_RUNS))
    longest = max(cheapest_lengths(length - 1, list(layout.prefills), may_pad=True), default=1)
    prefill_nodes = []
    if longest > 1:
        own, called = time_nodes(decoder.step(longest), _PREFILL_RUNS)
        prefill_nodes = own + called
        prefill()  # profiling ran it again on the cache
    latency = measure(decode, runs, warmups, progress)
    rates = LanguageBench(
        prompt_tokens=length,
        prefill_ms=prefill_seconds * 1000,
        prefill_tokens_per_second=length / prefill_seconds,
        decode_tokens_per_second=1000 / latency.p50_ms,
        prefill_signature=layout.prefills[longest].signature.key if longest > 1 else None,
        prefill_nodes=prefill_nodes,
        cache_bytes=sum(array.nbytes for array in decoder.state.values()),
        peak_memory_bytes=_peak_memory(),
    )
    return rates, latency


def _peak_memory() -> int | None:
    if sys.platform not in ("linux", "darwin"):
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1024 if sys.platform == "linux" else 1)
