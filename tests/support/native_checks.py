"""Asserts that a model runs as native code. NumPy gives the same answers, so only the plan shows which ran."""

import numpy as np

from featherlite import Interpreter
from support.oracle import assert_same, random_values, run
from support.traced_graphs import TracedGraph

_WIDE_INTEGERS = ("int32", "int64")
_REDUCTIONS = ("SUM", "MEAN", "ARG_MAX", "ARG_MIN")
_LOOPS = ("CUMSUM", "REDUCE_PROD", "SCATTER_ND", "SPARSE_TO_DENSE")
_LONGEST_INT16_SUM = 2**15 - 1


def _may_run_on_numpy(op, reads, writes, options, backend):
    """The known gaps, stated apart from the back end's own rules so that a new gap fails."""
    if callees := [value for value in options.values() if isinstance(value, TracedGraph)]:
        return any(_may_run_on_numpy(*step, backend) for callee in callees for step in callee.steps)
    data = reads[0]
    if backend == "opencl" and (op in _LOOPS or "SEGMENT" in op) and max(x.size for x in data.rounds) > 256:
        return True
    if op == "CUMSUM":
        return data.type not in ("float32", *_WIDE_INTEGERS)
    if op in ("TOPK_V2", "POW"):
        return data.type == "int64"
    if op in _REDUCTIONS:
        is_vastly_scaled = data.quantization and writes[0].quantization and data.scale / writes[0].scale >= 2**30
        is_long = data.type == "int16" and max(x.size for x in data.rounds) > _LONGEST_INT16_SUM
        return data.type == "bool" or (op == "MEAN" and data.type in _WIDE_INTEGERS) or is_vastly_scaled or is_long
    if data.type == "int16" and op != "BATCH_MATMUL" and any(t and t.type == "int8" and t.zero_point for t in reads):
        return True
    return any(0 in tensor.shape for tensor in reads if tensor)


def assert_planned_as_native(interpreter, graph, backend="native"):
    """For a traced graph."""
    plan = interpreter.plan()
    assert [node.op for node in plan] == [step[0] for step in graph.steps]
    on_numpy = [(node, step) for node, step in zip(plan, graph.steps, strict=True) if node.backend != backend]
    strays = [node for node, step in on_numpy if not _may_run_on_numpy(*step, backend)]
    assert not strays, f"these should run as native code: {strays}"


def assert_all_native(interpreter):
    assert {node.backend for node in interpreter.plan()} == {"native"}, interpreter.plan()


def assert_native_and_right(model, rng=None, *, inputs=None, states=(), relative=1e-5, invokes=1, rounding="auto"):
    """`model` is a SingleOpModel, a GraphBuilder or a file's bytes. Without `inputs`, `rng` draws them."""
    content = model if isinstance(model, bytes) else model.to_bytes()
    native, reference = (
        Interpreter(model_content=content, backend=name, rounding=rounding) for name in ("native", "reference")
    )
    assert {node.backend for node in native.plan()} == {"native"}
    for _ in range(invokes):
        given = inputs or [random_values(rng, d["dtype"], d["shape"]) for d in native.get_input_details()]
        got, wanted = ([*run(each, given), *map(each.get_tensor, states)] for each in (native, reference))
        assert_same(got, wanted, relative)
    return got


def floats(rng, *shape):
    return rng.uniform(-1, 1, shape).astype(np.float32)
