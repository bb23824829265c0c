"""Small ready-made models for the interpreter's tests, some of which call other graphs."""

import numpy as np

from featherlite import Interpreter
from featherlite.schema import Model, Signature, write_model
from support.builder import GraphBuilder, spec


def ready(model, backend="reference", **settings):
    content = write_model(model) if isinstance(model, Model) else model
    interpreter = Interpreter(model_content=content, backend=backend, **settings)
    interpreter.allocate_tensors()
    return interpreter


def chain(length=3):
    """Tensor 0 is a float32 [-1, 2] input. Tensor k is k + 1 times that, and the last is the output."""
    g = GraphBuilder()
    x = total = g.add(spec("float32", -1, 2, name="x"))
    for _ in range(length):
        total = g.op("ADD", total, x)
    return g.to_bytes(total)


def passing_on(tensor):
    """Tensor 0 goes through a RESHAPE, to the last tensor."""
    g = GraphBuilder()
    return g.to_bytes(g.op("RESHAPE", tensor, np.int32(tensor.shape), out=tensor))


def two_signatures():
    """The first, "both", gives a - b and a * b. The second, "negate", gives -x."""
    g, other = GraphBuilder(), GraphBuilder()
    a, b = (g.add(spec("float32", -1, name=f"serving_{name}:0")) for name in "ab")
    difference, product = g.op("SUB", a, b, out=spec("float32", -1, name="minus")), g.op("MUL", a, b)
    signatures = [
        Signature("both", 0, {"b": b, "a": a}, {"product": product, "difference": difference}),
        Signature("negate", 1, {"x": 0}, {"y": 1}),
    ]
    negating = other.graph(other.op("NEG", spec("float32", -1)))
    return g.to_bytes(difference, product, callees=[negating], signatures=signatures)


def lstm():
    """Tensor 0 is a float32 [1, 2] input. The LSTM's output is the last tensor but one."""
    g, weights, bias = GraphBuilder(), np.full((2, 2), 0.5, np.float32), np.zeros(2, np.float32)
    state = spec("float32", 1, 2, is_variable=True)
    operands = [spec("float32", 1, 2), *[weights] * 8, None, None, None, *[bias] * 4, None, None, state, state]
    return g.to_bytes(g.op("NEG", g.op("LSTM", *operands, fused_activation_function="TANH")))


def densifying(tensor):
    g = GraphBuilder()
    return g.to_bytes(g.op("DENSIFY", tensor))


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
