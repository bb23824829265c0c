"""A device that computes wrongly, or that a fork has cut off, is refused."""

import os
from dataclasses import replace

import pytest

from support.child import output_of
from support.opencl import first_device, loaded, pretend, spy
from support.tiny_graphs import chain

first_device()

_AFTER_A_FORK = """
import os, signal
from support.opencl import loaded
from support.tiny_graphs import chain

interpreter = loaded(chain())
interpreter.invoke()
for use in (interpreter.invoke, lambda: loaded(chain())):
    if not os.fork():
        signal.alarm(30)  # in place of a hang
        try:
            use()
        except RuntimeError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
interpreter.invoke()
"""


@pytest.fixture
def new_process(monkeypatch):
    """Calling it forgets what this process knows of the devices, and leaves what is on disk."""
    from featherlite.delegates.opencl.backend import require_right_answers
    from featherlite.delegates.opencl.compiler import compiler_for

    monkeypatch.setattr("featherlite.delegates.opencl.backend.compiler_for", compiler_for.__wrapped__)
    require_right_answers.cache_clear()
    return require_right_answers.cache_clear


def test_a_driver_that_computes_wrongly_is_refused_every_time(monkeypatch, new_process):
    """Its compiler gets `max` wrong, which every 8-bit kernel clamps with."""
    from featherlite.delegates.opencl import compiler

    right = compiler.prelude
    monkeypatch.setattr(compiler, "prelude", lambda traits: right(traits) + "\n#undef max\n#define max min\n")
    pretend(monkeypatch, is_checked=True, memory=2**30 + 2)  # a device that has no verdict yet
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"device .* gets CONV_2D wrong.*Update the driver"):
            loaded(chain())
        new_process()


def test_a_pass_is_stored_for_that_driver_alone(monkeypatch, new_process):
    from featherlite.delegates import self_check
    from featherlite.delegates.opencl.backend import require_right_answers

    require_right_answers(first_device())
    new_process()
    monkeypatch.setattr(self_check, "first_wrong_op", lambda _: "ADD")
    checks = spy(monkeypatch, self_check, "first_wrong_op")
    require_right_answers(first_device())
    assert not checks
    with pytest.raises(RuntimeError, match="gets ADD wrong"):
        require_right_answers(replace(first_device(), driver="updated"))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_child_gets_an_error_and_the_parent_goes_on():
    assert output_of(_AFTER_A_FORK).count('get_context("spawn")') == 2
