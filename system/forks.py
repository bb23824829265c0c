"""Makes a fork wait for other threads to finish loading or planning.

That work imports modules, calls LLVM and pauses the cycle collector. A child that began in the middle of it would wait
for ever on locks whose holder it does not have.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_WAIT = 30.0  # seconds; a user's prepare may be waiting for the very thread that forks
_gate = threading.RLock()
_busy: dict[object, int] = {}  # the thread that is in each stretch


@contextmanager
def fork_delayed() -> Iterator[None]:
    stretch, thread = object(), threading.get_ident()
    try:
        if thread in _busy.copy().values():
            _busy[stretch] = thread
        else:
            with _gate:
                _busy[stretch] = thread
        yield
    finally:
        _busy.pop(stretch, None)


def delay_forks() -> None:
    """Call it once, after all that take a lock before a fork have said so: the last to ask is the first to run."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_close_gate, after_in_parent=_gate.release, after_in_child=_open_in_child)


def _close_gate() -> None:
    _gate.acquire()
    deadline = time.monotonic() + _LONGEST_WAIT
    while set(_busy.copy().values()) - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.001)


def _open_in_child() -> None:
    _busy.clear()
    _gate.release()
