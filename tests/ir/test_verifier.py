from dataclasses import replace

import numpy as np
import pytest

from featherlite.delegates import passes
from featherlite.delegates.dump import Dump
from featherlite.delegates.ir.expr import apply, call, check, literal, load, result, select
from featherlite.delegates.ir.memory import Buffer, View, constant
from featherlite.delegates.ir.operations import Convolve, Filter, If, MatMul, Reduce, While
from featherlite.delegates.ir.verifier import InvalidFunction, verify
from featherlite.delegates.passes import run_passes
from featherlite.kernels.arithmetic.window import WindowAxis
from support.ir_functions import NODE, branch, copy, flag, function, loop, set_item, view, write
from support.programs import native_interpreter
from support.tiny_graphs import chain

X, Y, S, STATE = view("input"), view("output"), view(), view("state")
ONE, REAL, SUMS = literal(1, "int32"), literal(1, "float32"), result("float32")


def floats(kind, *shape):
    return view(kind, "float32", shape)


def convolution(weights=(2, 1, 1, 3), source=(1, 4, 4, 3), out=(1, 4, 4, 2)):
    axis = WindowAxis(size=4, taps=1, stride=1, dilation=1, before=0, outputs=4)
    filter = Filter(constant(np.ones(weights, np.float32)))
    return Convolve(NODE, floats("output", *out), SUMS, floats("input", *source), (axis, axis), filter)


def product(*right, is_paired=False):
    left, out = floats("input", 1, 1, 2, 3), floats("output", 1, 1, 2, 5)
    return MatMul(NODE, out, SUMS, left, floats("input", 1, 1, *right), is_paired=is_paired)


def total(size, term=None):
    return Reduce(NODE, view("output", shape=(size,)), result("int32"), "add", (4,), term or load(X))


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ([copy(Y, S)], "reads what nothing wrote"),
        ([copy(S, Y)], "reads what nothing wrote"),
        ([branch(copy(S, X)), copy(Y, S)], "reads what nothing wrote"),
        ([loop(copy(S, X)), copy(Y, S)], "reads what nothing wrote"),
        ([loop(copy(Y, S), copy(S, X))], "the While of node 0: the Map of node 0: it reads what nothing wrote"),
        ([If(NODE, view("scratch", "bool", ()), (), ())], "reads what nothing wrote"),
        ([If(NODE, view("input", "bool"), (), ())], "not one bool"),
        ([While(NODE, view("input", shape=()), (), ())], "not one bool"),
        ([write(View(Y.buffer, 0, (1,), (1,)), ONE)], "a stride on an axis of size 1"),
        ([write(View(Y.buffer, 0, (0,), (0,)), ONE)], "an empty axis"),
        ([copy(Y, X._replace(offset=1))], "spans 1 to 4 of 4"),
        ([copy(Y, X.sliced(0, 2, 4, -1))], "spans -1 to 2 of 4"),
        ([copy(Y, Buffer("int32", (4,), "input").view())], "place and kind disagree"),
        ([copy(Y, Buffer("int32", (4,), "constant").view())], "recipe and kind disagree"),
        ([write(X, ONE)], "writes a buffer of kind input"),
        ([write(constant(np.int32([1])), ONE)], "writes a buffer of kind constant"),
        ([write(Y.sliced(0, 0, 1).broadcast((4,)), ONE)], "output is broadcast"),
        ([copy(STATE.sliced(0, 0, 3), STATE.sliced(0, 1, 3))], "reads what it writes"),
        ([write(Y, REAL)], "stores float32 values as int32"),
        ([copy(Y, X.sliced(0, 0, 2))], r"loads \[2\] for \[4\]"),
        ([write(Y, result("int32"))], "uses a result"),
        ([write(Y, load(X) + REAL.to("float64"))], "arguments of add differ"),
        ([write(Y, select(load(X) < 0, ONE, REAL))], "arguments of select differ"),
        ([write(Y, apply("times", load(X), 2))], "there is no op 'times'"),
        ([write(Y, apply("sqrt", load(X)))], "sqrt does not take int32"),
        ([write(Y, load(X) << REAL)], "arguments of shl differ"),
        ([write(Y, load(X, REAL))], "load does not take float32"),
        ([write(Y, select(load(X), ONE, 0))], "condition of select is not a bool"),
        ([write(Y, check(load(X), ONE, "never"))], "condition of check is not a bool"),
        ([write(Y, call("expo", REAL).to("int32"))], "calls a function that float_functions.py lacks"),
        ([replace(set_item(STATE), offset=REAL)], "offset is not an integer"),
        ([replace(set_item(STATE), offset=load(X))], r"loads \[4\] for \[\]"),
        ([total(2)], "Reduce of node 0: its shapes differ"),
        ([total(1, result("int32"))], "uses a result"),
        ([convolution(weights=(2, 1, 1, 4))], r"weights are not \[2, 1, 1, 3\]"),
        ([convolution(source=(1, 5, 4, 3))], "does not fit its source"),
        ([convolution(out=(1, 4, 3, 2))], "does not fit its output"),
        ([product(4, 5)], "MatMul of node 0: its shapes differ"),
        ([product(3, 5, is_paired=True)], "MatMul of node 0: its shapes differ"),
    ],
)
def test_each_rule_can_fail(body, problem):
    with pytest.raises(InvalidFunction, match=problem):
        verify(function(*body))


def test_the_first_fault_after_much_that_is_allowed_is_the_one_reported():
    both, filled, count = view(), view(), view("state", shape=())
    allowed = [convolution(), product(3, 5), product(2, 10, is_paired=True), total(1), write(count, load(count) + 1)]
    allowed += [branch(copy(both, X), otherwise=(write(both, ONE),)), loop(set_item(filled))]
    allowed += [write(Y, load(both) + load(filled)), copy(STATE.sliced(0, 0, 2, 2), STATE.sliced(0, 1, 2, 2))]
    allowed += [While(NODE, flag(), (copy(S, X),), ()), copy(Y, S)]
    with pytest.raises(InvalidFunction, match=r"^the Map of node 7 > subgraph 2 node 1: "):
        verify(function(*allowed, write(X, ONE, node=((0, 7), (2, 1)))))


def test_a_plan_that_was_stored_unverified_is_verified_on_request(tmp_path, monkeypatch):
    content, verified = chain(), []
    native_interpreter(content)  # a level's self-check makes plans too
    monkeypatch.setenv("FEATHERLITE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(passes, "verify", verified.append)
    for setting, is_verified in (("", False), ("1", True), ("1", False)):
        monkeypatch.setenv("FEATHERLITE_VERIFY", setting)
        verified.clear()
        native_interpreter(content).allocate_tensors()
        assert bool(verified) == is_verified


def test_a_pass_that_breaks_a_rule_is_named_if_verifying_is_on(monkeypatch):
    listed = {"harmless": lambda f: f, "careless": lambda f: f._replace(body=f.body[1:])}
    with pytest.raises(InvalidFunction, match="after careless, in f"):
        run_passes(function(copy(S, X), copy(Y, S)), listed, Dump("f"))
    monkeypatch.delenv("FEATHERLITE_VERIFY")
    assert len(run_passes(function(copy(S, X), copy(Y, S)), listed, Dump("f")).body) == 1
