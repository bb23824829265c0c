"""Puts an Attend's operands in the form that its kernel reads."""

from dataclasses import replace

from ...ir.expr import with_views
from ...ir.function import Function
from ...ir.memory import View
from ...ir.operations import Attend, Operation
from ..select.attention import has_attention_kernel, has_many_queries, most_queries_in_a_line
from ..targets import Target
from .shared_copies import SharedCopies

_MOST_LINES_TO_SPLIT = 8  # with more, a last line that is mostly repeats counts for little


def add_attention_feeds(function: Function, target: Target) -> Function:
    def fed(operation: Operation, copies: SharedCopies) -> list[Operation]:
        if not isinstance(operation, Attend):
            return [operation]
        return [_fed(part, target, copies) for part in _in_whole_lines(operation, target)]

    return SharedCopies.rewrite(function, fed)


def _fed(operation: Attend, target: Target, copies: SharedCopies) -> Attend:
    is_by_query = has_many_queries(operation, target)
    order = (0, 1, 3, 2) if is_by_query else (0, 1, 2, 3)  # the axis that lanes run along comes last

    def copied(view: View) -> View:
        """With its last axis adjacent. What is broadcast along the others stays so."""
        sizes = [size if stride else 1 for size, stride in zip(view.shape[:3], view.strides, strict=False)]
        return copies.of(operation.node, view.restrided((*sizes, view.shape[3]), view.strides)).broadcast(view.shape)

    def along_lanes(view: View) -> View:
        turned = view.transposed(order)
        return view if turned.strides[3] in (0, 1) else copied(turned).transposed(order)

    keys, values = (
        view if is_by_query or 1 in view.strides[2:] else copied(view) for view in (operation.keys, operation.values)
    )
    queries = operation.queries
    if queries.shape[3] > 1 and queries.strides[3] != 1:
        queries = copied(queries)
    score = with_views(operation.score, along_lanes)
    return replace(operation, queries=queries, keys=keys, values=values, score=score)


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
