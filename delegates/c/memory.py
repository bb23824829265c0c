"""Plans a body: the order of its steps, and where each row lies. A row's memory is reused after its last use."""

from collections import Counter
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from ...schema import Array
from ..ir.memory import Buffer
from ..ir.operations import Body, Computation
from .layers import Access, Layer, in_order_of_use, layers_of
from .schedule import Schedule, Step, schedule

ALIGNMENT = 8  # of a body's memory, which suits every type
_FEW_PIECES = 3000


class BodyPlan(NamedTuple):
    """Offsets count from the start of the body's memory. That of an inner body is the workspace of its layer."""

    steps: list[Step]
    offsets: dict[Buffer, list[int]]  # of each row of a split buffer, or of the whole of another
    size: int
    inner: dict[Layer, list["BodyPlan"]]


def plan_body(body: Body, outer: Set[Buffer], ends: Sequence[Buffer] = ()) -> BodyPlan:
    """`outer` has the scratch that enclosing bodies keep. `ends` has the model's inputs and outputs."""
    own = [buffer for buffer in _scratch_of(body) if buffer not in outer]
    layers, split = layers_of(body, set(own))
    inner = {}
    for layer in layers:
        if not isinstance(layer.operation, Computation):
            inner[layer] = [plan_body(each, {*outer, *own}) for each in layer.operation.bodies()]
            words = max(-(-each.size // ALIGNMENT) for each in inner[layer])
            layer.workspace = Buffer("int64", (max(words, 1),)).view()
            layer.accesses.append(Access(layer.workspace, None, lambda _: (0,), is_write=True))
    order = schedule(layers, split, [*ends, *own, *(layer.workspace.buffer for layer in layers if layer.workspace)])
    starts, size = _place(order)
    offsets: dict[Buffer, list[int]] = {}
    for piece, start in zip(order.pieces, starts.tolist(), strict=True):
        if piece.start == 0 or piece.buffer in split:
            offsets.setdefault(piece.buffer, []).append(start)
    return BodyPlan(order.steps, offsets, size, inner)


def _scratch_of(body: Body) -> list[Buffer]:
    """Without the scratch that only one inner body mentions, which that body plans for itself."""
    mentions = Counter[Buffer]()
    for operation in body:
        if isinstance(operation, Computation):
            mentions.update(2 * in_order_of_use([operation]))
        else:
            mentions.update(2 * [operation.condition.buffer])
            mentions.update(buffer for each in operation.bodies() for buffer in in_order_of_use(each))
    return [buffer for buffer, count in mentions.items() if count > 1 and buffer.kind == "scratch"]


def _place(order: Schedule) -> tuple[Array, int]:
    """Each piece's offset, and the total size. Inputs come first, and each other piece takes the lowest gap."""
    pieces, first, last = order.pieces, order.first, order.last.copy()
    kinds = np.array([piece.buffer.kind for piece in pieces], str)
    sizes = np.array([piece.size for piece in pieces], np.int64)
    fixed, bases, top = np.zeros(len(pieces), np.int64), {}, 0
    for k in np.flatnonzero(kinds == "input"):
        if (buffer := pieces[k].buffer) not in bases:
            bases[buffer], top = top, top + buffer.nbytes + -buffer.nbytes % ALIGNMENT
        fixed[k] = bases[buffer] + pieces[k].start
    if len(bases) > 1:  # a caller may then copy outputs to inputs, one by one, so they must lie apart
        first = np.where(kinds == "output", 0, first)

    def place_by(key: Array) -> tuple[Array, int]:
        starts, is_placed = fixed.copy(), kinds == "input"
        for k in np.argsort(key, kind="stable"):
            if not is_placed[k]:
                met = np.flatnonzero(is_placed & (first <= last[k]) & (first[k] <= last))
                alignment = max(pieces[k].buffer.item_size, 4)
                starts[k], is_placed[k] = _lowest_gap(starts[met], sizes[met], sizes[k], alignment), True
        return starts, int((starts + sizes).max(initial=0))

    keys = [-sizes, first, -last, -sizes * (last - first + 1)]  # no one order is best for all models
    return min(map(place_by, keys if len(pieces) <= _FEW_PIECES else keys[:1]), key=lambda placed: placed[1])


def _lowest_gap(starts: Array, sizes: Array, size: int, alignment: int) -> int:
    order = np.argsort(starts)
    free = np.append(0, np.maximum.accumulate((starts + sizes)[order]))
    free += -free % alignment
    return int(free[np.append(starts[order] - free[:-1] >= size, True).argmax()])
