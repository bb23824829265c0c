"""Runs a job in new Python processes, so that its imports, its loading and its memory all count. It needs Linux."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

Figures = dict[str, float]

_ROUNDS = 5
_MEMORY_REPORT = """
import json
status = dict(line.split()[:2] for line in open("/proc/self/status") if line.endswith("kB\\n"))
memory = {"peak_mb": int(status["VmHWM:"]) / 1000, "private_mb": int(status["RssAnon:"]) / 1000}
print(json.dumps(globals().get("figures", {}) | memory))
"""


def run_job(source: str, settings: Mapping[str, object], cache: str) -> Figures:
    """The job sees `settings` and `cache` as variables, and may leave more figures in a dict named `figures`."""
    prelude = "".join(f"{name} = {value!r}\n" for name, value in {**settings, "cache": cache}.items())
    command, started = [sys.executable, "-c", prelude + source + _MEMORY_REPORT], time.perf_counter()
    output = subprocess.check_output(
        command, env=os.environ | {"FEATHERLITE_CACHE_DIR": cache}, stderr=subprocess.DEVNULL
    )
    figures: Figures = json.loads(output.splitlines()[-1])
    return figures | {"seconds": time.perf_counter() - started}


def in_turns(sources: Sequence[str], settings: Mapping[str, object], cache: str) -> list[Figures]:
    """Each job's median figures. A first round, which fills the caches, is not counted."""
    _, *rounds = ([run_job(source, settings, cache) for source in sources] for _ in range(1 + _ROUNDS))
    return [
        {name: statistics.median(run[name] for run in runs) for name in runs[0]} for runs in zip(*rounds, strict=True)
    ]
