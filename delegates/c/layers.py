"""Cuts each operation of a body into steps, and each image between two operations into rows.

A step computes one row of its output, or adds one row of its source to some totals. A buffer is *split* if every step
finds what it needs in whole rows. Its rows then lie apart in the arena, and each takes memory only while it is in use.
"""

import math
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from ..ir.expr import Expr, loads_in
from ..ir.memory import Buffer, View
from ..ir.operations import Body, Computation, Convolve, Map, Operation, Reduce, buffers_read, buffers_written
from .kernel_choice import is_dense_layer, workspace_bytes

# Each row costs a few bytes of tables in flash, and some time to plan.
_FEWEST_BYTES_IN_A_ROW, _MOST_ROWS, _MOST_STEPS = 16, 1024, 30_000


class Access(NamedTuple):
    """What the steps of a layer read or write of one view."""

    view: View
    axis: int | None  # along which the steps move; None if a step may touch any part of the buffer
    indices: Callable[[int], Iterable[int]]  # those on that axis that a step touches
    is_write: bool = False

    @property
    def stride(self) -> int:
        return 0 if self.axis is None else self.view.strides[self.axis]

    def span(self) -> tuple[int, int]:
        """The lowest and the highest element at index 0."""
        view = self.view
        if self.axis is None:
            return 0, view.buffer.size - 1
        reaches = [
            (n - 1) * step for k, (n, step) in enumerate(zip(view.shape, view.strides, strict=True)) if k != self.axis
        ]
        return view.offset + sum(min(r, 0) for r in reaches), view.offset + sum(max(r, 0) for r in reaches)


@dataclass(eq=False)
class Layer:
    operation: Operation
    steps: int
    accesses: list[Access]
    axis: int | None = None  # of a Map or a Reduce, along which its steps move
    workspace: View | None = None  # a kernel's, with a row for each step; or the totals that steps add to


def row_size(buffer: Buffer) -> int:
    """In elements. Rows are along the first axis that has more than one."""
    return buffer.size // next((size for size in buffer.shape if size > 1), 1)


def layers_of(body: Body, own: Set[Buffer]) -> tuple[list[Layer], set[Buffer]]:
    """The layers, and the buffers that are split. Only the body's `own` scratch can be."""
    layers = [_in_steps(operation) or in_one_step(operation) for operation in body]
    if sum(layer.steps for layer in layers) > _MOST_STEPS:
        layers = list(map(in_one_step, body))
    split = {buffer for buffer in own if buffer.item_size * row_size(buffer) >= _FEWEST_BYTES_IN_A_ROW}
    split -= {access.view.buffer for layer in layers for access in layer.accesses if not _is_by_rows(access)}

    def is_worth_steps(layer: Layer) -> bool:
        buffers = (access.view.buffer for access in layer.accesses if access.stride)
        # The rows of an input stay where they are, but each can be reused as soon as it has been read.
        return any(
            each in split or (each.kind == "input" and isinstance(layer.operation, Convolve)) for each in buffers
        )

    layers = [layer if is_worth_steps(layer) else in_one_step(layer.operation) for layer in layers]
    for layer in layers:
        _add_workspace(layer, split)
    return layers, split


def _is_by_rows(access: Access) -> bool:
    size, (low, high) = row_size(access.view.buffer), access.span()
    return access.stride != 0 and access.stride % size == 0 and low // size == high // size


def _own_index(step: int) -> Sequence[int]:
    return (step,)


def _anywhere(buffer: Buffer, is_write: bool = False, only_step: int | None = None) -> Access:
    return Access(buffer.view(), None, lambda step: (0,) if only_step in (None, step) else (), is_write)


def in_one_step(operation: Operation) -> Layer:
    if isinstance(operation, Computation):
        reads, writes = [view.buffer for view in operation.sources()], [operation.out.buffer]
    else:
        reads, writes = (
            in_order_of_use([operation], buffers_read(operation)),
            in_order_of_use([operation], buffers_written(operation)),
        )
    return Layer(operation, 1, [*map(_anywhere, reads), *(_anywhere(each, is_write=True) for each in writes)])


def in_order_of_use(body: Iterable[Operation], wanted: Set[Buffer] | None = None) -> list[Buffer]:
    """The buffers that a body mentions. A set has no fixed order, and the file must be the same each time."""
    found: list[Buffer] = []
    for operation in body:
        if isinstance(operation, Computation):
            found += [view.buffer for view in (*operation.sources(), operation.out)]
        else:
            found += [operation.condition.buffer, *(b for inner in operation.bodies() for b in in_order_of_use(inner))]
    return [buffer for buffer in dict.fromkeys(found) if wanted is None or buffer in wanted]


def _in_steps(operation: Operation) -> Layer | None:
    layer = None
    if isinstance(operation, Convolve):
        layer = _dense_in_parts(operation) if is_dense_layer(operation) else _convolution_by_rows(operation)
    elif isinstance(operation, Map) and operation.out.size > 1:
        out = operation.out
        axis = max(range(len(out.shape)), key=lambda k: abs(out.strides[k]))
        accesses = [*_loads(operation.expr, axis), Access(out, axis, _own_index, is_write=True)]
        layer = Layer(operation, out.shape[axis], accesses, axis)
    elif isinstance(operation, Reduce) and math.prod(operation.shape) > 1:
        layer = _reduction_by_rows(operation)
    return layer if layer and 1 < layer.steps <= _MOST_ROWS else None


def _loads(formula: Expr, axis: int) -> list[Access]:
    parts = loads_in(formula)
    return [_anywhere(part.value.buffer) if part.args else Access(part.value, axis, _own_index) for part in parts]


def _convolution_by_rows(operation: Convolve) -> Layer | None:
    down = operation.window[0]

    def window(step: int) -> list[int]:
        rows = (step * down.stride - down.before + tap * down.dilation for tap in range(down.taps))
        return [row for row in rows if 0 <= row < down.size]

    accesses = [Access(operation.source, 1, window), Access(operation.out, 1, _own_index, is_write=True)]
    return Layer(operation, down.outputs, accesses) if operation.out.shape[0] == 1 else None


def _dense_in_parts(operation: Convolve) -> Layer | None:
    """A dense layer on a whole image adds each row to its sums, if those take less memory than the image would."""
    source, out = operation.source, operation.out
    size = row_size(source.buffer)
    if not source.is_whole or size % 4 or 4 * out.size + size >= source.size:
        return None
    rows = source.restrided((source.size // size, size), (size, 1))
    accesses = [Access(rows, 0, _own_index), _anywhere(out.buffer, is_write=True, only_step=rows.shape[0] - 1)]
    return Layer(operation, rows.shape[0], accesses)


def _reduction_by_rows(operation: Reduce) -> Layer | None:
    axis, steps = next((k, size) for k, size in enumerate(operation.shape) if size > 1)
    accesses, out = _loads(operation.term, axis), operation.out
    if out.shape[axis] > 1:
        accesses += [*_loads(operation.expr, axis), Access(out, axis, _own_index, is_write=True)]
    elif 8 * out.size < math.prod(operation.shape):  # the totals then take less memory than the source would
        accesses += [_anywhere(part.value.buffer, only_step=steps - 1) for part in loads_in(operation.expr)]
        accesses.append(_anywhere(out.buffer, is_write=True, only_step=steps - 1))
    else:
        return None
    return Layer(operation, steps, accesses, axis)


def _add_workspace(layer: Layer, split: set[Buffer]) -> None:
    operation = layer.operation
    if isinstance(operation, Convolve):
        is_kept = is_dense_layer(operation) or layer.steps == 1
        words = -(-workspace_bytes(operation, layer.steps) // 4)
        if not words:
            return
        layer.workspace = Buffer("int32", (1 if is_kept else layer.steps, words)).view()
        if not is_kept:
            split.add(layer.workspace.buffer)
            layer.accesses.append(Access(layer.workspace, 0, _own_index, is_write=True))
            return
    elif isinstance(operation, Reduce) and layer.axis is not None and operation.out.shape[layer.axis] == 1:
        layer.workspace = Buffer(operation.term.type, operation.out.shape).view()
    if layer.workspace:
        layer.accesses.append(_anywhere(layer.workspace.buffer, is_write=True))
