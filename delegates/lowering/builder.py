"""Collects the operations for a run of nodes, and knows where each tensor's values are."""

from collections.abc import Callable, Hashable, Sequence, Set
from typing import Any, Literal, NamedTuple, TypeVar

from ...kernels import Node, Tensor
from ...schema import Array, Shape
from ..ir.expr import Expr, load, result
from ..ir.memory import Buffer, View, constant, temporary
from ..ir.operations import Map, Operation, Reduce

_T = TypeVar("_T")


class Memo:
    """Keeps what is derived from a node's constants, for as long as they stay the same: across resizes."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[list[Array], Any]] = {}

    def get(self, key: Hashable, constants: Sequence[Tensor | None], derive: Callable[[], _T]) -> _T:
        arrays = [tensor.array for tensor in constants if tensor]
        kept = self._kept.get(key)
        if kept is None or any(old is not new for old, new in zip(kept[0], arrays, strict=True)):
            kept = self._kept[key] = arrays, derive()
        value: _T = kept[1]
        return value


class Tabled(NamedTuple):
    """A tensor whose every value is a function of one byte of `source`."""

    source: View
    entries: Array  # by the byte's bit pattern


class Padded(NamedTuple):
    """An image that is `source` with real zeros around it."""

    source: View
    before: tuple[int, int]


class Builder:
    def __init__(self, first: Node, visible: Set[Tensor], memo: Memo) -> None:
        self.node = first  # the one being lowered
        self.memo = memo
        self.operations: list[Operation] = []
        # Where a tensor must end up: its own memory, or inside a concatenation.
        self.destinations: dict[Tensor, View] = {}
        self.tabled: dict[Tensor, Tabled] = {}
        self.padded: dict[Tensor, Padded] = {}
        self._views: dict[Tensor, View] = {}
        for tensor in visible:
            self.destinations[tensor] = Buffer(tensor.type, tensor.shape, tensor).view()

    def view(self, tensor: Tensor) -> View:
        """Where an input's values are."""
        if tensor not in self._views:
            own = constant(tensor.array) if tensor.is_constant else Buffer(tensor.type, tensor.shape, tensor).view()
            self._views[tensor] = own
        return self._views[tensor]

    def destination(self, tensor: Tensor) -> View:
        """Where to write an output."""
        if tensor not in self.destinations:
            self.destinations[tensor] = temporary(tensor.type, tensor.shape)
        self._views[tensor] = self.destinations[tensor]
        return self.destinations[tensor]

    def define(self, tensor: Tensor, view: View) -> None:
        """Says that an output's values, in C order, are already in this view. They move only if they must."""
        if tensor in self.destinations:
            out = self.destinations[tensor]
            same_order = out.reshaped(view.shape)
            self.write(same_order or out, load(view if same_order else self.reshaped(view, out.shape)))
        self._views[tensor] = (
            view.reshaped(tensor.shape) or self.destinations.get(tensor) or self.reshaped(view, tensor.shape)
        )

    def output(self, tensor: Tensor, shape: Shape, fill: Callable[[View], object]) -> None:
        """Has `fill` write an output under another shape, to a view whose last axis is adjacent in memory."""
        view = self.destinations[tensor].reshaped(shape) if tensor in self.destinations else None
        if view is not None and view.strides[-1:] in ((), (0,), (1,)):
            self._views[tensor] = self.destinations[tensor]
            fill(view)
        else:
            fill(view := temporary(tensor.type, shape))
            self.define(tensor, view)

    def write(self, out: View, formula: Expr) -> None:
        self.operations.append(Map(self.node, out, formula))

    def compute(self, formula: Expr, shape: Shape, type: str | None = None) -> View:
        """A new temporary that holds the formula's values."""
        self.write(out := temporary(type or formula.type, shape), formula)
        return out

    def reduce(self, combine: Literal["add", "min", "max"], term: Expr, shape: Shape, axes: Sequence[int]) -> View:
        """A new temporary that holds the term combined along `axes`, which keep a size of 1."""
        out = temporary(term.type, tuple(1 if axis in axes else size for axis, size in enumerate(shape)))
        self.operations.append(Reduce(self.node, out, result(term.type), combine, shape, term))
        return out

    def dense(self, view: View) -> View:
        return view if view.is_dense else self.compute(load(view), view.shape, view.type)

    def reshaped(self, view: View, shape: Shape) -> View:
        reshaped = view.reshaped(shape) or self.dense(view).reshaped(shape)
        assert reshaped is not None
        return reshaped


def spread(view: View, shape: Shape) -> Expr:
    """Loads a view, broadcast to a shape."""
    return load(view.broadcast(shape))


def along(values: Array, axis: int, shape: Shape) -> Expr:
    """Loads a constant vector that runs along one axis of a shape."""
    return spread(constant(values.reshape(-1, *[1] * (len(shape) - 1 - axis))), shape)
