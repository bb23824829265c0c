"""A KeyboardInterrupt at any line leaves the old state or the new one, so the next answer is right."""

import copy
import os
import signal
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest

from featherlite import CompiledModel, Interpreter
from featherlite.delegates.native import compiler
from featherlite.delegates.native.targets import LEVELS
from featherlite.schema import write_model
from fuzzing.graphs import data_dependent
from support.builder import spec
from support.child import output_of
from support.interrupts import lines_of, two_counters
from support.programs import ints, program

_TRIALS = int(os.environ.get("INTERRUPTED_LINES", "25"))  # for each case; more than there are means every line


def _mixed(g, x):
    """Native code with a loop and folded shapes, and between its parts, a node on NumPy."""
    (doubled,) = g.repeat(ints(2), lambda g, _, x: [g.apply("ADD", x, x)], x)
    ones = g.op("FILL", g.op("SHAPE", x, out="int32", out_type="int32"), np.array(1, np.float32))
    return [g.apply("ADD", g.apply("STABLEHLO_REMAINDER", doubled, np.float32([3])), ones)]


_MODELS = {
    "mixed": (program(_mixed, spec("float32", -1)), lambda x: np.fmod(4 * x, 3) + 1),
    "data-dependent": (write_model(data_dependent()), lambda x: 2 * x[x > 0]),
}


def _values(size):
    return np.arange(size, dtype=np.float32) - 1


@pytest.mark.thorough
@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("was_seen", [False, True], ids=["a new size", "a size seen before"])
@pytest.mark.parametrize("name", _MODELS)
def test_the_next_answer_is_right_after_an_interrupted_resize_allocate_or_run(name, was_seen, backend):
    (content, answer), rng = _MODELS[name], np.random.default_rng(0)

    def interrupted_at(position):
        interpreter = Interpreter(model_content=content, backend=backend)
        for size in (5, 3)[not was_seen :]:
            interpreter.run(_values(size))
        return interpreter, lines_of(lambda: interpreter.run(_values(5)), position)

    interrupted_at(None)  # fills the cache, so that each later try takes much the same road
    _, lines = interrupted_at(None)
    # Each line of source is as likely as any other, however often it runs.
    positions = {lines[position]: position for position in rng.permutation(len(lines))}
    interrupts = 0
    for line in (chosen := rng.permutation(sorted(positions))[:_TRIALS]):
        interpreter, reached = interrupted_at(positions[line])
        interrupts += len(reached) == positions[line] + 1
        for size in rng.permutation([3, 5, 4]):
            try:
                assert interpreter.run(_values(size)).tolist() == answer(_values(size)).tolist()
            except Exception as error:
                error.add_note(f"after an interrupt at {reached[-1]}")
                raise
    assert interrupts > 0.8 * len(chosen)  # the road is a little shorter while an earlier try's weights are alive


_REAL_SIGNALS = """
import faulthandler, gc, os, random, signal
import numpy as np
from featherlite import Interpreter
from support.builder import spec
from support.programs import program

faulthandler.dump_traceback_later(100, exit=True)  # a lock that is left held shows as a hang
rng, weights = random.Random(0), np.random.default_rng(0).normal(size=(8, 3, 3, 8)).astype(np.float32)
is_armed, interrupts = False, 0

def layers(g, x):
    for stride in (1, 2, 1):
        x = g.apply("CONV_2D", x, weights, weights[0, 0, 0], padding="SAME", stride_h=stride, stride_w=1)
        x = g.apply("TANH", x)
    return [g.apply("SOFTMAX", x, beta=1.0)]

def interrupt(*_):
    global is_armed
    if is_armed:
        is_armed = False
        raise KeyboardInterrupt

def picture():
    return np.ones((1, rng.randint(3, 30), rng.randint(3, 30), 8), np.float32)

content, interpreter = program(layers, spec("float32", 1, -1, -1, 8)), None
signal.signal(signal.SIGALRM, interrupt)
for turn in range(int(os.environ.get("REAL_INTERRUPTS", "400"))):
    try:
        is_armed = True
        signal.setitimer(signal.ITIMER_REAL, 10 ** rng.uniform(-4, -1.5))
        interpreter = interpreter if interpreter and turn % 50 else Interpreter(model_content=content, backend="native")
        interpreter.run(picture())
        is_armed = False
    except KeyboardInterrupt:
        interrupts += 1
interpreter = interpreter or Interpreter(model_content=content)
reference = Interpreter(model_content=content, backend="reference")
for x in (picture() for _ in range(10)):
    np.testing.assert_allclose(interpreter.run(x), reference.run(x), atol=1e-4)
print(interrupts > 0, gc.isenabled())
"""


@pytest.mark.thorough
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="there are no timers here that send signals")
def test_real_signals_during_imports_compiling_and_planning_leave_the_process_whole(tmp_path):
    """A real signal also lands inside other libraries, and inside a dictionary's call to a key's `__hash__`."""
    assert output_of(_REAL_SIGNALS, FEATHERLITE_CACHE_DIR=str(tmp_path), FEATHERLITE_VERIFY="") == "True True"


@pytest.mark.on_numpy("Between")
@pytest.mark.parametrize(("remedy", "wanted"), [("reset_all_variables", [1, 1]), ("keep_partial_state", [2, 1])])
def test_variables_that_ctrl_c_left_half_updated_are_refused_until_the_user_decides(remedy, wanted, backend):
    interrupts = [KeyboardInterrupt]

    def interrupt_once():
        if interrupts:
            raise interrupts.pop()

    interpreter = two_counters(interrupt_once, backend)
    with pytest.raises(KeyboardInterrupt):
        interpreter.run([1])
    for each in (copy.deepcopy(interpreter), interpreter):
        for _ in range(2):
            with pytest.raises(RuntimeError, match=r"half updated.*reset_all_variables"):
                each.run([1])
        getattr(each, remedy)()
        assert np.ravel(each.run([1])).tolist() == wanted


@pytest.mark.parametrize("is_late", [False, True], ids=["before any update", "between two updates"])
def test_a_failed_run_blocks_the_variables_only_if_it_may_have_changed_some(backend, is_late):
    def main(g, index):
        def count(name):
            g.assign(name, total := g.apply("ADD", g.read(name, spec("float32", 1)), np.ones(1, np.float32)))
            return total

        g.once(lambda g: [g.assign(name, np.zeros(1, np.float32)) for name in "ab"] and [])
        early = [count("a")] if is_late else []
        return [*early, g.op("GATHER", np.float32([5]), index, out=spec("float32", 1)), count("b")]

    model = CompiledModel.from_buffer(program(main, spec("int32", 1)), backend=backend)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)

    def run(index):
        inputs[0].write(ints(index))
        model.run_by_index(0, inputs, outputs)
        return outputs[-1].read(1, np.float32)

    with pytest.raises(RuntimeError, match="GATHER"):
        run(9)
    if is_late:
        with pytest.raises(RuntimeError, match="half updated"):
            run(0)
        model.reset_all_variables()
    assert run(0) == 1


def test_an_interrupt_inside_a_kernels_hash_leaves_the_compiler_whole(monkeypatch):
    calls_left = [0]

    @dataclass(frozen=True)
    class Spec:
        number: int

        def __hash__(self):
            calls_left[0] -= 1
            if calls_left[0] == 0:
                raise KeyboardInterrupt
            return self.number

    monkeypatch.setattr(compiler, "_MOST_REMEMBERED", 3)
    monkeypatch.setattr(compiler.KERNELS, "read", lambda key: b"code")
    for position in range(1, 60):
        remembering = compiler.Compiler(LEVELS["plain"])
        for first in range(6):
            calls_left[0], specs = position if first == 2 else 0, [Spec(first), Spec(first + 1)]
            with suppress(KeyboardInterrupt):
                assert list(remembering.machine_code(specs).values()) == [b"code"] * 2
