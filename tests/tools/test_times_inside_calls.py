import json

import numpy as np
import pytest

from featherlite.commands import bench
from featherlite.interpreter.runtime import Runtime
from featherlite.schema import write_model
from fuzzing.graphs import counting_loop
from support.commands import cli, save
from support.tiny_graphs import composite_in_a_loop, composites_in_a_row, product_or_softmax

ONCE = {"runs": 1, "warmups": 0, "litert": False}
LOOP, BODY = (0, 0), (2, 1)
SECONDS = {
    (LOOP,): 0.001,
    (LOOP, (1, 0)): 0.002,
    (LOOP, (2, 0)): 0.004,
    (LOOP, BODY): 0.008,
    (LOOP, BODY, (3, 0)): 0.075,
    ((0, 1),): 0.010,
}


@pytest.fixture
def known_times(monkeypatch, tmp_path):
    """The path of the looping model, whose nodes take `SECONDS`."""
    monkeypatch.setattr(Runtime, "profile", lambda runtime, graph: SECONDS)
    return save(tmp_path / "m", composite_in_a_loop())


def test_a_caller_includes_its_bodies_and_own_times_add_up_to_the_whole(backend):
    result = bench(composite_in_a_loop(), backend=backend, **ONCE)
    every = result.nodes + result.called_nodes
    assert [(node.op, node.calls) for node in result.nodes] == [("WHILE", (1, 2)), ("SOFTMAX", ())]
    assert [(node.subgraph, node.node, node.op) for node in result.called_nodes] == [
        (1, 0, "LESS"),
        (2, 0, "ADD"),
        (2, 1, "STABLEHLO_COMPOSITE"),
        (3, 0, "FULLY_CONNECTED"),
    ]
    assert {node.backend for node in every} == {backend}
    loop, product = every[0], every[-1]
    assert (product.shape, product.multiply_adds, product.repeats, product.ms > 0) == ((1, 4), 16, True, True)
    assert loop.ms == pytest.approx(loop.own_ms + sum(node.own_ms for node in result.called_nodes))
    assert sum(node.own_ms for node in every) == pytest.approx(sum(node.ms for node in result.nodes))


@pytest.mark.parametrize("count", [1, 3])
def test_a_graph_is_listed_once_however_many_nodes_call_it(backend, count):
    result = bench(composites_in_a_row(count), backend=backend, **ONCE)
    [product] = result.called_nodes
    assert product.repeats == (count > 1)
    assert product.ms == pytest.approx(sum(node.ms - node.own_ms for node in result.nodes))


@pytest.mark.parametrize(("choice", "subgraph", "op"), [(True, 1, "FULLY_CONNECTED"), (False, 2, "SOFTMAX")])
def test_only_the_branch_that_ran_is_listed(backend, choice, subgraph, op):
    result = bench(product_or_softmax(), {"choice": np.array([choice])}, np.ones((1, 4)), backend=backend, **ONCE)
    assert (result.nodes[0].calls, [node.op for node in result.called_nodes]) == ((subgraph,), [op])


def test_the_nodes_that_a_loop_on_numpy_calls_have_their_own_back_end():
    result = bench(write_model(counting_loop(3)), *np.float32([[0], [1], [1]]), backend="native", **ONCE)
    backends = {node.op: node.backend for node in result.nodes + result.called_nodes}
    assert (backends["WHILE"], backends["LESS"]) == ("reference", "native")


def test_the_summary_counts_each_op_as_itself_and_no_time_twice(known_times):
    words = cli("bench", known_times, "--runs", 1, "--no-litert").words
    assert {line[0]: line[-1] for line in words if line and line[-1].endswith("%")} == {
        "FULLY_CONNECTED": "75.0%",
        "SOFTMAX": "10.0%",
        "STABLEHLO_COMPOSITE": "8.0%",
        "ADD": "4.0%",
        "LESS": "2.0%",
        "WHILE": "1.0%",
    }
    assert [line[0] for line in words[-5:]] == ["3:0", "1", "2:1", "2:0", "1:0"]


def test_the_whole_list_has_bodies_under_their_callers(known_times):
    words = cli("bench", known_times, "--runs", 1, "--no-litert", "--all").words
    listed = [(line[0], float(line[-2])) for line in words[-6:]]
    assert listed == [("0", 90), ("1:0", 2), ("2:0", 4), ("2:1", 83), ("3:0", 75), ("1", 10)]


def test_json_has_both_times(known_times):
    result = json.loads(cli("bench", known_times, "--runs", 1, "--no-litert", "--json").out)
    assert [(round(node["ms"]), round(node["own_ms"])) for node in result["nodes"]] == [(90, 1), (10, 10)]
    assert [round(node["own_ms"]) for node in result["called_nodes"]] == [2, 4, 8, 75]
