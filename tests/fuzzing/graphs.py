"""Models of several ops or graphs for the fuzzer to mutate."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from featherlite.schema import (
    BlockQuantization,
    Model,
    Signature,
    SparseLevel,
    Sparsity,
    Subgraph,
    encode_flexbuffer,
    encode_values,
)
from support.builder import GraphBuilder, constant, spec

from .ops import Typed, ints


def graph_models() -> Iterator[Model]:
    yield from map(classifier, ("float32", "int8", "uint8", "hybrid"))
    yield from (counting_loop(3), branches(), accumulator(), hash_table(), data_dependent(), encoded_weights())
    yield from (fixed_shape_loop(3), tensor_list(), scattered_list(), quantized_in_blocks(), *windowed_reductions())
    yield hash_table(size_op="FlexLookupTableSizeV2")


def classifier(kind: str) -> Model:
    t, g, unit = Typed(kind), GraphBuilder(), {"stride_h": 1, "stride_w": 1}
    x = g.op("PAD", t.x(-1, 6, 6, 3, name="image"), ints([0, 0], [1, 1], [1, 1], [0, 0]), out=t.out)
    x = g.op("CONV_2D", x, t.weights(8, 3, 3, 3, axis=0), t.bias(8), out=t.out, padding="VALID", **unit)
    y = g.op("DEPTHWISE_CONV_2D", x, t.weights(1, 3, 3, 8, axis=3), t.bias(8), out=t.out, depth_multiplier=1, **unit)
    x = g.op("MEAN", g.op("ADD", x, y, out=t.out), ints(1, 2), out=t.out, keep_dims=True)
    x = g.op("FULLY_CONNECTED", g.op("RESHAPE", x, ints(-1, 8), out=t.out), t.weights(5, 8), t.bias(5), out=t.out)
    x = g.op("SOFTMAX", x, out=t.fixed(1 / 256, -128), beta=1.0)
    signature = Signature("classify", 0, {"pixels": g.inputs[0]}, {"scores": x})
    return Model((g.graph(x),), (signature,), {"note": np.frombuffer(b"seed", np.uint8)})


def counting_loop(limit: int) -> Model:
    """Takes a counter, a step and a vector. Until the counter reaches `limit`, it steps, and the vector grows."""
    carried = [spec("int32", 1), spec("int32", 1), spec("float32", -1)]
    main, condition, body = GraphBuilder(), GraphBuilder(), GraphBuilder()
    counter, _, _ = map(condition.add, carried)
    goes_on = condition.op("LESS", counter, ints(limit), out="bool")
    counter, step, items = map(body.add, carried)
    results = body.op("ADD", counter, step, out="int32"), step, body.op("CONCATENATION", items, np.ones(1, np.float32))
    outputs = main.node("WHILE", carried, carried, cond_subgraph_index=1, body_subgraph_index=2)
    return Model((main.graph(*outputs), condition.graph(goes_on), body.graph(*results)))


def fixed_shape_loop(limit: int, increment: int = 1) -> Model:
    """Counts from its input to `limit`, and multiplies a vector each turn. No shape changes, so it can be compiled."""
    carried = [spec("int32", 1), spec("float32", 1, 4)]
    main, condition, body = GraphBuilder(), GraphBuilder(), GraphBuilder()
    counter, _ = map(condition.add, carried)
    goes_on = condition.op("LESS", counter, ints(limit), out="bool")
    counter, vector = map(body.add, carried)
    counter = body.op("ADD", counter, ints(increment), out="int32")
    vector = body.op("FULLY_CONNECTED", vector, np.full((4, 4), 0.25, np.float32), None)
    outputs = main.node("WHILE", carried, carried, cond_subgraph_index=1, body_subgraph_index=2)
    return Model((main.graph(*outputs), condition.graph(goes_on), body.graph(counter, vector)))


def branches() -> Model:
    g, x = GraphBuilder(), spec("float32", 3)
    y = g.op("IF", spec("bool", 1), x, then_subgraph_index=1, else_subgraph_index=2)
    y = g.op("STABLEHLO_CASE", spec("int32"), y, branch_subgraph_indices=(1, 2))
    y = g.op("STABLEHLO_COMPOSITE", y, name="magnitude", decomposition_subgraph_index=2)
    return Model(
        (g.graph(y), _applying("NEG", 1, 3), _applying("ABS", 1, 3)), (Signature("abs", 2, {"x": 0}, {"y": 1}),)
    )


def accumulator() -> Model:
    """Adds its input to a resource variable that starts at 1, and returns the negated sum."""
    g, start, handle = GraphBuilder(), GraphBuilder(), {"shared_name": "total"}
    start.node("ASSIGN_VARIABLE", [start.op("VAR_HANDLE", out="resource", **handle), np.ones(2, np.float32)], [])
    g.node("CALL_ONCE", [], [], init_subgraph_index=1)
    variable = g.op("VAR_HANDLE", out="resource", **handle)
    total = g.op("ADD", g.op("READ_VARIABLE", variable, out=spec("float32", 2)), spec("float32", 2))
    g.node("ASSIGN_VARIABLE", [variable, total], [])
    return Model((g.graph(g.op("NEG", total)), start.graph()))


def hash_table(size_op: str = "HASHTABLE_SIZE") -> Model:
    g = GraphBuilder()
    table = g.op("HASHTABLE", out=spec("resource", 1), key_dtype="string", value_dtype="int64")
    g.node("HASHTABLE_IMPORT", [table, np.array([b"a", b"bc"]), np.array([4, 5], np.int64)], [])
    found = g.op("HASHTABLE_FIND", table, spec("string", 3), np.array([-1], np.int64), out="int64")
    return Model((g.graph(found, g.op(size_op, table, out="int64")),))


def tensor_list() -> Model:
    g, shape, one = GraphBuilder(), ints(2), ints(1).reshape(())
    items = g.op("TensorListFromTensor", spec("float32", 3, 2), shape, out="variant")
    items = g.op("TensorListPushBack", items, spec("float32", 2), out="variant")
    rest, last = g.node("TensorListPopBack", [items, shape], ["variant", "float32"])
    other = g.op("TensorListSetItem", g.op("TensorListReserve", shape, one, out="variant"), one, last, out="variant")
    total = g.op(
        "VariantAddN", rest, g.op("FlexTensorListResize", other, np.array(3, np.int32), out="variant"), out="variant"
    )
    item = g.op("TensorListGetItem", total, spec("int32"), shape)
    return Model((g.graph(item, g.op("TensorListStack", total, shape)),))


def scattered_list() -> Model:
    g, shape, rows, count = GraphBuilder(), ints(2), spec("float32", 2, 2), ints(3).reshape(())
    items = g.op("FlexTensorListScatterV2", rows, spec("int32", 2), shape, count, out="variant")
    empty = g.op("FlexEmptyTensorList", shape, count, out="variant")
    other = g.op("FlexTensorListScatterIntoExistingList", empty, rows, ints(1, 0), out="variant")
    zeros = g.op("VariantZerosLike", other, out="variant")
    joined = g.node("FlexTensorListConcatV2", [other, shape, np.zeros(0, np.int64)], ["float32", "int64"])
    sizes = [g.op(op, zeros, out="int32") for op in ("TensorListLength", "TensorListElementShape")]
    return Model((g.graph(g.op("FlexTensorListGather", items, ints(2, 0), shape), *joined, *sizes),))


def data_dependent() -> Model:
    """Doubles the positive values of a vector, and drops the rest."""
    g = GraphBuilder()
    x = g.add(spec("float32", -1))
    is_positive = g.op("GREATER", x, np.zeros(1, np.float32), out="bool")
    kept = g.op("GATHER_ND", x, g.op("WHERE", is_positive, out=spec("int64", -1, 1)))
    twos = g.op("FILL", g.op("SHAPE", kept, out="int32", out_type="int32"), np.array(2, np.float32))
    return Model((g.graph(g.op("MUL", kept, twos)),))


def encoded_weights() -> Model:
    """Sparse, float16, int4 and blockwise weights."""
    g, nibbles = GraphBuilder(), np.arange(128).reshape(4, 32) % 16 - 8
    levels = SparseLevel(4), SparseLevel(0, ints(0, 1, 1, 2, 3), ints(0, 1, 1)), SparseLevel(2)
    sparse = spec(
        "float32", 4, 4, data=encode_values(np.arange(6), "float32"), sparsity=Sparsity((0, 1, 2), (1,), levels)
    )
    x = g.op("FULLY_CONNECTED", spec("float32", 1, 4), g.op("DENSIFY", sparse), None)
    x = g.op("FULLY_CONNECTED", x, g.op("DEQUANTIZE", np.ones((32, 4), np.float16)), None)
    blocks = BlockQuantization(g.add(np.full((4, 1), 0.5, np.float16)), -1, 32)
    blockwise = g.op("FULLY_CONNECTED", x, replace(constant(nibbles, "int4"), block_quantization=blocks), None)
    return Model((g.graph(blockwise, g.op("FULLY_CONNECTED", x, constant(nibbles, "int4", scale=0.5), None)),))


def quantized_in_blocks() -> Model:
    """Weights with a `block_shape`, and a product with a `quant_spec`."""
    g, weights = GraphBuilder(), np.arange(128).reshape(4, 32) % 4 - 2
    x, scales, zero_points = map(g.add, (spec("float32", 1, 32), *np.full((2, 2, 4), 0.5, np.float32)))
    blocks = BlockQuantization(scales, zero_points, 0, block_shape=(2, 8))
    grid = g.add(replace(constant(weights, "int4"), block_quantization=blocks))
    stated = encode_flexbuffer({"spec": "cint2_fp32_int4_e8m0_drq", "act_dilation": 1.0})
    specified = g.op("FULLY_CONNECTED", x, constant(weights, "int2", scale=[0.5] * 4), None, quant_spec=stated)
    looked_up = g.op("EMBEDDING_LOOKUP", spec("int32", 2), grid)
    return Model((g.graph(g.op("FULLY_CONNECTED", x, grid, None), g.op("DEQUANTIZE", grid), looked_up, specified),))


def windowed_reductions() -> Iterator[Model]:
    """The StableHLO ops, whose options are many and whose arithmetic is a subgraph."""
    x, zero, pair = spec("float32", 3, 4), np.zeros(1, np.float32), np.array([2, 2], np.int64)
    adds = _applying("STABLEHLO_ADD", 2, 1)
    g = GraphBuilder()
    window: dict[str, Any] = dict.fromkeys(
        ("window_dimensions", "window_strides", "base_dilations", "window_dilations"), (1, 2)
    )
    y = g.op("STABLEHLO_REDUCE_WINDOW", x, zero, padding=(0, 1, 1, 0), body_subgraph_index=1, **window)
    yield Model((g.graph(y), adds))
    g = GraphBuilder()
    yield Model((g.graph(g.op("REDUCE_WINDOW", x, zero, pair, pair // 2, pair // 2, reduce_function="ADD")),))
    g, rows = GraphBuilder(), spec("int64", 2, 1)
    gather: dict[str, Any] = {
        "offset_dims": (1,),
        "collapsed_slice_dims": (0,),
        "start_index_map": (0,),
        "slice_sizes": (1, 4),
    }
    yield Model((g.graph(g.op("STABLEHLO_GATHER", x, rows, index_vector_dim=1, **gather)),))
    g = GraphBuilder()
    scatter: dict[str, Any] = {
        "update_window_dims": (1,),
        "inserted_window_dims": (0,),
        "scatter_dims_to_operand_dims": (0,),
    }
    updates = spec("float32", 2, 4)
    y = g.op("STABLEHLO_SCATTER", x, rows, updates, index_vector_dim=1, update_computation_subgraph_index=1, **scatter)
    yield Model((g.graph(y), adds))


def _applying(op: str, operands: int, size: int) -> Subgraph:
    g = GraphBuilder()
    return g.graph(g.op(op, *[spec("float32", size)] * operands))
