"""Turns convolutions whose weights have a scale for each block into float ones, for back ends with no such kernel."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ..ir.constants import derived
from ..ir.expr import load
from ..ir.function import Function, rewrite_computations
from ..ir.memory import constant, scratch
from ..ir.operations import Computation, Convolve, Filter, Map
from ..weights.makers import dequantized_by_block


def widen_blocks(function: Function, has_kernel: Callable[[Convolve], bool] = lambda _: False) -> Function:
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
