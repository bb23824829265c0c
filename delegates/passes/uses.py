"""Where the operations of one body read and write each buffer. Passes that move or merge work share this."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence

from ..ir.memory import Buffer
from ..ir.operations import (
    Body,
    Computation,
    Function,
    Operation,
    all_operations,
    buffers_read,
    buffers_written,
    computations,
)


def has_position_in(positions: Sequence[int], first: int, last: int) -> bool:
    """Whether one of these sorted positions is from `first` to `last`, both included."""
    index = bisect_left(positions, first)
    return index < len(positions) and positions[index] <= last


class Uses:
    """`sources` has the buffers that each position reads. `reads` and `writes` have each buffer's sorted positions.

    A position is an index into the body. An `If` or a `While` counts as doing all that its bodies do.
    """

    def __init__(self, body: Body) -> None:
        self.sources = [buffers_read(operation) for operation in body]
        self.reads: defaultdict[Buffer, list[int]] = defaultdict(list)
        self.writes: defaultdict[Buffer, list[int]] = defaultdict(list)
        for position, operation in enumerate(body):
            for buffer in self.sources[position]:
                self.reads[buffer].append(position)
            for buffer in buffers_written(operation):
                self.writes[buffer].append(position)


def can_stop_the_run(operation: Operation) -> bool:
    """Whether the run can stop here, because a check fails or a loop is interrupted."""
    return not isinstance(operation, Computation) or operation.can_fail()


class Scopes:
    """Finds the scratch buffers that only one body uses, so that no value enters or leaves the body through them."""

    def __init__(self, function: Function) -> None:
        self._shared: set[Buffer] = set()  # mentioned by the operations of more than one body
        controls = [each for each in all_operations(function.body) if not isinstance(each, Computation)]
        if bodies := [body for each in controls for body in each.bodies()]:
            counts = Counter(buffer for body in (function.body, *bodies) for buffer in _mentioned(body))
            self._shared = {buffer for buffer, count in counts.items() if count > 1}
            self._shared |= {each.condition.buffer for each in controls}

    def is_local(self, buffer: Buffer) -> bool:
        return buffer.kind == "scratch" and buffer not in self._shared


def _mentioned(body: Body) -> set[Buffer]:
    own = computations(operation for operation in body if isinstance(operation, Computation))
    return {view.buffer for operation in own for view in (operation.out, *operation.sources())}
