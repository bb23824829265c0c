"""Puts an Attend's operands in the form that its kernel reads."""

from dataclasses import replace

from ....kernels import NodePath
from ...ir.expr import load, with_views
from ...ir.function import Function, overwritten_buffers, rewrite_bodies
from ...ir.memory import Buffer, View, scratch
from ...ir.operations import Attend, Body, Map, Operation
from ..targets import Target
from .attention import has_attention_kernel, has_many_queries, most_queries_in_a_line

_MOST_LINES_TO_SPLIT = 8  # with more, a last line that is mostly repeats counts for little


def add_attention_feeds(function: Function, target: Target) -> Function:
    overwritten = overwritten_buffers(function)
    return rewrite_bodies(function, lambda body: _Feeds(target, overwritten).added_to(body))


class _Feeds:
    """For one body. Layers that read the same mask share one copy."""

    def __init__(self, target: Target, overwritten: set[Buffer]) -> None:
        self._target, self._overwritten = target, overwritten
        self._operations: list[Operation] = []
        self._copies: dict[View, View] = {}

    def added_to(self, body: Body) -> list[Operation]:
        for operation in body:
            if not isinstance(operation, Attend):
                self._operations.append(operation)
                continue
            for part in _in_whole_lines(operation, self._target):
                self._operations.append(self._fed(part))
        return self._operations

    def _fed(self, operation: Attend) -> Attend:
        node, is_by_query = operation.node, has_many_queries(operation, self._target)
        order = (0, 1, 3, 2) if is_by_query else (0, 1, 2, 3)  # the axis that lanes run along comes last
        keys, values = (
            view if is_by_query or 1 in view.strides[2:] else self._copy(node, view)
            for view in (operation.keys, operation.values)
        )

        def along_lanes(view: View) -> View:
            turned = view.transposed(order)
            return view if turned.strides[3] in (0, 1) else self._copy(node, turned).transposed(order)

        queries = operation.queries
        if queries.shape[3] > 1 and queries.strides[3] != 1:
            queries = self._copy(node, queries)
        score = with_views(operation.score, along_lanes)
        return replace(operation, queries=queries, keys=keys, values=values, score=score)

    def _copy(self, node: NodePath, view: View) -> View:
        """With its last axis adjacent. What is broadcast along the others stays so."""
        sizes = [size if stride else 1 for size, stride in zip(view.shape[:3], view.strides, strict=False)]
        own = view.restrided((*sizes, view.shape[3]), view.strides)
        if own not in self._copies or view.buffer in self._overwritten:
            self._copies[own] = scratch(view.type, own.shape)
            self._operations.append(Map(node, self._copies[own], load(own)))
        return self._copies[own].broadcast(view.shape)


def _in_whole_lines(operation: Attend, target: Target) -> list[Attend]:
    """The queries that fill the widest lines, those that fill whole registers, and then a few that are left."""
    rows, line = operation.out.shape[2], most_queries_in_a_line(target)
    if rows < line and rows % target.lanes <= target.lanes // 2:
        line = target.lanes
    whole = rows - rows % line
    if 0 < whole < min(rows, _MOST_LINES_TO_SPLIT * line):
        rest = _for_queries(operation, whole, rows - whole)
        if has_attention_kernel(rest):
            return [_for_queries(operation, 0, whole), *_in_whole_lines(rest, target)]
    return [operation]


def _for_queries(operation: Attend, first: int, count: int) -> Attend:
    part = operation.with_views(lambda view: view.sliced(2, first, count))
    return replace(part, keys=operation.keys, values=operation.values)
