"""Ctrl-C, as tests can cause it."""

import linecache
import signal
import sys
from _thread import interrupt_main
from contextlib import contextmanager
from threading import Timer

import pytest


@contextmanager
def stopped_by_ctrl_c():
    """What runs inside must go on until it is interrupted."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore the signal
    timer = Timer(0.05, interrupt_main)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.join()
        signal.signal(signal.SIGINT, before)


def lines_of(action, interrupt_at=None):
    """The lines of featherlite that the action runs, in order. The one at that position raises KeyboardInterrupt."""
    lines, before = [], sys.gettrace()

    def trace(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith("featherlite."):
            return None
        # Python never takes a signal between the end of a `with` block and its exit, and that is a line of its own.
        if event == "line" and not _is_leaving_a_block(frame):
            lines.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            if len(lines) - 1 == interrupt_at:
                raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        if interrupt_at is None:
            raise
    finally:
        sys.settrace(before)
    return lines


def _is_leaving_a_block(frame):
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")
