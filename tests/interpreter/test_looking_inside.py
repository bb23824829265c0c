"""`plan()` and the tensors of called graphs, which must not depend on what has run or been inlined."""

import numpy as np
import pytest

from featherlite.schema import write_model
from fuzzing.graphs import data_dependent
from support.programs import COUNT, assert_one_native_call, ints, native_interpreter, program
from support.tiny_graphs import two_signatures


def test_the_plan_is_the_same_before_and_after_an_invoke_that_finds_a_shape():
    interpreter = native_interpreter(write_model(data_dependent()))
    before = interpreter.plan()
    assert interpreter.run([3]).tolist() == [6]
    assert interpreter.plan() == before
    assert [(node.op, node.backend) for node in (before[1], before[-1])] == [("WHERE", "reference"), ("MUL", "native")]


def test_each_signature_has_its_own_plan():
    both, negate = map(native_interpreter(two_signatures()).get_signature_runner, ["both", "negate"])
    assert both.plan() == [(0, "SUB", "native"), (1, "MUL", "native")]
    assert negate.plan() == [(0, "NEG", "native")]


def _squared_and_negated(g, x):
    return [g.apply("NEG", g.apply("MUL", x, x))]


@pytest.mark.parametrize(("index", "wanted"), [(0, 3), (2, -9)], ids=["input", "output"])
def test_a_called_graphs_tensors_can_be_read_after_it_ran_inlined(index, wanted):
    interpreter = native_interpreter(program(lambda g, x: g.call(_squared_and_negated, x), COUNT))
    assert interpreter.run(ints(3)).tolist() == [-9]
    assert_one_native_call(interpreter)
    assert interpreter.get_tensor(index, subgraph_index=1).tolist() == [wanted]
    assert interpreter.run(ints(4)).tolist() == interpreter.get_tensor(2, subgraph_index=1).tolist() == [-16]


def test_reading_a_called_graphs_tensor_neither_repeats_a_store_nor_makes_up_a_value():
    def main(g, x):
        g.once(lambda g: g.assign("total", ints(0)))
        g.assign("total", total := g.apply("ADD", g.read("total", x), *g.call(_squared_and_negated, x)))
        return [total]

    interpreter = native_interpreter(program(main, COUNT))
    assert interpreter.run(ints(3)).tolist() == [-9]
    with pytest.raises(ValueError, match=r"Cannot read .* has state"):
        interpreter.get_tensor(2, subgraph_index=2)
    assert interpreter.run(ints(1)).tolist() == [-10]
    np.testing.assert_array_equal(interpreter.get_tensor(2, subgraph_index=2), [-1])
