"""A node whose output shape is data is prepared again whenever that data changes, and only then."""

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.kernels.ops.reshape import Reshape
from support.builder import GraphBuilder, spec
from support.oracle import run


def test_new_values_keep_the_preparation_and_a_new_shape_does_not(monkeypatch):
    g = GraphBuilder(spec("float32", 6), spec("int32", 2))
    interpreter = Interpreter(model_content=g.to_bytes(g.op("NEG", g.op("RESHAPE", 0, 1))), backend="reference")
    interpreter.allocate_tensors()
    prepare, calls = Reshape.prepare, []
    monkeypatch.setattr(Reshape, "prepare", lambda kernel, node: calls.append(node) or prepare(kernel, node))
    for k, shape in enumerate([(2, 3), (2, 3), (4, 4), (4, 4), (2, 3), (3, 2), (3, 2)]):
        inputs = [np.arange(k, k + 6, dtype=np.float32), np.int32(shape)]
        if shape == (4, 4):
            with pytest.raises(RuntimeError, match="RESHAPE"):
                run(interpreter, inputs)
        else:
            np.testing.assert_array_equal(run(interpreter, inputs)[0], -inputs[0].reshape(shape), strict=True)
    assert len(calls) == 5
