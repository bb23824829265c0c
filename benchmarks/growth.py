"""Measures how time and memory grow with the model and with use, and how quickly oversized files are refused.

    PYTHONPATH=tests python benchmarks/growth.py [--backend NAME] [graphs | weights | flat | refusals | calls ...]

Each measurement runs in a fresh process, with an empty compile cache. Memory figures need Linux. The exit status is 1
if a figure is out of bounds.
"""

import argparse
import os
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from featherlite import Interpreter
from featherlite.schema import write_model
from fuzzing.bombs import BOMBS
from fuzzing.fuzz import cap_memory
from fuzzing.graphs import classifier
from support.builder import GraphBuilder, spec

_T = TypeVar("_T")
Row = tuple[str, bool]  # what was measured, and whether it is within bounds
_MOST_GROWTH = 20  # in time, for ten times the size
_MOST_DRIFT_MB = 5


def _in_fresh_process(function: Callable[..., _T], *arguments: Any) -> _T:
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        os.environ["FEATHERLITE_CACHE_DIR"] = cache
        return pool.submit(function, *arguments).result()


def _megabytes(field: str = "RssAnon") -> float:
    """By default, memory of the process's own: a mapped file does not count."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1000


def _graph(count: int, is_wide: bool = False) -> bytes:
    """A chain of ops; if wide, the last op reads every result, so that all are alive at once."""
    g = GraphBuilder()
    results = [g.add(spec("float32", 1, 16))]
    for k in range(count - is_wide):
        results.append(g.op(("ADD", "MUL")[k % 2], results[-1], np.full(16, 1 + k / count, np.float32)))
    return g.to_bytes(g.op("CONCATENATION", *results) if is_wide else results[-1])


def _start(path: Path, backend: str) -> tuple[float, float, float]:
    """Seconds to load, seconds to allocate, and the memory that the two took."""
    Interpreter(model_content=_graph(2), backend=backend).allocate_tensors()  # imports are not growth
    memory, started = _megabytes(), time.process_time()
    interpreter = Interpreter(path, backend=backend)
    loaded = time.process_time()
    interpreter.allocate_tensors()
    return loaded - started, time.process_time() - loaded, _megabytes() - memory


def _growth(name: str, build: Callable[[int], bytes], small: int, backend: str, most_mb: float) -> Iterator[Row]:
    before = float("inf")
    for size in (small, 10 * small):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.tflite")).write_bytes(build(size))
            load, allocate, memory = _in_fresh_process(_start, path, backend)
        is_fine = load + allocate < _MOST_GROWTH * before and memory < most_mb
        yield f"{size:,} {name}: load {load:.3f} s, allocate {allocate:.3f} s, {memory:.0f} MB", is_fine
        before = max(load + allocate, 0.01)


def graphs(backend: str) -> Iterator[Row]:
    yield from _growth("ops in a chain", _graph, 1000, backend, float("inf"))
    yield from _growth("ops, all alive", lambda count: _graph(count, is_wide=True), 1000, backend, float("inf"))


def weights(backend: str) -> Iterator[Row]:
    def layers(megabytes: int) -> bytes:
        g, matrix = GraphBuilder(), np.full((1581, 1581), 1e-3, np.float32)  # 10 MB
        x = g.add(spec("float32", 1, 1581))
        for _ in range(megabytes // 10):
            x = g.op("FULLY_CONNECTED", x, matrix, None)
        return g.to_bytes(x)

    yield from _growth("MB of weights", layers, 50, backend, 10 if backend == "reference" else float("inf"))


def _drift(backend: str, count: int, makes_new: bool) -> float:
    content, image = write_model(classifier("int8")), np.zeros((1, 6, 6, 3), np.int8)
    interpreter = Interpreter(model_content=content if makes_new else _graph(4), backend=backend)
    interpreter.allocate_tensors()
    readings = []
    for rounds in (count // 10, count):
        for _ in range(rounds):
            Interpreter(model_content=content, backend=backend).run(image) if makes_new else interpreter.invoke()
        readings.append(_megabytes())
    return readings[1] - readings[0]


def flat(backend: str) -> Iterator[Row]:
    for count, name, makes_new in ((100_000, "invokes", False), (1000, "interpreters made, run and dropped", True)):
        drift = _in_fresh_process(_drift, backend, count, makes_new)
        yield f"{count:,} {name}: {drift:+.2f} MB", drift < _MOST_DRIFT_MB


def _refusal(name: str, backend: str) -> tuple[float, float, bool]:
    content = BOMBS[name][0]()
    Interpreter(model_content=_graph(2), backend=backend).allocate_tensors()
    cap_memory(256 * 10**6)
    started, message = time.process_time(), ""
    try:
        interpreter = Interpreter(model_content=content, backend=backend)
        interpreter.allocate_tensors()
        interpreter.invoke()
    except (ValueError, RuntimeError) as error:
        message = str(error)
    return time.process_time() - started, _megabytes("VmHWM"), BOMBS[name][1] in message


def refusals(backend: str) -> Iterator[Row]:
    for name in BOMBS:
        seconds, peak, is_refused = _in_fresh_process(_refusal, name, backend)
        yield f"{name}: refused in {seconds:.3f} s, process peak {peak:.0f} MB", is_refused and seconds < 1


def _call_times(interpreter: Any) -> tuple[float, float]:
    """Microseconds to set, invoke and get, and to resize and allocate."""
    x, output = np.ones((1, 16), np.float32), interpreter.get_output_details()[0]["index"]

    def exchange() -> None:
        interpreter.set_tensor(0, x)
        interpreter.invoke()
        interpreter.get_tensor(output)

    def resize_twice() -> None:
        for rows in (2, 1):
            interpreter.resize_tensor_input(0, [rows, 16])
            interpreter.allocate_tensors()

    resize_twice()
    return min(timeit.repeat(exchange, number=500, repeat=30)) * 2e3, min(timeit.repeat(resize_twice, number=5)) * 1e5


def calls(backend: str) -> Iterator[Row]:
    interpreters: dict[str, Any] = {backend: Interpreter(model_content=_graph(1), backend=backend)}
    with suppress(ImportError):
        from ai_edge_litert import interpreter as litert

        interpreters["LiteRT"] = litert.Interpreter(model_content=_graph(1))
    times = {name: _call_times(interpreter) for name, interpreter in interpreters.items()}
    bound = 2 * times["LiteRT"][0] if "LiteRT" in times and backend == "native" else float("inf")
    for name, (exchange, resize) in times.items():
        yield (
            f"one ADD on {name}: set, invoke and get {exchange:.2f} us; resize and allocate {resize:.0f} us",
            exchange < bound,
        )


def main() -> int:
    parts = {part.__name__: part for part in (graphs, weights, flat, refusals, calls)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--backend", default="reference")
    arguments, is_all_fine = parser.parse_args(), True
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(parts)}")
    for name in arguments.parts:
        for line, is_fine in parts[name](arguments.backend):
            print(line if is_fine else f"{line}  OUT OF BOUNDS", flush=True)
            is_all_fine &= is_fine
    return int(not is_all_fine)


if __name__ == "__main__":
    sys.exit(main())
