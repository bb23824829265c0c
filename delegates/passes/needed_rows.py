"""Computes only those rows of each buffer that something reads, working backwards from the outputs.

A classifier that keeps one token needs only that token's row from its last block, apart from the keys and values.
An operation that is cut writes a smaller buffer, and reads fewer rows of its own sources in turn.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, pairwise
from typing import Any, NamedTuple

from ...kernels.arithmetic.window import WindowAxis
from ..ir.expr import load, loads_in, with_views
from ..ir.memory import Buffer, View, dense_strides, scratch
from ..ir.operations import (
    Attend,
    Computation,
    Convolve,
    Function,
    Map,
    MatMul,
    Operation,
    Reduce,
    buffers_read,
    rewrite_computations,
)
from .cleanup import remove_copies
from .uses import Uses

LARGEST_SHARE = 0.75
"""Keeping more of the rows than this would save too little to pay for kernels of another size."""

_SAME_FOR_EACH_ROW = ("right", "keys", "values")  # the operands of a product that do not have its axis of rows


class _Rows(NamedTuple):
    """Sees a buffer as [any number, total, length], and keeps `start` to `stop` of the middle axis."""

    total: int
    length: int
    start: int
    stop: int

    @property
    def kept(self) -> int:
        return self.stop - self.start


class _Cut(NamedTuple):
    axis: int  # of the operation's output
    rows: _Rows  # of the output's buffer


def keep_needed_rows(function: Function, has_kernel: Callable[[Attend], bool]) -> Function:
    body = function.body
    if not any(isinstance(operation, Attend | MatMul) for operation in body):
        return function  # other networks seldom drop rows, so they are spared the time of looking
    writes = Uses(body).writes
    reads: defaultdict[Buffer, list[View]] = defaultdict(list)
    smaller: dict[Buffer, tuple[Buffer, _Rows]] = {}
    backwards: list[Operation] = []
    for operation in reversed(body):
        parts = [operation]
        if isinstance(operation, Computation) and len(writes[operation.out.buffer]) == 1:
            buffer = operation.out.buffer
            if cut := _best_cut(operation, reads[buffer]):
                *copies, shorter = _cut_down(operation, cut)
                if not isinstance(shorter, Attend) or has_kernel(shorter):
                    parts, smaller[buffer] = [*copies, shorter], (shorter.out.buffer, cut.rows)
        for part in reversed(parts):
            backwards.append(part)
            for view in _views_read(part):
                reads[view.buffer].append(view)
    if not smaller:
        return function

    def moved(view: View) -> View:
        return _in_smaller_buffer(view, *smaller[view.buffer]) if view.buffer in smaller else view

    function = function._replace(body=tuple(reversed(backwards)))
    return remove_copies(rewrite_computations(function, lambda operation: [operation.with_views(moved)]))


def _views_read(operation: Operation) -> Iterator[View]:
    """What is read at computed positions, or inside a branch or a loop, counts as its whole buffer."""
    if isinstance(operation, Computation):
        yield from operation.operands()
        for part in (part for formula in operation.formulas() for part in loads_in(formula)):
            yield part.value.buffer.view() if part.args else part.value
    else:
        yield from (buffer.view() for buffer in buffers_read(operation))


def _best_cut(operation: Computation, reads: Sequence[View]) -> _Cut | None:
    """The cut that keeps the smallest share of the output, and all that these views read of it."""
    out = operation.out
    if out.buffer.kind != "scratch" or not out.is_whole or not reads or any(view.is_whole for view in reads):
        return None
    if operation.can_fail() or any(part.args for formula in operation.formulas() for part in loads_in(formula)):
        return None  # a check must see every row
    # The readers' strides are tried too, because the writer may have one axis for both the batch and the tokens.
    steps = sorted({out.size, *(abs(stride) for view in (out, *reads) for stride in view.strides)} - {0})
    cuts = [
        _Cut(axis, rows)
        for axis in _axes_of_rows(operation)
        for length, period in combinations(steps, 2)
        if _divide_in_turn(out.strides[axis], length, period, out.strides[axis] * out.shape[axis])
        and (rows := _rows_read(reads, period // length, length))
        and rows.kept <= LARGEST_SHARE * rows.total
    ]
    return min(cuts, key=lambda cut: cut.rows.kept / cut.rows.total, default=None)


def _divide_in_turn(*numbers: int) -> bool:
    return all(a and b % a == 0 for a, b in pairwise(numbers))


def _axes_of_rows(operation: Computation) -> Sequence[int]:
    """The axes along which each index of the output depends only on the same index of the sources."""
    if isinstance(operation, Convolve):
        return [0, *(k for k, axis in enumerate(operation.window, 1) if axis == WindowAxis.pointwise(axis.size))]
    if isinstance(operation, MatMul | Attend):
        return range(3)
    return range(len(operation.out.shape)) if isinstance(operation, Map | Reduce) else ()


def _rows_read(views: Sequence[View], total: int, length: int) -> _Rows | None:
    """Returns None if a view runs on from the last of `total` rows into the first of the next."""
    period, ends = total * length, list[int]()
    for view in views:
        reaches = [(size - 1) * step for size, step in zip(view.shape, view.strides, strict=True) if step % period]
        ends += [view.offset % period + sum(end(reach, 0) for reach in reaches) for end in (min, max)]
    if min(ends) < 0 or max(ends) >= period:
        return None
    return _Rows(total, length, start=min(ends) // length, stop=max(ends) // length + 1)


def _cut_down(operation: Computation, cut: _Cut) -> list[Computation]:
    """The operation on fewer rows. Before it come copies of those rows that no strides can pick out."""
    axis, rows, out = cut.axis, cut.rows, operation.out
    inner = rows.length // out.strides[axis]
    outer = out.shape[axis] // (rows.total * inner)
    size, copies = outer * rows.kept * inner, list[Computation]()

    def resized(shape: Sequence[int], *sizes: int) -> tuple[int, ...]:
        return (*shape[:axis], *sizes, *shape[axis + 1 :])

    def picked(view: View) -> View:
        step, shape = view.strides[axis], resized(view.shape, size)
        strides = resized(view.strides, step * inner * rows.total, step * inner, step)
        split = view.restrided(resized(view.shape, outer, rows.kept, inner), strides, rows.start * inner * step)
        if joined := split.reshaped(shape):
            return joined
        copy = scratch(view.type, shape)
        copies.append(Map(operation.node, copy.restrided(split.shape, dense_strides(split.shape)), load(split)))
        return copy

    changed: dict[str, Any] = {name: with_views(getattr(operation, name), picked) for name in operation.formula_fields}
    for name in operation.operand_fields:
        if (view := getattr(operation, name)) and not (axis == 2 and name in _SAME_FOR_EACH_ROW):
            changed[name] = picked(view)
    if isinstance(operation, Reduce):
        changed["shape"] = resized(operation.shape, size)
    if isinstance(operation, Convolve) and axis:
        down, across = operation.window
        changed["window"] = (WindowAxis.pointwise(size), across) if axis == 1 else (down, WindowAxis.pointwise(size))
    return [*copies, replace(operation, out=scratch(out.type, resized(out.shape, size)), **changed)]


def _in_smaller_buffer(view: View, buffer: Buffer, rows: _Rows) -> View:
    period, new_period = rows.total * rows.length, rows.kept * rows.length
    strides = tuple([step if step % period else step // period * new_period for step in view.strides])
    outer, within = divmod(view.offset, period)
    return View(buffer, outer * new_period + within - rows.start * rows.length, view.shape, strides)
