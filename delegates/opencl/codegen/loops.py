"""Kernels for Map, Update, Scan and Reduce."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import reduce

from ...ir.operations import Computation, Reduce, Scan, Update
from ...rendering.formula import COMBINE, Formula
from ...rendering.indexing import Axis, axes_of, axes_of_map, axes_of_reduce
from ...rendering.statements import COMPUTED
from .grid import Span, combine_team, grid, team_size
from .indexing import Indexer
from .values import Value, lanes_for
from .writer import Writer

_START = {
    "float": {"add": "0.0f", "min": "INFINITY", "max": "-INFINITY"},
    "int": {"add": "0u", "min": "INT_MAX", "max": "INT_MIN"},
    "long": {"add": "0ul", "min": "LONG_MAX", "max": "LONG_MIN"},
}


def write_map(writer: Writer, operation: Computation) -> None:
    """An Update is a Map whose stores are moved on by an offset."""
    formula, out = Formula(operation.expr), operation.out
    axes = axes_of_map(out, formula.views)
    lanes = lanes_for(axes[-1].size, writer.traits.lanes)
    offset = Formula(operation.offset).at(Indexer(writer, indices={})) if isinstance(operation, Update) else None
    with grid(writer, _spans(axes, lanes)) as point:
        indexer = Indexer(writer, dict(zip(axes, point.starts, strict=True)), lanes)
        indexer.store(out, formula.at(indexer), offset)


def write_scan(writer: Writer, operation: Scan) -> None:
    """It uses no vectors, since a last one that moves back would take its steps twice."""
    formula, offset, out = Formula(operation.expr), Formula(operation.offset), operation.out
    lines, steps, width = axes_of(out.shape, [out, *formula.views, *offset.views])
    with grid(writer, [Span(lines.size), Span(width.size)]) as point, writer.loop(writer.size(steps.size)) as step:
        indexer = Indexer(writer, {lines: point.starts[0], steps: step, width: point.starts[1]})
        indexer.store(out, formula.at(indexer), offset.at(indexer))


def write_reduce(writer: Writer, operation: Reduce) -> None:
    """Vectors run along whichever axis is closer in memory: one that is kept, or one that is reduced."""
    term, epilogue, out = Formula(operation.term), Formula(operation.expr), operation.out
    kept, reduced = axes_of_reduce(operation, [out, *epilogue.views, *term.views])
    is_across = _distance(reduced[-1], term) < _distance(kept[-1], term)
    most = writer.traits.lanes
    kept_lanes = 1 if is_across else lanes_for(kept[-1].size, most)
    reduced_lanes = lanes_for(math.gcd(reduced[-1].size, most), most) if is_across else 1  # a sum cannot overlap
    spans, loops = _spans(kept, kept_lanes), _spans(reduced, reduced_lanes)
    shared = max(range(len(loops)), key=lambda k: loops[k].points)
    combine = COMBINE[operation.combine].format
    with grid(writer, spans, team_size(writer, spans, loops[shared].points), is_team_adjacent=is_across) as point:
        outer, team = dict(zip(kept, point.starts, strict=True)), point.team
        total = _start(writer, operation, kept_lanes * reduced_lanes)
        with ExitStack() as stack:
            inner = {}
            for k, (axis, span) in enumerate(zip(reduced, loops, strict=True)):
                share = (team.member, team.size) if k == shared else ("0", "1")
                inner[axis] = f"{stack.enter_context(writer.loop(writer.size(span.points), *share))} * {span.step}"
            value = term.at(Indexer(writer, outer | inner if is_across else inner | outer, total.lanes))
            writer.line(f"{total} = {combine(total, value.spread(total.lanes).bits_as(total.type))};")
        total = _across_lanes(writer, total, combine) if is_across else total
        combine_team(writer, team, total, combine)
        indexer = Indexer(writer, outer, kept_lanes)
        indexer.store(out, epilogue.at(indexer, total.bits_as(COMPUTED[operation.term.type])))


def _spans(axes: list[Axis], lanes: int) -> list[Span]:
    return [*(Span(axis.size) for axis in axes[:-1]), Span(axes[-1].size, lanes)]


def _distance(axis: Axis, term: Formula) -> float:
    return max(abs(axis.strides[view]) for view in term.views) if axis.size > 1 and term.views else math.inf


def _start(writer: Writer, operation: Reduce, lanes: int) -> Value:
    type = COMPUTED[operation.term.type]
    wraps = type != "float" and operation.combine == "add"
    return writer.let(Value(_START[type][operation.combine], f"u{type}" if wraps else type).spread(lanes))


def _across_lanes(writer: Writer, total: Value, combine: Callable[[str, str], str]) -> Value:
    lanes = map(total.lane, range(total.lanes))
    return Value(reduce(lambda a, b: writer.let(combine(a, b), total.type).code, lanes), total.type)
