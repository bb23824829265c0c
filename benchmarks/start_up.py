"""Measures what surrounds a run: loading, memory, batches, and inputs whose size keeps changing.

python benchmarks/start_up.py load MODEL      with an empty compile cache, then a full one
python benchmarks/start_up.py batch MODEL     a batch of 10 against a batch of 1
python benchmarks/start_up.py sizes MODEL     50 new image sizes, beside LiteRT
"""

import argparse
import os
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from featherlite import Interpreter

_SIDES = ((32, 64), (32, 128), (64, 256))
_SIDE_MULTIPLE = 4


def _load(path: Path) -> tuple[float, int]:
    started = time.perf_counter()
    interpreter = Interpreter(path, backend="native")
    interpreter.allocate_tensors()
    seconds, graph = time.perf_counter() - started, interpreter._graph
    return seconds, sum(segment.plan.arena_size for segment in graph.segments) + sum(t.nbytes for t in graph.kept)


def load(path: Path) -> None:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FEATHERLITE_CACHE_DIR"] = cache
        for state in ("empty", "full"):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                seconds, memory = pool.submit(_load, path).result()
            print(f"{state} cache: {seconds:.2f} s to load and allocate, in a new process")
    print(f"{memory / 1e6:.2f} MB of activations and scratch")


def _run_at(interpreter: Any, values: np.ndarray) -> None:
    index = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(index, values.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(index, values)
    interpreter.invoke()


def batch(path: Path) -> None:
    one, ten = Interpreter(path), Interpreter(path)
    detail = one.get_input_details()[0]
    for interpreter, count in ((one, 1), (ten, 10)):
        _run_at(interpreter, np.ones((count, *detail["shape"][1:]), detail["dtype"]))
    turns = [timeit.timeit(ten.invoke, number=1) / timeit.timeit(one.invoke, number=10) * 10 for _ in range(31)]
    print(f"a batch of 10 costs {np.median(turns):.2f} times a batch of 1")


def sizes(path: Path) -> None:
    from ai_edge_litert.interpreter import Interpreter as LiteRT

    for least, most in _SIDES:
        sides = np.arange(least, most + 1, _SIDE_MULTIPLE)
        chosen = np.random.default_rng(0).permutation([(h, w) for h in sides for w in sides])[:51]
        seconds = []
        for interpreter in (Interpreter(path), LiteRT(str(path))):
            detail = interpreter.get_input_details()[0]
            warm_up, *images = (np.ones((1, *size, detail["shape"][3]), detail["dtype"]) for size in chosen)
            _run_at(interpreter, warm_up)
            started = time.perf_counter()
            for image in images:
                _run_at(interpreter, image)
            seconds.append(time.perf_counter() - started)
        ours, theirs = seconds
        print(
            f"sides of {least} to {most}: {ours * 1e3:.0f} ms, LiteRT {theirs * 1e3:.0f} ms: {ours / theirs:.1f} times"
        )


def main() -> None:
    measures = {"load": load, "batch": batch, "sizes": sizes}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("model", type=Path)
    arguments = parser.parse_args()
    measures[arguments.measure](arguments.model)


if __name__ == "__main__":
    main()
