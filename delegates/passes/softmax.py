"""Writes each Softmax out as reductions and maps, which back ends have kernels for."""

from collections.abc import Iterator

from ..ir.expr import call, load, parameter, result, with_result
from ..ir.function import Function, rewrite_computations
from ..ir.memory import scratch
from ..ir.operations import Computation, Map, Reduce, Softmax


def expand_softmax(function: Function) -> Function:
    return rewrite_computations(function, lambda each: _parts(each) if isinstance(each, Softmax) else [each])


def _parts(softmax: Softmax) -> Iterator[Computation]:
    node, source, shape = softmax.node, softmax.source, softmax.source.shape
    largest, reciprocal = (scratch("float32", (*shape[:-1], 1)) for _ in range(2))
    exponentials = scratch("float32", shape)
    yield Reduce(node, largest, result("float32"), combine="max", shape=shape, term=load(source))
    below = load(source) - load(largest.broadcast(shape))
    scaled = below if softmax.beta == 1 else below * parameter(softmax.beta, "float32")
    yield Map(node, exponentials, call("exp_of_negative", scaled))
    yield Reduce(node, reciprocal, 1.0 / result("float32"), combine="add", shape=shape, term=load(exponentials))
    share = load(exponentials) * load(reciprocal.broadcast(shape))
    yield Map(node, softmax.out, with_result(softmax.expr, share))
