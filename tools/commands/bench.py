"""`bench`: load time, latency, memory, and the time of each op."""

import time
from dataclasses import dataclass, field
from typing import Any

from ...models.inputs import Input
from ...models.language.layout import can_generate_alone
from ...models.predictor import Predictor
from ...models.session import Session
from ...models.settings import FilePath, Settings
from ...schema.bundles.language import is_bundle
from ..comparing.litert import litert_timing, litert_version
from ..profiling.language import LanguageBench, filler_prompt, load_decoder, ready_step, time_language_model
from ..profiling.node_times import NodeTime, time_nodes
from ..profiling.timing import Latency, Progress, measure
from .inspect import weight_bytes

_MOST_PROFILED_RUNS = 10


@dataclass(frozen=True)
class LiteRTBench:
    version: str
    load_ms: float
    latency: Latency


@dataclass(frozen=True)
class Benchmark:
    threads: int
    load_ms: float  # reading, preparing and compiling
    latency: Latency
    weight_bytes: int
    arena_bytes: int
    io_bytes: int  # inputs, outputs and variables, which lie outside the arena
    nodes: list[NodeTime]  # of the signature's own graph
    litert: LiteRTBench | None
    assumed: list[str]
    warnings: list[str]
    called_nodes: list[NodeTime] = field(default_factory=list)  # of loops' bodies, branches and composites
    packed_bytes: int = 0  # the back end's own layouts of the weights
    language: LanguageBench | None = None  # with this, the latency and the nodes are those of decoding one token


def bench(
    model: FilePath | bytes,
    *inputs: Input,
    runs: int = 50,
    warmups: int = 10,
    litert: bool = True,
    prompt: int | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Benchmark:
    """Times a model on `inputs`, or else on random data. With `litert`, LiteRT is timed too, if it is installed.

    A language model is timed on a prompt of `prompt` tokens and `runs` more, unless inputs or a signature are given.
    """
    if runs < 1 or warmups < 0:
        raise ValueError("--runs must be at least 1, and --warmups at least 0")
    chosen = Settings(**settings)
    may_generate = not inputs and chosen.signature is None
    session = None if may_generate and is_bundle(model) else Session(model, chosen)
    if session is None or (may_generate and can_generate_alone(session.model)):
        del session  # so that its memory is not counted
        return _bench_language_model(model, chosen, prompt, runs, warmups, progress)
    if prompt is not None:
        raise ValueError("--prompt is for a language model, without inputs or --signature")
    values = Predictor(session, preset="unit").first_values(inputs)  # the time does not depend on the scaling
    session.feed(values)
    latency = measure(session.invoke, runs, warmups, progress)
    nodes, called_nodes = time_nodes(session, min(runs, _MOST_PROFILED_RUNS))
    peer = None
    if litert and (version := litert_version()):
        try:
            peer = LiteRTBench(version, *litert_timing(session, values, runs, warmups))
        except RuntimeError as error:
            session.notes.warn(str(error))
    return Benchmark(
        threads=session.settings.threads,
        load_ms=session.load_ms,
        latency=latency,
        weight_bytes=weight_bytes(session.model),
        arena_bytes=session.executor.arena_size,
        io_bytes=sum(session.executor.tensors[k].nbytes for k in session.executor.kept),
        nodes=nodes,
        litert=peer,
        assumed=list(session.notes.assumed),
        warnings=list(session.notes.warnings),
        called_nodes=called_nodes,
        packed_bytes=session.runtime.packed_bytes,
    )


def _bench_language_model(
    source: FilePath | bytes, settings: Settings, prompt: int | None, runs: int, warmups: int, progress: Progress | None
) -> Benchmark:
    started = time.perf_counter()
    decoder = load_decoder(source, settings)
    load_ms, tokens = (time.perf_counter() - started) * 1000, filler_prompt(decoder, prompt)
    rates, latency = time_language_model(decoder, tokens, runs, warmups, progress)
    nodes, called_nodes = time_nodes(ready_step(decoder, tokens), min(runs, _MOST_PROFILED_RUNS))
    executors = [step.executor for step in decoder.steps.values()]
    arrays = (executor.tensors[k].array for executor in executors for k in executor.kept)
    outside = {id(array): array.nbytes for array in arrays}  # the steps share their state
    return Benchmark(
        threads=settings.threads,
        load_ms=load_ms,
        latency=latency,
        weight_bytes=weight_bytes(decoder.runtime.model),
        arena_bytes=sum(executor.arena_size for executor in executors),
        io_bytes=sum(outside.values()),
        nodes=nodes,
        litert=None,
        assumed=[],
        warnings=[],
        called_nodes=called_nodes,
        packed_bytes=decoder.runtime.packed_bytes,
        language=rates,
    )
