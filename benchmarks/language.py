"""Times language models beside LiteRT-LM (pip install litert-lm-api), and prints the table of docs/speed.md.

    python benchmarks/language.py BUNDLE... [--threads N] [--prompt N]

Each run is a new process with warm caches, which takes a prompt and then generates 64 tokens.
"""

import argparse
import tempfile
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from processes import in_turns

_ANSWER_TOKENS = 64
_FEATHERLITE = """
from time import perf_counter
from featherlite import LanguageModel
answer = LanguageModel(path, num_threads=threads).generate(range(3, 3 + prompt), answer_tokens)
start, first, *later = perf_counter(), *(perf_counter() for _ in answer)
each = (later[-1] - first) / len(later)
figures = {"prefill_ms": 1e3 * (first - start - each), "decode_ms": 1e3 * each}
"""
_LITERT_LM = """
from litert_lm import Backend, Benchmark
backend = Backend.CPU(thread_count=threads)
rates = Benchmark(path, backend, prefill_tokens=prompt, decode_tokens=answer_tokens, cache_dir=cache).run()
figures = {"prefill_ms": 1e3 * prompt / rates.last_prefill_tokens_per_second}
figures["decode_ms"] = 1e3 / rates.last_decode_tokens_per_second
"""
_COLUMNS = {"prefill_ms": ".0f", "decode_ms": ".1f", "peak_mb": ".0f", "seconds": ".2f"}


def _milliseconds_to_read(size: int, threads: int) -> float:
    """What memory bandwidth allows a token, which reads every weight once."""
    parts = np.array_split(np.ones(size // 8, np.int64), threads)
    with ThreadPoolExecutor(threads) as pool:
        return 1e3 * float(np.median(timeit.repeat(lambda: list(pool.map(np.max, parts)), number=1, repeat=50)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundles", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--prompt", type=int, default=128)
    arguments = parser.parse_args()
    print("Each cell is ours / LiteRT-LM's.\n")
    print("| bundle | prefill, ms | decode, ms a token | peak MB | whole process, s | share of bandwidth |")
    for path in arguments.bundles:
        settings = {"path": str(path), "threads": arguments.threads, "prompt": arguments.prompt}
        with tempfile.TemporaryDirectory() as cache:
            ours, theirs = in_turns([_FEATHERLITE, _LITERT_LM], settings | {"answer_tokens": _ANSWER_TOKENS}, cache)
        cells = [f"{ours[name]:{form}} / {theirs[name]:{form}}" for name, form in _COLUMNS.items()]
        share = _milliseconds_to_read(path.stat().st_size, arguments.threads) / ours["decode_ms"]
        print(f"| {path.stem} | {' | '.join(cells)} | {share:.0%} |", flush=True)


if __name__ == "__main__":
    main()
