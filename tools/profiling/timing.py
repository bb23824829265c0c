"""Times a function that is called many times."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...delegates.timing import seconds_for

Progress = Callable[[int, int], None]
"""A callback that gets the number of items done, and the total."""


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
