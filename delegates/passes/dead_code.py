"""Removes computations whose results nothing needs."""

from collections import defaultdict

from ..ir.function import Function, all_operations, buffers_read, rewrite_computations
from ..ir.memory import Buffer
from ..ir.operations import Computation


def remove_dead_code(function: Function) -> Function:
    """A computation with a check matters for its error. A loop always stays, as it may never end."""
    writers: defaultdict[Buffer, list[Computation]] = defaultdict(list)
    waiting: list[Buffer] = []
    for operation in all_operations(function.body):
        if not isinstance(operation, Computation):
            waiting.append(operation.condition.buffer)
            continue
        writers[operation.out.buffer].append(operation)
        if operation.out.buffer.kind != "scratch" or operation.can_fail():
            waiting.append(operation.out.buffer)
    needed: set[Buffer] = set()
    while waiting:
        if (buffer := waiting.pop()) not in needed:
            needed.add(buffer)
            waiting += [source for writer in writers[buffer] for source in buffers_read(writer)]
    return rewrite_computations(function, lambda operation: [operation] if operation.out.buffer in needed else [])
