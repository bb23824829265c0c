"""Which nodes must run as native code. A fall back to NumPy gives right answers, so only the plan shows it."""

from support.traced_graphs import TracedGraph

_INT16_OPS = {
    *("ADD", "SUB", "QUANTIZE", "DEQUANTIZE", "MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_NEAREST_NEIGHBOR"),
    *("CONCATENATION", "PACK", "UNPACK", "SPLIT_V", "STRIDED_SLICE", "TRANSPOSE", "RESHAPE", "PAD", "GATHER"),
}
_INDEXED_OPS = ("GATHER", "GATHER_ND", "EMBEDDING_LOOKUP")
_ONLY_TYPE = {"DIV": "float32", "FLOOR_DIV": "int32", "FLOOR_MOD": "int32"}
_COMPARISONS = ("LESS", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL")
_REDUCTIONS = ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "ARG_MAX", "ARG_MIN")
_LONGEST_INTEGER_SOFTMAX = 4095


def _may_run_on_numpy(op, reads, writes, options, rounding):
    """The known gaps, stated apart from the back end's own rules so that a new gap fails."""
    if callees := [value for value in options.values() if isinstance(value, TracedGraph)]:
        return any(_may_run_on_numpy(*step, rounding) for callee in callees for step in callee.steps)
    data, types = reads[0], {tensor.type for tensor in (writes if op in _INDEXED_OPS else reads) if tensor}
    if "int64" in types or ("int16" in types and op not in _INT16_OPS):
        return True
    if op in _ONLY_TYPE:
        return data.type != _ONLY_TYPE[op]
    if op in _COMPARISONS or op == "ADD_N":
        return data.type not in ("float32", "int32")
    if op in _REDUCTIONS:
        is_vastly_scaled = data.quantization and data.scale / writes[0].scale >= 2**30
        return data.type == "bool" or (op, data.type) == ("MEAN", "int32") or bool(is_vastly_scaled)
    if op == "RESIZE_BILINEAR":
        return (data.type, rounding) == ("uint8", "legacy")
    if op == "SOFTMAX":
        return data.type != "float32" and max(x.shape[-1] for x in data.rounds) > _LONGEST_INTEGER_SOFTMAX
    if op == "TRANSPOSE_CONV":  # some outputs meet no tap
        return options["stride_h"] > reads[1].shape[1] or options["stride_w"] > reads[1].shape[2]
    return any(0 in tensor.shape for tensor in reads if tensor)


def assert_planned_as_native(interpreter, graph):
    """For a traced graph."""
    plan = interpreter.plan()
    assert [node.op for node in plan] == [step[0] for step in graph.steps]
    on_numpy = [node for node in plan if node.backend != "native"]
    strays = [node for node in on_numpy if not _may_run_on_numpy(*graph.steps[node.node], graph.rounding)]
    assert not strays, f"these should run as native code: {strays}"


def assert_all_native(interpreter):
    assert {node.backend for node in interpreter.plan()} == {"native"}, interpreter.plan()
