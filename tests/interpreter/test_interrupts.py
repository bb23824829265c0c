"""A KeyboardInterrupt at any line leaves the old state or the new one, so the next answer is right."""

import os

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.schema import write_model
from featherlite.tools.fuzzing.graphs import data_dependent
from featherlite.tools.fuzzing.sketch import spec
from support.interrupts import lines_of
from support.programs import ints, program

_TRIALS = int(os.environ.get("INTERRUPTED_LINES", "25"))  # for each case; more than there are means every line


def _mixed(g, x):
    """Native code with a loop and folded shapes, and between its parts, a node on NumPy."""
    (doubled,) = g.repeat(ints(2), lambda g, _, x: [g.apply("ADD", x, x)], x)
    ones = g.op("FILL", g.op("SHAPE", x, out="int32", out_type="int32"), np.array(1, np.float32))
    return [g.apply("ADD", g.apply("CUMSUM", doubled, np.array(0, np.int32)), ones)]


_MODELS = {
    "mixed": (program(_mixed, spec("float32", -1)), lambda x: 4 * x.cumsum() + 1),
    "data-dependent": (write_model(data_dependent()), lambda x: 2 * x[x > 0]),
}


def _values(size):
    return np.arange(size, dtype=np.float32) - 1


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("was_seen", [False, True], ids=["a new size", "a size seen before"])
@pytest.mark.parametrize("name", _MODELS)
def test_the_next_answer_is_right_after_an_interrupted_resize_allocate_or_run(name, was_seen, backend):
    (content, answer), rng = _MODELS[name], np.random.default_rng(0)

    def interrupted_at(position):
        interpreter = Interpreter(model_content=content, backend=backend)
        for size in (5, 3)[not was_seen :]:
            interpreter.run(_values(size))
        return interpreter, lines_of(lambda: interpreter.run(_values(5)), position)

    interrupted_at(None)  # fills the cache, so that each later try takes much the same road
    _, lines = interrupted_at(None)
    # Each line of source is as likely as any other, however often it runs.
    positions = {lines[position]: position for position in rng.permutation(len(lines))}
    interrupts = 0
    for line in (chosen := rng.permutation(sorted(positions))[:_TRIALS]):
        interpreter, reached = interrupted_at(positions[line])
        interrupts += len(reached) == positions[line] + 1
        for size in rng.permutation([3, 5, 4]):
            try:
                assert interpreter.run(_values(size)).tolist() == answer(_values(size)).tolist()
            except Exception as error:
                error.add_note(f"after an interrupt at {reached[-1]}")
                raise
    assert interrupts > 0.8 * len(chosen)  # the road is a little shorter while an earlier try's weights are alive
