"""Checks that a model runs wholly as native code, with the reference back end's results."""

import numpy as np

from featherlite import Interpreter
from support.oracle import assert_same, random_values, run


def assert_native_and_right(model, rng=None, *, inputs=None, states=(), relative=1e-5, invokes=1):
    """`model` is a SingleOpModel, a GraphBuilder or a file's bytes. Without `inputs`, `rng` draws them."""
    content = model if isinstance(model, bytes) else model.to_bytes()
    native, reference = (Interpreter(model_content=content, backend=name) for name in ("native", "reference"))
    assert {node.backend for node in native.plan()} == {"native"}
    for _ in range(invokes):
        given = inputs or [random_values(rng, d["dtype"], d["shape"]) for d in native.get_input_details()]
        got, wanted = ([*run(each, given), *map(each.get_tensor, states)] for each in (native, reference))
        assert_same(got, wanted, relative)
    return got


def floats(rng, *shape):
    return rng.uniform(-1, 1, shape).astype(np.float32)
