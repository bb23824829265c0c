"""Measures what surrounds a run: starting, memory, batches, and inputs whose size keeps changing.

python benchmarks/start_up.py load MODEL...      a new process, up to its first answer, beside LiteRT
python benchmarks/start_up.py copies MODEL...    the memory of each further interpreter of one file
python benchmarks/start_up.py batch MODEL...     a batch of 10 against a batch of 1
python benchmarks/start_up.py sizes MODEL...     new image sizes, and sizes that were seen before, beside LiteRT
"""

import argparse
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
from processes import in_turns, run_job

from featherlite import Interpreter

_SIDES = ((32, 64), (32, 128), (64, 256))
_SIDE_MULTIPLE = 4
_NEW_SIZES, _SEEN_SIZES, _ROUNDS_OF_SEEN_SIZES = 50, 4, 25
_COPIES = 10
_FIRST_ANSWERS = """
import numpy
from {package} import Interpreter
models = [Interpreter(path) for _ in range(count)]
for model in models:
    model.allocate_tensors()
    for detail in model.get_input_details():
        model.set_tensor(detail["index"], numpy.ones(detail["shape"], detail["dtype"]))
    model.invoke()
"""
_OURS, _LITERT = (_FIRST_ANSWERS.format(package=each) for each in ("featherlite", "ai_edge_litert.interpreter"))


def load(path: Path) -> None:
    """Prints seconds with an empty cache, with a full one, and LiteRT's; then the memory of both, above NumPy's."""
    settings = {"path": str(path), "count": 1}
    with tempfile.TemporaryDirectory() as cache:
        cold, bare = (run_job(source, settings, cache) for source in (_OURS, "import numpy"))
        warm, litert = in_turns([_OURS, _LITERT], settings, cache)
    seconds = [f"{each['seconds']:.2f}" for each in (cold, warm, litert)]
    memory = [f"{each['private_mb'] - bare['private_mb']:.1f}" for each in (warm, litert)]
    print(f"| {' | '.join([path.stem, *seconds, *memory])} |", flush=True)


def copies(path: Path) -> None:
    with tempfile.TemporaryDirectory() as cache:
        _, one, many = (run_job(_OURS, {"path": str(path), "count": n}, cache) for n in (1, 1, 1 + _COPIES))
    print(f"{path.stem}: {(many['private_mb'] - one['private_mb']) / _COPIES:.1f} MB for each further interpreter")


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


def _seconds_for(interpreter: Any, warm_up: np.ndarray, timed: np.ndarray) -> float:
    """Both are lists of sizes."""
    detail = interpreter.get_input_details()[0]
    first, images = (
        [np.ones((1, *size, detail["shape"][3]), detail["dtype"]) for size in each] for each in (warm_up, timed)
    )
    for image in first:
        _run_at(interpreter, image)
    started = time.perf_counter()
    for image in images:
        _run_at(interpreter, image)
    return time.perf_counter() - started


def sizes(path: Path) -> None:
    from ai_edge_litert.interpreter import Interpreter as LiteRT

    print("| sides | a new size: ours, ms | LiteRT | one seen before: ours, ms | LiteRT |")
    for least, most in _SIDES:
        sides, cells = np.arange(least, most + 1, _SIDE_MULTIPLE), []
        chosen = np.random.default_rng(0).permutation([(h, w) for h in sides for w in sides])
        few = chosen[:_SEEN_SIZES]
        for warm_up, timed in (chosen[:1], chosen[1 : 1 + _NEW_SIZES]), (few, np.tile(few, (_ROUNDS_OF_SEEN_SIZES, 1))):
            for interpreter in (Interpreter(path), LiteRT(str(path))):
                cells.append(f"{1e3 * _seconds_for(interpreter, warm_up, timed) / len(timed):.2f}")
        print(f"| {least} to {most} | {' | '.join(cells)} |")


def main() -> None:
    measures = {"load": load, "copies": copies, "batch": batch, "sizes": sizes}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("models", nargs="+", type=Path)
    arguments = parser.parse_args()
    for path in arguments.models:
        measures[arguments.measure](path)


if __name__ == "__main__":
    main()
