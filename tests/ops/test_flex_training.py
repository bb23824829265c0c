"""Gradients are checked against the slopes of the forward functions."""

import numpy as np
import pytest

from featherlite import Interpreter
from fuzzing.protobuf import flex_options
from support.builder import GraphBuilder, spec
from support.op_cases import flex_results

_rng = np.random.default_rng(0)
WINDOW = {"padding": "SAME", "strides": [1, 2, 1, 1]}
POOL = WINDOW | {"ksize": [1, 3, 2, 1]}


def slopes(function, point, weights, step=1e-6):
    """Of the weighted sum of the function's results."""
    nudges = np.eye(point.size).reshape(-1, *point.shape) * step
    rises = [((function(point + nudge) - function(point - nudge)) * weights).sum() for nudge in nudges]
    return np.reshape(rises, point.shape) / (2 * step)


def test_relu_passes_a_gradient_only_where_its_input_is_positive():
    assert flex_results("ReluGrad", [np.float32([5, 6, 7]), np.float32([2, 0, -1])])[0].tolist() == [5, 0, 0]


@pytest.mark.parametrize(
    ("name", "function", "takes"),
    [
        ("Relu6Grad", lambda x: x.clip(0, 6), ["dy", "x"]),
        ("LeakyReluGrad", lambda x: np.maximum(x, 0.2 * x), ["dy", "x"]),
        ("SoftplusGrad", lambda x: np.logaddexp(0, x), ["dy", "x"]),
        ("EluGrad", lambda x: np.where(x < 0, np.expm1(x), x), ["dy", "y"]),
        ("SigmoidGrad", lambda x: 1 / (1 + np.exp(-x)), ["y", "dy"]),
        ("TanhGrad", np.tanh, ["y", "dy"]),
        ("SqrtGrad", lambda x: np.sqrt(x + 3), ["y", "dy"]),
        ("RsqrtGrad", lambda x: 1 / np.sqrt(x + 3), ["y", "dy"]),
    ],
)
def test_activation_gradients(name, function, takes):
    x, dy = np.array([-2, -0.5, 0.5, 3, 7]), np.array([1.0, 2, 3, 4, 5])
    arrays = {"x": x, "y": function(x), "dy": dy}
    (got,) = flex_results(name, [arrays[each] for each in takes], ["float64"])
    np.testing.assert_allclose(got, slopes(function, x, dy), atol=1e-6)


def test_a_bias_gradient_sums_all_but_the_channels():
    assert flex_results("BiasAddGrad", [np.ones((2, 3, 2), "f")])[0].tolist() == [6, 6]


@pytest.mark.parametrize(
    ("first", "second", "axes"),
    [
        ([2, 3], [2, 3], [[], []]),
        ([1, 3], [1, 3], [[], []]),
        ([4, 1, 3], [5, 1], [[1], [0, 2]]),
        ([1, 3], [3], [[0], [0]]),
    ],
)
def test_the_axes_that_a_broadcast_added(first, second, axes):
    results = flex_results("BroadcastGradientArgs", [np.int32(first), np.int32(second)], ["int32"] * 2)
    assert [result.tolist() for result in results] == axes


@pytest.mark.parametrize("name", ["SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"])
def test_cross_entropy_and_its_gradient(name):
    def losses(logits):
        return np.logaddexp.reduce(logits, axis=1) - logits[[0, 1], labels]

    logits, labels = np.array([[0.5, -1, 2], [900, 0, 899]]), np.int64([2, 1])
    targets = labels if name.startswith("Sparse") else np.eye(3)[labels]
    got, gradient = flex_results(name, [logits, targets], ["float64"] * 2)
    np.testing.assert_allclose(got, losses(logits))
    np.testing.assert_allclose(gradient, slopes(losses, logits, 1), atol=1e-6)


@pytest.mark.parametrize(("labels", "message"), [([0, 3], "label 3 is out of range"), ([0] * 6, "one class number")])
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(RuntimeError, match=message):
        flex_results("SparseSoftmaxCrossEntropyWithLogits", [np.ones((2, 3), "f"), np.int32(labels)], ["float32"] * 2)


def windows(image, fill):
    """Those of POOL, as [batch, y, x, channel, 3, 2]."""
    padded = np.pad(image, [(0, 0), (1, 1), (0, 1), (0, 0)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (1, 2))[:, ::2]


def test_window_gradients():
    image, weights = _rng.normal(size=(2, 5, 3, 2)), _rng.normal(size=(3, 2, 2, 2))
    dy = _rng.normal(size=(2, 3, 3, 2))
    cases = [
        ("MaxPoolGrad", [image, dy, dy], POOL, image, lambda x: windows(x, -np.inf).max((4, 5))),
        ("AvgPoolGrad", [np.int32(image.shape), dy], POOL, image, lambda x: np.nanmean(windows(x, np.nan), (4, 5))),
        (
            "Conv2DBackpropFilter",
            [image, np.int32(weights.shape), dy],
            WINDOW,
            weights,
            lambda w: np.einsum("nyxihw,hwio->nyxo", windows(image, 0), w),
        ),
    ]
    for name, arrays, attributes, point, function in cases:
        (got,) = flex_results(name, arrays, ["float64"], **attributes)
        np.testing.assert_allclose(got, slopes(function, point, dy), atol=1e-6, err_msg=name)


def test_a_tie_gives_the_gradient_to_the_first_cell():
    image, dy = np.float32([1, 7, 7, 7]).reshape(1, 2, 2, 1), np.ones((1, 1, 1, 1), "f")
    (got,) = flex_results("MaxPoolGrad", [image, dy, dy], padding="VALID", ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1])
    assert got.ravel().tolist() == [0, 1, 0, 0]


@pytest.mark.on_numpy("FlexSparseSoftmaxCrossEntropyWithLogits")
def test_a_model_trains(backend):
    train, start = GraphBuilder(spec("float32", 6, 3), spec("int32", 6)), GraphBuilder()
    train.node("CALL_ONCE", [], [], init_subgraph_index=1)
    handle, same = (graph.op("VAR_HANDLE", out="resource", shared_name="w") for graph in (train, start))
    start.node("ASSIGN_VARIABLE", [same, np.zeros((3, 3), "f")], [])
    weights = train.op("READ_VARIABLE", handle, out=spec("float32", 3, 3))
    name, logits = "SparseSoftmaxCrossEntropyWithLogits", train.op("BATCH_MATMUL", 0, weights)
    losses, slope = train.node(f"Flex{name}", [logits, 1], ["float32", "float32"], struct=flex_options(name))
    step = train.op("BATCH_MATMUL", 0, slope, adj_x=True)
    train.node("ASSIGN_VARIABLE", [handle, train.op("SUB", weights, step)], [])
    interpreter = Interpreter(model_content=train.returning(losses).to_bytes(callees=[start]), backend=backend)
    labels = np.int32([0, 1, 2, 2, 1, 0])
    history = [interpreter.run(np.eye(3)[labels] / 2, labels).mean() for _ in range(50)]
    assert history[0] == pytest.approx(np.log(3)) and history[-1] < 0.05 and all(np.diff(history) < 0)
