"""A user's kernel gives the right answer or an error on every back end, and its state is reset and copied."""

import copy
import pickle

import numpy as np
import pytest

from featherlite import Interpreter, Kernel, Registry
from featherlite.commands import run
from support.builder import spec
from support.programs import ints, program

X = np.float32([1, 2, 3])
pytestmark = pytest.mark.on_numpy("Mine")


class SameShape(Kernel):
    def prepare(self, node):
        node.output.resize(node.input(0).shape)


def registry_of(kernel):
    (registry := Registry()).custom("Mine")(kernel)
    return registry


def between_native_ops(g, x):
    negated = g.apply("NEG", x)
    return [g.apply("SUB", g.apply("Mine", negated), negated)]


def loaded(kernel, backend, main=between_native_ops):
    return Interpreter(model_content=program(main, spec("float32", -1)), backend=backend, registry=registry_of(kernel))


def with_eval(function, is_dynamic=False):
    dynamic = {"prepare": lambda _, node: node.output.make_dynamic()} if is_dynamic else {}
    return type("Mine", (SameShape,), {"eval": lambda _, node: function(node, node.input(0).array), **dynamic})


def rebinds_its_input(node, x):
    node.input(0).array = 3 * x
    node.output.array[...] = node.input(0).array


def writes_and_returns(node, x):
    node.output.array[...] = tripled = 3 * x.astype(np.float64)
    return tripled


TRIPLING = {
    "rebinds": with_eval(lambda node, x: setattr(node.output, "array", 3 * x)),
    "rebinds to float64": with_eval(lambda node, x: setattr(node.output, "array", np.float64(3) * x)),
    "rebinds a dynamic output": with_eval(lambda node, x: setattr(node.output, "array", 3 * x), is_dynamic=True),
    "assigns a static output": with_eval(lambda node, x: node.output.assign(3 * x)),
    "rebinds its input": with_eval(rebinds_its_input),
    "returns its output": with_eval(lambda node, x: np.multiply(x, 3, out=node.output.array)),
    "writes and returns": with_eval(writes_and_returns),
}


@pytest.mark.parametrize("name", TRIPLING)
def test_each_way_of_setting_an_output_gives_the_right_answer(name, backend):
    interpreter = loaded(TRIPLING[name], backend)
    for x in (X, 5 * X, X[:2]):
        assert interpreter.run(x).tolist() == (-2 * x).tolist()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda node, x: 3 * x, r"returned a result.*array\[\.\.\.\] = values"),
        (lambda node, x: [3 * x], "returned a result"),
        (lambda node, x: setattr(node.output, "array", x[:1]), r"shape \[1\], and prepare gave it \[3\]"),
        (lambda node, x: node.output.assign(x[:1]), "make_dynamic"),
    ],
)
def test_a_result_that_would_be_lost_is_an_error(function, cause, backend):
    interpreter = loaded(with_eval(function), backend)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=f"node 1 .Mine.*{cause}"):
            interpreter.run(X)


class TotalFromInit(SameShape):
    stateful = True

    def __init__(self):
        self.total = 0

    def eval(self, node):
        node.output.array[...] = self.total = self.total + node.input(0).array


class TotalFromPrepare(Kernel):
    stateful = True

    def prepare(self, node):
        self.source, self.total = node.input(0), np.zeros(node.input(0).shape, np.float32)
        node.output.resize(self.source.shape)

    def eval(self, node):
        self.total += self.source.array
        node.output.array[...] = self.total


def after_a_late_node(g, x):
    distinct, _ = g.node("UNIQUE", [x], ["float32", "int32"])
    return [g.op("Mine", distinct)]


PLACES = {
    "alone": lambda g, x: [g.apply("Mine", x)],
    "after a late node": after_a_late_node,
    "in a loop": lambda g, x: g.repeat(ints(1), lambda g, _, x: [g.apply("Mine", x)], x),
}


@pytest.mark.on_numpy
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kernel", [TotalFromInit, TotalFromPrepare])
def test_state_is_carried_by_a_copy_and_restarted_by_a_reset(kernel, place, backend):
    def totals(interpreter):
        return [interpreter.run(X)[0] for _ in range(2)]

    original = loaded(kernel, backend, PLACES[place])
    original.reset_all_variables()
    assert totals(original) == [1, 2]
    copies = [copy.copy(original), copy.deepcopy(copy.deepcopy(original)), pickle.loads(pickle.dumps(original))]
    (restarted := copy.deepcopy(original)).reset_all_variables()
    assert [totals(each) for each in (*copies, original, restarted)] == [[3, 4]] * 4 + [[1, 2]]
    original.reset_all_variables()
    assert totals(original) == [1, 2]


def test_state_that_cannot_be_pickled_is_an_error_unless_the_kernel_leaves_it_out():
    class WithFunction(TotalFromPrepare):
        def prepare(self, node):
            super().prepare(node)
            self.function = lambda: None

    (original := loaded(WithFunction, "reference", PLACES["alone"])).run(X)
    with pytest.raises(RuntimeError, match=r"Mine.*`function`, which cannot be pickled.*__getstate__"):
        copy.deepcopy(original)
    WithFunction.__getstate__ = lambda self: {"total": self.total}
    assert copy.deepcopy(original).run(X).tolist() == (2 * X).tolist()


@pytest.mark.parametrize(("reset", "wanted"), [(False, [1, 2]), (True, [1, 1])])
def test_the_reset_option_restarts_it_before_each_frame(reset, wanted):
    content = program(PLACES["alone"], spec("float32", 1, 1))
    result = run(content, np.ones((2, 1, 1), np.float32), registry=registry_of(TotalFromInit), reset=reset)
    assert [each.found[0].values[0] for each in result.predictions] == wanted


class WithOwnPickling(TotalFromPrepare):
    def __getstate__(self):
        return [self.total]

    def __setstate__(self, state):
        (self.total,) = state


class WithSlots(TotalFromPrepare):
    __slots__ = ("total",)


@pytest.mark.parametrize("kernel", [WithOwnPickling, WithSlots])
def test_a_kernel_may_keep_its_state_in_any_way_that_pickle_knows(kernel):
    (original := loaded(kernel, "reference", PLACES["alone"])).run(X)
    assert copy.deepcopy(original).run(X).tolist() == (2 * X).tolist()
