"""Computes only those rows of each buffer that something reads, working backwards from the outputs.

A classifier that keeps one token needs only that token's row from its last block, apart from the keys and values.
An operation that is cut writes a smaller buffer, and reads fewer rows of its own sources in turn.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations
from typing import Any, NamedTuple

from ...kernels.arithmetic.window import WindowAxis
from ...schema import Shape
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
    buffers_written,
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


class _Smaller(NamedTuple):
    """A buffer that holds only some rows of another."""

    buffer: Buffer
    rows: _Rows

    def view_for(self, view: View) -> View:
        """Takes a view on those rows of the other buffer, and gives the view on the same values here."""
        total, length, start, _ = self.rows
        old, new = total * length, self.rows.kept * length
        strides = tuple([step if step % old else step // old * new for step in view.strides])
        outer, within = divmod(view.offset, old)
        return View(self.buffer, outer * new + within - start * length, view.shape, strides)


def keep_needed_rows(function: Function, has_kernel: Callable[[Attend], bool]) -> Function:
    body = function.body
    if not any(isinstance(operation, Attend | MatMul) for operation in body):
        return function  # other networks seldom drop rows, so they are spared the time of looking
    uses = Uses(body)
    reads: defaultdict[Buffer, list[View]] = defaultdict(list)
    smaller: dict[Buffer, _Smaller] = {}
    new: list[Sequence[Operation]] = [[operation] for operation in body]
    for position in reversed(range(len(body))):
        for buffer in buffers_written(body[position]):
            writes = uses.writes[buffer]  # the parts of a concatenation each have a writer
            is_read_later = min(uses.reads[buffer], default=0) > position == writes[-1]
            if is_read_later and (found := _smallest(buffer, [body[k] for k in writes], reads[buffer])):
                cut = {k: _cut_down(body[k], found) for k in writes}
                if all(has_kernel(last) for *_, last in cut.values() if isinstance(last, Attend)):
                    smaller[buffer] = found
                    for k, parts in cut.items():
                        new[k] = parts
        for view in (view for part in new[position] for view in _views_read(part)):
            reads[view.buffer].append(view)
    if not smaller:
        return function

    def moved(view: View) -> View:
        return smaller[view.buffer].view_for(view) if view.buffer in smaller else view

    function = function._replace(body=tuple(chain.from_iterable(new)))
    return remove_copies(rewrite_computations(function, lambda operation: [operation.with_views(moved)]))


def _views_read(operation: Operation) -> Iterator[View]:
    """What is read at computed positions, or inside a branch or a loop, counts as its whole buffer."""
    if isinstance(operation, Computation):
        yield from operation.operands()
        for part in (part for formula in operation.formulas() for part in loads_in(formula)):
            yield part.value.buffer.view() if part.args else part.value
    else:
        yield from (buffer.view() for buffer in buffers_read(operation))


def _smallest(buffer: Buffer, writers: Sequence[Operation], reads: Sequence[View]) -> _Smaller | None:
    """The smallest buffer that holds all that these views read, and that each writer can be cut down to fill."""
    if buffer.kind != "scratch" or any(view.is_whole for view in reads):
        return None
    whole = buffer.view()
    outs = [(whole, range(len(whole.shape))), *map(_output_and_its_axes_of_rows, writers)]
    # The readers' strides are tried too, because the writer may have one axis for both the batch and the tokens.
    steps = sorted({buffer.size, *(abs(stride) for view in (whole, *reads) for stride in view.strides)} - {0})
    choices = [
        rows
        for length, period in combinations(steps, 2)
        if period % length == 0
        and (rows := _rows_read(reads, period // length, length))
        and rows.kept <= LARGEST_SHARE * rows.total
        and all(_axis_through(rows, out) in axes for out, axes in outs)
    ]
    if not choices:
        return None
    rows = min(choices, key=lambda rows: rows.kept / rows.total)
    axis = _axis_through(rows, whole)
    shape = _resized(whole.shape, axis, whole.shape[axis] // rows.total * rows.kept)
    return _Smaller(Buffer(buffer.type, shape), rows)


def _output_and_its_axes_of_rows(operation: Operation) -> tuple[View, Sequence[int]]:
    """Along an axis of rows, each index of the output depends only on the same index of the sources."""
    if not isinstance(operation, Computation):
        return operation.condition, ()
    out = operation.out
    if operation.can_fail() or any(part.args for formula in operation.formulas() for part in loads_in(formula)):
        return out, ()  # a check must see every row
    if isinstance(operation, Convolve):
        return out, [0, *(k for k, axis in enumerate(operation.window, 1) if axis == WindowAxis.pointwise(axis.size))]
    if isinstance(operation, MatMul | Attend):
        return out, range(3)
    return out, range(len(out.shape)) if isinstance(operation, Map | Reduce) else ()


def _axis_through(rows: _Rows, view: View) -> int:
    """The axis whose index alone says in which of the rows an element lies, and which reaches them all. Else -1."""
    period = rows.total * rows.length
    for axis, (size, step) in enumerate(zip(view.shape, view.strides, strict=True)):
        if step > 0 and rows.length % step == 0 and size * step % period == 0:
            first = _rows_read([view.sliced(axis, 0, 1)], period // step, step)
            return axis if first and first.stop == 1 else -1
    return -1


def _rows_read(views: Sequence[View], total: int, length: int) -> _Rows | None:
    """Returns None if a view runs on from the last of `total` rows into the first of the next."""
    period, ends = total * length, list[int]()
    for view in views:
        reaches = [(size - 1) * step for size, step in zip(view.shape, view.strides, strict=True) if step % period]
        ends += [view.offset % period + sum(end(reach, 0) for reach in reaches) for end in (min, max)]
    if min(ends) < 0 or max(ends) >= period:
        return None
    return _Rows(total, length, start=min(ends) // length, stop=max(ends) // length + 1)


def _cut_down(operation: Operation, smaller: _Smaller) -> list[Computation]:
    """The operation on fewer rows. Before it come copies of those rows that no strides can pick out."""
    assert isinstance(operation, Computation)
    rows, out = smaller.rows, operation.out
    axis = _axis_through(rows, out)
    inner = rows.length // out.strides[axis]
    outer = out.shape[axis] // (rows.total * inner)
    size, copies = outer * rows.kept * inner, list[Computation]()

    def kept_of(view: View) -> View:
        """The kept rows, with three axes in the place of `axis`."""
        step = view.strides[axis] * inner
        strides = _resized(view.strides, axis, step * rows.total, step, view.strides[axis])
        return view.restrided(_resized(view.shape, axis, outer, rows.kept, inner), strides, rows.start * step)

    def picked(view: View) -> View:
        kept, shape = kept_of(view), _resized(view.shape, axis, size)
        if joined := kept.reshaped(shape):
            return joined
        copy = scratch(view.type, shape)
        copies.append(Map(operation.node, copy.restrided(kept.shape, dense_strides(kept.shape)), load(kept)))
        return copy

    changed: dict[str, Any] = {name: with_views(getattr(operation, name), picked) for name in operation.formula_fields}
    for name in operation.operand_fields:
        if (view := getattr(operation, name)) and not (axis == 2 and name in _SAME_FOR_EACH_ROW):
            changed[name] = picked(view)
    if isinstance(operation, Reduce):
        changed["shape"] = _resized(operation.shape, axis, size)
    if isinstance(operation, Convolve) and axis:
        down, across = operation.window
        changed["window"] = (WindowAxis.pointwise(size), across) if axis == 1 else (down, WindowAxis.pointwise(size))
    changed["out"] = smaller.view_for(kept_of(out)).reshaped(_resized(out.shape, axis, size))
    return [*copies, replace(operation, **changed)]


def _resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
