"""Times a function that is called many times."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..delegates.timing import seconds_for
from ..kernels import NodePath
from ..models.session import Session

Progress = Callable[[int, int], None]
"""Is told how much is done, and out of how much."""


@dataclass(frozen=True)
class Latency:
    runs: int
    mean_ms: float
    min_ms: float
    p50_ms: float
    p90_ms: float
    p99_ms: float


def measure(call: Callable[[], Any], runs: int, warmups: int, progress: Progress | None = None) -> Latency:
    seconds = []
    for done in range(1, warmups + runs + 1):
        seconds.append(seconds_for(call))
        if progress:
            progress(done, warmups + runs)
    kept = np.array(seconds[warmups:]) * 1000
    return Latency(runs, float(kept.mean()), *np.percentile(kept, [0, 50, 90, 99]).tolist())


def node_milliseconds(session: Session, runs: int) -> dict[int, float]:
    """Each node's median time. The session must have been fed."""
    profiles = [_by_outermost(session.runtime.profile(session.graph)) for _ in range(runs)]
    indices: Iterable[int] = profiles[-1]
    return {index: float(np.median([p.get(index, 0.0) for p in profiles])) * 1000 for index in indices}


def _by_outermost(seconds: dict[NodePath, float]) -> dict[int, float]:
    totals: dict[int, float] = {}
    for path, spent in seconds.items():
        totals[path[0][1]] = totals.get(path[0][1], 0.0) + spent
    return totals
