"""What the graphs and nodes of one interpreter share."""

import weakref
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from ..delegates.ir.memory import Place
from ..kernels import Kernel, KernelError, NodePath, Registry, Rounding
from ..kernels.blame import blame
from ..kernels.budget import Budget
from ..kernels.checks import STRAY_INDEX
from ..kernels.registry import find_kernel
from ..kernels.variables import VariableName, Variables
from ..schema import Array, Limits, Model, Operator
from ..schema.values import unpacked_bytes
from .folding import Folding
from .profile import Profile

if TYPE_CHECKING:
    from .graph import Graph


class Context:
    """Nodes refer to this, so it holds the graphs weakly. Without a cycle, a dropped interpreter is freed at once."""

    def __init__(
        self, model: Model, rounding: Rounding, registry: Registry | None, preserve_all: bool, limits: Limits
    ) -> None:
        self.model, self.rounding, self.registry, self.preserve_all = model, rounding, registry, preserve_all
        unpacked = unpacked_bytes(model)
        self.budget, self.folding = Budget(limits, used=unpacked), Folding.for_model(model, unpacked)
        self.variables = Variables()
        self.resources: dict[Hashable, Any] = {}
        self.graphs: Sequence[weakref.ref[Graph]] = ()
        self.profile: Profile | None = None  # set during an invoke that is being timed
        self.inlines_calls = not preserve_all

    def kernel_for(self, operator: Operator) -> Kernel:
        """An unknown op gets a blank kernel, so that the model can be looked at; allocate refuses it."""
        return (find_kernel(operator, self.registry) or Kernel)()

    def subgraph(self, index: int) -> "Graph":
        graph = self.graphs[index]() if 0 <= index < len(self.graphs) else None
        if graph is None:
            raise KernelError(f"it calls subgraph {index}, and the model has {len(self.graphs)}")
        return graph

    def array_at(self, place: Place) -> Array:
        match place:
            case "tensor", int(subgraph), int(index):
                return self.subgraph(subgraph).tensors[index].array
            case "variable", str(type), int(size), *name:
                return self.variables.named(_variable_name(name)).pinned(type, size)
            case "header", *name:
                return self.variables.named(_variable_name(name)).header
            case "initialized", int(subgraph):
                return self.variables.is_initialized(subgraph)
        raise AssertionError(f"there is no place {place}")

    def error_at(self, node: NodePath, message: str) -> Exception:
        if message.startswith(STRAY_INDEX):
            from .diagnosis import reference_error

            (subgraph, index), *_ = node
            if named := reference_error(self.subgraph(subgraph), self.subgraph(subgraph).nodes[index]):
                return named
        error: Exception = KernelError(self.variables.filled_in(message))
        for subgraph, index in reversed(node):
            error = blame(self.subgraph(subgraph).nodes[index], error)
        return error


def _variable_name(parts: Sequence[Any]) -> Hashable:
    return parts[0] if len(parts) == 1 else VariableName(*parts)
