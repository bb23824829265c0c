import mmap
from dataclasses import replace

import numpy as np
import pytest

from featherlite.schema import (
    BUILTIN_OPS,
    decode_flexbuffer,
    decode_values,
    encode_flexbuffer,
    load_model,
    make_options,
    write_model,
)
from featherlite.schema.encoding.layouts import enum_codes
from featherlite.schema.encoding.tables import TableWriter
from fuzzing.graphs import encoded_weights, graph_models, hash_table
from support import oracle
from support.builder import GraphBuilder, constant, spec
from support.tiny_graphs import ready


def test_writing_what_was_read_gives_the_same_bytes():
    for content in map(write_model, graph_models()):
        assert write_model(load_model(content)) == content


def unusual(op, defaults):
    """A default is not stored, so it would survive even if nothing were read."""

    def other(value, position):
        if isinstance(value, bool):
            return not value
        if isinstance(value, int | float):
            return value + position
        return (1, 0, 1) if value == () else {"": "text", b"": b"bytes"}.get(value, value)

    return make_options(op, **{name: other(value, k) for k, (name, value) in enumerate(defaults.items(), 1)})


def test_every_builtins_options_survive():
    g = GraphBuilder()
    for op in sorted(BUILTIN_OPS):
        g.node(op, [], [])
    g.operators = [op for op in g.operators if not any("subgraph" in name for name in op.options)]
    assert sum(map(bool, (op.options for op in g.operators))) > 50
    g.operators = [replace(op, options=unusual(op.op, op.options)) for op in g.operators]
    (read,) = load_model(g.to_bytes()).subgraphs
    assert [(op.op, dict(op.options)) for op in read.operators] == [(op.op, dict(op.options)) for op in g.operators]


@pytest.mark.parametrize(
    ("type", "values", "stored"),
    [
        ("int4", [-8, 7, -1], [0x78, 0x0F]),
        ("uint4", [15, 1], [0x1F]),
        ("int2", [-2, -1, 0, 1, 1], [0b01001110, 1]),
        ("bfloat16", [1.5], [0xC0, 0x3F]),
        ("bool", [True, False], [1, 0]),
        ("string", [b"ab"], [1, 0, 0, 0, 12, 0, 0, 0, 14, 0, 0, 0, 97, 98]),
    ],
)
def test_values_are_stored_as_the_format_says(type, values, stored):
    g = GraphBuilder()
    (tensor,) = load_model(g.to_bytes(g.add(constant(values, type)))).subgraphs[0].tensors
    assert (tensor.data.tolist(), decode_values(tensor).tolist()) == (stored, values)


def test_a_block_sparse_constant_becomes_dense():
    (sparse,) = (t for t in load_model(write_model(encoded_weights())).subgraphs[0].tensors if t.sparsity)
    assert decode_values(sparse).tolist() == [[0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 2, 3], [0, 0, 4, 5]]


def test_litert_reads_our_sparse_blockwise_int4_and_string_tensors():
    x = np.float32([[1, 2, 3, 4]])
    oracle.assert_matches_litert(write_model(encoded_weights()), [x], kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    content = write_model(hash_table())
    assert oracle.run(oracle.litert(content, "BUILTIN_WITHOUT_DEFAULT_DELEGATES"), [np.array([b"bc", b"", b"a"])])[
        0
    ].tolist() == [5, -1, 4]


def test_flexbuffers_of_every_size_survive():
    options = {"on": True, "gain": 0.5, "name": "n" * 10**5, "blob": bytes(10**6), "list": list(range(5000))}
    options |= {f"key{k}": {"inner": [k, "x"]} for k in range(100)}
    assert dict(decode_flexbuffer(encode_flexbuffer(options))) == options


def negating_two_floats(buffer, tensor=None):
    """A file written field by field, for what our writer never does."""
    out = TableWriter()
    tensors = [out.table("Tensor", shape=[2], **(tensor or {"buffer": 1})), out.table("Tensor", shape=[2])]
    graph = out.table(
        "SubGraph",
        tensors=tensors,
        inputs=(),
        outputs=(1,),
        operators=[out.table("Operator", inputs=(0,), outputs=(1,))],
    )
    code = out.table("OperatorCode", deprecated_builtin_code=enum_codes("BuiltinOperator")["NEG"])
    buffers = [out.table("Buffer"), out.table("Buffer", **buffer)]
    return out.finish(out.table("Model", version=3, operator_codes=[code], subgraphs=[graph], buffers=buffers), b"TFL3")


@pytest.mark.parametrize("offset", [512, 513])
def test_a_buffer_may_lie_after_the_flatbuffer(offset, backend):
    content = negating_two_floats({"offset": offset, "size": 8}).ljust(offset, b"\0") + np.float32([1, 2]).tobytes()
    assert ready(content, backend).run().tolist() == [-1, -2]
    with pytest.raises(ValueError, match="a buffer ends at byte"):
        load_model(content[:-1])


def test_weights_in_another_file_are_refused():
    with pytest.raises(ValueError, match="stored in another file"):
        load_model(negating_two_floats({}, {"external_buffer": 1}))


def test_the_weights_of_a_large_file_stay_mapped(tmp_path):
    g, path = GraphBuilder(), tmp_path / "large.tflite"
    path.write_bytes(g.to_bytes(g.op("ADD", np.ones(1 << 18, np.float32), spec("float32", 1))))
    model = load_model(path)
    assert isinstance(model.content.obj, mmap.mmap)
    assert np.shares_memory(decode_values(model.subgraphs[0].tensors[0]), np.frombuffer(model.content, np.uint8))
