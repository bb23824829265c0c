"""Updates, state, branches and loops."""

import pickle
import signal

import numpy as np
import pytest

from featherlite import Interpreter
from support.builder import GraphBuilder, spec
from support.opencl import BARE_GPU, assert_matches_reference, first_device, loaded, outputs_of, pretend, spy

first_device()
cl = pytest.importorskip("pyopencl")

INTS = np.int32
PAIR = spec("float32", 2)
LOOP = {"cond_subgraph_index": 1, "body_subgraph_index": 2}


@pytest.fixture(params=["as it is", "bare gpu"])
def either_device(request, monkeypatch):
    if request.param == "bare gpu":
        pretend(monkeypatch, **BARE_GPU)


def on_device(content):
    interpreter = loaded(content)
    assert {node.backend for node in interpreter.plan()} == {"opencl"}
    return interpreter


def lists_from(interpreter, *arrays):
    return [output.tolist() for output in outputs_of(interpreter, arrays)]


def variable(graph, name="total"):
    return graph.op("VAR_HANDLE", out="resource", shared_name=name)


def add_to_variable(graph, amount, name="total"):
    total = graph.op("ADD", graph.op("READ_VARIABLE", variable(graph, name), out=PAIR), amount, out=PAIR)
    graph.node("ASSIGN_VARIABLE", [variable(graph, name), total], [])
    return total


def zeroing(*names):
    graph = GraphBuilder()
    for name in names:
        graph.node("ASSIGN_VARIABLE", [variable(graph, name), np.float32([0, 0])], [])
    return graph


def counting_loop(carried, step):
    """Inputs are i, stop and a value. While i != stop: value = step(body, i, value); i += 1."""
    main, condition, body = (GraphBuilder("int32", "int32", carried) for _ in range(3))
    condition.returning(condition.op("NOT_EQUAL", 0, 1, out="bool"))
    body.returning(body.op("ADD", 0, INTS(1), out="int32"), 1, step(body, 0, 2))
    return main.returning(main.node("WHILE", main.inputs, ["int32", "int32", carried], **LOOP)[2]).to_bytes(
        callees=[condition, body]
    )


def doubling(body, i, value):
    return body.op("ADD", value, value, out=PAIR)


@pytest.mark.usefixtures("either_device")
def test_a_slice_is_updated_where_a_corner_says():
    data, update = np.arange(60, dtype=np.float32).reshape(5, 12), -np.arange(18, dtype=np.float32).reshape(2, 9)
    graph = GraphBuilder(spec("float32", *data.shape), spec("float32", *update.shape), spec("int32", 2))
    content = graph.returning(
        graph.op("DYNAMIC_UPDATE_SLICE", *graph.inputs, out=spec("float32", *data.shape))
    ).to_bytes()
    for corner in ([1, 2], [99, -99]):
        assert_matches_reference(content, [data, update, INTS(corner)], tolerance=0)


def test_a_loop_sets_the_items_of_a_list():
    items = spec("float32", 4, 2)

    def set_item(body, i, values):
        def start(index, rest):
            return body.op(
                "CONCATENATION", body.op("RESHAPE", index, INTS([1]), out=spec("int32", 1)), rest, out="int32"
            )

        head = body.op("SLICE", values, INTS([0, 0]), start(i, INTS([-1])), out=items)
        following = body.op("ADD", i, INTS(1), out="int32")
        tail = body.op("SLICE", values, start(following, INTS([0])), INTS([-1, -1]), out=items)
        item = body.op("RESHAPE", body.op("SUM", values, INTS([0]), out=PAIR), INTS([1, 2]), out=spec("float32", 1, 2))
        return body.op("CONCATENATION", head, item, tail, out=items)

    interpreter, ones = on_device(counting_loop(items, set_item)), np.ones((4, 2), np.float32)
    assert lists_from(interpreter, INTS(1), INTS(3), ones) == [[[1, 1], [4, 4], [7, 7], [1, 1]]]
    with pytest.raises(RuntimeError, match="out of range"):
        outputs_of(interpreter, [INTS(3), INTS(5), ones])


@pytest.mark.usefixtures("either_device")
def test_an_lstm_loops_over_time_and_keeps_its_state():
    g, rng, bias = GraphBuilder(), np.random.default_rng(0), np.zeros(2, np.float32)
    weights, state = rng.normal(size=(8, 2, 2)).astype(np.float32), spec("float32", 1, 2, is_variable=True)
    operands = [spec("float32", 1, 5, 2), *weights, None, None, None, *[bias] * 4, None, None, state, state]
    assert_matches_reference(g.to_bytes(g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands)))


def test_a_variable_lives_on_the_host_between_runs():
    main = GraphBuilder(PAIR)
    main.node("CALL_ONCE", [], [], init_subgraph_index=1)
    interpreter, step = (
        on_device(main.returning(add_to_variable(main, 0)).to_bytes(callees=[zeroing("total")])),
        np.float32([1, 2]),
    )
    assert [lists_from(interpreter, step) for _ in range(2)] == [[[1, 2]], [[2, 4]]]
    assert lists_from(pickle.loads(pickle.dumps(interpreter)), step) == [[3, 6]]
    interpreter.reset_all_variables()
    assert lists_from(interpreter, step) == [[1, 2]]


def test_two_partitions_share_a_variable():
    main = GraphBuilder(PAIR)
    main.node("CALL_ONCE", [], [], init_subgraph_index=1)
    roots = main.op("STABLEHLO_CBRT", add_to_variable(main, 0), out=PAIR)
    assert_matches_reference(
        main.returning(add_to_variable(main, roots)).to_bytes(callees=[zeroing("total")]), on_cpu=["STABLEHLO_CBRT"]
    )


def test_reading_a_variable_that_was_never_set_says_so():
    main = GraphBuilder(PAIR)
    interpreter = on_device(main.returning(add_to_variable(main, 0)).to_bytes())
    for _ in range(2):  # the store that follows the read has not happened
        with pytest.raises(RuntimeError, match=r"READ_VARIABLE.*read before anything is stored"):
            outputs_of(interpreter, [np.float32([1, 2])])


@pytest.mark.usefixtures("either_device")
def test_a_failed_check_keeps_earlier_changes_to_state_and_makes_no_later_ones():
    main, ones = GraphBuilder(spec("int32", 2)), np.float32([1, 1])
    main.node("CALL_ONCE", [], [], init_subgraph_index=1)
    before = add_to_variable(main, ones, "before")
    picked = main.op("GATHER", np.float32([5, 6]), 0, out=PAIR)
    main.returning(before, picked, add_to_variable(main, ones, "after"))
    interpreter = on_device(main.to_bytes(callees=[zeroing("before", "after")]))
    with pytest.raises(RuntimeError, match=r"GATHER.*out of range"):
        outputs_of(interpreter, [INTS([0, 2])])
    interpreter.keep_partial_state()
    assert lists_from(interpreter, INTS([1, 0])) == [[2, 2], [6, 5], [1, 1]]


def test_only_the_chosen_branch_runs():
    main, then, otherwise = (
        GraphBuilder("bool", spec("int32", 2)),
        *(GraphBuilder(spec("int32", 2)) for _ in range(2)),
    )
    then.returning(then.op("GATHER", np.float32([5, 6]), 0, out=PAIR))
    otherwise.returning(otherwise.op("CAST", 0, out=PAIR))
    main.returning(main.op("IF", *main.inputs, out=PAIR, then_subgraph_index=1, else_subgraph_index=2))
    interpreter = on_device(main.to_bytes(callees=[then, otherwise]))
    assert lists_from(interpreter, np.True_, INTS([1, 0])) == [[6, 5]]
    assert lists_from(interpreter, np.False_, INTS([7, 8])) == [[7, 8]]


def test_a_loop_runs_any_number_of_times():
    interpreter = on_device(counting_loop(PAIR, doubling))
    for turns in (3, 0, 1):
        assert lists_from(interpreter, INTS(0), INTS(turns), np.float32([1, 3])) == [[2**turns, 3 * 2**turns]]


def test_what_a_loop_reads_outlasts_the_scratch_of_every_turn():
    square = spec("float32", 4, 4)
    main, condition, body = (
        GraphBuilder(square),
        *(GraphBuilder("int32", square, square) for _ in range(2)),
    )
    condition.returning(condition.op("LESS", 0, INTS(3), out="bool"))
    value = body.op("BATCH_MATMUL", 1, 2, out=square)
    for _ in range(4):
        value = body.op("SOFTMAX", value, out=square, beta=3.0)
    body.returning(body.op("ADD", 0, INTS(1), out="int32"), value, 2)
    results = main.node("WHILE", [INTS(0), 0, main.op("NEG", 0, out=square)], ["int32", square, square], **LOOP)
    assert_matches_reference(main.returning(results[1]).to_bytes(callees=[condition, body]))


def test_a_loop_adds_up_sums_that_a_team_shares(monkeypatch):
    pretend(monkeypatch, **BARE_GPU)
    rows = np.arange(3 * 33, dtype=np.int32).reshape(3, 33)

    def add_row(body, i, total):
        row = body.op("GATHER", rows, i, out=spec("int32", 33))
        return body.op("ADD", body.op("SUM", row, INTS([0]), out="int32"), total, out="int32")

    assert lists_from(on_device(counting_loop("int32", add_row)), INTS(0), INTS(3), INTS(0)) == [rows.sum()]


def test_a_failed_check_ends_a_loop_that_would_go_on():
    def add_entry(body, i, value):
        return body.op("ADD", value, body.op("GATHER", np.float32([5, 6]), i), out=PAIR)

    interpreter = on_device(counting_loop(PAIR, add_entry))
    with pytest.raises(RuntimeError, match=r"WHILE.*GATHER.*out of range"):
        outputs_of(interpreter, [INTS(0), INTS(-1), np.float32([0, 0])])
    assert lists_from(interpreter, INTS(0), INTS(2), np.float32([0, 1])) == [[11, 12]]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer that signals")
def test_ctrl_c_stops_an_endless_loop_and_the_next_run_works():
    interpreter, ones = on_device(counting_loop(PAIR, doubling)), np.float32([1, 1])
    assert lists_from(interpreter, INTS(0), INTS(1), ones) == [[2, 2]]
    former = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            outputs_of(interpreter, [INTS(0), INTS(-1), ones])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, former)
    assert lists_from(interpreter, INTS(0), INTS(2), ones) == [[4, 4]]


def test_a_loop_reads_back_only_its_condition(monkeypatch):
    interpreter, copies = on_device(counting_loop(PAIR, doubling)), spy(monkeypatch, cl, "enqueue_copy")
    outputs_of(interpreter, [INTS(0), INTS(3), np.float32([1, 1])])
    assert [destination.nbytes for _, destination, _ in copies[1:-1]] == [1] * 4


def test_the_profile_names_the_nodes_inside_a_loop():
    interpreter = on_device(counting_loop(PAIR, lambda body, i, value: body.op("SOFTMAX", value, out=PAIR, beta=1.0)))
    outputs_of(interpreter, [INTS(0), INTS(2), np.float32([1, 2])])
    seconds = interpreter._runtime.profile(interpreter._runtime.executors[0])
    assert seconds[(0, 0), (2, 1)] > 0


@pytest.mark.parametrize(("op", "backend"), [("FLOOR", "reference"), ("NEG", "opencl")])
def test_a_loop_is_judged_by_the_nodes_inside_it(monkeypatch, op, backend):
    pretend(monkeypatch, **BARE_GPU)
    content = counting_loop(PAIR, lambda body, i, value: body.op(op, value, out=PAIR))
    assert Interpreter(model_content=content, backend="opencl").plan()[0].backend == backend
