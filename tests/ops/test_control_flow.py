import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featherlite import Interpreter
from support.builder import GraphBuilder, one_op, spec
from support.oracle import assert_matches_litert, run

ONE = np.int32(1)
PAIR = spec("int32", 2)


def results(content, *inputs, backend="reference"):
    return [x.tolist() for x in run(Interpreter(model_content=content, backend=backend), list(map(np.asarray, inputs)))]


def countdown(carried, step, op="WHILE", start=None):
    """A loop over (count, *carried). `step` takes the body and the carried tensors, and returns the new ones."""
    main, condition, body = (GraphBuilder("int32", *carried) for _ in range(3))
    inputs = main.inputs if start is None else start
    main.returning(*main.node(op, inputs, ["int32", *carried], cond_subgraph_index=1, body_subgraph_index=2))
    condition.returning(condition.op("GREATER", 0, np.int32(0), out="bool"))
    body.returning(body.op("SUB", 0, ONE, out="int32"), *step(body, *body.inputs[1:]))
    return main.to_bytes(callees=[condition, body])


def fibonacci(body, a, b):
    return b, body.op("ADD", a, b, out=PAIR)


def doubling(body, x):
    return [body.op("CONCATENATION", x, x, out=PAIR)]


@pytest.mark.parametrize("op", ["WHILE", "STABLEHLO_WHILE"])
@pytest.mark.parametrize(("count", "wanted"), [(0, [[0, 2], [1, 1]]), (6, [[8, 18], [13, 29]])])
def test_a_loop_carries_its_values(backend, op, count, wanted):
    content = countdown([PAIR, PAIR], fibonacci, op)
    assert results(content, np.int32(count), np.int32([0, 2]), np.int32([1, 1]), backend=backend)[1:] == wanted


def test_a_body_may_return_its_inputs_in_another_order(backend):
    content = countdown([PAIR] * 3, lambda body, a, b, c: (b, c, a))
    values = np.int32([[1, 2], [3, 4], [5, 6]])
    assert results(content, np.int32(4), *values, backend=backend)[1:] == [[3, 4], [5, 6], [1, 2]]


@pytest.mark.on_numpy("WHILE")
def test_a_loop_may_grow_its_values_by_a_different_amount_each_invoke(backend):
    interpreter = Interpreter(model_content=countdown([PAIR], doubling), backend=backend)
    for count in (2, 0, 1):
        assert run(interpreter, [np.int32(count), np.int32([1, 2])])[1].tolist() == [1, 2] * 2**count


def test_a_loop_that_keeps_its_shapes_has_them_after_allocate():
    interpreter = Interpreter(model_content=countdown([PAIR, PAIR], fibonacci))
    for index in (1, 2):
        interpreter.resize_tensor_input(index, [5])
    interpreter.allocate_tensors()
    assert [detail["shape"].tolist() for detail in interpreter.get_output_details()] == [[], [5], [5]]


def test_a_loop_on_constants_does_not_run_during_allocate():
    interpreter = Interpreter(model_content=countdown([PAIR], lambda body, x: [x], start=[ONE, np.int32([1, 2])]))
    assert [planned.op for planned in interpreter.plan()] == ["WHILE"]


@given(count=st.integers(0, 5), size=st.integers(1, 4), grows=st.booleans())
def test_loops_match_litert(count, size, grows):
    def step(body, a, b):
        total = body.op("ADD", body.op("SUM", a, np.int32(0), out="int32"), b, out=vector)
        return (*doubling(body, a), total) if grows else (body.op("MUL", a, b, out=vector), total)

    vector, values = spec("int32", size), np.arange(size, dtype=np.int32)
    assert_matches_litert(countdown([vector, vector], step), [np.array(count, np.int32), values, values - 2])


def branches(op, selector, names, **options):
    main = GraphBuilder(selector, PAIR, PAIR)
    main.returning(main.op(op, *main.inputs, out=PAIR, **options))
    return main.to_bytes(callees=[one_op(name, np.int32([[0, 0]] * 2), PAIR) for name in names])


@pytest.mark.parametrize(("condition", "wanted"), [(True, [4, 6]), (False, [1, 2, 3, 4])])
@pytest.mark.on_numpy("IF")
def test_the_branches_of_an_if_may_differ_in_shape(backend, condition, wanted):
    content = branches("IF", "bool", ["ADD", "CONCATENATION"], then_subgraph_index=1, else_subgraph_index=2)
    assert results(content, condition, *np.int32([[1, 2], [3, 4]]), backend=backend) == [wanted]


@pytest.mark.parametrize(("index", "wanted"), [(0, [3, 8]), (1, [4, 6]), (2, [-2, -2]), (3, [-2, -2]), (-2, [-2, -2])])
def test_case_takes_the_last_branch_when_out_of_range(backend, index, wanted):
    content = branches("STABLEHLO_CASE", "int32", ["ADD", "MUL", "SUB"], branch_subgraph_indices=[2, 1, 3])
    assert results(content, np.int32(index), *np.int32([[1, 2], [3, 4]]), backend=backend) == [wanted]


def test_two_composites_may_share_a_graph_at_different_shapes(backend):
    main = GraphBuilder(spec("float32", 1), spec("float32", 3))
    main.returning(*(main.op("STABLEHLO_COMPOSITE", k, decomposition_subgraph_index=1) for k in (0, 1)))
    content = main.to_bytes(callees=[one_op("NEG", [np.float32([0])], "float32")])
    assert results(content, np.float32([1]), np.float32([2, 3, 4]), backend=backend) == [[-1], [-2, -3, -4]]


@pytest.mark.parametrize(("position", "wanted"), [(0, [-1, -2]), (1, [-3, -4])])
def test_an_argument_replaces_a_constant_input_whether_or_not_it_is_read(backend, position, wanted):
    graph = GraphBuilder(PAIR)
    graph.inputs += (graph.add(np.int32([9, 9])),)
    graph.returning(graph.op("NEG", graph.inputs[position], out=PAIR))
    values = np.int32([[1, 2], [3, 4]])
    content = one_op("STABLEHLO_COMPOSITE", values, PAIR, decomposition_subgraph_index=1).to_bytes(callees=[graph])
    assert results(content, *values, backend=backend) == [wanted]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (one_op("ADD", np.float32([[0], [0]]), "float32"), "takes 2 inputs, and is given 1"),
        (one_op("NEG", np.int32([[0]]), "int32"), "is int32, and is given float32"),
        (one_op("CAST", np.float32([[0]]), "int32"), r"returns \['int32'\]"),
    ],
)
def test_a_subgraph_that_does_not_fit_is_refused(graph, message):
    main = one_op("STABLEHLO_COMPOSITE", np.float32([[0]]), "float32", decomposition_subgraph_index=1)
    with pytest.raises(RuntimeError, match=message):
        Interpreter(model_content=main.to_bytes(callees=[graph])).allocate_tensors()


def test_a_condition_must_be_one_value():
    content = branches("IF", spec("bool", 2), ["ADD", "MUL"], then_subgraph_index=1, else_subgraph_index=2)
    with pytest.raises(RuntimeError, match="should be one value"):
        Interpreter(model_content=content).allocate_tensors()
