"""From operations to OpenCL C. Only numbers reach the source, never text from a model."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...ir.expr import load
from ...ir.memory import temporary
from ...ir.operations import Convolve, Map, MatMul, Operation, Reduce
from ..traits import Traits
from .loops import write_map, write_reduce
from .products import write_dense, write_depthwise, write_matmul
from .writer import Launch, Writer

# Sizes become literals in kernels that do this much work. Smaller ones take them as arguments, and so share a build.
_WORTH_SPECIALIZING_ON_CPU, _WORTH_SPECIALIZING = 1 << 24, 1 << 14


def with_adjacent_channels(operations: Sequence[Operation]) -> list[Operation]:
    """Puts a copy before each convolution whose source has its channels apart, as a transposed one does."""
    arranged: list[Operation] = []
    for operation in operations:
        if isinstance(operation, Convolve) and operation.source.shape[3] > 1 and operation.source.strides[3] != 1:
            copy = temporary(operation.source.type, operation.source.shape)
            arranged += [Map(operation.node, copy, load(operation.source)), replace(operation, source=copy)]
        else:
            arranged.append(operation)
    return arranged


def absorbs(feeder: Operation, tail: Map) -> bool:
    """Any formula will do, unless it would scatter a tile's vectors."""
    return isinstance(feeder, Reduce) or tail.out.strides[-1] in (0, 1)


def launch_for(operation: Operation, traits: Traits, shapes_vary: bool) -> Launch:
    work = _work(operation)
    is_worth_it = work >= (_WORTH_SPECIALIZING_ON_CPU if traits.is_cpu else _WORTH_SPECIALIZING)
    writer = Writer(operation, traits, work, is_specialized=is_worth_it and not shapes_vary)
    if isinstance(operation, Convolve):
        (write_depthwise if operation.is_depthwise else write_dense)(writer, operation)
    elif isinstance(operation, MatMul):
        write_matmul(writer, operation)
    elif isinstance(operation, Reduce):
        write_reduce(writer, operation)
    else:
        write_map(writer, operation)
    return writer.launch()


def _work(operation: Operation) -> int:
    if isinstance(operation, Convolve):
        return operation.out.size * math.prod(operation.filter.weights.shape[1:])
    if isinstance(operation, MatMul):
        return operation.out.size * operation.left.shape[3]
    return math.prod(operation.shape) if isinstance(operation, Reduce) else operation.out.size
