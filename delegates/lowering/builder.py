"""Collects the operations for a partition, and knows where each tensor's values are.

A tensor is a value that never changes, so it never shares memory with state. State is copied when it is read, and
`remove_copies` later removes the copy where that is safe.

A rule reads each input through `view`, and gives each output its values in one of three ways:

    destination    returns memory of the output's shape, for the rule to write
    output         does the same under another shape
    define         takes a view that already holds the values
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, TypeVar

from ...kernels import Context, NodePath, Tensor
from ...kernels.checks import STRAY_INDEX
from ...schema import Array, Shape
from ..ir.expr import Expr, as_index, check, clamp, literal, load, parameter, result, with_views
from ..ir.memory import Buffer, Kind, Place, View, constant, derived, scratch
from ..ir.operations import If, Map, MatMul, Operation, Reduce, Scan, Update, While
from ..weights.functions import counting
from .constants import recipe_of_array, view_of_tensor

_Made = TypeVar("_Made")


class Tabled(NamedTuple):
    """A tensor whose every value is a function of one byte of `source`."""

    source: View
    entries: Array  # by the byte's bit pattern


class Padded(NamedTuple):
    """An image that is `source` with real zeros around it."""

    source: View
    before: tuple[int, int]


class Builder:
    def __init__(self, context: Context, visible: Set[Tensor], carried: Mapping[Tensor, Tensor]) -> None:
        self.path: NodePath = ()  # of the node being lowered
        self.operations: list[Operation] = []  # of the body being lowered
        # Where a tensor must end up: its own memory, or inside a concatenation.
        self.destinations = {tensor: _memory_of(tensor, "output") for tensor in visible}
        self.tabled: dict[Tensor, Tabled] = {}
        self.padded: dict[Tensor, Padded] = {}
        self.saves_memory = False  # whether RAM and flash matter more than time, as on a microcontroller
        self.is_repeatable = bool(carried)  # only language models carry state; see `Computation.is_repeatable`
        self.may_approximate = context.rounding == "auto"  # see `Reduce.finds_range`
        self._context, self._carried = context, carried
        self._views: dict[Tensor, View] = {}
        self._states: dict[Place, View] = {}
        self._made_once: dict[Hashable, Any] = {}

    def view(self, tensor: Tensor) -> View:
        """The view that holds an input's values."""
        if tensor not in self._views:
            if tensor.spec.is_variable and not tensor.is_constant:  # a constant-folded variable never changes
                return self.copy(self.variable(tensor))
            is_constant = tensor.is_constant
            own = view_of_tensor(tensor, self._context) if is_constant else _memory_of(tensor, "input")
            self._views[tensor] = own
        return self._views[tensor]

    def read_carried(self) -> None:
        """Copies the inputs that `Partition.carried` will overwrite. It comes before any node."""
        for tensor in self._carried.values():
            self._views[tensor] = self.copy(self.variable(tensor))

    def write_carried(self, outputs: Sequence[Tensor]) -> None:
        """Stores each of these that is carried in the memory of its input, for the next run."""
        for output in outputs:
            if output in self._carried:
                self.write(self.variable(self._carried[output]), load(self.view(output)))

    def alias(self, tensor: Tensor, view: View) -> None:
        """Gives values to a tensor that no node writes, such as an inlined graph's input."""
        self._views[tensor] = view

    def constant(self, values: Array) -> View:
        """As `ir.memory.constant`, but values that lie in the model's file, such as scales, are read from there."""
        return constant(recipe_of_array(values, self._context.model))

    def variable(self, tensor: Tensor) -> View:
        """A variable tensor's own memory, for the op that updates it."""
        return self.state(("tensor", tensor.subgraph, tensor.index), *_layout(tensor))

    def state(self, place: Place, type: str, shape: Shape) -> View:
        if place not in self._states:
            self._states[place] = Buffer(type, shape, "state", place).view()
        return self.reshaped(self._states[place], shape)

    def destination(self, tensor: Tensor) -> View:
        """The view to which an output must be written."""
        if tensor not in self.destinations:
            self.destinations[tensor] = scratch(*_layout(tensor))
        self._views[tensor] = self.destinations[tensor]
        return self.destinations[tensor]

    def define(self, tensor: Tensor, view: View) -> None:
        """Declares that this view already holds an output's values, in C order. They are copied only if necessary."""
        if tensor in self.destinations:
            out = self.destinations[tensor]
            same_order = out.reshaped(view.shape)
            self.write(same_order or out, load(view if same_order else self.reshaped(view, out.shape)))
        _, shape = _layout(tensor)
        self._views[tensor] = view.reshaped(shape) or self.destinations.get(tensor) or self.reshaped(view, shape)

    def output(self, tensor: Tensor, shape: Shape, fill: Callable[[View], object]) -> None:
        """Calls `fill` to write an output under another shape. It gets a view whose last axis is contiguous."""
        view = self.destinations[tensor].reshaped(shape) if tensor in self.destinations else None
        if view is not None and view.strides[-1:] in ((), (0,), (1,)):
            self._views[tensor] = self.destinations[tensor]
            fill(view)
        else:
            fill(view := scratch(tensor.type, shape))
            self.define(tensor, view)

    def write(self, out: View, formula: Expr) -> None:
        self.operations.append(Map(self.path, out, formula.to("int64") if out.type == "int64" else formula))

    def update(self, out: View, offset: Expr, formula: Expr) -> None:
        self.operations.append(Update(self.path, out, formula, offset=offset))

    def scan(self, out: View, formula: Expr, offset: Expr | None = None) -> None:
        self.operations.append(Scan(self.path, out, formula, offset=offset or literal(0, "int32")))

    def copy(self, view: View) -> View:
        return self.compute(load(view), view.shape, view.type)

    def compute(self, formula: Expr, shape: Shape, type: str | None = None) -> View:
        """New scratch that holds the formula's values."""
        self.write(out := scratch(type or formula.type, shape), formula)
        return out

    def reduce(
        self,
        combine: Literal["add", "min", "max"],
        term: Expr,
        shape: Shape,
        axes: Sequence[int],
        finds_range: bool = False,
    ) -> View:
        """New scratch that holds the term combined along `axes`, which keep a size of 1."""
        out = scratch(term.type, tuple(1 if axis in axes else size for axis, size in enumerate(shape)))
        self.operations.append(
            Reduce(self.path, out, result(term.type), combine=combine, shape=shape, term=term, finds_range=finds_range)
        )
        return out

    def once(self, key: Hashable, make: Callable[[], _Made]) -> _Made:
        """Caches `make()` by key, for this body and those inside it. `make` may read tensors, but not state."""
        if key not in self._made_once:
            self._made_once[key] = make()
        made: _Made = self._made_once[key]
        return made

    def product(self, left: View, right: View) -> View:
        """New scratch that holds a product of float matrices. Up to two leading axes broadcast."""
        a, b = map(max, (1, 1, *left.shape)[-4:-2], (1, 1, *right.shape)[-4:-2])
        left, right = (view.broadcast((a, b, *view.shape[-2:])) for view in (left, right))
        out = scratch("float32", (*left.shape[:3], right.shape[3]))
        self.operations.append(MatMul(self.path, out, result("float32"), left, right))
        return out

    def dense(self, view: View) -> View:
        """The same values, adjacent and in C order. They are copied only if they must be."""
        if view.is_dense:
            return view
        is_small_constant = view.buffer.constant and view.size <= view.buffer.size
        return constant(view.as_constant()) if is_small_constant else self.copy(view)

    def reshaped(self, view: View, shape: Shape) -> View:
        """Like `View.reshaped`, but copies the values if no strides can give the shape."""
        reshaped = view.reshaped(shape) or self.dense(view).reshaped(shape)
        assert reshaped is not None
        return reshaped

    @contextmanager
    def inner_body(self) -> Iterator[list[Operation]]:
        """Operations that are added inside the block go to the list that this yields."""
        outer = self.operations, self._made_once
        self.operations, self._made_once = [], self._made_once.copy()
        yield self.operations
        self.operations, self._made_once = outer

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        """Operations added inside the block run only if the condition is true. Its loads must have the shape ()."""
        holds = self.compute(condition, ())
        with self.inner_body() as body:
            yield
        self.operations.append(If(self.path, holds, then=tuple(body), otherwise=()))

    @contextmanager
    def counted_loop(self, count: int) -> Iterator[Expr]:
        """Operations added inside the block run `count` times. Yields the loop's index, which has the shape ()."""
        if count == 1:
            yield literal(0, "int32")
            return
        index = self.compute(literal(0, "int32"), ())
        with self.inner_body() as test:
            goes_on = self.compute(load(index) < parameter(count), ())
        with self.inner_body() as body:
            yield load(index)
            self.write(index, load(index) + 1)
        self.operations.append(While(self.path, goes_on, test=tuple(test), body=tuple(body)))


def _layout(tensor: Tensor) -> tuple[str, Shape]:
    """The type and shape of its views. A complex tensor has a last axis for its real and imaginary parts."""
    return ("float32", (*tensor.shape, 2)) if tensor.type == "complex64" else (tensor.type, tensor.shape)


def _memory_of(tensor: Tensor, kind: Kind) -> View:
    return Buffer(*_layout(tensor), kind, ("tensor", tensor.subgraph, tensor.index)).view()


def broadcast(view: View, shape: Shape) -> Expr:
    """Loads a view, broadcast to a shape."""
    return load(view.broadcast(shape))


def along(values: Array | View, axis: int, shape: Shape) -> Expr:
    """Loads a constant vector that runs along one axis of a shape."""
    vector = values if isinstance(values, View) else constant(values.reshape(-1))
    for _ in shape[axis + 1 :]:
        vector = vector.with_axis(1)
    return broadcast(vector, shape)


def broadcast_scalar(number: Expr, shape: Shape) -> Expr:
    """Adapts a formula that loads only single numbers, such as a loop's index, for use under this shape."""
    return with_views(number, lambda view: view.restrided(shape, [0] * len(shape)))


def looked_up(entries: View, index: Expr, shape: Shape) -> Expr:
    """Loads the entries of a dense table at these indices, which must be in range."""
    return load(entries.restrided(shape, [0] * len(shape)), index)


def positions(axis: int, shape: Shape) -> Expr:
    """Each element's index along one axis."""
    return along(constant(derived(counting, "int32", (shape[axis],))), axis, shape)


def checked_offset(index: Expr, size: int, stride: int) -> Expr:
    """Returns index * stride. An index outside range(size) fails the run, and is clamped to keep loads in bounds."""
    index, failure = as_index(index), f"{STRAY_INDEX} for an axis of size {size}"
    return check(clamp(index, 0, size - 1), (index >= 0) & (index < parameter(size)), failure) * parameter(stride)


def rows_at(rows: View, index: Expr, shape: Shape) -> Expr:
    """Loads the rows with these indices, which must be in range. Each row is broadcast to the shape."""
    return load(rows.sliced(0, 0, 1).broadcast(shape), index * parameter(rows.strides[0]))
