"""Where files are run: in this process, in a process for each core, or on a Dask cluster."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...models.files import File
from ...models.settings import Notes
from .job import Job, Outcome, Worker
from .processes import Processes

Pending = Callable[[], Outcome]
"""Waits for a file's outcome."""

_workers: dict[str, Worker] = {}  # those of this process, by a name that is new for each batch
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Pool:
    submit: Callable[[File | str], Pending]  # takes a file, or its path
    width: Callable[[], int]  # how many files it can run at once, just now


@contextmanager
def local_pool(job: Job, workers: int, isolate: bool = False) -> Iterator[Pool]:
    """One worker is this process itself, unless `isolate` asks for one whose death the job would survive."""
    if workers == 1 and not isolate:
        worker = Worker(job)
        yield Pool(lambda path: partial(worker.run, path), lambda: 1)
        return
    with closing(Processes(job, workers)) as processes:
        yield Pool(lambda path: processes.submit(path).result, lambda: workers)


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
                partial(_submit, client, name, job, distributed.KilledWorker), lambda: sum(client.nthreads().values())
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


def _submit(client: Any, name: str, job: Job, killed: type[Exception], path: File | str) -> Pending:
    try:
        future = client.submit(partial(_run, name, job.read(path)), key=f"featherlite-{uuid.uuid4().hex}")
    except ValueError as error:
        return partial(Outcome, [], str(error), Notes())

    def wait() -> Outcome:
        try:
            outcome: Outcome = future.result()
        except killed:
            return Outcome([], "several workers died while running this file", Notes())
        return outcome

    return wait
