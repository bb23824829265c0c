"""`bench`: load time, latency, memory, and the time of each op."""

from dataclasses import dataclass, field
from typing import Any

from ..models.inputs import Input
from ..models.predictor import Predictor
from ..models.session import Session
from ..models.settings import FilePath, Settings
from .inspection import weight_bytes
from .node_times import NodeTime, time_nodes
from .peer import litert_timing, litert_version
from .timing import Latency, Progress, measure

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


def bench(
    model: FilePath | bytes,
    *inputs: Input,
    runs: int = 50,
    warmups: int = 10,
    litert: bool = True,
    progress: Progress | None = None,
    **settings: Any,
) -> Benchmark:
    """Times a model on `inputs`, or else on random data. With `litert`, LiteRT is timed too, if it is installed."""
    if runs < 1 or warmups < 0:
        raise ValueError("--runs must be at least 1, and --warmups at least 0")
    session = Session(model, Settings(**settings))
    values = Predictor(session).first_values(inputs)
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
        arena_bytes=session.arena_size,
        io_bytes=sum(tensor.nbytes for tensor in session.graph.kept),
        nodes=nodes,
        litert=peer,
        assumed=list(session.notes.assumed),
        warnings=list(session.notes.warnings),
        called_nodes=called_nodes,
        packed_bytes=session.runtime.weights.packed_bytes,
    )
