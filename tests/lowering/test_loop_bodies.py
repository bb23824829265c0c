import numpy as np
import pytest

import featherlite
from featherlite import Interpreter
from featherlite.kernels.ops.slices import Slice
from support.builder import GraphBuilder, spec
from support.native_checks import assert_all_native
from support.oracle import assert_same, run

LIST, ITEM = spec("float32", 5, 2, 3), spec("float32", 2, 3)
INTS = np.int32


def loop(*, expand="RESHAPE", step=1, item=ITEM, keeps_head=False):
    """for i in range(first, stop): item += item; items[i] = item"""
    carried = ("int32", "int32", LIST, item)
    body = GraphBuilder(*carried)
    i, stop, items, value = body.inputs

    def with_axis(tensor, type, shape):
        return body.op(expand, tensor, INTS([1, *shape] if expand == "RESHAPE" else 0), out=spec(type, 1, *shape))

    following, doubled = body.op("ADD", i, INTS(step), out="int32"), body.op("ADD", value, value, out=item)
    sizes = body.op("CONCATENATION", with_axis(i, "int32", ()), INTS([-1, -1]), out=spec("int32", 3))
    head = body.op("SLICE", items, INTS([0, 0, 0]), sizes, out=LIST)
    begin = body.op("CONCATENATION", with_axis(following, "int32", ()), INTS([0, 0]), out=spec("int32", 3))
    tail = body.op("SLICE", items, begin, INTS([-1, -1, -1]), out=LIST)
    updated = body.op("CONCATENATION", head, with_axis(doubled, item.type, item.shape), tail, out=LIST)
    if keeps_head:
        doubled = body.op("ADD", doubled, body.op("SUM", head, INTS([0]), out=item), out=item)
    condition, main = GraphBuilder(*carried), GraphBuilder(*carried)
    condition.returning(condition.op("LESS", *condition.inputs[:2], out="bool"))
    main.returning(*main.node("WHILE", main.inputs, carried, cond_subgraph_index=1, body_subgraph_index=2))
    return main.to_bytes(callees=[condition, body.returning(following, stop, updated, doubled)])


def arguments(first, stop, item=ITEM):
    return [
        INTS(first),
        INTS(stop),
        np.arange(30, dtype=np.float32).reshape(LIST.shape),
        np.ones(item.shape, np.float32),
    ]


def body_ops(interpreter):
    """The names of the kernels that the body's nodes have."""
    return [type(node.kernel).__name__ for node in interpreter._runtime.executors[2].nodes]


@pytest.mark.parametrize("expand", ["RESHAPE", "EXPAND_DIMS"])
def test_a_body_that_sets_an_item_is_all_native(expand):
    native, reference = (Interpreter(model_content=loop(expand=expand), backend=b) for b in ("native", "reference"))
    assert_all_native(native)
    assert body_ops(native).count("UnusedSlice") == 2
    for first, stop in ((0, 5), (1, 3), (4, 5), (2, 2)):
        assert_same(run(native, arguments(first, stop)), run(reference, arguments(first, stop)), 0)
    assert run(native, arguments(1, 4))[2][:, 0, 0].tolist() == [0, 2, 4, 8, 24]


@pytest.mark.parametrize(("first", "stop"), [(3, 6), (-2, 1)])
def test_an_index_outside_the_list_is_an_error(first, stop, backend):
    with pytest.raises(RuntimeError, match="out of range" if backend == "native" else "out of range|does not fit"):
        run(Interpreter(model_content=loop(), backend=backend), arguments(first, stop))


@pytest.mark.on_numpy
def test_an_item_that_is_too_small_is_an_error(backend):
    item = spec("float32", 2, 2)
    with pytest.raises(RuntimeError, match=r"cannot join|the item to put in it is"):
        run(Interpreter(model_content=loop(item=item), backend=backend), arguments(0, 5, item))


@pytest.mark.parametrize("difference", [{"step": 2}, {"keeps_head": True}])
def test_a_body_that_only_looks_alike_is_left_alone(difference):
    assert body_ops(Interpreter(model_content=loop(**difference), backend="native")).count("Slice") == 2


def test_a_replaced_kernel_and_preserved_tensors_get_the_files_own_nodes():
    registry = featherlite.Registry()
    registry.builtin("SLICE")(type("OwnSlice", (Slice,), {}))
    for settings, kernel in (
        ({"registry": registry}, "OwnSlice"),
        ({"experimental_preserve_all_tensors": True}, "Slice"),
    ):
        assert body_ops(Interpreter(model_content=loop(), backend="native", **settings)).count(kernel) == 2


@pytest.mark.on_numpy("WHILE")
def test_a_steady_loop_carries_strings_bools_and_empty_tensors(backend):
    carried = ("int32", spec("string", 2), spec("bool", 2), spec("float32", 0, 3))
    main, condition, body = (GraphBuilder(*carried) for _ in range(3))
    condition.returning(condition.op("LESS", 0, INTS(3), out="bool"))
    flipped = [body.op("GATHER", k, INTS([1, 0]), out=carried[k]) for k in (1, 2)]
    body.returning(body.op("ADD", 0, INTS(1), out="int32"), *flipped, body.op("NEG", 3, out=carried[3]))
    main.returning(*main.node("WHILE", main.inputs, carried, cond_subgraph_index=1, body_subgraph_index=2))
    given = [INTS(0), np.array([b"a", b"b"]), np.array([True, False]), np.zeros((0, 3), np.float32)]
    results = run(Interpreter(model_content=main.to_bytes(callees=[condition, body]), backend=backend), given)
    assert [result.tolist() for result in results] == [3, [b"b", b"a"], [False, True], []]


def test_two_loops_share_their_graphs_at_different_sizes(backend):
    small, large = spec("float32", 2), spec("float32", 3)
    main, condition, body = GraphBuilder(small, large), GraphBuilder("int32", small), GraphBuilder("int32", small)
    condition.returning(condition.op("LESS", 0, INTS(3), out="bool"))
    body.returning(body.op("ADD", 0, INTS(1), out="int32"), body.op("ADD", 1, 1, out=small))
    calls = {"cond_subgraph_index": 1, "body_subgraph_index": 2}
    main.returning(*(main.node("WHILE", [INTS(0), k], ["int32", small], **calls)[1] for k in main.inputs))
    interpreter = Interpreter(model_content=main.to_bytes(callees=[condition, body]), backend=backend)
    for value in (1, 2):
        results = run(interpreter, [np.full(size, value, np.float32) for size in (2, 3)])
        assert [result.tolist() for result in results] == [[8 * value] * 2, [8 * value] * 3]
