"""Times whole models beside LiteRT with XNNPACK, and prints the table of docs/speed.md.

    python benchmarks/speed.py MODEL... [--threads N] [--openvino]

A call is set_tensor, invoke and get_tensor. The runtimes take turns in short bursts in one process, and the ratio
is the median over neighbouring bursts, so a machine that changes pace moves both alike. With --openvino, the
peer is OpenVINO, at float32 precision, wherever that is faster than XNNPACK.
"""

import argparse
import ctypes
import statistics
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT

from featherlite import Interpreter
from featherlite.delegates.native.compiler import compiler_for
from featherlite.delegates.native.executable import Executable
from featherlite.delegates.native.host import allowed_levels
from featherlite.delegates.native.levels import chosen_level
from featherlite.delegates.native.llvm import Function
from featherlite.delegates.native.targets import Target, amx
from featherlite.tools.profiling.costs import multiply_adds

_BURSTS, _BURST_SECONDS = 11, 0.06
_TURNS, _SUMS, _AMX_TURNS = 100_000, 12, 20_000


@dataclass(frozen=True)
class _PeakSpec:
    """A loop of nothing but independent multiply-adds, on registers."""

    is_float: bool

    def multiply_adds(self, target: Target) -> int:
        per_lane = 1 if self.is_float else 8 if target.has_byte_matrices else 4 if target.byte_input_type else 2
        return _TURNS * _SUMS * target.lanes * per_lane

    def generate(self, target: Target) -> Function:
        f = Function("ptr")
        memory, kind = f.arguments[0], "float" if self.is_float else "i32"
        dot_bytes = target.dot_matrices if target.has_byte_matrices else target.dot_quads
        dot = partial(dot_bytes, type=target.byte_input_type) if target.byte_input_type else target.dot_pairs
        factor, *sums = (memory.load(kind, target.lanes, 64 * k) for k in range(_SUMS + 1))
        with f.loop(_TURNS, sums) as loop:
            # Each product takes a neighbouring sum from the turn before, so that none can leave the loop.
            pairs = zip(loop.carried, loop.carried[1:] + loop.carried[:1], strict=True)
            loop.carried = [a.intrinsic("fmuladd", factor, a) if self.is_float else dot(a, b, factor) for a, b in pairs]
        for k, total in enumerate(loop.carried):
            memory.store(total, 64 * k)
        return f


@dataclass(frozen=True)
class _AmxPeakSpec:
    def multiply_adds(self, target: Target) -> int:
        return _AMX_TURNS * len(amx.VALUES) * len(amx.WEIGHTS) * amx.ROWS * amx.ROW_BYTES * target.lanes

    def generate(self, target: Target) -> Function:
        assert target.amx is not None
        f = Function("ptr")
        registers = target.amx(f, pixels=f.constant(amx.ROWS, "i64"), steps=amx.ROWS)
        with f.loop(_AMX_TURNS):
            for tile, k in product(range(len(amx.VALUES)), range(len(amx.WEIGHTS))):
                registers.add_products(amx.SUMS[tile][k], amx.VALUES[tile], amx.WEIGHTS[k])
        registers.release()
        return f


@cache
def peak(is_float: bool) -> float:
    """One core's multiply-adds a second, with the instructions that exact results allow."""
    target = allowed_levels(chosen_level().name)[0]
    spec = _AmxPeakSpec() if target.amx and not is_float else _PeakSpec(is_float)
    code = Executable(compiler_for(target).machine_code([spec])[spec])
    memory = (ctypes.c_char * (64 * (_SUMS + 1)))()
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address)
    return spec.multiply_adds(target) / min(timeit.repeat(lambda: loop(memory), number=1, repeat=200))


def _random_inputs(interpreter: Any) -> dict[int, np.ndarray]:
    rng, inputs = np.random.default_rng(0), {}
    for detail in interpreter.get_input_details():
        highest = 100 if np.dtype(detail["dtype"]).itemsize == 1 else 1  # wider integers are indices
        inputs[detail["index"]] = (rng.random(detail["shape"]) * highest).astype(detail["dtype"])
    return inputs


def _openvino_caller(path: Path, threads: int, inputs: list[np.ndarray]) -> Callable[[], object]:
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    call = partial(openvino.Core().compile_model(path, "CPU", options), inputs)
    call()
    return call


def _caller(interpreter: Any) -> Callable[[], object]:
    interpreter.allocate_tensors()
    feeds = list(_random_inputs(interpreter).items())
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def call() -> None:
        for index, values in feeds:
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        for index in outputs:
            interpreter.get_tensor(index)

    return call


def _burst(call: Callable[[], object]) -> float:
    time.sleep(0.02)  # the other runtime's threads stop spinning
    call()
    times, end = [], time.perf_counter() + _BURST_SECONDS
    while len(times) < 2 or time.perf_counter() < end:
        times.append(timeit.timeit(call, number=1))
    return statistics.median(times)


def _measure(path: Path, threads: int, with_openvino: bool) -> float:
    interpreter = Interpreter(path, num_threads=threads, backend="native")
    ours, peers = _caller(interpreter), {"XNNPACK": _caller(LiteRT(str(path), num_threads=threads))}
    if with_openvino:
        with suppress(Exception):  # it refuses many models, and has no one type of error for that
            peers["OpenVINO"] = _openvino_caller(path, threads, list(_random_inputs(interpreter).values()))
    own, *others = np.transpose([[_burst(call) for call in (ours, *peers.values())] for _ in range(_BURSTS)])
    peer, theirs = min(zip(peers, others, strict=True), key=lambda each: np.median(each[1]))
    ratio, share = np.median(theirs / own), _seconds_at_peak(interpreter) / threads / np.median(own)
    times = f"{np.median(own) * 1e3:.3f} | {np.median(theirs) * 1e3:.3f}"
    print(f"| {path.stem} | {times} | {peer} | {ratio:.2f} | {share:.0%} |", flush=True)
    return float(ratio)


def _seconds_at_peak(interpreter: Interpreter) -> float:
    """A product counts as an integer one if its weights are integers."""
    products = (node for node in interpreter._main.executor.nodes if multiply_adds(node))
    return sum(multiply_adds(node) / peak(is_float=node.input(1).dtype.kind == "f") for node in products)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--openvino", action="store_true")
    arguments = parser.parse_args()
    level, floats, integers = chosen_level().name, peak(True) / 1e9, peak(False) / 1e9
    print(f"Level {level}. One core peaks at {floats:.0f} G float and {integers:.0f} G integer multiply-adds a second.")
    print("\n| model | ours, ms | peer, ms | peer | ratio | share of peak |\n|---|--:|--:|---|--:|--:|")
    ratios = [_measure(path, arguments.threads, arguments.openvino) for path in arguments.models]
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}.")


if __name__ == "__main__":
    main()
