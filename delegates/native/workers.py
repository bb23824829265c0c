"""Worker threads: plain Python threads, which spin in native code during a run and sleep soon after it."""

import ctypes
import os
import threading
import weakref
from contextlib import suppress

from ...kernels.memory import address_of, aligned_bytes
from ...schema import Array
from .executable import Executable
from .plan import MAILBOX_BYTES

_SPINS = 20_000  # some hundreds of microseconds: enough to bridge the gap between invokes in a loop
_Serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


class _Worker:
    """One thread. It keeps its code and the team's memory alive, since it may still spin after its pool is freed."""

    def __init__(self, code: Executable, serve: int, team: Array, number: int) -> None:
        self._code, self._serve, self._team, self._number = code, serve, team, number
        self._alarm = threading.Lock()
        self._is_stopped = False
        self.is_awake = True
        threading.Thread(target=self._work, name="featherlite-worker", daemon=True).start()

    def wake(self) -> None:
        with suppress(RuntimeError):  # it was already due to wake
            self._alarm.release()

    def stop(self) -> None:
        self._is_stopped = True
        self.wake()

    def _work(self) -> None:
        serve, team = _Serve(self._code.address + self._serve), address_of(self._team)
        while self._alarm.acquire() and not self._is_stopped:
            self.is_awake = True  # set here, as Ctrl-C could come between setting it and the alarm
            serve(team + self._number * MAILBOX_BYTES, team, _SPINS)
            self.is_awake = False


class Workers:
    """The threads that help one interpreter. They start at the first run that has work for them."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._memory = aligned_bytes((1 + count) * MAILBOX_BYTES)
        self.team = address_of(self._memory)
        self._threads: list[_Worker] = []
        self._process: int | None = None
        weakref.finalize(self, _stop_all, self._threads)

    def absent(self) -> "Workers":
        """A team of this size whose threads never start, so that its caller does all the work."""
        team = Workers(self.count)
        team._process = os.getpid()
        return team

    def wake(self, code: Executable, serve: int) -> None:
        """Wakes the threads. Every plan has the same worker function, so they keep using the first plan's copy."""
        if self._process != os.getpid():  # a forked child has none of its parent's threads
            self._start(code, serve)
        for worker in self._threads:
            if not worker.is_awake:
                worker.wake()

    def _start(self, code: Executable, serve: int) -> None:
        self._threads.clear()
        self._memory[...] = 0  # a fork may have come while tasks were posted
        self._process = os.getpid()
        with suppress(RuntimeError):  # where no thread can start, the caller does all the work
            for number in range(1, self.count + 1):
                self._threads.append(_Worker(code, serve, self._memory, number))


def _stop_all(threads: list[_Worker]) -> None:
    for worker in threads:
        worker.stop()
