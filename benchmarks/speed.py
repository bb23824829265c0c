"""Times whole models beside LiteRT with XNNPACK, and prints the table of docs/speed.md.

    python benchmarks/speed.py MODEL... [--threads N]

A call is set_tensor, invoke and get_tensor. The two runtimes take turns in short bursts in one process, and the ratio
is the median over neighbouring bursts, so a machine that changes pace moves both alike.
"""

import argparse
import ctypes
import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT

from featherlite import Interpreter
from featherlite.commands import inspect
from featherlite.delegates.native.compiler import compiler_for
from featherlite.delegates.native.emit.llvm import Function
from featherlite.delegates.native.executable import Executable
from featherlite.delegates.native.host import allowed_levels
from featherlite.delegates.native.levels import chosen_level
from featherlite.delegates.native.targets import Target

_BURSTS, _BURST_SECONDS = 11, 0.06
_TURNS, _SUMS = 100_000, 12


@dataclass(frozen=True)
class _PeakSpec:
    """A loop of nothing but independent multiply-adds, on registers."""

    is_float: bool

    def generate(self, target: Target) -> Function:
        f = Function("ptr")
        memory, kind = f.arguments[0], "float" if self.is_float else "i32"
        dot_bytes = target.dot_matrices if target.has_byte_matrices else target.dot_quads
        dot = partial(dot_bytes, type=target.byte_feed) if target.byte_feed else target.dot_pairs
        factor, *sums = (memory.load(kind, target.lanes, 64 * k) for k in range(_SUMS + 1))
        with f.loop(_TURNS, sums) as loop:
            # Each product takes a neighbouring sum from the turn before, so that none can leave the loop.
            pairs = zip(loop.carried, loop.carried[1:] + loop.carried[:1], strict=True)
            loop.carried = [a.intrinsic("fmuladd", factor, a) if self.is_float else dot(a, b, factor) for a, b in pairs]
        for k, total in enumerate(loop.carried):
            memory.store(total, 64 * k)
        return f


@cache
def peak(is_float: bool) -> float:
    """One core's multiply-adds a second, with the instructions that exact results allow."""
    target, spec = allowed_levels(chosen_level().name)[0], _PeakSpec(is_float)
    code = Executable(compiler_for(target).machine_code([spec])[spec])
    memory = (ctypes.c_char * (64 * (_SUMS + 1)))()
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address)
    per_lane = 1 if is_float else 8 if target.has_byte_matrices else 4 if target.byte_feed else 2
    return _TURNS * _SUMS * target.lanes * per_lane / min(timeit.repeat(lambda: loop(memory), number=1, repeat=200))


def _caller(interpreter: Any) -> Callable[[], None]:
    interpreter.allocate_tensors()
    rng = np.random.default_rng(0)
    feeds = []
    for detail in interpreter.get_input_details():
        highest = 100 if np.dtype(detail["dtype"]).itemsize == 1 else 1  # wider integers are indices
        feeds.append((detail["index"], (rng.random(detail["shape"]) * highest).astype(detail["dtype"])))
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def call() -> None:
        for index, values in feeds:
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        for index in outputs:
            interpreter.get_tensor(index)

    return call


def _burst(call: Callable[[], None]) -> float:
    time.sleep(0.02)  # the other runtime's threads stop spinning
    call()
    times, end = [], time.perf_counter() + _BURST_SECONDS
    while len(times) < 2 or time.perf_counter() < end:
        times.append(timeit.timeit(call, number=1))
    return statistics.median(times)


def _measure(path: Path, threads: int) -> float:
    interpreter = Interpreter(path, num_threads=threads, backend="native")
    sides = _caller(interpreter), _caller(LiteRT(str(path), num_threads=threads))
    bursts = [[_burst(side) for side in sides] for _ in range(_BURSTS)]
    ours, theirs, ratio = map(statistics.median, zip(*[(a, b, b / a) for a, b in bursts], strict=True))
    is_float = not any(np.dtype(op["result_types"][0]).itemsize == 1 for op in _products(interpreter))
    share = inspect(path).multiply_adds / ours / (peak(is_float) * threads)
    print(f"| {path.stem} | {ours * 1e3:.3f} | {theirs * 1e3:.3f} | {ratio:.2f} | {share:.0%} |", flush=True)
    return float(ratio)


def _products(interpreter: Interpreter) -> list[dict[str, Any]]:
    return [op for op in interpreter._get_ops_details() if op["op_name"] in ("CONV_2D", "FULLY_CONNECTED")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    level, floats, integers = chosen_level().name, peak(True) / 1e9, peak(False) / 1e9
    print(f"Level {level}. One core peaks at {floats:.0f} G float and {integers:.0f} G integer multiply-adds a second.")
    print("\n| model | ours, ms | XNNPACK, ms | ratio | share of peak |\n|---|--:|--:|--:|--:|")
    ratios = [_measure(path, arguments.threads) for path in arguments.models]
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}.")


if __name__ == "__main__":
    main()
