"""Resource variables and CALL_ONCE, in native code."""

import copy
import pickle

import numpy as np
import pytest

from support.builder import spec
from support.programs import (
    COUNT,
    FLAG,
    assert_one_native_call,
    assert_runs_alike,
    ints,
    native_interpreter,
    native_outcomes,
    program,
    with_signatures,
)

PAIR = spec("int32", 2)


def running_total(g, x):
    g.once(lambda g: g.assign("total", ints(10, 20)))
    before = g.read("total", x)
    g.assign("total", g.apply("ADD", before, x))
    return [before]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_read_keeps_its_value_after_a_store_and_the_initializer_runs_once(threads):
    got = native_outcomes(program(running_total, PAIR), *[[ints(1, 2)]] * 3, threads=threads)
    assert got == [[[10, 20]], [[11, 22]], [[12, 24]]]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_large_window_slides_along_its_variable(threads):
    def stream(g, x):
        g.once(lambda g: g.assign("past", np.zeros((300, 256), np.int32)))
        joined = g.op("CONCATENATION", g.read("past", spec("int32", 300, 256)), x, out="int32")
        g.assign("past", g.op("SLICE", joined, ints(100, 0), ints(300, 256), out="int32"))
        return [
            g.op("REDUCE_MAX", g.op("SLICE", joined, ints(0, 0), ints(100, 256), out="int32"), ints(0, 1), out="int32")
        ]

    rounds = ([np.full((100, 256), k, np.int32)] for k in range(1, 6))
    assert native_outcomes(program(stream, spec("int32", 100, 256)), *rounds, threads=threads) == [
        [0],
        [0],
        [0],
        [1],
        [2],
    ]


def test_a_variable_may_change_its_type_and_size_between_runs():
    def main(g, kind, is_read):
        values = ints(1, 2), np.float32([1, 2]), ints(1, 2, 3), ints(3, 4).reshape(2, 1)
        g.case(kind, [lambda g, value=value: g.assign("v", value) for value in values])
        return g.branch(is_read, lambda g: [g.read("v", PAIR)], lambda g: [ints(0, 0)])

    rounds = (
        [ints(kind), np.array([is_read])] for kind, is_read in ((0, True), (1, True), (2, False), (2, True), (3, True))
    )
    first, as_floats, unread, longer, reshaped = native_outcomes(program(main, COUNT, FLAG), *rounds)
    assert (first, unread, reshaped) == ([[1, 2]], [[0, 0]], [[3, 4]])
    assert "'v' holds float32[2], and is read as int32[2]" in as_floats and "holds int32[3]" in longer


def test_signatures_share_a_variable_across_sizes_and_back_ends():
    any_size = spec("int32", -1)
    content = with_signatures(
        store=(lambda g, x: g.assign("v", x), any_size),
        pair=(lambda g: [g.read("v", PAIR)],),
        whatever=(lambda g: [g.read("v", any_size)],),
    )
    interpreter = native_interpreter(content)
    store, pair, whatever = map(interpreter.get_signature_runner, ["store", "pair", "whatever"])
    with pytest.raises(RuntimeError, match="read before anything is stored"):
        pair()
    for values in ([1, 2], [3, 4, 5], [6, 7], [], [8, 9]):
        store(x0=ints(*values))
        assert whatever()["y0"].tolist() == values
        assert len(values) != 2 or pair()["y0"].tolist() == values
    for subgraph in (0, 1):
        assert_one_native_call(interpreter, subgraph)
    assert whatever.plan()[0].backend == "reference"


def test_a_value_in_a_copied_interpreter_is_there_for_code_compiled_later():
    content = with_signatures(store=(lambda g, x: g.assign("v", x), PAIR), load=(lambda g: [g.read("v", PAIR)],))
    first = native_interpreter(content)
    first.get_signature_runner("store")(x0=ints(5, 6))
    second = copy.deepcopy(first)
    assert second.get_signature_runner("load")()["y0"].tolist() == [5, 6]
    assert_one_native_call(second, subgraph=1)


def test_a_branch_on_numpy_between_two_native_partitions_sees_their_stores():
    def summed(g):
        g.assign("v", g.apply("STABLEHLO_REMAINDER", g.read("v", PAIR), ints(2, 3)))

    def main(g, x):
        g.assign("v", x)
        g.call(summed)
        return [g.read("v", x)]

    interpreter = native_interpreter(program(main, PAIR))
    assert [node.backend for node in interpreter.plan()] == ["native", "reference", "native"]
    assert [y.tolist() for (y,) in assert_runs_alike(interpreter, [[ints(1, 2)], [ints(3, 4)]])] == [[1, 2], [1, 1]]


def test_a_reset_runs_the_initializer_again():
    interpreter = native_interpreter(program(running_total, PAIR))
    for _ in range(2):
        assert [interpreter.run([1, 2]).tolist() for _ in range(2)] == [[10, 20], [11, 22]]
        interpreter.reset_all_variables()
    assert_one_native_call(interpreter)


def test_a_pickle_has_the_variables_and_then_goes_its_own_way():
    first = native_interpreter(program(running_total, PAIR))
    first.run([1, 2])
    second = pickle.loads(pickle.dumps(first))
    assert [each.run([1, 1]).tolist() for each in (second, second, first)] == [[11, 22], [12, 23], [11, 22]]
    assert_one_native_call(second)


def test_an_initializer_that_fails_is_tried_again():
    def main(g, x):
        g.assign("divisor", x)
        g.once(lambda g: g.assign("v", g.apply("FLOOR_DIV", ints(12), g.read("divisor", COUNT))))
        return [g.read("v", COUNT)]

    failed, *others = native_outcomes(program(main, COUNT), [ints(0)], [ints(3)], [ints(0)])
    assert "CALL_ONCE" in failed and "holds a zero" in failed
    assert others == [[[4]], [[4]]]
