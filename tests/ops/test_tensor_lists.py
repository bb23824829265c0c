import numpy as np
import pytest

from featherlite import Interpreter
from fuzzing.protobuf import flex_options
from support.builder import GraphBuilder, spec
from support.oracle import run

ROWS = np.float32([[1, 2], [3, 4], [5, 6]])
UNKNOWN, PAIR, NINES = np.int32(-1), np.int32([2]), np.float32([9, 9])


def results(steps, backend="reference"):
    """`steps` takes a graph and a list of ROWS, and returns a list, which is stacked, or a tuple of tensors."""
    graph = GraphBuilder(spec("float32", *ROWS.shape))
    made = steps(graph, graph.op("FlexTensorListFromTensor", 0, UNKNOWN, out="variant"))
    outputs = made if isinstance(made, tuple) else [graph.op("TensorListStack", made, UNKNOWN)]
    interpreter = Interpreter(model_content=graph.to_bytes(*outputs), backend=backend)
    found = [output.tolist() for output in run(interpreter, [ROWS])]
    return found if isinstance(made, tuple) else found[0]


def edit(op, *inputs, **options):
    """`...` stands for the list of ROWS."""
    return lambda graph, rows: graph.op(op, *[rows if x is ... else x for x in inputs], out="variant", **options)


GROWS = flex_options("TensorListSetItem", resize_if_index_out_of_bounds=True)


@pytest.mark.parametrize(
    ("steps", "wanted"),
    [
        (edit("FlexTensorListSetItem", ..., np.int32(1), NINES), [[1, 2], [9, 9], [5, 6]]),
        (edit("FlexTensorListSetItem", ..., np.int32(3), NINES, struct=GROWS), [*ROWS.tolist(), [9, 9]]),
        (edit("TensorListSetItem", ..., np.int32(4), NINES), [*ROWS.tolist(), [0, 0], [9, 9]]),
        (edit("FlexTensorListPushBack", ..., NINES), [*ROWS.tolist(), [9, 9]]),
        (edit("FlexTensorListResize", ..., np.int32(1)), [[1, 2]]),
        (edit("TensorListReserve", PAIR, np.int32(2)), [[0, 0], [0, 0]]),
        (edit("FlexEmptyTensorList", PAIR, np.int32(9)), []),
        (edit("FlexTensorListScatterV2", ROWS[:2], np.int32([2, 0]), UNKNOWN, UNKNOWN), [[3, 4], [0, 0], [1, 2]]),
        (edit("FlexTensorListScatterIntoExistingList", ..., NINES[None], np.int32([0])), [[9, 9], [3, 4], [5, 6]]),
        (edit("VariantZerosLike", ...), [[0, 0]] * 3),
        (edit("VariantAddN", ..., ...), (2 * ROWS).tolist()),
    ],
)
def test_making_a_list(steps, wanted):
    assert results(steps) == wanted


@pytest.mark.on_numpy
def test_reading_a_list_that_another_op_has_edited_a_copy_of(backend):
    def steps(graph, rows):
        rest, last = graph.node("FlexTensorListPopBack", [rows, UNKNOWN], ["variant", "float32"])
        edited = graph.op("FlexTensorListSetItem", rest, np.int32(0), NINES, out="variant")
        return (
            last,
            graph.op("FlexTensorListGetItem", rows, np.int32(0), PAIR),
            graph.op("FlexTensorListGather", rows, np.int32([2, 0]), UNKNOWN),
            graph.op("FlexTensorListLength", rest, out="int32"),
            graph.op("FlexTensorListElementShape", rows, out="int32"),
            *graph.node("FlexTensorListConcatV2", [edited, UNKNOWN, np.int64([0])], ["float32", "int64"]),
        )

    assert results(steps, backend) == [[5, 6], [1, 2], [[5, 6], [1, 2]], 2, [2], [9, 9, 3, 4], [2, 2]]


@pytest.mark.on_numpy
def test_a_loop_fills_a_list(backend):
    carried = "int32", "variant"
    main, condition, body = GraphBuilder("int32"), GraphBuilder(*carried), GraphBuilder(*carried)
    empty = main.op("FlexTensorListReserve", UNKNOWN, 0, out="variant")
    _, full = main.node("WHILE", [0, empty], carried, cond_subgraph_index=1, body_subgraph_index=2)
    main.returning(main.op("FlexTensorListStack", full, UNKNOWN, out="int32"))
    condition.returning(condition.op("GREATER", 0, np.int32(0), out="bool"))
    index = body.op("SUB", 0, np.int32(1), out="int32")
    body.returning(index, body.op("FlexTensorListSetItem", 1, index, 0, out="variant"))
    interpreter = Interpreter(model_content=main.to_bytes(callees=[condition, body]), backend=backend)
    assert [run(interpreter, [np.int32(count)])[0].tolist() for count in (3, 2)] == [[1, 2, 3], [1, 2]]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (edit("FlexTensorListSetItem", ..., np.int32(3), NINES), "index 3 is out of range for a list of 3"),
        (edit("TensorListSetItem", ..., np.int32(-1), NINES), "index -1 is out of range"),
        (edit("TensorListPushBack", ..., np.float32([1])), r"both the shapes \[2\] and \[1\]"),
        (edit("TensorListPushBack", ..., PAIR.repeat(2)), "holds int32, and is read as float32"),
        (edit("TensorListReserve", UNKNOWN, np.int32(1)), "never set"),
        (edit("TensorListReserve", PAIR, np.int32(2**31 - 1)), "the most is"),
    ],
)
def test_refusals(steps, message):
    with pytest.raises(RuntimeError, match=message):
        results(steps)
