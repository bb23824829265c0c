"""The operations that nodes are lowered to, the function that holds them, and helpers to walk and rewrite it.

A computation writes every element of `out` with the value of its formula `expr`, whose loads have the shape of `out`.
An integer value must fit the type of `out`. It never reads an element that it writes, unless its buffer has just one
or it is a `Scan`. Operations take effect in order, and a failed check ends the run before any later change to state.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

from ...kernels import NodePath
from ...kernels.arithmetic.fixed_point import Multiplier
from ...kernels.arithmetic.window import WindowAxis
from ...schema import Array, Shape
from .expr import Expr, walk, with_views
from .memory import Buffer, View

Scaling = Multiplier | Array | None
"""What turns int32 sums into `result`, with one entry or one for each channel.

A Multiplier is applied, and float64 factors are multiplied and rounded half away from zero; both then saturate to
int16. None leaves the sums as they are.
"""

Fusion = tuple[NodePath, NodePath]
"""A node, and the node into whose operation its work was fused."""


@dataclass(eq=False, slots=True)
class Computation:
    node: NodePath  # the profile gives its time to this node, and a failed check names it
    out: View
    expr: Expr
    # True if it takes so little time that sharing code with other sizes beats specializing the code.
    is_minor: bool = field(default=False, kw_only=True)
    # A row's bits must not depend on how many rows there are, so that a language model's prefill and decode agree.
    is_repeatable: bool = field(default=False, kw_only=True)

    # Nearly every pass asks for its sources and whether it can fail, so the answers are kept.
    _summary: tuple[Sequence[View], bool] | None = field(default=None, init=False, repr=False)

    formula_fields: ClassVar[tuple[str, ...]] = ("expr",)
    operand_fields: ClassVar[tuple[str, ...]] = ()

    def formulas(self) -> list[Expr]:
        return [getattr(self, name) for name in self.formula_fields]

    def operands(self) -> list[View]:
        """The views that it reads outside its formulas. A filter's constants are left out."""
        return [view for name in self.operand_fields if (view := getattr(self, name))]

    def sources(self) -> Sequence[View]:
        """Every view that it reads."""
        return (self._summary or self._summarize())[0]

    def can_fail(self) -> bool:
        return (self._summary or self._summarize())[1]

    def _summarize(self) -> tuple[Sequence[View], bool]:
        parts = [part for formula in self.formulas() for part in walk(formula)]
        loaded = [part.value for part in parts if part.op == "load"]
        self._summary = (*self.operands(), *loaded), "check" in [part.op for part in parts]
        return self._summary

    def with_formulas(self, change: Callable[[Expr], Expr]) -> Self:
        """The same computation, with `change(formula)` for each of its formulas."""
        changed: dict[str, Any] = {name: change(getattr(self, name)) for name in self.formula_fields}
        return replace(self, **changed)

    def with_views(self, change: Callable[[View], View]) -> Self:
        """The same computation, on `change(view)` for each view that it reads or writes."""
        changed: dict[str, Any] = {name: with_views(getattr(self, name), change) for name in self.formula_fields}
        changed |= {name: change(view) for name in ("out", *self.operand_fields) if (view := getattr(self, name))}
        return replace(self, **changed)


@dataclass(eq=False, slots=True)
class Map(Computation):
    """Elementwise work: there is only the formula, and it has no `result`."""


@dataclass(eq=False, slots=True)
class Update(Computation):
    """Writes part of a buffer: `out`, moved on by `offset` elements. The formula must keep that inside the buffer."""

    offset: Expr  # int32; its loads have the shape ()

    formula_fields = ("offset", "expr")


@dataclass(eq=False, slots=True)
class Scan(Update):
    """An Update of the shape [lines, steps, width], whose steps take effect one after another.

    Several steps may write the same element. The formula may read what earlier steps wrote, but only at the same line
    and at the same position in the width. The loads in `offset` have the whole shape, and vary only with the step.
    """


@dataclass(eq=False, slots=True)
class Reduce(Computation):
    """`result` combines `term` over the axes where `out` has size 1 and `shape` does not. NaN is never a min or max."""

    combine: Literal["add", "min", "max"]
    shape: Shape  # of the loads in `term`
    term: Expr
    # It finds the range in which a dynamic-range op quantizes a row, and the row need not match LiteRT's to the bit.
    finds_range: bool = field(default=False, kw_only=True)

    formula_fields = ("term", "expr")


@dataclass(frozen=True, eq=False)
class Filter:
    """The constants of a convolution."""

    weights: View  # [outputs, height, width, inputs]; float32, float16 or an 8-bit type
    bias: View | None = None  # [outputs]; float32 or int32
    weight_zero_point: int = 0
    scaling: Scaling = None
    is_rectified: bool = False  # the formula treats all results below zero as zero, so they need not be exact
    # [outputs, blocks]; floats. A scale for each block of an output's integer weights; `result` is then float32.
    block_scales: View | None = None
    # If not zero, the outputs are those of this many neighbouring pixels of floats. Weights of -0.0 then stand for taps
    # that are not there, so they add nothing even where the source is NaN.
    staggered_pixels: int = 0

    @property
    def fits_int8(self) -> bool:
        """Whether the weights are int8 once their zero point is taken off."""
        return self.weights.type == "int8" and self.weight_zero_point == 0


@dataclass(eq=False, slots=True)
class Convolve(Computation):
    """`result` is the scaled bias + sum((source - zero_point) * (weights - weight_zero_point)), over a window.

    Views are [batch, height, width, channels], and the channels of `out` are adjacent. Taps outside the source add
    nothing. If depthwise, the filter has one input, and each channel sees only itself.
    """

    source: View
    window: tuple[WindowAxis, WindowAxis]
    filter: Filter
    zero_point: int = 0
    is_depthwise: bool = False
    is_winograd: bool = False  # whether the back end should use Winograd's method; see `passes/winograd.py`

    operand_fields = ("source",)


@dataclass(eq=False, slots=True)
class MatMul(Computation):
    """`result` is the scaled product of `left` and `right`, less their zero points.

    They are [a, b, rows, depth] and [a, b, depth, columns], where a and b are batch axes.
    """

    left: View
    right: View
    zero_points: tuple[int, int] = (0, 0)
    scaling: Scaling = None
    is_paired: bool = False  # `right` is [a, b, depth / 2, columns * 2]: each column's next two values side by side

    operand_fields = ("left", "right")


@dataclass(eq=False, slots=True)
class Softmax(Computation):
    """`result` is the softmax of beta * source along the last axis, in float32. `expand_softmax` rewrites it."""

    source: View
    beta: float = 1.0

    operand_fields = ("source",)


@dataclass(eq=False, slots=True)
class Attend(Computation):
    """`result` is the mean of the values, weighted by the softmax of each query's scores.

    All is float32, except with `value_scales`, and that the keys and values of a repeatable one may be int8, less
    their zero points.

    Views are [a, b, rows, channels], where a and b are batch axes. `queries` and `out` have a row for each query, and
    `keys` and `values` for each key. The formula is only `result`.
    """

    queries: View
    keys: View
    values: View
    score: Expr  # of a `result` that is one query times one key; its loads are [a, b, queries, keys]
    zero_points: tuple[int, int] = field(default=(0, 0), kw_only=True)  # of the keys, and of the values
    # int32 [a, b, queries, 1]: the first key, and the one after the last, that can have any weight.
    first_visible: View | None = None
    stop_visible: View | None = None
    needs_floats: bool = False  # whether a back end may not use int16 products for it
    # If given, the keys are int16. The values are too, with two keys' in each int32 of [a, b, keys / 2, channels].
    value_scales: View | None = None  # [a, b, queries, keys], and the same for each query

    formula_fields = ("score", "expr")
    operand_fields = ("queries", "keys", "values", "first_visible", "stop_visible", "value_scales")


@dataclass(eq=False, slots=True)
class If:
    """Runs one of two bodies."""

    node: NodePath
    condition: View  # one bool
    then: "Body"
    otherwise: "Body"

    def bodies(self) -> tuple["Body", "Body"]:
        return self.then, self.otherwise


@dataclass(eq=False, slots=True)
class While:
    """Runs `test`, which sets the condition, and then `body`, again and again until the condition is false."""

    node: NodePath
    condition: View  # one bool
    test: "Body"
    body: "Body"

    def bodies(self) -> tuple["Body", "Body"]:
        return self.test, self.body


Operation = Computation | If | While
Body = tuple[Operation, ...]


class Function(NamedTuple):
    """The IR of one partition. Its buffers are the ones that its operations use."""

    name: str
    body: Body
    fusions: tuple[Fusion, ...] = ()  # in the order that the passes made them


def all_operations(body: Iterable[Operation]) -> Iterator[Operation]:
    """Yields every operation in program order, including those inside `If` and `While`."""
    for operation in body:
        yield operation
        if not isinstance(operation, Computation):
            for inner in operation.bodies():
                yield from all_operations(inner)


def computations(body: Iterable[Operation]) -> Iterator[Computation]:
    for operation in body:
        if isinstance(operation, Computation):
            yield operation
        else:
            for inner in operation.bodies():
                yield from computations(inner)


def buffers_read(operation: Operation) -> set[Buffer]:
    if isinstance(operation, Computation):
        return {view.buffer for view in operation.sources()}
    inner = (buffer for body in operation.bodies() for each in body for buffer in buffers_read(each))
    return {operation.condition.buffer, *inner}


def buffers_written(operation: Operation) -> set[Buffer]:
    if isinstance(operation, Computation):
        return {operation.out.buffer}
    return {each.out.buffer for each in computations([operation])}


def changes_state(body: Iterable[Operation]) -> bool:
    return any(each.out.buffer.kind == "state" for each in computations(body))


def overwritten_buffers(function: Function) -> set[Buffer]:
    """The buffers whose elements are written more than once: state, loop variables, and targets of an Update."""
    found: set[Buffer] = set()
    elements: dict[Buffer, int] = {}
    for operation in computations(function.body):
        buffer = operation.out.buffer
        elements[buffer] = elements.get(buffer, 0) + operation.out.size
        if buffer.kind == "state" or isinstance(operation, Update) or elements[buffer] > buffer.size:
            found.add(buffer)
    return found


def rewrite_bodies(function: Function, rewrite: Callable[[Body], Iterable[Operation]]) -> Function:
    """Passes every body through `rewrite`: those inside `If` and `While` first, and the function's own last."""
    return function._replace(body=_rewritten(function.body, rewrite))


def _rewritten(body: Body, rewrite: Callable[[Body], Iterable[Operation]]) -> Body:
    def with_inner_rewritten(control: If | While) -> Operation:
        return type(control)(control.node, control.condition, *(_rewritten(each, rewrite) for each in control.bodies()))

    return tuple(
        rewrite(tuple([each if isinstance(each, Computation) else with_inner_rewritten(each) for each in body]))
    )


def rewrite_computations(function: Function, rewrite: Callable[[Computation], Iterable[Operation]]) -> Function:
    """Replaces each computation, wherever it is, with the list that `rewrite` gives for it. `[operation]` keeps it."""

    def each_of(body: Body) -> Iterator[Operation]:
        for operation in body:
            yield from rewrite(operation) if isinstance(operation, Computation) else [operation]

    return rewrite_bodies(function, each_of)
