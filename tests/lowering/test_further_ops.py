import struct
from dataclasses import replace

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.testing import SingleOpModel, TensorData
from support.builder import GraphBuilder, one_op, spec
from support.native_checks import assert_all_native, assert_native_and_right, floats
from support.oracle import random_values, run

INTS = np.int32
SPECIAL = np.float32([0, -0.0, 1, -1, -2.5, 0.3, 7, 1e-3, 1e4, np.inf, -np.inf, np.nan])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def with_constants(op, type, shape, *constants, **options):
    graph = GraphBuilder(spec(type, *shape))
    return graph.returning(graph.op(op, 0, *constants, out=type, **options))


def assert_refused(model, inputs):
    interpreter = Interpreter(model_content=model.to_bytes(), backend="native")
    assert_all_native(interpreter)
    with pytest.raises(RuntimeError, match="out of range"):
        run(interpreter, inputs)


@pytest.mark.parametrize(("type", "box"), [("float32", (1, 4, 5)), ("int8", (2, 3, 2)), ("bool", (3, 4, 5))])
def test_dynamic_update_slice(type, box, rng):
    for corner in ([1, 0, 2], [-4, 9, 2**40]):
        inputs = [random_values(rng, type, (3, 4, 5)), random_values(rng, type, box), np.int64(corner)]
        assert_native_and_right(one_op("DYNAMIC_UPDATE_SLICE", inputs, type), inputs=inputs, relative=0)


@pytest.mark.parametrize("type", ["float32", "int32", "int8", "bool"])
@pytest.mark.parametrize("shape", [(), (1,), (3, 1, 37)])
def test_fill_with_a_computed_value(type, shape, rng):
    graph = GraphBuilder(type)
    graph.returning(graph.op("FILL", INTS(shape), 0, out=type))
    (got,) = assert_native_and_right(graph, rng, relative=0, invokes=2)
    assert got.shape == shape


def test_a_fill_feeds_other_ops(rng):
    graph = GraphBuilder(spec("float32", 1), spec("float32", 4, 6))
    filled = graph.op("FILL", INTS([4, 6]), graph.op("NEG", 0))
    joined = graph.op("CONCATENATION", filled, 1, axis=1)
    product = graph.op("FULLY_CONNECTED", graph.op("FILL", INTS([2, 6]), 0), floats(rng, 3, 6))
    assert_native_and_right(graph.returning(joined, product, graph.op("MUL", filled, 1)), rng, invokes=2)


def test_a_constant_fill_that_is_too_large_to_fold():
    graph = GraphBuilder("int32")
    filled = graph.op("FILL", INTS([9 << 20]), INTS(3), out="int32")
    graph.returning(graph.op("SUM", graph.op("ADD", filled, 0, out="int32"), INTS([0]), out="int32"))
    plan = Interpreter(model_content=graph.to_bytes(), backend="native").plan()
    assert [node.op for node in plan] == ["FILL", "ADD", "SUM"]
    assert assert_native_and_right(graph, inputs=[INTS(2)], relative=0) == [5 * (9 << 20)]


@pytest.mark.parametrize("type", ["float32", "int32", "bool"])
def test_reshape_to_a_scalar(type, rng):
    (got,) = assert_native_and_right(with_constants("RESHAPE", type, (1, 1), INTS([])), rng, relative=0, invokes=2)
    assert got.shape == ()


def test_a_rotary_embedding(rng):
    graph = GraphBuilder(spec("float32", 5, 1), spec("float32", 5, 16))
    angles = graph.op("MUL", 0, np.float32(10_000 ** -np.linspace(0, 1, 16)))
    terms = [graph.op("MUL", graph.op(op, angles), 1) for op in ("COS", "SIN")]
    positions = np.float32([[0], [1], [4095], [32_767], [131_071]])
    assert_native_and_right(graph.returning(*terms), inputs=[positions, floats(rng, 5, 16)])


@pytest.mark.parametrize("axis", [0, -1])
def test_one_hot(axis):
    graph = GraphBuilder(spec("int32", 2, 3))
    graph.returning(graph.op("ONE_HOT", 0, INTS(4), np.float32(5), np.float32(-1), axis=axis))
    assert_native_and_right(graph, inputs=[INTS([[0, 3, 4], [-1, 2, 2]])], relative=0)


@pytest.mark.parametrize(
    ("op", "type", "shape", "blocks", "margins"),
    [
        ("SPACE_TO_BATCH_ND", "float32", (2, 5, 4, 3), [2, 3], [[1, 0], [2, 3]]),
        ("SPACE_TO_BATCH_ND", "int8", (1, 8, 4), [4], [[0, 0]]),
        ("BATCH_TO_SPACE_ND", "float32", (12, 3, 3, 3), [2, 3], [[1, 0], [2, 3]]),
        ("BATCH_TO_SPACE_ND", "int8", (4, 3), [2], [[0, 1]]),
    ],
)
def test_block_batching(op, type, shape, blocks, margins, rng):
    assert_native_and_right(with_constants(op, type, shape, INTS(blocks), INTS(margins)), rng, relative=0)


def test_space_to_batch_pads_with_the_zero_point(rng):
    m, quantization = SingleOpModel("SPACE_TO_BATCH_ND"), {"scale": 0.5, "zero_point": -7}
    m.add_input(TensorData("int8", [1, 3, 2], **quantization))
    m.add_const_input(INTS([2]))
    m.add_const_input(INTS([[1, 0]]))
    m.add_output(TensorData("int8", **quantization))
    (got,) = assert_native_and_right(m, rng)
    assert got[0, 0].tolist() == [-7, -7]


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("L2_NORMALIZATION", {}),
        ("LOG_SOFTMAX", {}),
        ("LOCAL_RESPONSE_NORMALIZATION", {"radius": 2, "bias": 2, "alpha": 0.1, "beta": 0.75}),
    ],
)
def test_normalizations(op, options, rng):
    data = floats(rng, 5, 11) * np.float32([[0], [1], [200], [1], [1]])
    data[3, 0], data[4, 5] = -np.inf, np.nan
    assert_native_and_right(with_constants(op, "float32", data.shape, **options), inputs=[data], relative=1e-6)


@pytest.mark.parametrize("exponent", [0, 3, -2, 0.5, -0.5, 0.3, -1.7])
def test_float_powers(exponent):
    graph = with_constants("POW", "float32", SPECIAL.shape, np.float32([[exponent]]))
    assert_native_and_right(graph, inputs=[np.maximum(SPECIAL, -9)])
    (got,) = run(Interpreter(model_content=graph.to_bytes(), backend="native"), [SPECIAL])
    with np.errstate(all="ignore"):  # given one exponent of 0.5, NumPy takes a root, which is NaN at minus infinity
        wanted = np.power(SPECIAL, np.full_like(SPECIAL, exponent))
    np.testing.assert_allclose(got[0], wanted, rtol=5e-6)


def test_integer_powers_wrap(rng):
    assert_native_and_right(with_constants("POW", "int32", (9,), INTS(5)), rng)


@pytest.mark.parametrize(
    "table",
    [TensorData("float32"), TensorData("int8", scale=0.1, zero_point=3), TensorData("int4", scale=[1, 2, 3, 4, 5])],
)
def test_embedding_lookup(table, rng):
    m = SingleOpModel("EMBEDDING_LOOKUP")
    m.add_input(TensorData("int32", [3]))
    m.add_const_input(floats(rng, 5, 2, 4) * 7, table)
    m.add_output("float32")
    assert_native_and_right(m, inputs=[INTS([4, 0, 2])], relative=0)
    for stray in (5, -1):
        assert_refused(m, [INTS([0, stray, 2])])


@pytest.mark.parametrize("index_type", ["float32", "int32"])
def test_pooling_with_argmax_and_unpooling(index_type, rng):
    options = struct.pack("<6i", 2, 3, 2, 3, 2, 0)
    graph = GraphBuilder(spec("float32", 2, 4, 6, 5))
    pooled = graph.node("MaxPoolingWithArgmax2D", [0], ["float32", index_type], struct=options)
    graph.returning(*pooled, graph.op("MaxUnpooling2D", *pooled, struct=options))
    with_ties = rng.integers(-2, 3, (2, 4, 6, 5)).astype(np.float32)
    assert_native_and_right(graph, inputs=[with_ties], relative=0)
    inputs = [np.ones((1, 1, 1, 1), np.float32), np.full((1, 1, 1, 1), 6, index_type)]
    assert_refused(one_op("MaxUnpooling2D", inputs, "float32", struct=options), inputs)


@pytest.mark.parametrize(("padding", "stride", "dilation"), [("SAME", 2, 1), ("VALID", 1, 2)])
def test_conv_3d(padding, stride, dilation, rng):
    options = {"stride_d": stride, "stride_h": 1, "stride_w": stride, "dilation_d_factor": dilation}
    constants = floats(rng, 3, 2, 3, 3, 4), floats(rng, 4)
    assert_native_and_right(
        with_constants("CONV_3D", "float32", (2, 7, 4, 5, 3), *constants, padding=padding, **options), rng
    )


@pytest.mark.parametrize(("padding", "sizes"), [("SAME", [5, 3, 8]), ("VALID", [8, 4, 8])])
def test_transposed_conv_3d(padding, sizes, rng):
    graph = GraphBuilder(spec("float32", 2, 3, 3, 4, 3))
    inputs = [INTS([2, *sizes, 4]), floats(rng, 3, 2, 2, 4, 3), 0, floats(rng, 4)]
    graph.returning(graph.op("CONV_3D_TRANSPOSE", *inputs, padding=padding, stride_d=2, stride_h=1, stride_w=2))
    assert_native_and_right(graph, rng)


def test_weights_that_are_folded_into_a_variable_tensor(rng):
    graph = GraphBuilder(spec("float32", 1, 4))
    weights = graph.op("DEQUANTIZE", floats(rng, 3, 4).astype(np.float16), out=spec("float32", 3, 4))
    graph.tensors[weights] = replace(graph.tensors[weights], is_variable=True)
    assert_native_and_right(graph.returning(graph.op("FULLY_CONNECTED", 0, weights)), rng, invokes=2)
