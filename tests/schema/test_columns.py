"""Reading many tables at once must give what reading them one by one gives, and refuse the same files."""

import math
import tracemalloc

import numpy as np
import pytest

from featherlite.schema import ModelError, load_model
from featherlite.schema.encoding.columns import Columns
from featherlite.schema.encoding.tables import Table, TableWriter
from support.builder import GraphBuilder, spec


def three_tensors():
    out = TableWriter()
    scaled = out.table("QuantizationParameters", scale=[0.5, 2], quantized_dimension=1)
    tensors = [
        out.table("Tensor", name="é", shape=[3, 2], type=9, buffer=2**32 - 1, quantization=scaled),
        out.table("Tensor"),
        out.table("Tensor", name="", shape=[-1], is_variable=True),
    ]
    return out.finish(out.table("SubGraph", tensors=tensors), b"TEST")


def listed(vector):
    return None if vector is None else vector.tobytes()


def one_by_one(root):
    rows = []
    for tensor in root.tables("tensors", "Tensor"):
        child = tensor.table("quantization", "QuantizationParameters")
        scaling = (listed(child.vector("scale")), child.scalar("quantized_dimension")) if child else (None, 0)
        scalars = map(tensor.scalar, ("type", "buffer", "is_variable"))
        rows.append((tensor.string("name"), tensor.numbers("shape"), *scalars, *scaling))
    return rows


def at_once(root):
    tensors = Columns.listed_in(root, "tensors", "Tensor")
    children = tensors.children("quantization", "QuantizationParameters")
    scaling = map(listed, children.vectors("scale")), children.scalars("quantized_dimension")
    scalars = map(tensors.scalars, ("type", "buffer", "is_variable"))
    return list(zip(tensors.strings("name"), tensors.numbers("shape"), *scalars, *scaling, strict=True))


def rows_or_none(read, content):
    try:
        return read(Table.root(memoryview(content), "SubGraph"))
    except ModelError:
        return None


def test_absent_fields_read_as_their_defaults():
    assert rows_or_none(at_once, three_tensors()) == [
        ("é", (3, 2), 9, 2**32 - 1, False, np.float32([0.5, 2]).tobytes(), 1),
        ("", (), 0, 0, False, None, 0),
        ("", (-1,), 0, 0, True, None, 0),
    ]


def test_every_cut_and_changed_byte_is_read_or_refused_alike():
    whole = three_tensors()
    files = [whole[:length] for length in range(len(whole))]
    files += [whole[:k] + bytes([byte]) + whole[k + 1 :] for k in range(len(whole)) for byte in (0, 1, 9, 0x7F, 0xFF)]
    wanted = [rows_or_none(one_by_one, content) for content in files]
    assert [rows_or_none(at_once, content) for content in files] == wanted
    assert 200 < wanted.count(None) < len(files) - 200


def test_each_operator_keeps_its_own_options_down_to_the_sign_of_zero():
    g, axes = GraphBuilder(), [1, 0, 1, -1]
    x = g.add(spec("float32", 2, 2))
    for axis in axes:
        g.op("CONCATENATION", x, axis=axis)
    for alpha in (1.0, 0.0):
        g.op("LEAKY_RELU", x, alpha=alpha)
    # The writer leaves out -0.0 as a default, so it is patched in.
    content = g.to_bytes(x).replace(np.float32(1).tobytes(), np.float32(-0.0).tobytes())
    *joins, negative, positive = load_model(content).subgraphs[0].operators
    assert [join.options.axis for join in joins] == axes
    assert [math.copysign(1, op.options.alpha) for op in (negative, positive)] == [-1, 1]


def test_a_million_aliases_in_a_small_file_are_refused_in_little_memory():
    out = TableWriter()
    graph = out.table("SubGraph", tensors=[out.table("Tensor")] * 1000)
    content = out.finish(out.table("Model", version=3, subgraphs=[graph] * 1000), b"TFL3")
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match="same bytes over and over"):
            load_model(content)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
