"""A pass that gives each convolution a source whose channels are adjacent, as its kernel reads them in vectors."""

from dataclasses import replace

from ..ir.expr import load
from ..ir.function import Function, rewrite_computations
from ..ir.memory import scratch
from ..ir.operations import Computation, Convolve, Map


def make_channels_adjacent(function: Function) -> Function:
    return rewrite_computations(function, _with_copy_if_apart)


def _with_copy_if_apart(operation: Computation) -> list[Computation]:
    if not isinstance(operation, Convolve) or operation.source.shape[3] == 1 or operation.source.strides[3] == 1:
        return [operation]
    copy = scratch(operation.source.type, operation.source.shape)
    return [Map(operation.node, out=copy, expr=load(operation.source)), replace(operation, source=copy)]
