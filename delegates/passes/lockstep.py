"""Makes one function that does several runs of another, so that each constant weight is read once for all of them.

An operation that touches no state becomes one operation with an extra first axis, and a product with constant weights
gets a row for each step. Any other operation is repeated for each step, in order.

Each input and output holds the values of all the steps, one after another. The state of step k is at the place
`("step", k, *place)`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from ..ir.memory import Buffer, View
from ..ir.operations import Computation, Convolve, Function, Map, Operation, Reduce, buffers_read, buffers_written


def run_in_lockstep(function: Function, steps: int) -> Function:
    if steps == 1:
        return function
    merged = set(filter(_can_merge, function.body))
    stacked = {buffer for operation in merged for buffer in buffers_read(operation) | buffers_written(operation)}

    @cache
    def for_all(buffer: Buffer) -> Buffer:
        return Buffer(buffer.type, (steps, buffer.size), buffer.kind, buffer.place)

    @cache
    def for_step(buffer: Buffer, step: int) -> Buffer:
        return Buffer(buffer.type, buffer.shape, buffer.kind, ("step", step, *buffer.place) if buffer.place else ())

    def of_all(view: View) -> View:
        if view.buffer.constant:
            return view.broadcast((steps, *view.shape))
        return View(for_all(view.buffer), view.offset, (steps, *view.shape), (view.buffer.size, *view.strides))

    def of_step(view: View, step: int) -> View:
        buffer = view.buffer
        if buffer.constant:
            return view
        if buffer in stacked or buffer.kind in ("input", "output"):
            return view._replace(buffer=for_all(buffer), offset=view.offset + step * buffer.size)
        return view._replace(buffer=for_step(buffer, step))

    def repeated(operation: Operation, step: int) -> Operation:
        if isinstance(operation, Computation):
            return operation.with_views(lambda view: of_step(view, step))
        bodies = (tuple(repeated(each, step) for each in body) for body in operation.bodies())
        return type(operation)(operation.node, of_step(operation.condition, step), *bodies)

    def rewritten(operation: Operation) -> Iterator[Operation]:
        if operation not in merged:
            yield from (repeated(operation, step) for step in range(steps))
        elif isinstance(operation, Convolve):
            down, across = operation.window
            in_a_row = operation.with_views(lambda view: _as_one_row(of_all(view)))
            yield replace(in_a_row, window=(down, replace(across, size=steps, outputs=steps, stride=1)))
        elif isinstance(operation, Reduce):
            yield replace(operation.with_views(of_all), shape=(steps, *operation.shape))
        elif isinstance(operation, Map):
            yield operation.with_views(of_all)

    return function._replace(body=tuple(new for operation in function.body for new in rewritten(operation)))


def _can_merge(operation: Operation) -> bool:
    if any(buffer.kind == "state" for buffer in buffers_read(operation) | buffers_written(operation)):
        return False
    if isinstance(operation, Convolve):
        has_one_pixel = operation.source.shape[:3] == operation.out.shape[:3] == (1, 1, 1)
        return has_one_pixel and all(axis.taps == 1 and not axis.is_padded for axis in operation.window)
    return isinstance(operation, Map | Reduce)


def _as_one_row(pixels: View) -> View:
    """From [steps, 1, 1, 1, channels] to [1, 1, steps, channels]."""
    return pixels.restrided((1, 1, pixels.shape[0], pixels.shape[4]), (0, 0, pixels.strides[0], pixels.strides[4]))
