"""Divides a stateful model's work between `reset` and `invoke`, and keeps its state small."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from ...schema import Array
from ..ir.expr import load
from ..ir.memory import Buffer, constant
from ..ir.operations import (
    Body,
    Computation,
    Function,
    If,
    Map,
    Update,
    buffers_read,
    buffers_written,
    computations,
    rewrite_computations,
)
from ..lowering.whole_graph import NO_NODE
from ..passes.uses import Scopes, Uses, can_stop_the_run
from .layers import in_order_of_use


def split_off_reset(function: Function, first_values: Mapping[Buffer, Array]) -> tuple[Function, Function]:
    """The functions for `reset` and for `invoke`. All state is zero when `reset` starts.

    An initializer that comes first, and cannot fail, runs in `reset`.
    """
    reset: Body = tuple(
        Map(NO_NODE, each.view(), load(constant(values.reshape(each.shape)))) for each, values in first_values.items()
    )
    body = function.body
    first = body[0] if body else None
    is_initializer = isinstance(first, If) and first.condition.buffer.place[:1] == ("initialized",)
    if is_initializer and isinstance(first, If) and not any(map(can_stop_the_run, first.otherwise)):
        reset, body = reset + first.otherwise, body[1:]
    invoke = _without_settled_checks(Function(function.name, body), reset)
    read = {buffer for operation in (*reset, *invoke.body) for buffer in buffers_read(operation)}

    def if_needed(operation: Computation) -> list[Computation]:
        buffer = operation.out.buffer
        return [operation] if buffer.kind != "state" or buffer in read or operation.can_fail() else []

    return rewrite_computations(Function("reset", reset), if_needed), rewrite_computations(invoke, if_needed)


def _without_settled_checks(invoke: Function, reset: Body) -> Function:
    """Removes the checks of a variable's type and shape, if `reset` sets the variable and those never change."""
    buffers = state_of((*reset, *invoke.body))
    forms = Counter(buffer.place[3:] for buffer in buffers if buffer.place[0] == "variable")
    written = (operation.out.buffer for operation in computations(reset))
    settled = {buffer for buffer in written if buffer.place[:1] == ("header",) and forms[buffer.place[1:]] == 1}

    def is_settled(operation: Computation) -> bool:
        sources = buffers_read(operation)
        return operation.expr.op == "check" and bool(sources) and sources <= settled

    return rewrite_computations(invoke, lambda operation: [] if is_settled(operation) else [operation])


def state_of(body: Body) -> list[Buffer]:
    """In the order of their first use."""
    return [buffer for buffer in in_order_of_use(body) if buffer.kind == "state"]


def shift_in_place(reset: Function, invoke: Function) -> tuple[Function, Function]:
    """A streaming layer joins its state and some new rows into a window, and keeps the window's end as its state.

    The window then becomes the state, and its rows move to the front once nothing reads them any more. That copy
    overlaps itself, which no pass allows for, so this comes after all of them.
    """
    uses, scopes, body = Uses(invoke.body), Scopes(invoke), invoke.body
    homes: dict[Buffer, Buffer] = {}
    removed: set[int] = set()
    after: dict[int, list[Computation]] = {}
    for state in state_of(body):
        if len(uses.reads[state]) != 1 or len(uses.writes[state]) != 1:
            continue
        (read,), (written,) = uses.reads[state], uses.writes[state]
        join, keep = body[read], body[written]
        if not (isinstance(join, Map) and isinstance(keep, Map) and read < written):
            continue
        window = join.out.buffer
        if window in homes or not scopes.is_local(window) or uses.writes[window][-1] > written:
            continue
        others = [body[position] for position in uses.writes[window] if position != read]
        are_copies = _is_copy(join, state, window) and _is_copy(keep, window, state)
        is_at_front = join.out.offset == 0 and join.out.size == keep.out.size == state.size
        if are_copies and is_at_front and all(_writes_after(each, state.size) for each in others):
            homes[window] = homes[state] = replace(window, kind="state", place=state.place)
            removed |= {read, written}
            after.setdefault(uses.reads[window][-1], []).append(keep)

    def at_home(operation: Computation) -> list[Computation]:
        if homes.keys().isdisjoint(buffers_read(operation) | buffers_written(operation)):
            return [operation]
        return [operation.with_views(lambda view: view._replace(buffer=homes.get(view.buffer, view.buffer)))]

    moved = [each for k, own in enumerate(body) for each in [own] * (k not in removed) + after.get(k, [])]
    return rewrite_computations(reset, at_home), rewrite_computations(Function(invoke.name, tuple(moved)), at_home)


def _is_copy(operation: Map, source: Buffer, target: Buffer) -> bool:
    """Of adjacent values, from one of these buffers to the other."""
    formula = operation.expr
    if formula.op != "load" or formula.args or source.type != target.type:
        return False
    is_dense = formula.value.is_dense and operation.out.is_dense
    return is_dense and formula.value.buffer is source and operation.out.buffer is target


def _writes_after(operation: object, count: int) -> bool:
    """Whether it leaves the first `count` elements of its buffer alone."""
    if not isinstance(operation, Computation) or isinstance(operation, Update):
        return False
    return operation.out.offset >= count and min(operation.out.strides, default=0) >= 0
