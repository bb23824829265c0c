"""The firmware's self-test passes on TensorFlow Lite Micro, and fails there if the input or a layer is broken."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from featherlite.models.session import Session
from featherlite.models.settings import Settings
from featherlite.schema import Model, load_model, write_model
from featherlite.tools.micro.vectors import make_self_test
from support.builder import GraphBuilder, constant, spec
from support.commands import DEMO, answering
from support.micro import micro, run_on_micro

UNIT = {"scale": 1 / 128}


def detector(is_stateful):
    """Like a wake word model, it scores exactly 0 on zeros and on noise. With state, it hears each frame one late."""
    net, start, rng = GraphBuilder(), GraphBuilder(), np.random.default_rng(0)
    x = net.add(spec("int8", 1, 32, **UNIT, name="x"))
    if is_stateful:
        net.node("CALL_ONCE", [], [], init_subgraph_index=1)
        handle, same = (g.op("VAR_HANDLE", out=spec("resource", name="h"), shared_name="s") for g in (net, start))
        start.node("ASSIGN_VARIABLE", [same, constant(np.int8(np.zeros((1, 32))), **UNIT)], [])
        previous = net.op("READ_VARIABLE", handle, out=spec("int8", 1, 32, **UNIT, name="previous"))
        net.node("ASSIGN_VARIABLE", [handle, x], [])
        x = previous
    weights = net.add(constant(np.int8(rng.integers(0, 128, (4, 32))), scale=1 / 2048))
    x = net.op("FULLY_CONNECTED", x, weights, None, out=spec("int8", 1, 4, **UNIT, name="hidden"))
    last = [
        net.add(constant(np.int8([[100] * 4]), scale=1 / 16)),
        net.add(constant(np.int32([-12 * 2048]), scale=1 / 2048)),
    ]
    x = net.op("FULLY_CONNECTED", x, *last, out=spec("int8", 1, 1, scale=1 / 8, name="logit"))
    score = net.op("LOGISTIC", x, out=spec("int8", 1, 1, scale=1 / 256, zero=-128, name="score"))
    return write_model(Model((net.graph(score), *[start.graph()] * is_stateful)))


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
    net = GraphBuilder()
    model = net.to_bytes(net.op("FLOOR", spec("float32", 4, name="x"), out=spec("float32", 4, name="y")))
    assert make_self_test(Session(model, Settings(backend="reference")), []).outputs[0].values.any()


def test_it_warns_of_an_input_that_changes_no_output():
    session = Session(answering([1.0], picture=(1, 2)), Settings(backend="reference"))
    make_self_test(session, [])
    assert ["'picture'" in warning for warning in session.notes.warnings] == [True]
