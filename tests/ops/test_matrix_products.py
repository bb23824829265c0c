import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.kernels.arithmetic.products import IntegerMatrix
from featherlite.schema import BlockQuantization, SparseLevel, Sparsity, TensorSpec, encode_values
from featherlite.testing import SingleOpModel, TensorData, assert_close
from support.layer_cases import Form, RandomLayer, edited, random_activation, run_layer, sizes
from support.oracle import assert_matches_litert, random_values, run

ROUNDS = 6
ROW, WEIGHTS = np.float32([[1, 2, 3]]), np.float32([[1, 0, 1], [0, -1, 0]])
HYBRID_FORMS = [Form("float32", "int8", "float32"), Form("float32", "int8", None, per_channel=True)]
DENSE_FORMS = [
    Form("float32", "float32", "float32"),
    Form("uint8", "uint8", "int32"),
    Form("uint8", "uint8", "int32", output="int16"),
    Form("int8", "int8", None),
    Form("int8", "int8", "int32", per_channel=True),
    Form("int8", "int4", "int32"),
    Form("int8", "int2", "int32", per_channel=True),
    Form("int16", "int8", "int32"),
    Form("int16", "int8", "int64", per_channel=True),
    Form("int16", "int4", None),
    Form("int16", "int16", "int32", per_channel=True),
    Form("int16", "int16", "int64"),
    Form("float32", "int4", "float32", per_channel=True),
    Form("float32", "int2", "float32"),
    *HYBRID_FORMS,
]


def test_fully_connected_adds_a_bias_and_clamps(backend):
    out = run_layer(
        "FULLY_CONNECTED", ROW, WEIGHTS, np.float32([3, 1]), backend=backend, fused_activation_function="RELU6"
    )
    assert out.tolist() == [[6, 0]]


@pytest.mark.parametrize(("keep", "shape"), [(False, (8, 2)), (True, (2, 4, 2))])
def test_keep_num_dims_keeps_the_leading_axes(keep, shape, backend):
    data = np.ones((2, 4, 3), np.float32)
    assert run_layer("FULLY_CONNECTED", data, WEIGHTS, backend=backend, keep_num_dims=keep).shape == shape


@pytest.mark.on_numpy("FULLY_CONNECTED")
def test_rows_of_no_values_give_the_bias(backend):
    out = run_layer("FULLY_CONNECTED", ROW[:, :0], WEIGHTS[:, :0], np.float32([3, 1]), backend=backend)
    assert out.tolist() == [[3, 1]]


def test_float16_weights_need_no_dequantize(backend):
    assert run_layer("FULLY_CONNECTED", ROW, WEIGHTS.astype(np.float16), backend=backend).tolist() == [[4, -2]]


@pytest.mark.parametrize(("rounding", "expected"), [("litert", [0, 1]), ("micro", [1, 2])])
def test_micro_rounds_twice_where_litert_rounds_once(rounding, expected, backend):
    unit = TensorData("int8", scale=1)
    settings = {"like": unit, "output": TensorData("int8", scale=4), "rounding": rounding, "backend": backend}
    assert run_layer("FULLY_CONNECTED", np.int8([[1]]), ([[1], [5]], unit), **settings).tolist() == [expected]


@pytest.mark.on_numpy("FULLY_CONNECTED")
def test_weights_that_are_an_input_may_change(backend):
    model = SingleOpModel("FULLY_CONNECTED", backend=backend)
    data, weights = (model.add_input(TensorData("int8", (1, 2), scale=1)) for _ in range(2))
    out = model.add_output(TensorData("int8", scale=1))
    model.build()
    model.populate(data, [1, 2])
    for values, expected in ([3, 4], 11), ([5, -6], -7):
        model.populate(weights, values)
        model.invoke()
        assert model.extract(out).item() == expected


def test_batch_matmul_broadcasts_and_transposes(backend):
    left, right = np.float32([[[1], [2]], [[3], [4]]]), np.float32([[1, 10], [100, 1000], [0, 1]])
    out = run_layer("BATCH_MATMUL", left, right, backend=backend, adj_x=True, adj_y=True)
    assert out.tolist() == [[[21, 2100, 2]], [[43, 4300, 4]]]


def test_batch_matmul_to_int32_is_the_raw_product(backend):
    out = run_layer("BATCH_MATMUL", np.int8([[-128, 127]]), np.int8([[-128], [127]]), output="int32", backend=backend)
    assert out.item() == 128**2 + 127**2


def test_batch_matmul_takes_a_scale_for_each_column(backend):
    right = [[1, 1], [2, 2]], TensorData("int8", scale=[1, 3], axis=1)
    out = run_layer("BATCH_MATMUL", np.int8([[1, 2]]), right, like=TensorData("int8", scale=1), backend=backend)
    assert out.tolist() == [[5, 15]]


@pytest.mark.parametrize(
    ("op", "data", "weights", "options", "message"),
    [
        ("FULLY_CONNECTED", (1, 4), (2, 3), {}, r"shape \[1, 4\], and the weights take rows of 3"),
        ("FULLY_CONNECTED", (3, 2), (2, 3), {"keep_num_dims": True}, "take rows of 3"),
        ("FULLY_CONNECTED", (1, 3), (2, 3), {"fused_activation_function": "TANH"}, "op of its own"),
        ("FULLY_CONNECTED", (1, 3), (2, 3), {"output": "int8"}, "one type"),
        ("BATCH_MATMUL", (2, 3), (2, 3), {}, "rows of 3 meet columns of 2"),
        ("BATCH_MATMUL", (2, 1, 1), (3, 1, 1), {}, "do not broadcast"),
        ("BATCH_MATMUL", (3,), (3, 1), {}, "rank 2 or more"),
    ],
)
def test_refuses_operands_that_do_not_fit(op, data, weights, options, message):
    with pytest.raises(RuntimeError, match=message):
        run_layer(op, np.ones(data, np.float32), np.ones(weights, np.float32), **options)


def test_refuses_a_bias_on_another_scale():
    unit = TensorData("int8", scale=1)
    with pytest.raises(RuntimeError, match="bias has scale 2"):
        run_layer("FULLY_CONNECTED", np.int8([[1]]), ([[1]], unit), ([1], TensorData("int32", scale=2)), like=unit)


@pytest.mark.parametrize(
    ("type", "depth", "dtype"), [("int8", 500, np.float32), ("int8", 2000, np.float64), ("int32", 20_000, np.int64)]
)
def test_the_largest_sums_stay_exact(type, depth, dtype):
    weight = np.iinfo(type).max
    rows = np.full((1, depth), 255)
    rows[0, 0] = 254  # an odd sum is the first that a float drops
    matrix = IntegerMatrix(np.full((2, depth), weight, type))
    assert matrix.dtype == dtype
    assert [int(total) for total in matrix.product(rows)[0]] == [(255 * depth - 1) * weight] * 2


@pytest.mark.parametrize("type", ["int8", "float32"])
def test_large_weights_are_never_copied_whole(type):
    rng = np.random.default_rng(0)
    weights, data = rng.integers(-127, 127, (4096, 1024)).astype(type), rng.integers(-127, 128, (1, 1024))
    data[0, 0] = 127  # so that quantizing it changes nothing
    model = SingleOpModel("FULLY_CONNECTED", backend="reference")
    source = model.add_input(TensorData("float32", data.shape))
    model.add_const_input(weights, TensorData(type, scale=1 if type == "int8" else None))
    out = model.add_output("float32")
    model.build()
    model.populate(source, data)
    tracemalloc.start()
    try:
        model.invoke()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < weights.size
    assert_close(model.extract(out), data.astype(np.float32) @ weights.T, tolerance=0)


def dense_layer(rng, form, rows, depth, units, **options):
    layer = RandomLayer(rng, form, SingleOpModel("FULLY_CONNECTED", **options), (*rows, depth), (units, depth), 0)
    layer.add_data()
    layer.add_weights()
    layer.add_bias()
    layer.add_output()
    return layer


@pytest.mark.parametrize("form", DENSE_FORMS, ids=str)
def test_fully_connected_matches_litert(form):
    for rng in map(np.random.default_rng, range(ROUNDS)):
        options = {name: rng.random() < 0.5 for name in ("keep_num_dims", "asymmetric_quantize_inputs")}
        options["fused_activation_function"] = random_activation(rng)
        layer = dense_layer(rng, form, sizes(rng, 2, 1, 5), *sizes(rng, 2, 1, 40), **options)
        assert_matches_litert(layer.model, layer.inputs)


@pytest.mark.parametrize("activation", ["TANH", "SIGN_BIT"])
@pytest.mark.on_numpy("FULLY_CONNECTED")
def test_hybrid_activations_that_are_no_clamp_match_litert(activation, backend):
    layer = dense_layer(np.random.default_rng(0), HYBRID_FORMS[0], [2], 8, 5, fused_activation_function=activation)
    assert_matches_litert(layer.model, layer.inputs, backend)


@pytest.mark.on_numpy("FULLY_CONNECTED")
def test_shuffled_weights_match_litert(backend):
    rng = np.random.default_rng(0)
    model = SingleOpModel("FULLY_CONNECTED", weights_format="SHUFFLED4x16INT8")
    model.add_input(TensorData("uint8", (4, 32), scale=0.03, zero_point=128))
    model.add_const_input(random_values(rng, "uint8", (8, 32)), TensorData("uint8", scale=0.012, zero_point=128))
    model.add_const_input(rng.integers(-99, 99, 8), TensorData("int32", scale=0.03 * 0.012))
    model.add_output(TensorData("int16", scale=0.0017))
    model.add_output(TensorData("uint8", (4, 32)))
    assert_matches_litert(model, [random_values(rng, "uint8", (4, 32))], backend)


@pytest.mark.parametrize(
    "form", [Form("int8", "int8", "int32"), Form("int8", "int8", None, True), *HYBRID_FORMS], ids=str
)
def test_block_sparse_weights_match_litert(form):
    for rng in map(np.random.default_rng, range(ROUNDS)):
        layer = RandomLayer(rng, form, SingleOpModel("FULLY_CONNECTED"), (20, 64), (24, 64), 0)
        present = rng.random((24, 4)) < 0.5
        rows = SparseLevel(0, np.int32([0, *present.sum(axis=1).cumsum()]), np.int32(present.nonzero()[1]))
        sparsity = Sparsity((0, 1, 2), (1,), (SparseLevel(24), rows, SparseLevel(16)))
        stored = encode_values(rng.integers(-127, 128, 16 * present.sum()), "int8")
        layer.add_data()
        layer.model.add_const_input(np.zeros((24, 64), np.int8), layer.weights)
        layer.add_bias()
        layer.add_output()
        assert_matches_litert(with_weights(layer.model, sparsity=sparsity, data=stored), layer.inputs)


def with_weights(model, *more_tensors, **fields):
    def edit(graph):
        data, weights, *rest = graph.tensors
        return replace(graph, tensors=(data, replace(weights, **fields), *rest, *more_tensors))

    return edited(model, edit)


def blockwise(weights, scales, zero_points=None, block_size=32):
    model = SingleOpModel("FULLY_CONNECTED")
    model.add_input(TensorData("float32", (3, weights.shape[1])))
    model.add_const_input(weights, TensorData("int4"))
    model.add_output("float32")
    extras = [(scales, "float16")] + ([] if zero_points is None else [(zero_points, "int32")])
    tensors = [TensorSpec("", type, values.shape, data=encode_values(values, type)) for values, type in extras]
    blocks = BlockQuantization(3, -1 if zero_points is None else 4, block_size)
    return with_weights(model, *tensors, block_quantization=blocks)


def test_blockwise_weights_match_litert(backend):
    rng = np.random.default_rng(0)
    content = blockwise(rng.integers(-8, 8, (8, 64)), rng.uniform(0.01, 0.1, (8, 2)))
    assert_matches_litert(
        content, [random_values(rng, "float32", (3, 64))], backend, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    )


def test_blockwise_zero_points_are_taken_off(backend):
    content = blockwise(np.full((1, 4), 3), np.array([[1, 10]]), np.array([[1, 2]]), block_size=2)
    (out,) = run(Interpreter(model_content=content, backend=backend), [np.ones((3, 4), np.float32)])
    assert_close(out, [24] * 3)


def test_refuses_blocks_that_do_not_fit():
    with pytest.raises(RuntimeError, match="do not divide into blocks of 3"):
        Interpreter(model_content=blockwise(np.ones((1, 4)), np.ones((1, 1)), block_size=3)).allocate_tensors()


@pytest.mark.parametrize(
    "form",
    [
        Form("float32", "float32", None),
        Form("int8", "int8", None),
        Form("int16", "int16", None),
        Form("int16", "int8", None),
        Form("float32", "int8", None),
        Form("float32", "int8", None, per_channel=True),
    ],
    ids=str,
)
def test_batch_matmul_matches_litert(form):
    for rng in map(np.random.default_rng, range(ROUNDS)):
        options = {name: rng.random() < 0.5 for name in ("adj_x", "adj_y", "asymmetric_quantize_inputs")}
        rows, depth, units = sizes(rng, 3, 1, 12)
        # LiteRT mixes up the rows' scales when a hybrid product has two batch axes.
        batch = sizes(rng, 1 if form.data != form.weights else 2, 2, 3)
        left, right = ([size if rng.random() < 0.6 else 1 for size in batch][rng.integers(3) :] for _ in range(2))
        left += [depth, rows] if options["adj_x"] else [rows, depth]
        right += [units, depth] if options["adj_y"] else [depth, units]
        model = SingleOpModel("BATCH_MATMUL", **options)
        layer = RandomLayer(rng, form, model, left, right, len(right) - 1 - options["adj_y"])
        if form.data == "int8":
            layer.weights = replace(layer.weights, zero_point=int(rng.integers(-20, 20)))
        layer.add_data()
        layer.add_weights()
        layer.add_output()
        assert_matches_litert(model, layer.inputs)
