"""The layers of random graphs that call other random graphs: composites, IF and WHILE."""

import numpy as np

from support.traced_graphs import integers, need


def _alike(a, b):
    shapes = ([values.shape for values in tensor.rounds] for tensor in (a, b))
    scales = (tensor.quantization and (tensor.scale, tensor.zero_point) for tensor in (a, b))
    return a.type == b.type and next(shapes) == next(shapes) and next(scales) == next(scales)


def _arguments(g, x):
    """Of the types that a native call can pass."""
    arguments = [x, *(g.recent() for _ in range(g.between(0, 2)))]
    need(all(tensor.type != "int64" for tensor in arguments))
    return arguments


def _result_like(callee, tensor):
    """It may be one of the callee's inputs."""
    return callee.recent(lambda other: _alike(other, tensor) and (other.is_exact or not tensor.is_exact))


def _call(g, op, reads, callees, **options):
    results = callees[next(reversed(callees))].outputs
    is_exact = all(tensor.is_exact for callee in callees.values() for tensor in callee.outputs)
    made = g.op(op, reads, results, exact=is_exact, **callees, **options)
    return made[-1]


def composite(g, x):
    arguments = _arguments(g, x)
    callee = g.callee(arguments).grow(g.between(1, 4))
    callee.returning(callee.recent(), callee.tensors[-1])
    need(all(tensor.type != "int64" for tensor in callee.outputs))
    return _call(g, "STABLEHLO_COMPOSITE", arguments, {"decomposition_subgraph_index": callee})


def branch(g, x):
    arguments = _arguments(g, x)
    then, otherwise = (g.callee(arguments).grow(g.between(0, 4)) for _ in range(2))
    for callee in (then, otherwise):
        callee.returning(*(callee.recent(lambda other, t=tensor: _alike(other, t)) for tensor in arguments))
    condition = g.operand("bool", [(1,)] * g.round_count, None)
    return _call(g, "IF", [condition, *arguments], {"then_subgraph_index": then, "else_subgraph_index": otherwise})


def loop(g, x):
    arguments = _arguments(g, x)
    turns = g.input([np.int32([g.between(0, 3)]) for _ in range(g.round_count)])
    test, body = g.callee([turns, *arguments]), g.callee([turns, *arguments])
    test.returning(test.op("GREATER", [test.inputs[0], integers([0])], ("bool", None)))
    body.grow(g.between(1, 5))
    results = [_result_like(body, tensor) for tensor in body.inputs[1:]]
    body.returning(body.op("SUB", [body.inputs[0], integers([1])], turns), *results)
    return _call(g, "WHILE", [turns, *arguments], {"cond_subgraph_index": test, "body_subgraph_index": body})


LAYERS = {composite: 2, branch: 2, loop: 4}
