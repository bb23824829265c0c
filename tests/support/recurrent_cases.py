"""Builds recurrent layers with random weights, and compares several invokes with LiteRT's."""

import numpy as np

from featherlite import Interpreter
from featherlite.testing import TensorData
from support.oracle import assert_same, litert, random_values, run


def decimal_scale(rng, power):
    """Two digits, times a power of ten."""
    return int(rng.integers(10, 100)) * 10.0 ** (power - 1)


def add_weights(m, rng, type, shape, power=-3):
    if type == "float32":
        return m.add_const_input(rng.uniform(-0.6, 0.6, shape).astype(np.float32))
    values = np.maximum(random_values(rng, type, shape), -np.iinfo(type).max)
    return m.add_const_input(values, TensorData(type, scale=decimal_scale(rng, power)))


def add_each(m, present, add):
    for is_present in present:
        add() if is_present else m.add_null_input()


def add_lstm_weights(m, rng, type, depth, cells, outputs, *, coupled, peephole, diagonal=False, integer=False):
    """The 17 inputs of one direction. With `outputs`, there is a projection."""
    gates = [not coupled, True, True, True]

    def add_bias(size):
        if integer:
            return m.add_const_input(rng.integers(-9000, 9000, size, np.int32))
        return add_weights(m, rng, "float32", [size])

    add_each(m, gates, lambda: add_weights(m, rng, type, [cells, depth]))
    recurrent = ("float32", [cells]) if diagonal else (type, [cells, outputs or cells])
    add_each(m, gates, lambda: add_weights(m, rng, *recurrent))
    peepholes = ("int16", [cells], -5) if integer else (type, [cells])
    add_each(m, [peephole and not coupled, peephole, peephole], lambda: add_weights(m, rng, *peepholes))
    add_each(m, gates, lambda: add_bias(cells))
    add_each(m, [outputs], lambda: add_weights(m, rng, type, [outputs, cells]))
    add_each(m, [outputs], lambda: add_bias(outputs))


def assert_runs_like_litert(m, rng, states=(), backend="reference", relative=2e-5, invokes=2):
    """Outputs and `states` must agree after each of several invokes."""
    content = m.to_bytes()
    theirs, ours = litert(content), Interpreter(model_content=content, backend=backend)
    for _ in range(invokes):
        inputs = [random_values(rng, d["dtype"], d["shape"]) for d in theirs.get_input_details()]
        got, wanted = ([*run(each, inputs), *map(each.get_tensor, states)] for each in (ours, theirs))
        assert_same(got, wanted, relative)
