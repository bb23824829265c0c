from dataclasses import replace

import numpy as np
import pytest

from featherlite.schema import BlockQuantization, Model, Signature, SparseLevel, Sparsity, load_model, write_model
from support.builder import GraphBuilder, constant, spec
from support.tiny_graphs import chain, ready, two_signatures


def rewired(position, **fields):
    (graph,) = load_model(chain()).subgraphs
    operators = [replace(op, **fields) if k == position else op for k, op in enumerate(graph.operators)]
    return write_model(Model((replace(graph, operators=tuple(operators)),)))


def holding(tensor):
    g = GraphBuilder()
    return g.to_bytes(g.add(tensor))


def sparse(*levels, shape=(2, 2), order=(0, 1)):
    return holding(spec("float32", *shape, data=np.zeros(8, np.uint8), sparsity=Sparsity(order, (), levels)))


def calling(*callees):
    graphs = []
    for callee in callees:
        g = GraphBuilder()
        g.node("CALL_ONCE", [], [], init_subgraph_index=callee)
        graphs.append(g.graph())
    return write_model(Model(tuple(graphs)))


def unwritten(is_read):
    g = GraphBuilder()
    x = g.add(spec("float32", 2))
    g.inputs.clear()
    return g.to_bytes(g.op("NEG", x) if is_read else x)


DAMAGE = {
    "refers to tensor 9": rewired(0, inputs=(0, 9)),
    "refers to tensor -2": rewired(0, inputs=(0, -2)),
    "refers to tensor -1": rewired(0, outputs=(-1,)),
    "refers to subgraph 3": GraphBuilder().to_bytes(signatures=[Signature("s", 3, {}, {})]),
    "node 0 .* reads tensor 2 .* before node 1": rewired(0, inputs=(0, 2)),
    "node 1 .* reads tensor 2 .* before node 1": rewired(1, inputs=(0, 2)),
    "tensor 1 .* is written twice": rewired(1, outputs=(1,)),
    "overwrites tensor 0": rewired(0, outputs=(0,)),
    "which nothing writes": unwritten(is_read=True),
    "nothing writes the output": unwritten(is_read=False),
    "subgraph 0 calls itself": calling(0),
    "calls itself, directly or through others": calling(1, 2, 1),
    "calls subgraph 5": calling(5),
    "negative shape": holding(replace(spec("float32"), shape=(-3,))),
    "needs 12 bytes, and its buffer has 8": holding(replace(constant(np.float32([1, 2])), shape=(3,))),
    "does not hold 3 strings": holding(replace(constant([b"a", b"b"]), shape=(3,))),
    "has 2 scales along axis 1": holding(spec("int8", 2, 3, scale=[1, 1], axis=1)),
    "a scale that is not a number": holding(spec("int8", 2, scale=np.nan)),
    "a zero point of more than 32 bits": holding(spec("int8", 2, scale=1, zero=2**40)),
    "refers to tensor 7": holding(spec("int4", 2, block_quantization=BlockQuantization(7, -1, 2))),
    "sparse indices": sparse(SparseLevel(2), SparseLevel(0, np.int32([0, 1, 2]), np.int32([0, 2]))),
    "sparse indices of": sparse(SparseLevel(2), SparseLevel(2), order=(0, 0)),
    "do not fit its shape": sparse(SparseLevel(2000), SparseLevel(2000), shape=(2000, 2000)),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_damage_is_named_at_load(words):
    with pytest.raises(ValueError, match=words):
        ready(DAMAGE[words])


def test_a_file_cut_short_is_refused():
    content = two_signatures()
    for length in range(1, len(content) - 4, 7):
        with pytest.raises(ValueError, match="cut short"):
            load_model(content[:length])


def test_a_bias_may_name_the_axis_of_its_weights():
    model = load_model(holding(constant([1, 2], "int32", scale=[0.5, 0.25], axis=3)))
    assert model.subgraphs[0].tensors[0].quantization.axis == 0


def test_an_accelerators_model_loads_with_its_scratch_and_names_the_chip():
    g = GraphBuilder()
    scratch = g.add(spec("uint8", 64))
    g.inputs.clear()
    with pytest.raises(RuntimeError, match=r"Ethos-U.*uncompiled"):
        ready(g.to_bytes(g.op("ethos-u", scratch)))
