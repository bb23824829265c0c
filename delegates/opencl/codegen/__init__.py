"""From operations to OpenCL C. Only numbers reach the source, never text from a model."""

import math

from ...ir.operations import Computation, Convolve, Map, MatMul, Reduce, Scan
from ..traits import Traits
from .loops import write_map, write_reduce, write_scan
from .products import write_dense, write_depthwise, write_matmul
from .writer import Failure, Launch, Writer

# Sizes become literals in kernels that do this much work. Smaller ones take them as arguments, and so share a build.
_WORTH_SPECIALIZING_ON_CPU, _WORTH_SPECIALIZING = 1 << 24, 1 << 14


def wants_epilogue(producer: Computation, epilogue: Map) -> bool:
    """Any formula will do, unless it would scatter a tile's vectors."""
    return isinstance(producer, Reduce) or epilogue.out.strides[-1] in (0, 1)


def launch_for(operation: Computation, traits: Traits, failures: list[Failure], shapes_vary: bool) -> Launch:
    """Adds the operation's checks to `failures`."""
    work = _work(operation)
    is_worth_it = work >= (_WORTH_SPECIALIZING_ON_CPU if traits.is_cpu else _WORTH_SPECIALIZING)
    writer = Writer(operation, traits, failures, work=work, is_specialized=is_worth_it and not shapes_vary)
    if operation.out.buffer.kind == "state":  # the host queues kernels without waiting to hear of a failed check
        writer.return_if_failed()
    if isinstance(operation, Convolve):
        (write_depthwise if operation.is_depthwise else write_dense)(writer, operation)
    elif isinstance(operation, MatMul):
        write_matmul(writer, operation)
    elif isinstance(operation, Reduce):
        write_reduce(writer, operation)
    elif isinstance(operation, Scan):
        write_scan(writer, operation)
    else:
        write_map(writer, operation)
    return writer.launch()


def _work(operation: Computation) -> int:
    if isinstance(operation, Convolve):
        return operation.out.size * math.prod(operation.filter.weights.shape[1:])
    if isinstance(operation, MatMul):
        return operation.out.size * operation.left.shape[3]
    return math.prod(operation.shape) if isinstance(operation, Reduce) else operation.out.size
