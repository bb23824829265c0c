"""Makes a fork wait for other threads to finish loading or planning.

That work imports modules, calls LLVM and pauses the cycle collector. A child forked in the middle of it would wait
for ever for locks, because the threads that hold them do not exist in the child.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_WAIT = 30.0  # seconds; a user's prepare may be waiting for the very thread that forks
_gate = threading.RLock()
_busy: dict[object, int] = {}  # for each open `fork_delayed` block, the thread that is inside it


@contextmanager
def fork_delayed() -> Iterator[None]:
    block, thread = object(), threading.get_ident()
    try:
        if thread in _busy.copy().values():
            _busy[block] = thread
        else:
            with _gate:
                _busy[block] = thread
        yield
    finally:
        _busy.pop(block, None)


def delay_forks() -> None:
    """Installs the fork hooks. Call it once, after other hooks that take locks: Python runs the newest hook first."""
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
