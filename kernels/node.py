"""A node of the op list, and the kernel that gives it meaning."""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeVar

from .. import schema
from ..schema import Array, Model, Operator, Options, Shape, decode_flexbuffer
from ..system.caching import cached_property
from .errors import KernelError
from .tensor import Tensor
from .variables import Variables

Rounding = Literal["auto", "litert", "micro", "legacy"]

NodePath = tuple[tuple[int, int], ...]
"""The (subgraph, index) of each calling node, outermost first, and then that of the node itself."""

TensorsByIndex = Sequence[Tensor] | Mapping[int, Tensor]

Reused = dict[tuple[int, str], tuple[object, Any]]
"""What `Node.reuse` has kept for one graph: a condition and a value, by the node's index and the value's name."""

_Value = TypeVar("_Value")


class InlinedGraph(NamedTuple):
    """A graph that is prepared for one call of it, so that a back end can compile it as part of the caller."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    nodes: Sequence["Node"]  # those that run


class Subgraph(Protocol):
    """What a control-flow kernel can do with another graph of the model."""

    @property
    def spec(self) -> schema.Subgraph: ...

    @property
    def inputs(self) -> Sequence[Tensor]:
        """A resize replaces the input and output tensors with new objects, so do not keep them."""

    @property
    def outputs(self) -> Sequence[Tensor]: ...

    def output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape] | None:
        """Prepares the graph for these inputs. None means that its output shapes depend on data."""

    def allocate_if_prepared(self) -> None: ...

    def call(self, inputs: Sequence[Array | None]) -> list[Array]:
        """Runs the graph. None leaves an input unchanged. The results are valid only until the next call."""

    def invoke(self) -> None:
        """Runs the graph on what its inputs already hold."""

    def inlined(self, arguments: Sequence[Tensor], changing: Set[int]) -> InlinedGraph | None:
        """The graph, prepared for these arguments. Constants stay constant, except at the positions in `changing`.

        None means that the graph must run by itself.
        """


class Context(Protocol):
    """What the nodes of one interpreter share."""

    @property
    def rounding(self) -> Rounding: ...

    @property
    def model(self) -> Model: ...

    @property
    def variables(self) -> Variables: ...

    @property
    def resources(self) -> dict[Hashable, Any]:
        """Hash tables and other state that `reset_all_variables` empties."""

    def subgraph(self, index: int) -> Subgraph: ...


class Kernel:
    """One op's prepare/eval pair. Each node has an instance of its own."""

    stateful: ClassVar[bool] = False
    """True if equal inputs can give different outputs, or if eval has effects beyond its outputs."""

    def prepare(self, node: "Node") -> None:
        """Checks the node, resizes its outputs, and keeps on `self` what eval needs. It runs after every resize."""
        raise NotImplementedError

    def eval(self, node: "Node") -> None:
        """Computes the results, and writes them into each output's `array`."""
        raise NotImplementedError


class Node:
    """An operator of a graph, with its tensors and its kernel."""

    lowering: Any = None
    """Lowering keeps the node's rule and parameters here, from when it accepts the node until it has lowered it."""

    def __init__(
        self,
        index: int,
        spec: Operator,
        tensors: TensorsByIndex,
        kernel: Kernel,
        context: Context,
        subgraph: int = 0,
        reused: Reused | None = None,
    ) -> None:
        self.index = index
        self.subgraph = subgraph
        self.spec = spec
        self.op = spec.op
        self.kernel = kernel
        self.context = context
        self.graph_tensors = tensors
        self.slots = tuple([tensors[k] if k >= 0 else None for k in spec.inputs])
        self.inputs = tuple(filter(None, self.slots))
        self.outputs = tuple(map(tensors.__getitem__, spec.outputs))
        self.intermediates = tuple(map(tensors.__getitem__, spec.intermediates))
        self._reused = {} if reused is None else reused

    def __repr__(self) -> str:
        name = f', "{self.outputs[0].name}"' if self.outputs and self.outputs[0].name else ""
        return f"node {self.index} ({self.op}{name})"

    def reuse(self, name: str, make: Callable[[], _Value], condition: object = None) -> _Value:
        """Returns `make()`, or what it gave when this node was last prepared, if `condition` is the same as then.

        A resize changes no type, option or scale, so work that depends only on those is done once. Any shape or tensor
        value that `make` reads must be in `condition`. The result is shared, so it must not change.
        """
        kept = self._reused.get((self.index, name))
        if kept is None or kept[0] != condition:
            kept = self._reused[self.index, name] = condition, make()
        value: _Value = kept[1]
        return value

    @cached_property
    def options(self) -> Options:
        """A builtin's options, or a custom op's FlexBuffer map."""
        return decode_flexbuffer(self.spec.custom_options) if self.spec.is_custom else self.spec.options

    @property
    def rounding(self) -> Rounding:
        """The runtime whose arithmetic to match.

        "auto" reads as "litert"; only `has_asymmetric_inputs` tells them apart.
        """
        return "litert" if self.context.rounding == "auto" else self.context.rounding

    def has_asymmetric_inputs(self, in_reference: bool) -> bool:
        """Whether a dynamic-range product quantizes its input asymmetrically, given what LiteRT's kernel does."""
        return in_reference or self.context.rounding == "auto"

    @property
    def output(self) -> Tensor:
        if len(self.outputs) != 1:
            raise KernelError(f"it has {len(self.outputs)} outputs, and should have 1")
        return self.outputs[0]

    def input(self, slot: int) -> Tensor:
        """The input at this position, which must be there."""
        tensor = self.optional(slot)
        if tensor is None:
            raise KernelError(f"input {slot} is missing")
        return tensor

    def optional(self, slot: int) -> Tensor | None:
        return self.slots[slot] if 0 <= slot < len(self.slots) else None

    def expect_inputs(self, count: int) -> tuple[Tensor, ...]:
        """All the inputs, for an op that takes exactly this many."""
        if not len(self.inputs) == len(self.slots) == count:
            raise KernelError(f"it has {len(self.inputs)} inputs, and should have {count}")
        return self.inputs

    def expect_outputs(self, count: int) -> tuple[Tensor, ...]:
        if len(self.outputs) != count:
            raise KernelError(f"it has {len(self.outputs)} outputs, and should have {count}")
        return self.outputs
