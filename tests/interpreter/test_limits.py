import gc
import tracemalloc
import weakref

import numpy as np
import pytest

from featherlite import Interpreter, Kernel, Limits, Registry
from featherlite.schema import write_model
from fuzzing import graphs as fuzz_graphs
from fuzzing.bombs import BOMBS
from support.builder import GraphBuilder, spec
from support.interrupts import stopped_by_ctrl_c
from support.tiny_graphs import chain, ready


@pytest.fixture
def traced():
    """Gives the bytes now allocated and their peak, NumPy's included."""
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused_before_it_takes_memory(name, request):
    build, words = BOMBS[name]
    content = build()
    traced = request.getfixturevalue("traced")
    with pytest.raises((ValueError, RuntimeError), match=words):
        ready(content).invoke()
    assert traced()[1] < 64 << 20


def test_limits_are_adjustable_in_code_and_in_the_environment(monkeypatch):
    monkeypatch.setenv("FEATHERLITE_LIMITS", "tensor_bytes=4, nesting=3")
    with pytest.raises(ValueError, match="spans 8 bytes, past the limit tensor_bytes=4"):
        ready(chain())
    assert ready(chain(), limits=Limits(tensor_bytes=8)).run([[1, 1]]).tolist() == [[4, 4]]
    with pytest.raises(ValueError, match="limit tables=5"):
        ready(chain(), limits=Limits(tables=5))
    monkeypatch.setenv("FEATHERLITE_LIMITS", "bytes=4")
    with pytest.raises(ValueError, match="'bytes=4'; write NAME=INTEGER"):
        ready(chain())
    for wrong in ({"rank": 65}, {"nesting": 0}, {"memory_bytes": 1e9}):
        with pytest.raises(ValueError, match="the limit"):
            Limits(**wrong)


def test_memory_is_given_back_after_a_refusal(backend):
    interpreter = ready(chain(), backend, limits=Limits(memory_bytes=1 << 20, tensor_bytes=1 << 20))
    for _ in range(3):
        for rows, limit in ((100_000, "memory_bytes"), (200_000, "tensor_bytes")):
            with pytest.raises(RuntimeError, match=limit):
                interpreter.run(np.ones((rows, 2)))
        assert interpreter.run(np.ones((20_000, 2))).min() == 4


@pytest.mark.on_numpy("WHILE")
def test_a_dynamic_output_is_held_to_the_limit_and_the_next_run_works(backend):
    interpreter = ready(fuzz_graphs.counting_loop(40), backend, limits=Limits(tensor_bytes=64))
    with pytest.raises(RuntimeError, match=r"WHILE.*CONCATENATION.*tensor_bytes"):
        interpreter.run([0], [1], [0])
    assert interpreter.run([0], [20], [0])[2].tolist() == [0, 1, 1]


def test_a_large_constant_expression_runs_instead_of_being_stored():
    g = GraphBuilder()
    interpreter = ready(g.to_bytes(g.op("SUM", g.op("FILL", np.int32([9 << 20]), np.float32([1])), np.int32([0]))))
    assert [node.op for node in interpreter.plan()] == ["FILL", "SUM"]


@pytest.mark.on_numpy("WHILE")
def test_ctrl_c_stops_an_endless_loop_and_the_next_run_works(backend):
    interpreter = ready(fuzz_graphs.counting_loop(3), backend)
    with stopped_by_ctrl_c():
        interpreter.run([0], [0], [0])
    assert interpreter.run([0], [1], [0])[2].tolist() == [0, 1, 1, 1]


def test_a_bad_index_fails_one_run_only(backend):
    g = GraphBuilder()
    interpreter = ready(g.to_bytes(g.op("GATHER", np.float32([5, 6]), spec("int32", 1))), backend)
    for index in (2, -1, 2**31 - 1):
        with pytest.raises(RuntimeError, match=r"node 0 \(GATHER"):
            interpreter.run([index])
        assert interpreter.run([1]).tolist() == [6]


def test_a_kernels_stray_exception_gets_the_nodes_name():
    registry, g = Registry(), GraphBuilder()

    @registry.custom("Careless")
    class Careless(Kernel):
        def prepare(self, node):
            node.inputs[5]

    with pytest.raises(RuntimeError, match=r"node 0 \(Careless.*IndexError"):
        ready(g.to_bytes(g.op("Careless", spec("float32", 1))), registry=registry)


@pytest.mark.parametrize("backend", ["reference", "native"])  # the fixture would keep the interpreter alive
@pytest.mark.parametrize("model", list(fuzz_graphs.graph_models()), ids=lambda m: m.subgraphs[0].operators[0].op)
def test_a_dropped_interpreter_is_freed_without_the_cycle_collector(model, backend):
    gc.disable()
    try:
        interpreter = Interpreter(model_content=write_model(model), backend=backend)
        details = interpreter.get_input_details()
        interpreter.run(*[np.ones(d["shape"], d["dtype"]) for d in details])
        alive = [weakref.ref(tensor) for graph in interpreter._runtime.executors for tensor in graph.tensors]
        assert alive
        del interpreter
        assert not any(reference() for reference in alive)
    finally:
        gc.enable()


def test_memory_is_flat_while_shapes_keep_changing(traced):
    interpreter, sizes = ready(fuzz_graphs.data_dependent()), []
    for _ in range(3):
        for count in range(40):
            interpreter.run(np.ones(count * 100))
        sizes.append((traced()[0], interpreter._runtime.context.budget.used))
    assert sizes[2][0] - sizes[1][0] < 20_000
    assert sizes[2][1] == sizes[1][1]


def test_a_variable_whose_zero_point_is_out_of_range_starts_at_the_nearest_value():
    g = GraphBuilder()
    assert ready(g.to_bytes(g.add(spec("int8", 1, scale=1, zero=999, is_variable=True)))).run_raw().tolist() == [127]


@pytest.mark.parametrize(
    "size", [[2**31, 2], np.int64([2**32 + 2, 2]), np.uint64([2**63, 2]), [10**30, 2], [-(2**32) + 2, 2], [np.inf, 2]]
)
def test_a_size_past_int32_is_refused_and_never_wraps(size):
    interpreter = ready(chain())
    with pytest.raises(ValueError, match="tensor_size"):
        interpreter.resize_tensor_input(0, size)
    assert interpreter.get_input_details()[0]["shape"].tolist() == [1, 2]
