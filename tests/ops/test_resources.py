import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featherlite import Interpreter
from support.builder import GraphBuilder, spec
from support.oracle import assert_matches_litert, run

PAIR = spec("float32", 2)


def variable(graph, name="total"):
    return graph.op("VAR_HANDLE", out="resource", shared_name=name)


def running_total(initial, name="total"):
    main, initializer = GraphBuilder(PAIR), GraphBuilder()
    initializer.node("ASSIGN_VARIABLE", [variable(initializer, name), initial], [])
    main.node("CALL_ONCE", [], [], init_subgraph_index=1)
    total = main.op("ADD", main.op("READ_VARIABLE", variable(main), out=PAIR), 0, out=PAIR)
    main.node("ASSIGN_VARIABLE", [variable(main), total], [])
    return main.returning(total).to_bytes(callees=[initializer])


def test_a_variable_carries_over_until_a_reset(backend):
    interpreter = Interpreter(model_content=running_total(np.float32([10, 20])), backend=backend)
    step = [np.float32([1, 2])]
    assert [run(interpreter, step)[0].tolist() for _ in range(2)] == [[11, 22], [12, 24]]
    interpreter.reset_all_variables()
    assert run(interpreter, step)[0].tolist() == [11, 22]


@pytest.mark.on_numpy("IF", "READ_VARIABLE")  # a handle that is passed as an argument
def test_a_branch_on_constants_still_updates_its_variable_at_each_invoke(backend):
    main, initializer, branch = GraphBuilder(), GraphBuilder(), GraphBuilder("resource")
    initializer.node("ASSIGN_VARIABLE", [variable(initializer), np.int32(0)], [])
    branch.node(
        "ASSIGN_VARIABLE",
        [0, branch.op("ADD", branch.op("READ_VARIABLE", 0, out="int32"), np.int32(1), out="int32")],
        [],
    )
    main.node("CALL_ONCE", [], [], init_subgraph_index=1)
    main.node("IF", [np.True_, variable(main)], [], then_subgraph_index=2, else_subgraph_index=2)
    main.returning(main.op("READ_VARIABLE", variable(main), out="int32"))
    interpreter = Interpreter(model_content=main.to_bytes(callees=[initializer, branch]), backend=backend)
    assert [run(interpreter, [])[0] for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("initial", "name", "message"),
    [
        (np.float32([0, 0]), "another", "'total' is read before anything is stored"),
        (np.int32([0, 0]), "total", r"holds int32\[2\], and is read as float32\[2\]"),
        (np.float32([0]), "total", r"holds float32\[1\]"),
    ],
)
def test_a_variable_that_cannot_be_read_says_why(backend, initial, name, message):
    with pytest.raises(RuntimeError, match=message):
        run(Interpreter(model_content=running_total(initial, name), backend=backend), [np.float32([1, 2])])


def lookup(imports, default, count, key_type="string", value_type="int64"):
    graph = GraphBuilder(spec(key_type, count))
    table = graph.op("HASHTABLE", out=spec("resource", 1), table_id=7, key_dtype=key_type, value_dtype=value_type)
    for keys, values in imports:
        graph.node("HASHTABLE_IMPORT", [table, keys, values], [])
    found = graph.op("HASHTABLE_FIND", table, 0, default, out=value_type)
    return graph.to_bytes(found, graph.op("HASHTABLE_SIZE", table, out="int64"))


@pytest.mark.on_numpy("HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_SIZE")
def test_a_table_keeps_its_first_import_and_the_first_of_equal_keys(backend):
    imports = [(np.array([b"a", b"b", b"a"]), np.int64([1, 2, 3])), (np.array([b"c"]), np.int64([4]))]
    interpreter = Interpreter(model_content=lookup(imports, np.int64([-1]), 3), backend=backend)
    assert [x.tolist() for x in run(interpreter, [np.array([b"b", b"a", b"c"])])] == [[2, 1, -1], [2]]


@given(keys=st.lists(st.integers(-3, 3), min_size=1), wanted=st.lists(st.integers(-4, 4), min_size=1))
def test_tables_match_litert(keys, wanted):
    values = np.array([b"x" * (k + 1) for k in range(len(keys))])
    content = lookup([(np.int64(keys), values)], np.array([b"?"]), len(wanted), "int64", "string")
    assert_matches_litert(content, [np.int64(wanted)])


@pytest.mark.parametrize(
    ("imports", "message"),
    [([], "before a HASHTABLE_IMPORT"), ([(np.int64([1]), np.int64([1]))], "maps string to int64, not int64")],
)
def test_a_table_that_cannot_be_searched_says_why(imports, message):
    with pytest.raises(RuntimeError, match=message):
        run(Interpreter(model_content=lookup(imports, np.int64([0]), 1)), [np.array([b"a"])])
