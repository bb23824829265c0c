"""Processes that fork or forbid executable memory. Each of these once hung or crashed."""

import os
import sys

import pytest

from support.child import output_of
from support.edge_graphs import EDGE_GRAPHS
from support.native_runs import REAL

pytestmark = pytest.mark.thorough
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
_FORKING = """
import gc, os, signal, threading, warnings
import numpy as np
warnings.simplefilter("ignore", DeprecationWarning)

def in_a_child(check):
    if not (child := os.fork()):
        signal.alarm(60)  # ends a child that hangs
        os._exit(0 if check() else 1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""


@needs_fork
@pytest.mark.parametrize("method", ["eval", "prepare"])
def test_a_child_answers_though_another_thread_was_in_a_run(method):
    code = f"""
from featherlite.system.caching import cached_property
from featherlite import Interpreter, Kernel, Registry
from support.builder import spec
from support.programs import program

registry, is_inside, may_go_on, parent = Registry(), threading.Event(), threading.Event(), os.getpid()
if {method == "prepare"}:  # a fork waits for planning, so that must end by itself
    os.register_at_fork(before=lambda: threading.Timer(0.05, may_go_on.set).start())

class Slow:
    @cached_property
    def value(self):
        if os.getpid() == parent:
            is_inside.set()
            may_go_on.wait()

@registry.custom("Mine")
class Mine(Kernel):
    def prepare(self, node):
        node.output.resize(node.input(0).shape)
        {method == "prepare"} and Slow().value

    def eval(self, node):
        {method == "eval"} and Slow().value
        node.output.array[...] = node.input(0).array

content = program(lambda g, x: [g.apply("NEG", g.apply("Mine", x))], spec("float32", -1))
interpreter = Interpreter(model_content=content, registry=registry)
threading.Thread(target=interpreter.run, args=[np.ones(2)]).start()
is_inside.wait()
print(in_a_child(lambda: gc.isenabled() and interpreter.run([1.0, 2, 3]).tolist() == [-1, -2, -3]))
may_go_on.set()
"""
    assert output_of(_FORKING + code) == "0"


@needs_fork
@pytest.mark.parametrize("call", ["run(np.ones(1))", "invoke()"])
def test_a_child_refuses_half_updated_variables_until_they_are_reset(call):
    code = f"""
from featherlite import Interpreter
from support.interrupts import two_counters

is_inside, may_go_on, parent = threading.Event(), threading.Event(), os.getpid()
interpreter = two_counters(lambda: os.getpid() == parent and (is_inside.set(), may_go_on.wait()))
threading.Thread(target=lambda: interpreter.{call}).start()
is_inside.wait()

def check():
    try:
        interpreter.run(np.ones(1))
    except RuntimeError as error:
        interpreter.reset_all_variables()
        return "half updated" in str(error) and np.ravel(interpreter.run(np.ones(1))).tolist() == [1, 1]

print(in_a_child(check))
may_go_on.set()
"""
    assert output_of(_FORKING + code) == "0"


@needs_fork
def test_children_answer_while_threads_compile_and_run():
    code = """
from support.edge_graphs import worth_threads
from support.native_runs import native

graph = worth_threads()
interpreter, inputs = native(graph, threads=3), [tensor.rounds[0] for tensor in graph.inputs]

def is_right():
    got = interpreter.run_raw(*inputs)
    pairs = zip(got if isinstance(got, tuple) else [got], graph.outputs)
    return all(np.allclose(values, tensor.rounds[0], atol=1e-2) for values, tensor in pairs)

def keep_running():
    while True:
        is_right()

threading.Thread(target=keep_running, daemon=True).start()
print(*(in_a_child(is_right) for _ in range(5)))
"""
    assert output_of(_FORKING + code).split() == ["0"] * 5


@pytest.mark.skipif(sys.platform != "linux", reason="this is Linux's way to forbid it")
def test_without_executable_memory_a_model_runs_on_numpy_and_says_why_once():
    printed = output_of("""
        import ctypes, sys, warnings
        import numpy as np
        from featherlite import Interpreter
        from support.tiny_graphs import chain

        PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
        if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (REFUSE_EXEC_GAIN, 0, 0, 0))):
            print("unknown")
            sys.exit()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                interpreter = Interpreter(model_content=chain(), backend="auto")
                print(interpreter.run(np.ones((1, 2))), interpreter.plan()[0].backend)
        print(*(warning.message for warning in caught), sep="\\n")
    """)
    if printed == "unknown":
        pytest.skip("this kernel has no PR_SET_MDWE")
    *answers, warning = printed.splitlines()
    assert answers == ["[[4. 4.]] reference"] * 2
    assert "executable memory" in warning and "NumPy" in warning


@pytest.mark.skipif("amx" not in REAL, reason="this CPU has no AMX")
def test_each_process_asks_for_amx_and_does_without_if_refused(tmp_path):
    """Linux refuses a process whose stack for signals has no room for AMX's registers."""
    (tmp_path / "model.tflite").write_bytes(EDGE_GRAPHS["int8 convolution"]().to_bytes())
    code = f"""
    import ctypes, os
    stack = ctypes.create_string_buffer(int(os.environ["STACK"]))
    assert not ctypes.CDLL(None).sigaltstack((ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, len(stack)), None)

    from featherlite import Interpreter
    from featherlite.delegates.native.levels import chosen_level
    interpreter = Interpreter({str(tmp_path / "model.tflite")!r}, backend="native")
    interpreter.allocate_tensors()
    interpreter.invoke()
    print(chosen_level().name)
    """
    settings = {"FEATHERLITE_CACHE_DIR": str(tmp_path / "cache"), "FEATHERLITE_ISA": ""}
    levels = [output_of(code, STACK=str(size), **settings) for size in (2**16, 2**16, 2**13, 2**16)]
    assert levels == ["amx", "amx", "avx512-vbmi", "amx"]


@pytest.mark.skipif("amx" not in REAL, reason="this CPU has no AMX")
@pytest.mark.parametrize(("level", "status"), [("amx", "-1"), ("avx512-vbmi", "0")])
def test_only_amx_rules_out_a_small_stack_for_signals(level, status):
    code = """
    import ctypes
    from featherlite.delegates.native.levels import chosen_level

    chosen_level()
    stack = ctypes.create_string_buffer(2**13)
    print(ctypes.CDLL(None).sigaltstack((ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, len(stack)), None))
    """
    assert output_of(code, FEATHERLITE_ISA=level) == status
