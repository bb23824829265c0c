"""Asserts that a model runs as native code. NumPy gives the same answers, so only the plan shows which ran."""

import numpy as np

from featherlite import Interpreter
from support.oracle import assert_same, random_values, run
from support.traced_graphs import TracedGraph

_INT16_OPS = {
    *("ADD", "SUB", "QUANTIZE", "DEQUANTIZE", "MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_NEAREST_NEIGHBOR"),
    *("CONCATENATION", "PACK", "UNPACK", "SPLIT_V", "STRIDED_SLICE", "TRANSPOSE", "RESHAPE", "PAD", "GATHER"),
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "SOFTMAX"),
}
_INDEXED_OPS = ("GATHER", "GATHER_ND", "EMBEDDING_LOOKUP")
_WIDE_INTEGERS = ("int32", "int64")
_ONLY_TYPES = {"DIV": ("float32", *_WIDE_INTEGERS), "FLOOR_DIV": _WIDE_INTEGERS, "FLOOR_MOD": _WIDE_INTEGERS}
_ONLY_TYPES["BITWISE_XOR"] = ("bool", *_WIDE_INTEGERS)
_COMPARISONS = ("LESS", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL")
_REDUCTIONS = ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "ARG_MAX", "ARG_MIN")
_LONGEST_INTEGER_SOFTMAX = 4095


def _may_run_on_numpy(op, reads, writes, options, rounding):
    """The known gaps, stated apart from the back end's own rules so that a new gap fails."""
    if callees := [value for value in options.values() if isinstance(value, TracedGraph)]:
        return any(_may_run_on_numpy(*step, rounding) for callee in callees for step in callee.steps)
    data, types = reads[0], {tensor.type for tensor in (writes if op in _INDEXED_OPS else reads) if tensor}
    if "int16" in types and op not in _INT16_OPS:
        return True
    if "int16" in types and any(tensor.zero_point for tensor in reads if tensor and tensor.type == "int8"):
        return True
    if op in _ONLY_TYPES:
        return data.type not in _ONLY_TYPES[op]
    if op == "TOPK_V2":
        return data.type == "int64"
    if op in _COMPARISONS or op == "ADD_N":
        return data.type not in ("float32", *_WIDE_INTEGERS)
    if op in _REDUCTIONS:
        is_vastly_scaled = data.quantization and writes[0].quantization and data.scale / writes[0].scale >= 2**30
        return data.type == "bool" or (op == "MEAN" and data.type in _WIDE_INTEGERS) or bool(is_vastly_scaled)
    if op == "RESIZE_BILINEAR":
        return (data.type, rounding) == ("uint8", "legacy")
    if op == "SOFTMAX":
        return data.type != "float32" and max(x.shape[-1] for x in data.rounds) > _LONGEST_INTEGER_SOFTMAX
    return any(0 in tensor.shape for tensor in reads if tensor)


def assert_planned_as_native(interpreter, graph, backend="native"):
    """For a traced graph."""
    plan = interpreter.plan()
    assert [node.op for node in plan] == [step[0] for step in graph.steps]
    on_numpy = [(node, step) for node, step in zip(plan, graph.steps, strict=True) if node.backend != backend]
    strays = [node for node, step in on_numpy if not _may_run_on_numpy(*step, graph.rounding)]
    assert not strays, f"these should run as native code: {strays}"


def assert_all_native(interpreter):
    assert {node.backend for node in interpreter.plan()} == {"native"}, interpreter.plan()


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
