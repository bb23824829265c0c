"""Runs a model here and on LiteRT's reference kernels, and compares the answers."""

import numpy as np
import pytest

from featherlite import Interpreter


def litert(content, kernels="BUILTIN_REF"):
    module = pytest.importorskip("ai_edge_litert.interpreter", reason="LiteRT, the oracle, is not installed")
    return module.Interpreter(model_content=content, experimental_op_resolver_type=module.OpResolverType[kernels])


def run(interpreter, inputs):
    """Every output, for inputs in the model's order."""
    interpreter.allocate_tensors()
    for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def assert_same(got, wanted, relative=1e-5):
    """Integers must be equal; floats may be off by a share of the largest value."""
    for ours, theirs in zip(got, wanted, strict=True):
        assert ours.shape == theirs.shape
        if theirs.dtype.kind in "SO":
            assert ours.tolist() == theirs.tolist()
            continue
        assert ours.dtype == theirs.dtype
        if theirs.dtype.kind in "iub":
            np.testing.assert_array_equal(ours, theirs)
            continue
        ours, theirs = (x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (ours, theirs))
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=relative * largest + 1e-7 * min(largest or 1, 1))


def assert_matches_litert(model, inputs, backend="reference", relative=1e-5, kernels="BUILTIN_REF"):
    """`model` is a SingleOpModel or a file's bytes."""
    content = model if isinstance(model, bytes) else model.to_bytes()
    wanted = run(litert(content, kernels), inputs)
    assert_same(run(Interpreter(model_content=content, backend=backend, rounding="litert"), inputs), wanted, relative)


def random_values(rng, type, shape):
    """Floats in [-2, 2), or integers over the whole of an 8- or 16-bit type."""
    dtype = np.dtype(type)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(max(limits.min, -(2**15)), min(limits.max, 2**16 - 1), shape, dtype, endpoint=True)
    return np.asarray(rng.uniform(-2, 2, shape)).astype(dtype)
