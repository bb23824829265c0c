"""`rounding="auto"`: dynamic-range products quantize their inputs asymmetrically, whatever the file says."""

import pickle

import numpy as np
import pytest

from featherlite import Interpreter, OpResolverType
from featherlite.commands import compare
from featherlite.testing import SingleOpModel, TensorData
from support.commands import cli, save
from support.oracle import assert_same, litert, run

DEPTH, UNITS = 48, 20
RNG = np.random.default_rng(0)
X = RNG.uniform(-0.1, 3, (1, 1, 1, DEPTH)).astype(np.float32)  # lopsided, as after a GELU
WEIGHTS, SCALE = RNG.integers(-127, 128, (UNITS, DEPTH), np.int8), 0.01
EXACT = X.ravel() @ (WEIGHTS.T * SCALE)
LAYERS = {
    "FULLY_CONNECTED": ({}, (UNITS, DEPTH)),
    "BATCH_MATMUL": ({"adj_y": True}, (UNITS, DEPTH)),
    "CONV_2D": ({"stride_w": 1, "stride_h": 1}, (UNITS, 1, 1, DEPTH)),
}
each_product = pytest.mark.parametrize("op", LAYERS)


def layer(op="FULLY_CONNECTED", **settings):
    options, shape = LAYERS[op]
    model = SingleOpModel(op, **options, **settings)
    model.add_input(TensorData("float32", X.shape))
    model.add_const_input(WEIGHTS, TensorData("int8", shape, scale=SCALE))
    if op != "BATCH_MATMUL":
        model.add_const_input(np.zeros(UNITS, np.float32))
    model.add_output(TensorData("float32", (1, 1, 1, UNITS)))  # XNNPACK declines a convolution without it
    return model


def answer(model, **settings):
    return Interpreter(model_content=model.to_bytes(), **settings).run(X).ravel()


@each_product
def test_the_default_is_what_the_flag_gives_and_is_more_accurate(op, backend):
    default, symmetric = (answer(layer(op), backend=backend, **named) for named in ({}, {"rounding": "litert"}))
    flagged = answer(layer(asymmetric_quantize_inputs=True), backend="reference", rounding="litert")
    np.testing.assert_array_equal(default, flagged)
    np.testing.assert_array_equal(symmetric, answer(layer(), backend="reference", rounding="litert"))
    assert np.linalg.norm(default - EXACT) < 0.75 * np.linalg.norm(symmetric - EXACT)


@each_product
def test_the_default_matches_xnnpack(op):
    content = layer(op).to_bytes()
    assert_same(run(Interpreter(model_content=content), [X]), run(litert(content, "AUTO"), [X]))


def test_recurrent_layers_follow_the_file():
    model = SingleOpModel("RNN")
    model.add_input(TensorData("float32", (1, DEPTH)))
    for weights in (WEIGHTS, WEIGHTS[:, :UNITS]):
        model.add_const_input(weights, TensorData("int8", scale=SCALE))
    model.add_const_input(np.zeros(UNITS, np.float32))
    model.add_variable_input(TensorData("float32", (1, UNITS)))
    model.add_output("float32")
    ours = Interpreter(model_content=model.to_bytes()).run(X[0, 0])
    assert_same([ours], run(litert(model.to_bytes(), "AUTO"), [X[0, 0]]))


def test_what_stands_for_the_reference_kernels_keeps_their_rounding():
    wanted = answer(layer(), rounding="litert")
    np.testing.assert_array_equal(answer(layer(), experimental_op_resolver_type=OpResolverType.BUILTIN_REF), wanted)
    (single := layer()).build()
    np.testing.assert_array_equal(single.interpreter.run(X).ravel(), wanted)


@pytest.mark.parametrize("rounding", ["auto", "litert"])
def test_a_pickle_keeps_its_rounding(rounding):
    interpreter = Interpreter(model_content=layer().to_bytes(), rounding=rounding)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(interpreter)).run(X), interpreter.run(X))


def test_compare_says_why_the_default_parts_from_the_reference_kernels():
    pytest.importorskip("ai_edge_litert", reason="LiteRT is not installed")
    result = compare(layer().to_bytes(), X, against="litert-reference")
    assert (result.first.op, "--rounding litert" in result.warnings[0]) == ("FULLY_CONNECTED", True)


def test_the_commands_have_the_same_default(tmp_path):
    np.save(tmp_path / "x.npy", X)
    arguments = "compare", save(tmp_path / "m", layer().to_bytes()), tmp_path / "x.npy", "--check", "--against"
    assert cli(*arguments, "litert").status == 3
    assert cli(*arguments, "litert", "--rounding", "litert").status == 0
