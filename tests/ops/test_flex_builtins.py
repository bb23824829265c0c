import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from featherlite import Interpreter
from featherlite.kernels.ops.flex_aliases import ALIASES
from featherlite.kernels.registry import STOCK
from featherlite.schema import ModelError, type_of
from featherlite.schema.model.node_def import decode_node_def
from fuzzing.protobuf import flex_options, message, wrap_node_def
from support.builder import GraphBuilder, one_op, spec
from support.oracle import assert_same, random_values, run

_rng = np.random.default_rng(0)
IMAGE, FILTER, A, B = (random_values(_rng, "float32", s) for s in ([1, 5, 6, 2], [2, 3, 2, 3], [2, 3], [2, 3]))
WINDOWS = sliding_window_view(IMAGE, (2, 3), (1, 2))[:, :, ::2]
SLIDING = {"padding": "VALID", "strides": [1, 1, 2, 1]}
CONVOLVED = np.einsum("nyxihw,hwio->nyxo", WINDOWS, FILTER)
SMALL, AXIS = IMAGE[:, :2, :2], np.array(1, np.int32)

CASES = [
    ("AddV2", [A, B], {}, A + B),
    ("Mul", [A, B], {}, A * B),
    ("RealDiv", [A, B], {}, A / B),
    ("Sigmoid", [A], {}, 1 / (1 + np.exp(-A))),
    ("Softmax", [A], {}, np.exp(A) / np.exp(A).sum(1, keepdims=True)),
    ("LeakyRelu", [A], {"alpha": 0.25}, np.maximum(A, A / 4)),
    ("BiasAdd", [A, B[0]], {"data_format": "NHWC"}, A + B[0]),
    ("MatMul", [A, B], {"transpose_b": True}, A @ B.T),
    ("Transpose", [A, np.int32([1, 0])], {}, A.T),
    ("StridedSlice", [A, *np.int32([[1, 0], [2, 0], [1, 2]])], {"end_mask": 2, "shrink_axis_mask": 1}, A[1, ::2]),
    ("Max", [A, AXIS], {"keep_dims": True}, A.max(1, keepdims=True)),
    ("ArgMax", [A, AXIS], {}, A.argmax(1)),
    ("Shape", [A], {}, np.int32([2, 3])),
    ("Cast", [A], {}, A.astype(np.int32)),
    ("Reshape", [A, np.int32([-1])], {}, A.ravel()),
    ("Squeeze", [IMAGE], {"squeeze_dims": [-4]}, IMAGE[0]),
    ("Pack", [A, B], {"axis": -1}, np.stack([A, B], -1)),
    ("ConcatV2", [A, B, AXIS], {}, np.hstack([A, B])),
    ("GatherV2", [A, np.int32([2, 0]), AXIS], {}, A[:, [2, 0]]),
    ("Conv2D", [IMAGE, FILTER], SLIDING, CONVOLVED),
    ("Conv3D", [IMAGE[None], FILTER[None]], {"padding": "VALID", "strides": [1, 1, 1, 2, 1]}, CONVOLVED[None]),
    (
        "DepthwiseConv2dNative",
        [IMAGE, FILTER],
        SLIDING,
        np.einsum("nyxihw,hwim->nyxim", WINDOWS, FILTER).reshape(1, 4, 2, 6),
    ),
    (
        "Conv2DBackpropInput",
        [np.int32([1, 4, 6, 3]), FILTER.swapaxes(2, 3).copy(), SMALL],
        {"padding": "VALID", "strides": [1, 2, 3, 1]},
        np.einsum("nyxi,hwio->nyhxwo", SMALL, FILTER).reshape(1, 4, 6, 3),
    ),
    ("MaxPool", [IMAGE], {**SLIDING, "ksize": [1, 2, 3, 1]}, WINDOWS.max((4, 5))),
    ("MaxPoolV2", [IMAGE, *np.int32([[1, 2, 3, 1], [1, 1, 2, 1]])], {"padding": "VALID"}, WINDOWS.max((4, 5))),
    ("Identity", [A], {}, A),
    ("StopGradient", [AXIS], {}, AXIS),
    ("IdentityN", [A], {}, A),
    ("CheckNumerics", [A], {}, A),
    ("ShapeN", [A], {}, np.int32([2, 3])),
    ("Concat", [AXIS, A, B], {}, np.hstack([A, B])),
    ("Gather", [A, np.int32([1, 1])], {}, A[[1, 1]]),
    ("BitwiseAnd", [np.int32([6, -1]), np.int32([3, 9])], {}, np.int32([2, 9])),
    ("Mod", [np.int32([7, -7]), np.int32([3, 3])], {}, np.int32([1, -1])),
    ("ClipByValue", [A, np.array(-0.25, "f"), np.array(0.5, "f")], {}, A.clip(-0.25, 0.5)),
    ("LRN", [IMAGE], {}, IMAGE / np.sqrt(1 + np.square(IMAGE).sum(-1, keepdims=True))),
    ("MatrixDiagV3", [A[0], *map(np.array, np.int32([0, -1, -1])), np.array(0, "f")], {}, np.diag(A[0])),
    (
        "FakeQuantWithMinMaxVars",
        [np.float32([-1, 1.2, 9]), np.array(0, "f"), np.array(3, "f")],
        {"num_bits": 2},
        np.float32([0, 1, 3]),
    ),
    ("AudioSpectrogram", [np.ones((2, 1), "f")], {"window_size": 2, "stride": 1}, np.ones((1, 1, 2), "f")),
]


def flex(name, arrays, type, **attributes):
    return one_op(f"Flex{name}", arrays, type, struct=flex_options(name, **attributes)).to_bytes()


@pytest.mark.parametrize(("name", "arrays", "attributes", "wanted"), CASES, ids=[case[0] for case in CASES])
def test_a_renamed_op_means_what_it_does_in_tensorflow(name, arrays, attributes, wanted):
    content = flex(name, arrays, type_of(wanted.dtype), **attributes)
    assert_same(run(Interpreter(model_content=content), arrays), [wanted])


_WITH_COMPILED_BUILTINS = [
    "AddV2",
    "Sigmoid",
    "BiasAdd",
    "MatMul",
    "Transpose",
    "Max",
    "Squeeze",
    "ConcatV2",
    "MaxPool",
]
_WITH_COMPILED_BUILTINS += ["Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv2DBackpropInput"]


@pytest.mark.parametrize("name", _WITH_COMPILED_BUILTINS)
def test_a_renamed_op_with_constant_weights_runs_where_its_twin_does(name, backend):
    arrays, attributes, wanted = next(case[1:] for case in CASES if case[0] == name)
    slot = 2 if name == "Conv2DBackpropInput" else 0
    graph = GraphBuilder(spec("float32", *arrays[slot].shape))
    inputs = [*arrays[:slot], 0, *arrays[slot + 1 :]]
    graph.returning(graph.op(f"Flex{name}", *inputs, struct=flex_options(name, **attributes)))
    interpreter = Interpreter(model_content=graph.to_bytes(), backend=backend)
    assert_same(run(interpreter, [arrays[slot]]), [wanted])
    assert [node.backend for node in interpreter.plan()] == [backend]


def test_a_random_op_draws_afresh_even_when_its_shape_is_data():
    shape = np.int32([4])
    interpreter = Interpreter(model_content=flex("RandomUniform", [shape], "float32", seed=3))
    assert run(interpreter, [shape])[0].tolist() != run(interpreter, [shape])[0].tolist()


def test_flex_variables_and_tables_keep_their_contents():
    def op(graph, name, inputs, *outputs, **attributes):
        results = graph.node(f"Flex{name}", inputs, outputs, struct=flex_options(name, **attributes))
        return results[0] if results else None

    main, start = GraphBuilder(spec("int64", 2)), GraphBuilder()
    main.node("CALL_ONCE", [], [], init_subgraph_index=1)
    (table, total), (same_table, same_total) = (
        (
            op(graph, "HashTableV2", [], "resource", shared_name="prices", key_dtype=9, value_dtype=1),
            op(graph, "VarHandleOp", [], "resource", shared_name="total"),
        )
        for graph in (main, start)
    )
    op(start, "LookupTableImportV2", [same_table, np.int64([4, 5]), np.float32([10, 20])])
    op(start, "AssignVariableOp", [same_total, np.float32([0, 0])])
    prices = op(main, "LookupTableFindV2", [table, 0, np.float32(-1)], "float32")
    added = main.op("ADD", op(main, "ReadVariableOp", [total], spec("float32", 2)), prices)
    op(main, "AssignVariableOp", [total, added])
    main.returning(added, op(main, "LookupTableSizeV2", [table], "int64"))
    interpreter = Interpreter(model_content=main.to_bytes(callees=[start]))
    assert [[out.tolist() for out in interpreter.run([5, 6])] for _ in range(2)] == [[[20, -1], 2], [[40, -2], 2]]


@pytest.mark.parametrize(
    ("name", "arrays", "message"),
    [
        ("CheckNumerics", [np.float32([1, np.inf])], "NaN or infinity"),
        ("MatrixSetDiagV3", [A, A[0, :2], AXIS], "only the main diagonal"),
    ],
)
def test_values_that_an_op_cannot_take_are_refused(name, arrays, message):
    with pytest.raises(RuntimeError, match=message):
        run(Interpreter(model_content=flex(name, arrays, "float32")), arrays)


def ensuring(sizes):
    """Negates `A` after a FlexEnsureShape. `sizes` of None is an unknown rank. As in any protobuf, a 0 is left out."""
    shape = message((3, 1)) if sizes is None else message(*((2, message((1, n)) if n else b"") for n in sizes))
    options = wrap_node_def("EnsureShape", message((5, message((1, "shape"), (2, message((7, shape)))))))
    graph = GraphBuilder(spec("float32", *A.shape))
    checked = graph.op("FlexEnsureShape", *graph.inputs, struct=options)
    return graph.to_bytes(graph.op("NEG", checked))


@pytest.mark.parametrize("sizes", [None, [2, 3], [-1, 3], [-1, -1]])
def test_ensure_shape_passes_a_shape_that_fits(sizes, backend):
    assert_same(run(Interpreter(model_content=ensuring(sizes), backend=backend), [A]), [-A])


@pytest.mark.parametrize("sizes", [[], [6], [3, 2], [0, 3], [-1, 4], [2, 3, 1]])
def test_ensure_shape_refuses_any_other(sizes):
    with pytest.raises(RuntimeError, match=re.escape(f"the shape {sizes}, and it has [2, 3]")):
        run(Interpreter(model_content=ensuring(sizes)), [A])


def test_ensure_shape_checks_again_after_a_resize():
    interpreter = Interpreter(model_content=ensuring([-1, 3]))
    interpreter.allocate_tensors()
    interpreter.resize_tensor_input(0, [2, 4])
    with pytest.raises(RuntimeError, match=r"and it has \[2, 4\]"):
        interpreter.allocate_tensors()


@pytest.mark.on_numpy("FlexCheckNumerics")
def test_a_check_runs_though_nothing_reads_its_output(backend):
    graph = GraphBuilder(spec("float32", 1))
    graph.op("FlexCheckNumerics", *graph.inputs)
    content = graph.to_bytes(graph.op("NEG", *graph.inputs))
    with pytest.raises(RuntimeError, match="NaN or infinity"):
        Interpreter(model_content=content, backend=backend).run([np.nan])


def test_an_attribute_that_is_none_of_its_choices_is_named():
    content = flex("MirrorPad", [A], "float32", mode="SAME")
    with pytest.raises(RuntimeError, match=r"\): its mode cannot be 'SAME'; choose from REFLECT"):
        Interpreter(model_content=content).allocate_tensors()


def test_every_alias_names_a_builtin_with_a_kernel():
    assert [alias.builtin for alias in ALIASES.values() if alias.builtin not in {name for name, _ in STOCK}] == []


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"data_format": "NCHW"}, "channels last"),
        ({"padding": "EXPLICIT"}, "not SAME or VALID"),
        ({"strides": [2, 1, 1, 1]}, r"strides cannot be \[2, 1, 1, 1\]"),
    ],
)
def test_attributes_that_the_builtin_lacks_are_refused(fault, message):
    with pytest.raises(RuntimeError, match=message):
        Interpreter(model_content=flex("Conv2D", [IMAGE, FILTER], "float32", **SLIDING | fault)).allocate_tensors()


@pytest.mark.parametrize(
    ("name", "attributes", "message"),
    [
        ("Unpack", {"axis": "0"}, "axis should be a whole number, and is '0'"),
        ("Pack", {"axis": 0.5}, "axis should be a whole number, and is 0.5"),
        ("LeakyRelu", {"alpha": [1]}, "alpha should be a number"),
        ("Squeeze", {"squeeze_dims": 1}, "squeeze_dims should be a list of numbers"),
        ("Sum", {"keep_dims": "false"}, "keep_dims should be true or false"),
    ],
)
def test_an_attribute_of_the_wrong_type_is_named(name, attributes, message):
    with pytest.raises(RuntimeError, match=message):
        Interpreter(model_content=flex(name, [A], "float32", **attributes)).allocate_tensors()


def test_a_node_def_gives_back_its_attributes():
    attributes = {"text": "SAME", "number": -300, "real": 0.5, "flag": False, "numbers": [1, -1, 2**40], "none": []}
    wanted = attributes | {"numbers": (1, -1, 2**40), "none": ()}
    assert dict(decode_node_def(flex_options("Op", **attributes))) == wanted


@pytest.mark.parametrize("data", [b"junk", flex_options("Op", text="SAME").replace(b"\x04SAME", b"\x40SAME")])
def test_a_damaged_node_def_is_refused(data):
    with pytest.raises(ModelError, match="not a TensorFlow NodeDef"):
        decode_node_def(data)
