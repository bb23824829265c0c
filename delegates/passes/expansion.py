"""Passes that rewrite an operation for which a back end has no kernel as simpler operations."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ..ir.expr import call, load, parameter, result, with_result
from ..ir.memory import constant, derived, scratch
from ..ir.operations import Computation, Convolve, Filter, Function, Map, Reduce, Softmax, rewrite_computations
from ..weights.functions import dequantized_by_block


def expand_softmax(function: Function) -> Function:
    return rewrite_computations(function, lambda each: _softmax_parts(each) if isinstance(each, Softmax) else [each])


def _softmax_parts(softmax: Softmax) -> Iterator[Computation]:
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


def widen_blocks(function: Function, has_kernel: Callable[[Convolve], bool] = lambda _: False) -> Function:
    """Turns convolutions with blockwise weights into float ones, unless the back end has a kernel for them."""

    def rewritten(operation: Computation) -> Iterator[Computation]:
        if not isinstance(operation, Convolve) or operation.filter.block_scales is None or has_kernel(operation):
            yield operation
            return
        steps, scales = operation.filter.weights.as_constant(), operation.filter.block_scales.as_constant()
        source = scratch("float32", operation.source.shape)
        yield Map(operation.node, source, load(operation.source).to("float32"))
        real = constant(derived(dequantized_by_block, "float32", steps.shape, steps, scales))
        yield replace(operation, source=source, filter=Filter(real))

    return rewrite_computations(function, rewritten)


def make_channels_adjacent(function: Function) -> Function:
    """Copies the source of a convolution if its channels are not contiguous."""
    return rewrite_computations(function, _with_copy_if_apart)


def _with_copy_if_apart(operation: Computation) -> list[Computation]:
    if not isinstance(operation, Convolve) or operation.source.shape[3] == 1 or operation.source.strides[3] == 1:
        return [operation]
    copy = scratch(operation.source.type, operation.source.shape)
    return [Map(operation.node, out=copy, expr=load(operation.source)), replace(operation, source=copy)]
