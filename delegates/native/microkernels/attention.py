"""What the two attention kernels share: their operands, the score's formula and the exponential.

Each line of the table is a few queries of one head. The slots are: the output, the queries, the keys, the values, the
first and stop of the visible keys if those are known, the score's views, the workspace, and the line's offsets. Those
are added to each of the slots before the workspace, since lines may overlap, and run over three axes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...ir.flat import FlatFormula, flat_function
from ...ir.memory import ITEM_SIZE
from ..llvm import Value
from ..plan import WORD
from .emitter import STORED_KIND, Emitter, Formula, no_loads, slot

FLOAT = ITEM_SIZE["float32"]
LOWEST = float(np.finfo(np.float32).min)


class Matrix(NamedTuple):
    """The last two axes of a view. Steps are in bytes."""

    type: str
    row_step: int
    column_step: int


class Line(NamedTuple):
    """The addresses of one line's operands, and the keys that any of its queries sees."""

    out: Value
    queries: Value
    keys: Value
    values: Value
    score_views: list[Value]
    workspace: Value
    first: Value
    stop: Value


@dataclass(frozen=True)
class AttentionSpec:
    """The one size is the number of keys."""

    out: Matrix
    queries: Matrix
    keys: Matrix
    values: Matrix
    score_views: tuple[Matrix, ...]  # a row for each query, and a column for each key
    score: FlatFormula
    visible_step: int | None  # in bytes, from query to query; None if every key is visible
    depth: int  # of queries and keys
    channels: int  # of values
    rows: int  # the queries of one line
    lanes: int

    @contextmanager
    def each_line(self, emitter: Emitter) -> Iterator[Line]:
        count = 4 + 2 * (self.visible_step is not None) + len(self.score_views)
        with emitter.each_row(count + 2) as line:
            offsets = slot(line, count + 1)
            out, queries, keys, values, *rest = (
                slot(line, k).at(offsets.load("i64", offset=k * WORD)) for k in range(count)
            )
            first, stop = emitter.f.constant(0, "i64"), emitter.size(0)
            if self.visible_step is not None:
                first, stop = self._extreme(rest.pop(0), "smin"), self._extreme(rest.pop(0), "smax")
            yield Line(out, queries, keys, values, rest, slot(line, count), first, stop)

    def _extreme(self, positions: Value, name: str) -> Value:
        own = positions.load("i32", self.rows if self.visible_step else 1)
        return own.f.call(f"llvm.vector.reduce.{name}.{own.suffix}", [own], "i32").resized("i64")

    def scorer(self, emitter: Emitter, is_by_query: bool) -> Formula:
        """The score formula, with lanes along the queries if `is_by_query`, or else along the keys."""
        steps = [view.row_step if is_by_query else view.column_step for view in self.score_views]
        uniform = [k for k, step in enumerate(steps) if not step]
        formula = Formula(emitter, self.score, self.lanes, uniform, changing=range(len(steps)))
        formula.hoist(no_loads)
        return formula

    def scored(self, scorer: Formula, line: Line, products: Value, row: int, key: Value, is_by_query: bool) -> Value:
        """`row` and `key` are those of the first lane."""

        def read(view: int, _: Value | None) -> Value:
            type, row_step, column_step = self.score_views[view]
            lanes = self.lanes if (row_step if is_by_query else column_step) else 1
            return line.score_views[view].at(key * column_step).load(STORED_KIND[type], lanes, row * row_step)

        return scorer.evaluate(read, "float32", products)


def exponential(emitter: Emitter, score: Value, highest: Value, function: str = "share") -> Value:
    """e^(score - highest)."""
    return Formula(emitter, flat_function(function), score.lanes).evaluate(no_loads, "float32", score - highest)
