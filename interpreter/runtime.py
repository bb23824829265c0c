"""One loaded model: its graphs, its back end, and the state that its nodes share."""

from collections.abc import Hashable
from typing import Any, get_args

from ..delegates import choose_delegate
from ..kernels import Kernel, KernelError, Registry, Rounding
from ..kernels.registry import find_kernel
from ..schema import Model, Operator
from .arena import plan_arena
from .graph import Graph
from .unsupported import require_supported


class Runtime:
    def __init__(
        self,
        model: Model,
        backend: str,
        threads: int = 1,
        rounding: Rounding = "litert",
        registry: Registry | None = None,
        preserve_all: bool = False,
    ) -> None:
        if rounding not in get_args(Rounding):
            raise ValueError(f"there is no rounding {rounding!r}; choose from {', '.join(get_args(Rounding))}")
        self.model = model
        self.rounding = rounding
        self.registry = registry
        self.preserve_all = preserve_all
        self.resources: dict[Hashable, Any] = {}
        self.delegate = choose_delegate(backend, threads, plan_arena)
        self.graphs = [Graph(spec, self) for spec in model.subgraphs]
        self._is_supported = False

    def kernel_for(self, operator: Operator) -> Kernel:
        """An unknown op gets a blank kernel, so that the model can be looked at; allocate refuses it."""
        return (find_kernel(operator, self.registry) or Kernel)()

    def subgraph(self, index: int) -> Graph:
        if not 0 <= index < len(self.graphs):
            raise KernelError(f"it calls subgraph {index}, and the model has {len(self.graphs)}")
        return self.graphs[index]

    def allocate(self, graph: Graph) -> None:
        if not self._is_supported:
            require_supported(self.model, self.registry)
            self._is_supported = True
        graph.allocate()

    def reset_variables(self) -> None:
        self.resources.clear()
        for graph in self.graphs:
            graph.reset_variables()
