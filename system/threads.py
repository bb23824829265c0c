"""Spreads work that releases the GIL over the cores that this process may use."""

import _thread
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from .cores import usable_cores

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_THREADS = 16


def map_in_threads(
    function: Callable[[_Item], _Result], items: Sequence[_Item], *, may_interrupt: bool = True
) -> list[_Result]:
    """Maps the function over the items, in threads that all end before this call returns.

    The calling thread works too. It does all the work if no thread can start, as in Pyodide.

    If `may_interrupt` is false, it only waits. Python raises KeyboardInterrupt in the main thread alone, so Ctrl-C
    then cannot stop `function` part way. That protects libraries that would be left with a lock held, such as llvmlite.
    """
    waiting, threads = list(reversed(range(len(items)))), []
    results: dict[int, _Result] = {}
    errors: list[Exception] = []

    def work() -> None:
        while not errors:
            try:
                index = waiting.pop()
            except IndexError:
                return
            try:
                results[index] = function(items[index])
            except Exception as error:
                errors.append(error)

    try:
        with suppress(RuntimeError):
            for _ in range(min(len(items), usable_cores(), _MOST_THREADS) - may_interrupt):
                threads.append(_Thread(work))
        if may_interrupt or not threads:
            work()
        for thread in threads:
            thread.join()
    finally:
        waiting.clear()  # so that Ctrl-C does not wait for the rest
        for thread in threads:
            thread.join()
    if errors:
        raise errors.pop(0)
    return [results[index] for index in range(len(items))]


def uninterrupted(function: Callable[[], _Result]) -> _Result:
    """Calls the function where Ctrl-C cannot stop it part way."""
    return map_in_threads(lambda each: each(), [function], may_interrupt=False)[0]


@contextmanager
def in_background(function: Callable[[], _Result]) -> Iterator[Callable[[], _Result]]:
    """Runs the function in a thread, and yields a function that waits for the result. The block's end waits too."""
    results: list[_Result] = []
    threads: list[_Thread] = []

    def work() -> None:
        with suppress(Exception):  # `result` then calls the function again, which raises the error there
            results.append(function())

    def wait() -> None:
        for thread in threads:
            thread.join()

    def result() -> _Result:
        wait()
        return results[0] if results else function()

    try:
        with suppress(RuntimeError):
            threads.append(_Thread(work))
        yield result
    finally:
        wait()


class _Thread:
    """A thread that starts at once. `threading.Thread` can block for ever after Ctrl-C inside `start` or `join`."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._running = _thread.allocate_lock()
        self._running.acquire()
        _thread.start_new_thread(self._run, (work,))

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        finally:
            self._running.release()

    def join(self) -> None:
        with self._running:
            pass
