"""A function, and the ways that passes walk it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .memory import Buffer
from .operations import Body, Computation, Operation, Update


class Function(NamedTuple):
    """What one partition does. Its buffers are those that its operations mention."""

    name: str
    body: Body


def all_operations(body: Iterable[Operation]) -> Iterator[Operation]:
    """In the order of the text, those inside `If` and `While` included."""
    for operation in body:
        yield operation
        if not isinstance(operation, Computation):
            for inner in operation.bodies():
                yield from all_operations(inner)


def computations(body: Iterable[Operation]) -> Iterator[Computation]:
    return (operation for operation in all_operations(body) if isinstance(operation, Computation))


def buffers_read(operation: Operation) -> set[Buffer]:
    if isinstance(operation, Computation):
        return {view.buffer for view in operation.sources()}
    inner = (buffer for body in operation.bodies() for each in body for buffer in buffers_read(each))
    return {operation.condition.buffer, *inner}


def buffers_written(operation: Operation) -> set[Buffer]:
    if isinstance(operation, Computation):
        return {operation.out.buffer}
    return {each.out.buffer for each in computations([operation])}


def overwritten_buffers(function: Function) -> set[Buffer]:
    """Those whose elements can change once they have a value: state, what loops carry, and what is updated."""
    found: set[Buffer] = set()
    elements: Counter[Buffer] = Counter()
    for operation in computations(function.body):
        buffer = operation.out.buffer
        elements[buffer] += operation.out.size
        if buffer.kind == "state" or isinstance(operation, Update) or elements[buffer] > buffer.size:
            found.add(buffer)
    return found


def rewrite_bodies(function: Function, rewrite: Callable[[Body], Iterable[Operation]]) -> Function:
    """Passes every body through `rewrite`: those inside `If` and `While` first, and the function's own last."""

    def rewritten(body: Body) -> Body:
        return tuple(rewrite(tuple(map(with_inner_rewritten, body))))

    def with_inner_rewritten(operation: Operation) -> Operation:
        if isinstance(operation, Computation):
            return operation
        return type(operation)(operation.node, operation.condition, *map(rewritten, operation.bodies()))

    return Function(function.name, rewritten(function.body))


def rewrite_computations(function: Function, rewrite: Callable[[Computation], Iterable[Operation]]) -> Function:
    """Replaces each computation, wherever it is, with the list that `rewrite` gives for it. `[operation]` keeps it."""

    def each_of(body: Body) -> Iterator[Operation]:
        for operation in body:
            yield from rewrite(operation) if isinstance(operation, Computation) else [operation]

    return rewrite_bodies(function, each_of)
