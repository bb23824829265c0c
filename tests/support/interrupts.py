"""Ctrl-C, as tests can cause it."""

import linecache
import signal
import sys
from _thread import interrupt_main
from contextlib import contextmanager
from threading import Timer

import numpy as np
import pytest

from featherlite import Interpreter, Kernel, Registry
from support.builder import spec
from support.programs import program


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


def two_counters(between, backend="reference"):
    """An allocated interpreter that adds its input to two variables, and calls `between` after the first."""
    registry, one = Registry(), spec("float32", 1)

    @registry.custom("Between")
    class Between(Kernel):
        def prepare(self, node):
            node.output.resize(node.input(0).shape)

        def eval(self, node):
            between()
            node.output.array[...] = node.input(0).array

    def count(g, name, x):
        g.assign(name, total := g.apply("ADD", g.read(name, one), x))
        return total

    def main(g, x):
        g.once(lambda g: [g.assign(name, np.zeros(1, np.float32)) for name in "ab"] and [])
        return [count(g, "a", x), count(g, "b", g.apply("Between", x))]

    interpreter = Interpreter(model_content=program(main, one), registry=registry, backend=backend)
    interpreter.allocate_tensors()
    return interpreter
