"""Worker threads: plain Python threads, which spin in native code during a run and sleep soon after it."""

import ctypes
import os
import threading
import weakref
from contextlib import suppress

from ...kernels.tensor import address_of, aligned_bytes
from ...schema import Array
from .codegen.driver import MAILBOX_BYTES, ServeSpec
from .jit import Code, Compiler

_SPINS = 20_000  # some hundreds of microseconds: enough to bridge the gap between invokes in a loop
_Serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Worker:
    """Holds its code and mailboxes itself, as it can outlive its pool by one spin."""

    def __init__(self, code: Code, mailboxes: Array, index: int) -> None:
        self._code, self._mailboxes, self._index = code, mailboxes, index
        self._alarm = threading.Lock()
        self._is_dismissed = False
        self.is_awake = True
        threading.Thread(target=self._work, name="featherlite-worker", daemon=True).start()

    def wake(self) -> None:
        self.is_awake = True
        with suppress(RuntimeError):  # it was already due to wake
            self._alarm.release()

    def dismiss(self) -> None:
        self._is_dismissed = True
        self.wake()

    def _work(self) -> None:
        serve, first = _Serve(self._code.address), address_of(self._mailboxes)
        while self._alarm.acquire() and not self._is_dismissed:
            serve(first + self._index * MAILBOX_BYTES, first, _SPINS)
            self.is_awake = False


class Workers:
    """The threads that help one interpreter. They start at the first run that has work for them."""

    def __init__(self, count: int, compiler: Compiler) -> None:
        self._count, self._compiler = count, compiler
        self._memory = aligned_bytes(max(count, 1) * MAILBOX_BYTES)
        self.mailboxes = address_of(self._memory)
        self._threads: list[_Worker] = []
        self._process: int | None = None
        weakref.finalize(self, _dismiss, self._threads)

    def wake(self) -> None:
        if self._process != os.getpid():  # a forked child has none of its parent's threads
            self._start()
        for worker in self._threads:
            if not worker.is_awake:
                worker.wake()

    def _start(self) -> None:
        self._process, code = os.getpid(), self._compiler.load([ServeSpec()])[ServeSpec()]
        self._threads.clear()
        with suppress(RuntimeError):  # where no thread can start, the caller does all the work
            for index in range(self._count):
                self._threads.append(_Worker(code, self._memory, index))


def _dismiss(threads: list[_Worker]) -> None:
    for worker in threads:
        worker.dismiss()
