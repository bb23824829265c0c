"""Every back end names an index that is out of range."""

import numpy as np
import pytest

from featherlite import Interpreter
from support.builder import spec
from support.programs import ints, program

TABLE = np.ones((5, 2), np.float32)


def _gather(g, ids):
    return [g.op("GATHER", g.apply("NEG", g.apply("MUL", TABLE, g.op("CAST", ids))), ids, out=spec("float32", 2, 2))]


def _coordinates(g, ids):
    return [g.op("GATHER_ND", g.apply("MUL", TABLE, g.op("CAST", ids)), g.apply("RESHAPE", ids, ints(2, 1)))]


def _counting_down(g, ids):
    def turn(g, _, ids, rows):
        return [g.apply("SUB", ids, ints(1)), g.op("GATHER", TABLE, ids, out=spec("float32", 2, 2))]

    return g.repeat(ints(2), turn, ids, TABLE[:2])[1:]


@pytest.mark.parametrize(
    ("main", "type", "stray", "named"),
    [
        (_gather, "int32", -1, "index -1"),
        (lambda g, ids: [g.op("GATHER", TABLE, ids)], "int64", 2**40, f"index {2**40}"),
        (lambda g, ids: _gather(g, g.apply("ADD", ids, ints(2))), "int32", 7, "index 9"),
        (_coordinates, "int32", 5, "index 5"),
        (lambda g, ids: [g.op("EMBEDDING_LOOKUP", ids, TABLE)], "int32", -3, "id -3"),
        (lambda g, ids: g.call(_gather, ids), "int32", 6, "index 6"),
        (_counting_down, "int32", 0, "index -1"),
    ],
)
def test_the_error_names_the_index_and_the_size(main, type, stray, named, backend):
    interpreter = Interpreter(model_content=program(main, spec(type, 2)), backend=backend)
    before = interpreter.run([1, 2])
    with pytest.raises(RuntimeError, match=f": {named} is out of range for an axis of size 5$"):
        interpreter.run([1, stray])
    np.testing.assert_array_equal(interpreter.run([1, 2]), before)


def test_state_is_not_advanced_for_the_sake_of_a_message(backend):
    def main(g, step):
        g.once(lambda g: g.assign("position", ints(0)))
        g.assign("position", position := g.apply("ADD", g.read("position", step), step))
        return [position, g.op("GATHER", TABLE, position)]

    interpreter = Interpreter(model_content=program(main, spec("int32", 1)), backend=backend)
    with pytest.raises(RuntimeError, match="out of range for an axis of size 5"):
        interpreter.run([7])
    interpreter.keep_partial_state()
    assert interpreter.run([-4])[0].tolist() == [3]
