"""What the graphs and nodes of one interpreter share."""

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..kernels import Kernel, KernelError, Node, Registry, Rounding, Subgraph
from ..kernels.budget import Budget
from ..kernels.registry import find_kernel, is_stock
from ..schema import Operator
from .folding import Folding


@dataclass
class Context:
    """Nodes refer to this, so it holds the graphs weakly and the delegate not at all.

    Without a cycle, a dropped interpreter frees its memory at once.
    """

    rounding: Rounding
    registry: Registry | None
    preserve_all: bool
    budget: Budget
    folding: Folding
    resources: dict[Hashable, Any] = field(default_factory=dict)
    graphs: Sequence[weakref.ref[Subgraph]] = ()

    def kernel_for(self, operator: Operator) -> Kernel:
        """An unknown op gets a blank kernel, so that the model can be looked at; allocate refuses it."""
        return (find_kernel(operator, self.registry) or Kernel)()

    def subgraph(self, index: int) -> Subgraph:
        graph = self.graphs[index]() if 0 <= index < len(self.graphs) else None
        if graph is None:
            raise KernelError(f"it calls subgraph {index}, and the model has {len(self.graphs)}")
        return graph


class OwningNode(Node):
    """Kernels keep their own bound methods. Such cycles would hold weights in memory until a full collection."""

    def __del__(self) -> None:
        if is_stock(self.spec, self.kernel):
            vars(self.kernel).clear()
