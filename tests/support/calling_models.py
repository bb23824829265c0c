"""Small models whose nodes call other graphs."""

import numpy as np

from featherlite.schema import Model, write_model
from support.builder import GraphBuilder, spec

VECTOR = spec("float32", 1, 4)


def _product():
    g = GraphBuilder()
    return g.graph(g.op("FULLY_CONNECTED", VECTOR, np.eye(4, dtype=np.float32), None))


def composite_in_a_loop():
    """Subgraph 0 loops three times, with condition 1 and body 2, whose composite is the product in subgraph 3."""
    carried = [spec("int32", 1), VECTOR]
    main, condition, body = GraphBuilder(), GraphBuilder(), GraphBuilder()
    counter, _ = map(condition.add, carried)
    goes_on = condition.op("LESS", counter, np.int32([3]), out="bool")
    counter, vector = map(body.add, carried)
    counter = body.op("ADD", counter, np.int32([1]), out="int32")
    vector = body.op("STABLEHLO_COMPOSITE", vector, name="product", decomposition_subgraph_index=3)
    _, result = main.node("WHILE", [np.int32([0]), VECTOR], carried, cond_subgraph_index=1, body_subgraph_index=2)
    graphs = main.graph(main.op("SOFTMAX", result, beta=1.0)), condition.graph(goes_on), body.graph(counter, vector)
    return write_model(Model((*graphs, _product())))


def composites_in_a_row(count):
    """All of them call the product in subgraph 1."""
    g = GraphBuilder()
    x = g.add(VECTOR)
    for _ in range(count):
        x = g.op("STABLEHLO_COMPOSITE", x, name="product", decomposition_subgraph_index=1)
    return write_model(Model((g.graph(x), _product())))


def product_or_softmax():
    """Its input `choice` picks the product in subgraph 1 when true, and else the softmax in subgraph 2."""
    g, otherwise = GraphBuilder(), GraphBuilder()
    y = g.op("IF", spec("bool", 1, name="choice"), VECTOR, then_subgraph_index=1, else_subgraph_index=2)
    return write_model(Model((g.graph(y), _product(), otherwise.graph(otherwise.op("SOFTMAX", VECTOR, beta=1.0)))))
