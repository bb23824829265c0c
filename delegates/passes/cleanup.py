"""Removes dead code and needless copies.

Lowering treats every tensor as a value that never changes. It therefore copies a variable to read it, a list to update
one item, and each result of a loop body. `remove_copies` gives both sides of such a copy the same memory.
"""

from collections import defaultdict
from collections.abc import Iterator

from ..ir.memory import Buffer, View
from ..ir.operations import (
    Body,
    Computation,
    Function,
    Map,
    Operation,
    all_operations,
    buffers_read,
    computations,
    rewrite_bodies,
    rewrite_computations,
)
from .uses import Scopes, Uses, can_stop_the_run, has_position_in

_MOST_READS = 256  # a buffer with more is not merged, or a long chain of copies would take quadratic time


def remove_dead_code(function: Function) -> Function:
    """Removes unused computations. It keeps checks, which may raise an error, and loops, which may never end."""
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


def remove_copies(function: Function) -> Function:
    if not any(map(_copied_buffer, computations(function.body))):
        return function
    scopes = Scopes(function)
    return rewrite_bodies(function, lambda body: _Merging(body, scopes).run())


def _copied_buffer(operation: Operation) -> Buffer | None:
    if not isinstance(operation, Map) or operation.expr.op != "load" or operation.expr.args:
        return None
    source: View = operation.expr.value
    return source.buffer if source.is_whole and operation.out.is_whole and source.type == operation.out.type else None


class _Merging:
    """Removes the copies of one body. Operations are named by position, and `copy` is always that of a copy."""

    def __init__(self, body: Body, scopes: Scopes) -> None:
        self._body, self._scopes = body, scopes
        uses = Uses(body)
        self._sources, self._reads, self._writes = uses.sources, uses.reads, uses.writes
        self._stops = [position for position, operation in enumerate(body) if can_stop_the_run(operation)]
        self._merged: dict[Buffer, Buffer] = {}
        self._removed: set[int] = set()

    def run(self) -> Iterator[Operation]:
        for position, operation in enumerate(self._body):
            if isinstance(operation, Map) and (copied := _copied_buffer(operation)):
                self._try_to_remove(position, self._final(copied), self._final(operation.out.buffer))
        for position, operation in enumerate(self._body):
            if position not in self._removed:
                yield self._on_merged_buffers(operation, position)

    def _try_to_remove(self, copy: int, source: Buffer, target: Buffer) -> None:
        if source is target or max(len(self._reads[source]), len(self._reads[target])) > _MOST_READS:
            return
        if self._can_read_source_instead(copy, source, target):
            self._merge(target, into=source, copies={copy})
        elif copies := self._copies_saved_by_writing_target(copy, source, target):
            self._merge(source, into=target, copies=copies)

    def _can_read_source_instead(self, copy: int, source: Buffer, target: Buffer) -> bool:
        writes = self._writes[target]
        if not self._scopes.is_local(target) or writes[0] != copy:
            return False
        if len(writes) == 1:
            return not has_position_in(self._writes[source], copy, max(self._reads[target], default=copy))
        # The copy is changed later, so the source must be finished with.
        return self._scopes.is_local(source) and max(self._reads[source][-1], self._writes[source][-1]) <= copy

    def _copies_saved_by_writing_target(self, copy: int, source: Buffer, target: Buffer) -> set[int]:
        """The copies that are saved by computing the source directly into the target. Empty if that is unsafe."""
        writes = self._writes[source]
        if not self._scopes.is_local(source) or writes[-1] > copy:
            return set()
        first, saved = writes[0], {copy}
        if (origin := _copied_buffer(self._body[first])) and self._final(origin) is target:
            # The source began as a copy of the target. Both may be read until the source first changes.
            if has_position_in(self._writes[target], first, copy - 1):
                return set()
            first, saved = writes[1] if len(writes) > 1 else copy, {copy, first}
        is_in_use = any(has_position_in(uses[target], first, copy - 1) for uses in (self._reads, self._writes))
        changes_too_soon = has_position_in(self._writes[target], copy + 1, self._reads[source][-1])
        # If the run stops before the copy, state must still have its old value.
        is_exposed = target.kind == "state" and has_position_in(self._stops, first, copy)
        return set() if is_in_use or changes_too_soon or is_exposed else saved

    def _merge(self, buffer: Buffer, into: Buffer, copies: set[int]) -> None:
        self._merged[buffer] = into
        self._removed |= copies
        for uses in (self._reads, self._writes):
            uses[into] = sorted({*uses[into], *uses.pop(buffer, ())} - copies)

    def _final(self, buffer: Buffer) -> Buffer:
        while buffer in self._merged:
            buffer = self._merged[buffer]
        return buffer

    def _on_merged_buffers(self, operation: Operation, position: int) -> Operation:
        """Renames the merged buffers. Inner bodies never use a local buffer, so only computations change."""
        if not isinstance(operation, Computation):
            return operation
        if self._merged.keys().isdisjoint([operation.out.buffer, *self._sources[position]]):
            return operation
        return operation.with_views(lambda view: view._replace(buffer=self._final(view.buffer)))
