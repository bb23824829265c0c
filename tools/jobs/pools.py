"""Where files are run: in this process, in a process for each core, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...models.files import File
from ...models.settings import Notes
from .job import Job, Outcome, Worker

Pending = Callable[[], Outcome]
"""Waits for a file's outcome."""

_workers: dict[str, Worker] = {}  # those of this process, by a name that is new for each batch
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Pool:
    submit: Callable[[File | str], Pending]  # takes a file, or its path
    width: Callable[[], int]  # how many files it can run at once, just now


@contextmanager
def local_pool(job: Job, workers: int) -> Iterator[Pool]:
    if workers == 1:
        worker = Worker(job)
        yield Pool(lambda path: partial(worker.run, path), lambda: 1)
        return
    # Not forked, since the native back end and BLAS have threads.
    executor = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_process, (job,))
    try:
        yield Pool(lambda path: executor.submit(_run, "local", path).result, lambda: workers)
    except BrokenExecutor as error:
        raise RuntimeError(
            "a worker process died, perhaps for lack of memory. Run the same command to go on."
        ) from error
    finally:
        executor.shutdown(cancel_futures=True)


def _start_process(job: Job) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    _workers["local"] = Worker(job)


def _leave_with_parent() -> None:
    """A parent that is killed cannot stop its workers."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(name: str, file: File | str) -> Outcome:
    return _workers[name].run(file)


@contextmanager
def cluster_pool(job: Job, address: str) -> Iterator[Pool]:
    """Files are read here and sent, so workers need no shared disk. Dask runs again what a dead worker held."""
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
                partial(_submit, client, name, distributed.KilledWorker), lambda: sum(client.nthreads().values())
            )
        finally:
            if client.status == "running":
                client.unregister_worker_plugin(name)


def _plugin(base: Any, name: str, job: Job) -> Any:
    """The scheduler gives a plugin, and so the model, once to each worker, including those that join later."""
    hooks = {"setup": staticmethod(partial(_adopt, name, job)), "teardown": staticmethod(partial(_release, name))}
    return type("FeatherliteJob", (base,), hooks)()


def _adopt(name: str, job: Job, worker: object) -> None:
    _workers[name] = Worker(job)


def _release(name: str, worker: object) -> None:
    _workers.pop(name, None)


def _submit(client: Any, name: str, killed: type[Exception], path: File | str) -> Pending:
    try:
        file = path if isinstance(path, File) else File.read(path)
        future = client.submit(partial(_run, name, file), key=f"featherlite-{uuid.uuid4().hex}")
    except ValueError as error:
        return partial(Outcome, [], str(error), Notes())

    def wait() -> Outcome:
        try:
            outcome: Outcome = future.result()
        except killed:
            return Outcome([], "several workers died while running this file", Notes())
        return outcome

    return wait
