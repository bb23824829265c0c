"""Spreads work that releases the GIL over the cores that this process may use."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from .cpu_quota import cpu_quota

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_THREADS = 16


def usable_cores() -> int:
    """How many threads can run all the time. A quota rounds down, as a process that passes it is throttled."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(cores, cpu_quota())))


def map_in_threads(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """The caller works too, and does it all where no thread can start, as in Pyodide. No thread outlives the call."""
    waiting, threads = list(reversed(range(len(items)))), []
    results: dict[int, _Result] = {}

    def work() -> None:
        while True:
            try:
                index = waiting.pop()
            except IndexError:
                return
            results[index] = function(items[index])

    def help_out() -> None:
        with suppress(Exception):  # the caller does that item again, and so raises its error
            work()

    try:
        with suppress(RuntimeError):
            for _ in range(min(len(items), usable_cores(), _MOST_THREADS) - 1):
                thread = threading.Thread(target=help_out, name="featherlite-helper")
                thread.start()
                threads.append(thread)
        work()
    finally:
        waiting.clear()  # so that Ctrl-C does not wait for the rest
        for thread in threads:
            thread.join()
    return [results[index] if index in results else function(item) for index, item in enumerate(items)]


@contextmanager
def in_background(function: Callable[[], _Result]) -> Iterator[Callable[[], _Result]]:
    """Starts the function, and gives one that waits for its result. The thread does not outlive the block."""
    results: list[_Result] = []

    def work() -> None:
        with suppress(Exception):  # the caller does it again, and so raises its error
            results.append(function())

    def result() -> _Result:
        wait()
        return results[0] if results else function()

    def wait() -> None:
        if thread.is_alive():
            thread.join()

    thread = threading.Thread(target=work, name="featherlite-helper")
    try:
        with suppress(RuntimeError):
            thread.start()
        yield result
    finally:
        wait()
