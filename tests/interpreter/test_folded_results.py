"""Tensors that are folded into constants, but whose values differ from one plan to the next."""

import copy
import gc
import tracemalloc

import numpy as np
import pytest

from featherlite import Interpreter, Limits
from support.builder import spec
from support.programs import ints, program


def shape_of(g, tensor):
    return g.op("SHAPE", tensor, out="int32", out_type="int32")


def counting_model(backend):
    """Its outputs are the shape of the input, and the shape of the list of its nonzero positions."""
    content = program(lambda g, x: [shape_of(g, x), shape_of(g, g.op("WHERE", x, out="int64"))], spec("float32", -1))
    model = Interpreter(model_content=content, backend=backend)
    return model, [details["index"] for details in model.get_output_details()]


@pytest.mark.on_numpy("WHERE")
def test_a_copy_holds_folded_outputs(backend):
    model, outputs = counting_model(backend)
    model.run([1, 0, 1])
    copied = copy.deepcopy(copy.deepcopy(model))
    assert [copied.get_tensor(index).tolist() for index in outputs] == [[3], [2, 1]]
    view = copied.tensor(outputs[1])()
    assert [values.tolist() for values in copied.run([0, 0, 1])] == [[3], [1, 1]]
    assert view.tolist() == [1, 1]


@pytest.mark.on_numpy("WHERE")
def test_views_on_folded_outputs_stay_live(backend):
    model, outputs = counting_model(backend)
    model.run([1, 0, 1])
    views = [model.tensor(index)() for index in outputs]
    for values in ([0, 0, 1], [1, 1, 1, 1], [1, 0, 1]):
        model.run(values)
        assert [view.tolist() for view in views] == [[len(values)], [sum(values), 1]]


def test_recent_plans_do_not_hold_constants_past_the_memory_limit(backend):
    def add_ones(g, x):
        return [g.op("SUM", g.apply("ADD", x, g.op("FILL", shape_of(g, x), np.array(1, np.float32))), ints(0))]

    limit, size = 4 << 20, 1 << 17
    content = program(add_ones, spec("float32", -1))
    model = Interpreter(model_content=content, backend=backend, limits=Limits(memory_bytes=limit))
    model.run(np.zeros(size, np.float32))
    tracemalloc.start()
    try:
        for count in range(size + 1, size + 11):
            assert model.run(np.zeros(count, np.float32)) == count
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < limit
    finally:
        tracemalloc.stop()
