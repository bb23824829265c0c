"""Worker processes on this machine. Each holds one file at a time, so that a death can be put down to its file."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from ...models.files import File
from ...models.settings import Notes
from .job import Job, Outcome, Worker

_SPAWN = multiprocessing.get_context("spawn")  # not forked, since the native back end and BLAS have threads
_SECONDS_TO_EXIT = 2
_ATTEMPTS = 2  # the first death may not be the file's fault: the system kills any large process when memory runs out


class _Died(Exception):
    """Says how the process ended."""


class Processes:
    """A thread here looks after each process, and replaces it when it dies. They start only as they are needed."""

    def __init__(self, job: Job, count: int) -> None:
        self._job, self._threads = job, ThreadPoolExecutor(count)
        self._own = threading.local()
        self._lock = threading.Lock()  # multiprocessing's record of its children is not safe for threads
        self._running: dict[Any, BaseProcess] = {}  # by its pipe
        self._is_closed = False

    def submit(self, file: File | str) -> Future[Outcome]:
        return self._threads.submit(self._run, file)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for process in self._running.values():
                process.kill()
        self._threads.shutdown(cancel_futures=True)
        for pipe in list(self._running):
            self._bury(pipe)

    def _run(self, file: File | str) -> Outcome:
        for _ in range(_ATTEMPTS):
            if getattr(self._own, "pipe", None) not in self._running:
                self._own.pipe = self._start()
            try:
                outcome: Outcome = self._ask(self._own.pipe, file)
            except _Died as death:
                ending = str(death)
            else:
                return outcome
        return Outcome([], f"{_ATTEMPTS} workers died while running this file ({ending})", Notes())

    def _start(self) -> Any:
        with self._lock:
            if self._is_closed:
                raise RuntimeError("the job has been stopped")
            pipe, far_end = _SPAWN.Pipe()
            with far_end:
                process = _SPAWN.Process(target=_serve, args=(far_end,))
                process.start()
            self._running[pipe] = process
        try:
            self._ask(pipe, self._job)
        except _Died as death:
            raise RuntimeError(
                f"a worker process died before it had loaded the model ({death}). Try fewer --workers; from Python, "
                'start the job under `if __name__ == "__main__":`.'
            ) from None
        return pipe

    def _ask(self, pipe: Any, request: object) -> Any:
        try:
            pipe.send(request)
            answer = pipe.recv()
        except (EOFError, OSError):
            raise _Died(self._bury(pipe)) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _bury(self, pipe: Any) -> str:
        with self._lock:
            process = self._running.pop(pipe)
            pipe.close()
            process.join(_SECONDS_TO_EXIT)
            process.kill()
            process.join()
        status = process.exitcode or 0
        return f"exit status {status}" if status >= 0 else f"signal {-status}: {signal.strsignal(-status)}"


def _serve(pipe: "Connection[Any, Any]") -> None:
    """Takes the job, and then files. A fault in the job is sent back in place of an answer."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    try:
        worker = Worker(pipe.recv())
        worker.load()
        pipe.send(None)
        while True:
            pipe.send(worker.run(pipe.recv()))
    except (EOFError, ConnectionError):
        return
    except Exception as error:
        pipe.send(error)


def _leave_with_parent() -> None:
    """A parent that is killed cannot stop its workers."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
