"""Mutates models that we build, and looks for any outcome other than an answer or a clear refusal.

    cd tests && python -m fuzzing --seconds 60 --seed 1 --backend native

Files are tried in a worker process, so that a crash or a hang is a finding too. The exit status is 1 if there is a
finding. An exception that a kernel did not foresee still reaches users with the node's name, so it is listed as
"unchecked", and is a finding only under --strict.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from random import Random

from featherlite.delegates import BACKENDS
from featherlite.interpreter import Interpreter
from featherlite.schema import Model, load_model, write_model

from .bundles import bundle_mutant
from .flex import flex_models, renamed
from .graphs import graph_models
from .jobs import job_mutant
from .mutations import mutant
from .ops import op_models
from .trial import UNCHECKED, Problem, Trial

_MEMORY_CAP = 2 << 30
_SECONDS_TO_START = 120
_SHARES = {"models": 16, "jobs": 3, "bundles": 1}  # of the files
Outcome = tuple[str, list[Problem]]


class Seeds:
    """The models to mutate. Each op of a family is as likely as any other, in however many types it runs."""

    def __init__(self, folder: Path | None = None) -> None:
        self.graphs, builtins = list(graph_models()), list(op_models())
        self.families = [_by_op(builtins), _by_op(flex_models()), _by_op(renamed(builtins))]
        self._own = [load_model(path) for path in sorted(folder.glob("*.tflite"))] if folder else []
        self._allocates = cache(allocates)

    def pick(self, rng: Random) -> Model:
        if self._own and rng.random() < 0.5:
            return rng.choice(self._own)
        if rng.random() < 0.2:
            return rng.choice(self.graphs)
        (family,) = rng.choices(self.families, weights=(7, 2, 1))
        while True:
            models = rng.choice(list(family.values()))
            if found := next(filter(self._allocates, rng.sample(models, len(models))), None):
                return found


def _by_op(models: Iterable[Model]) -> dict[str, list[Model]]:
    found: dict[str, list[Model]] = {}
    for model in models:
        found.setdefault(model.subgraphs[0].operators[0].op, []).append(model)
    return found


def allocates(model: Model) -> bool:
    try:
        Interpreter(model_content=write_model(model), backend="reference").allocate_tensors()
    except (ValueError, RuntimeError):
        return False
    return True


def try_file(content: bytes, backend: str) -> Outcome:
    trial = Trial(content, backend)
    return trial.reached, trial.problems


class Worker:
    """A process that tries files, and is replaced when it dies or hangs."""

    def __init__(self, backend: str, patience: float, attempt: Callable[[bytes, str], Outcome] = try_file) -> None:
        self._backend, self.patience, self._attempt = backend, patience, attempt
        self._cache = tempfile.TemporaryDirectory()  # mutants' code is not worth a place in the user's cache
        self._start()

    def attempt(self, content: bytes, label: str) -> Outcome:
        """`label` says where a crash or a hang was, as nearly as the caller can tell."""
        try:
            self._pipe.send_bytes(content)
            if self._pipe.poll(self.patience):
                outcome: Outcome = self._pipe.recv()
                return outcome
            problem = Problem("hang", label, f"no answer in {self.patience:g} s")
        except (EOFError, OSError):
            self._process.join()
            problem = Problem("crash", label, f"the worker ended with status {self._process.exitcode}")
        self._stop()
        self._start()
        return problem.kind, [problem]

    def close(self) -> None:
        self._stop()
        self._cache.cleanup()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = theirs, self._attempt, self._backend, self._cache.name
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        if not self._pipe.poll(_SECONDS_TO_START):
            raise RuntimeError("the fuzzer's worker did not start")
        self._pipe.recv()

    def _stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def cap_memory(extra_bytes: int) -> None:
    """On Linux, makes this process's allocations fail once it has grown by this much."""
    if sys.platform == "linux":
        import resource

        cap = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize() + extra_bytes
        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (cap if hard == resource.RLIM_INFINITY else min(cap, hard), hard))


def _serve(pipe: Connection, attempt: Callable[[bytes, str], Outcome], backend: str, cache_folder: str) -> None:
    os.environ["FEATHERLITE_CACHE_DIR"] = cache_folder
    cap_memory(_MEMORY_CAP)
    pipe.send("ready")
    with suppress(EOFError):
        while True:
            pipe.send(attempt(pipe.recv_bytes(), backend))


def _files(arguments: argparse.Namespace) -> Iterator[tuple[str, bytes, str]]:
    """Each file's name, its bytes, and what it came from."""
    if arguments.replay:
        yield from ((path.stem, path.read_bytes(), path.name) for path in arguments.replay)
        return
    seeds = Seeds(arguments.models)
    seconds = arguments.seconds or (float("inf") if arguments.files else 60)
    deadline = time.monotonic() + seconds
    for number in range(arguments.files or sys.maxsize):
        if time.monotonic() > deadline:
            return
        name = f"{arguments.seed}-{number}"
        rng = Random(name)
        (kind,) = [arguments.only] if arguments.only else rng.choices(list(_SHARES), list(_SHARES.values()))
        if kind == "bundles":
            yield name, bundle_mutant(rng), "a mutant of a language model's bundle"
        elif kind == "jobs":
            yield name, job_mutant(rng), "a mutant of a model with metadata, labels and an input"
        else:
            seed = seeds.pick(rng)
            yield name, mutant(seed, rng), "a mutant of " + " ".join(op.op for op in seed.subgraphs[0].operators)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m fuzzing", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("replay", nargs="*", type=Path, help="saved findings to try again, instead of new mutants")
    parser.add_argument("--seconds", type=float, help="stop after this long (default: 60, unless --files is given)")
    parser.add_argument("--files", type=int, help="stop after this many files")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", choices=BACKENDS, default="reference")
    parser.add_argument("--patience", type=float, default=20, help="seconds for one file, before it counts as a hang")
    parser.add_argument("--strict", action="store_true", help="count unchecked exceptions as findings")
    parser.add_argument("--models", type=Path, help="a folder of your own small .tflite files to mutate as well")
    parser.add_argument("--only", choices=_SHARES, help="make only this kind of file")
    parser.add_argument("--save", type=Path, help="the folder for findings (default: a new temporary one)")
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    arguments, started = _parse(argv), time.monotonic()
    # An unavailable back end would refuse every file, and so pass.
    Interpreter(model_content=write_model(next(graph_models())), backend=arguments.backend).allocate_tensors()
    reached, seen = Counter[str](), set[tuple[str, str]]()
    with closing(Worker(arguments.backend, arguments.patience)) as worker:
        for name, content, origin in _files(arguments):
            outcome, problems = worker.attempt(content, origin)
            reached[outcome] += 1
            for kind, where, message in problems:
                if (kind, where) not in seen:
                    seen.add((kind, where))
                    arguments.save = arguments.save or Path(tempfile.mkdtemp(prefix="featherlite-fuzz-"))
                    arguments.save.mkdir(parents=True, exist_ok=True)
                    (path := arguments.save / f"{name}.tflite").write_bytes(content)
                    print(f"{kind} at {where!a}: {message[:200]!a} ({path})", flush=True)
    findings = sum(arguments.strict or kind != UNCHECKED for kind, _ in seen)
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in reached.most_common())
    print(f"{reached.total()} files in {time.monotonic() - started:.0f} s on {arguments.backend} ({outcomes})")
    print(f"{findings} findings, and {len(seen) - findings} unchecked exceptions")
    return int(findings > 0)
