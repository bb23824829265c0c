"""WHILE, IF, CASE and composites, inside the one native call."""

import numpy as np
import pytest

from featherlite.delegates.native.instance import NativeInstance
from support.builder import spec
from support.interrupts import stopped_by_ctrl_c
from support.programs import COUNT, FLAG, assert_one_native_call, ints, native_interpreter, native_outcomes, program

PAIR, ROWS = spec("int32", 2), spec("float32", 96, 64)  # enough rows for threads to share
MATRIX = np.roll(np.eye(64, dtype=np.float32), 1, axis=0)
pytestmark = pytest.mark.parametrize("threads", [1, 3])


def applying(op):
    return lambda g, a, b: [g.apply(op, a, b)]


def test_if_runs_only_the_branch_that_is_chosen(threads):
    content = program(lambda g, c, a, b: g.branch(c, applying("FLOOR_DIV"), applying("SUB"), a, b), FLAG, PAIR, PAIR)
    rounds = [np.array([True]), ints(8, 9), ints(2, 3)], [np.array([False]), ints(8, 9), ints(0, 1)]
    assert native_outcomes(content, *rounds, threads=threads) == [[[4, 3]], [[8, 8]]]


def test_case_takes_each_branch_and_the_last_when_out_of_range(threads):
    content = program(lambda g, k, a: g.case(k, map(applying, ["ADD", "MUL", "SUB"]), a, ints(3, 3)), COUNT, PAIR)
    got = native_outcomes(content, *([ints(k), ints(4, 5)] for k in (0, 1, 2, 3, -1)), threads=threads)
    assert got == [[[7, 8]], [[12, 15]], *[[[1, 2]]] * 3]


def test_composites_nest_and_may_return_an_argument_or_a_constant(threads):
    def outer(g, a):
        return [*g.call(applying("MUL"), *g.call(applying("ADD"), a, a), a), a, ints(7, 7)]

    content = program(lambda g, a: g.call(outer, a), PAIR)
    assert native_outcomes(content, [ints(2, 3)], threads=threads) == [[[8, 18], [2, 3], [7, 7]]]


def test_a_loop_may_swap_its_values_or_take_no_turn(threads):
    content = program(lambda g, n, *values: g.repeat(n, lambda g, _, a, b: [b, a], *values), COUNT, PAIR, PAIR)
    got = native_outcomes(content, *([ints(n), ints(1, 2), ints(3, 4)] for n in (3, 0, 2)), threads=threads)
    assert got == [[[3, 4], [1, 2]], *[[[1, 2], [3, 4]]] * 2]


def test_an_inner_loop_starts_afresh_at_each_turn_of_the_outer(threads):
    def outer(g, turn, total):
        return g.repeat(turn, lambda g, inner, total: [g.apply("ADD", total, inner)], total)

    content = program(lambda g, n: g.repeat(n, outer, ints(0)), COUNT)
    assert native_outcomes(content, [ints(5)], [ints(0)], [ints(6)], threads=threads) == [[[10]], [[0]], [[20]]]


def test_weights_and_values_from_before_a_loop_last_through_all_its_turns(threads):
    def turn(g, _, x, weights, early):
        mixed = g.apply("FULLY_CONNECTED", g.apply("ADD", x, early), weights)
        return [g.apply("FULLY_CONNECTED", mixed, weights), weights, early]

    content = program(lambda g, n, x: g.repeat(n, turn, x, MATRIX, g.apply("NEG", x))[:1], COUNT, ROWS)
    wanted = x = np.arange(96 * 64, dtype=np.float32).reshape(ROWS.shape)
    for _ in range(3):
        wanted = np.roll(wanted - x, 2, axis=1)
    assert native_outcomes(content, [ints(3), x], threads=threads) == [[wanted.tolist()]]


def test_a_loop_fills_a_list_and_leaves_its_input_as_it_was(threads):
    def turn(g, number, items):
        return [g.apply("DYNAMIC_UPDATE_SLICE", items, g.apply("MUL", number, number), number)]

    content = program(lambda g, n, x: [*g.repeat(n, turn, x), g.apply("NEG", x)], COUNT, spec("int32", 4))
    assert native_outcomes(content, [ints(3), ints(9, 9, 9, 9)], threads=threads) == [[[0, 1, 4, 9], [-9] * 4]]


def test_a_failed_check_names_its_nested_node_and_keeps_the_stores_before_it(threads):
    def divide(g, left):
        g.assign("last", g.apply("FLOOR_DIV", ints(60), left))

    def turn(g, number, start):
        g.assign("turn", number)
        g.call(divide, g.apply("SUB", start, number))
        return [start]

    def main(g, start):
        g.repeat(ints(4), turn, start)
        return [g.read("turn", COUNT), g.read("last", COUNT)]

    failed, passed = native_outcomes(program(main, COUNT), [ints(2)], [ints(5)], threads=threads)
    assert [part.partition(",")[0] for part in failed.split(": ")] == [
        *("node 0 (WHILE", "node 3 (STABLEHLO_COMPOSITE)", "node 0 (FLOOR_DIV", "the divisor holds a zero")
    ]
    assert passed == [[3], [30]]


def _until_ten(g, step, x):
    def turn(g, count, step, x):
        return [g.apply("ADD", count, step), step, g.apply("FULLY_CONNECTED", x, MATRIX)]

    return g.loop(lambda g, count, *_: [g.less(count, ints(10))], turn, ints(0), step, x)[::2]


def test_ctrl_c_stops_an_endless_loop_and_the_next_run_works(threads):
    interpreter, x = native_interpreter(program(_until_ten, COUNT, ROWS), threads), np.eye(96, 64, dtype=np.float32)
    assert_one_native_call(interpreter)
    with stopped_by_ctrl_c():
        interpreter.run([0], x)
    count, rolled = interpreter.run([4], x)
    assert (count.tolist(), rolled.tolist()) == ([12], np.roll(x, 3, axis=1).tolist())


def test_a_loop_that_pauses_for_ctrl_c_goes_on_where_it_was(threads, monkeypatch):
    pauses, resume = [], NativeInstance.resume
    monkeypatch.setattr(NativeInstance, "resume", lambda self, at: pauses.append(at) or resume(self, at))
    content = program(lambda g, n: g.repeat(n, lambda g, k, total: [g.apply("ADD", total, k)], ints(0)), COUNT)
    interpreter, turns = native_interpreter(content, threads), 2_000_000
    assert_one_native_call(interpreter)
    assert interpreter.run([turns]).view(np.uint32).tolist() == [turns * (turns - 1) // 2 % 2**32]
    assert pauses
