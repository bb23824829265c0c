"""Where files are run: in this process, in a process for each core, or on a Dask cluster."""

import os
import re
import signal
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from multiprocessing import Pipe
from typing import Any

from ...models.files import File
from ...models.settings import Notes
from .job import Job, Outcome, Worker

Files = Sequence[File | str]  # or their paths
Pending = Callable[[], list[Outcome]]
"""Waits for the outcomes of some files."""

_workers: dict[str, Worker] = {}  # the workers in this process, by a name that is new for each batch
_LOCAL = "local"  # the name in a worker process, which serves only one batch
_ATTEMPTS = 2  # the first crash may not be the file's fault: the system kills any large process when memory runs out
_CONNECT_SECONDS = 10
_GROUPS_IN_FLIGHT = 4  # for each worker, so that none waits while a row is written
_GROUPS_BETWEEN_RECOUNTS = 64
_LARGEST_GROUP, _SECONDS_FOR_A_GROUP = 32, 0.05
_MOST_NOTES = 20  # some notes quote a file's size or rate, so every file could add one


@dataclass(frozen=True)
class Pool:
    submit: Callable[[Files], Pending]
    width: Callable[[], int]  # how many files it can run at once, just now
    largest_group: int = 1  # how many files it may be given together


@contextmanager
def local_pool(job: Job, workers: int, isolate: bool = False) -> Iterator[Pool]:
    """A single worker runs in this process, unless `isolate` is set so that the job can survive its crash."""
    if workers == 1 and not isolate:
        worker = Worker(job)
        yield Pool(lambda files: lambda: list(map(worker.run, files)), lambda: 1)
        return
    processes = _Processes(job)
    with ThreadPoolExecutor(workers) as threads:
        try:
            yield Pool(lambda files: threads.submit(processes.run, files).result, lambda: workers, _LARGEST_GROUP)
        finally:
            processes.close()


class _Processes:
    """Gives each calling thread a worker process of its own, so that a crash is blamed on the right file."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._executors: dict[int, Any] = {}  # by thread
        self._lock, self._is_closed = threading.Lock(), False
        self._worker_end, self._parent_end = Pipe(duplex=False)  # see `_exit_with_parent`

    def run(self, files: Files) -> list[Outcome]:
        thread = threading.get_ident()
        for _ in range(_ATTEMPTS):
            executor = self._executors.get(thread) or self._start(thread)
            try:
                outcomes: list[Outcome] = executor.submit(_run, _LOCAL, files).result()
                return outcomes
            except BrokenExecutor as error:
                del self._executors[thread]
                cause = _cause_of_death(error)
            if len(files) > 1:
                return [outcome for file in files for outcome in self.run([file])]
        return [Outcome([], f"{_ATTEMPTS} workers died while running this file ({cause})", Notes())]

    def _start(self, thread: int) -> Any:
        import loky  # unlike multiprocessing, it neither forks nor runs the user's script again

        with self._lock:
            if self._is_closed:
                raise RuntimeError("the job has been stopped")
            executor = loky.ProcessPoolExecutor(1, initializer=_set_up_process, initargs=(self._job, self._worker_end))
            self._executors[thread] = executor
        try:
            executor.submit(_load, _LOCAL).result()
        except (BrokenExecutor, BrokenPipeError) as error:
            raise RuntimeError(
                f"a worker process died before it had loaded the model ({_cause_of_death(error)}). Try fewer --workers."
            ) from None
        return executor

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for executor in list(self._executors.values()):
            executor.shutdown(kill_workers=True)
        self._parent_end.close()
        self._worker_end.close()


def _cause_of_death(error: Exception) -> str:
    """loky's message lists the exit code in braces, as in `{SIGSEGV(-11)}` or `{EXIT(77)}`, except on Windows."""
    if match := re.search(r"\{(\w+)\((-?\d+)\)\}", str(error)):
        return f"signal {match[1]}" if match[2].startswith("-") else f"exit status {match[2]}"
    return "cause unknown"


def _set_up_process(job: Job, pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_exit_with_parent, args=(pipe,), daemon=True).start()
    _workers[_LOCAL] = Worker(job)


def _exit_with_parent(pipe: Any) -> None:
    """A parent that is killed cannot stop its workers. It never writes to this pipe, so reading ends when it dies."""
    with suppress(EOFError, OSError):
        pipe.recv()
    os._exit(1)


def _load(name: str) -> None:
    _workers[name].load()


def _run(name: str, files: Files) -> list[Outcome]:
    return list(map(_workers[name].run, files))


@contextmanager
def cluster_pool(job: Job, address: str) -> Iterator[Pool]:
    """Files are read here and sent, so workers need no shared disk. Dask runs a dead worker's files again."""
    try:
        import distributed
    except ImportError as error:
        raise RuntimeError("--cluster needs the `cluster` extra: pip install distributed") from error
    name = f"featherlite-{uuid.uuid4().hex}"
    try:
        distributed.comm.get_address_host(address)  # a client made with a malformed address hangs when it is freed
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RuntimeError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        client.register_plugin(_plugin(distributed.WorkerPlugin, name, job), name=name)
        try:
            yield Pool(
                partial(_submit, client, name, job, distributed.KilledWorker), lambda: sum(client.nthreads().values())
            )
        finally:
            if client.status == "running":
                client.unregister_worker_plugin(name)


def _plugin(base: Any, name: str, job: Job) -> Any:
    """The scheduler gives a plugin, and so the model, once to each worker, including those that join later."""
    hooks = {
        "setup": staticmethod(partial(_add_worker, name, job)),
        "teardown": staticmethod(partial(_remove_worker, name)),
    }
    return type("FeatherliteJob", (base,), hooks)()


def _add_worker(name: str, job: Job, worker: object) -> None:
    _workers[name] = Worker(job)


def _remove_worker(name: str, worker: object) -> None:
    _workers.pop(name, None)


def _submit(client: Any, name: str, job: Job, killed: type[Exception], files: Files) -> Pending:
    [path] = files
    try:
        future = client.submit(partial(_run, name, [job.read(path)]), key=f"featherlite-{uuid.uuid4().hex}")
    except ValueError as error:
        return partial(list, [Outcome([], str(error), Notes())])

    def wait() -> list[Outcome]:
        try:
            outcomes: list[Outcome] = future.result()
        except killed:
            return [Outcome([], "several workers died while running this file", Notes())]
        return outcomes

    return wait


def in_order(pool: Pool, todo: Iterable[tuple[str, File | str]]) -> Iterator[tuple[str, Outcome]]:
    """Runs the files, and yields their outcomes in the order of `todo`.

    Sending a small file to a process takes longer than running it, so files that prove quick are sent in groups.
    """
    waiting: deque[tuple[tuple[str, ...], Pending]] = deque()
    rest, size, sent = iter(todo), 1, 0
    while (group := list(islice(rest, size))) or waiting:
        if group:
            if sent % _GROUPS_BETWEEN_RECOUNTS == 0:
                most = _GROUPS_IN_FLIGHT * max(1, pool.width())
            names, files = zip(*group, strict=True)
            waiting.append((names, pool.submit(files)))
            sent += 1
        while len(waiting) > (most if group else 0):
            names, wait = waiting.popleft()
            outcomes = wait()
            seconds = sum(outcome.seconds for outcome in outcomes) / len(outcomes) or _SECONDS_FOR_A_GROUP
            size = max(1, min(pool.largest_group, size + 1, int(_SECONDS_FOR_A_GROUP / seconds)))
            yield from zip(names, outcomes, strict=True)


def gather_notes(notes: Notes, more: Notes) -> None:
    for kept, new in ((notes.assumed, more.assumed), (notes.warnings, more.warnings)):
        if len(kept) < _MOST_NOTES:
            kept |= new
