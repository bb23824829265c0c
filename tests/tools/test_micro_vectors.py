"""The firmware's self-test passes on TensorFlow Lite Micro, and fails there if the input or a layer is broken."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from featherlite.models.session import Session
from featherlite.models.settings import Settings
from featherlite.schema import Model, load_model, write_model
from featherlite.tools.micro.vectors import make_self_test
from support.micro import micro, run_on_micro
from support.small_models import DEMO, Net, answering

UNIT = (1 / 128, 0)


def detector(is_stateful):
    """Like a wake word model, it scores exactly 0 on zeros and on noise. With state, it hears each frame one late."""
    net, start, rng = Net(), Net(), np.random.default_rng(0)
    x = net.input("x", (1, 32), "int8", UNIT)
    if is_stateful:
        net.op("CALL_ONCE", [], init_subgraph_index=1)
        handle, same = (g.op("VAR_HANDLE", [], g.tensor("h", (), "resource"), shared_name="s") for g in (net, start))
        start.op("ASSIGN_VARIABLE", [same, start.constant(np.zeros((1, 32)), "int8", UNIT)])
        previous = net.op("READ_VARIABLE", [handle], net.tensor("previous", (1, 32), "int8", UNIT))
        net.op("ASSIGN_VARIABLE", [handle, x])
        x = previous
    weights = net.constant(rng.integers(0, 128, (4, 32)), "int8", (1 / 2048, 0))
    x = net.op("FULLY_CONNECTED", [x, weights, -1], net.tensor("hidden", (1, 4), "int8", UNIT))
    last = [net.constant([[100] * 4], "int8", (1 / 16, 0)), net.constant([-12 * 2048], "int32", (1 / 2048, 0))]
    x = net.op("FULLY_CONNECTED", [x, *last], net.tensor("logit", (1, 1), "int8", (1 / 8, 0)))
    score = net.op("LOGISTIC", [x], net.tensor("score", (1, 1), "int8", (1 / 256, -128)))
    return write_model(Model((net.subgraph(score), *[start.subgraph()] * is_stateful)))


def with_each_layer_zeroed(content):
    model = load_model(content)
    main, *others = model.subgraphs
    for operator in main.operators:
        if operator.op in ("CONV_2D", "FULLY_CONNECTED"):
            tensors, k = list(main.tensors), operator.inputs[1]
            tensors[k] = replace(tensors[k], data=np.zeros_like(tensors[k].data))
            yield write_model(replace(model, subgraphs=(replace(main, tensors=tuple(tensors)), *others)))


def passes(test, content, frames, keeps_state=True):
    device, [expected] = micro(content), test.outputs
    results = [run_on_micro(device if keeps_state else micro(content), [frame])[0] for frame in frames]
    return np.allclose(results, expected.values, 0, expected.tolerance)


@pytest.mark.parametrize("has_input", [False, True])
@pytest.mark.parametrize("name", ["demo", "stateless", "stateful"])
def test_it_detects_a_zeroed_input_each_zeroed_layer_and_lost_state(name, has_input):
    content = Path(DEMO).read_bytes() if name == "demo" else detector(name == "stateful")
    session = Session(content, Settings())
    silence = np.zeros(session.inputs[0].shape, np.int8)
    test = make_self_test(session, [silence] * has_input)
    frames = test.inputs[0].values
    assert frames[0].any() != has_input
    assert len(np.unique(test.outputs[0].values, axis=0)) >= 4
    assert not session.notes.warnings
    assert passes(test, content, frames)
    assert not passes(test, content, 0 * frames)
    assert {passes(test, broken, frames) for broken in with_each_layer_zeroed(content)} == {False}
    assert passes(test, content, frames, keeps_state=False) == (name != "stateful")


def test_it_tries_floats_above_1():
    net = Net()
    model = net.build(net.op("FLOOR", [net.input("x", (4,))], net.tensor("y", (4,))))
    assert make_self_test(Session(model, Settings(backend="reference")), []).outputs[0].values.any()


def test_it_warns_of_an_input_that_changes_no_output():
    session = Session(answering([1.0], picture=(1, 2)), Settings(backend="reference"))
    make_self_test(session, [])
    assert ["'picture'" in warning for warning in session.notes.warnings] == [True]
