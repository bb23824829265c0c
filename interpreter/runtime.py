"""One loaded model: its graphs, its back end, and the state that its nodes share."""

import threading
import weakref
from typing import get_args

from ..delegates import choose_delegate
from ..kernels import Registry, Rounding
from ..kernels.budget import Budget
from ..schema import Limits, Model, ModelError, called_subgraphs, default_limits
from ..schema.values import unpacked_bytes
from .arena import plan_arena
from .context import Context
from .folding import Folding
from .graph import Graph
from .idioms import with_steady_loops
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
        limits: Limits | None = None,
    ) -> None:
        if rounding not in get_args(Rounding):
            raise ValueError(f"there is no rounding {rounding!r}; choose from {', '.join(get_args(Rounding))}")
        self.model = model
        self.rounding = rounding
        self.registry = registry
        self.preserve_all = preserve_all
        self.delegate = choose_delegate(backend, threads, plan_arena)
        self.lock = threading.RLock()
        unpacked = unpacked_bytes(model)
        self.budget = Budget(limits or default_limits(), used=unpacked)
        context = Context(rounding, registry, preserve_all, self.budget, Folding(model, unpacked))
        self.resources = context.resources
        try:
            specs = with_steady_loops(model, registry) if self.delegate and not preserve_all else model.subgraphs
            self.graphs = [Graph(spec, context, self.delegate) for spec in specs]
        except MemoryError:
            raise ModelError("the machine has too little memory to unpack this model's constants") from None
        context.graphs = [weakref.ref(graph) for graph in self.graphs]
        self._is_supported = False

    def allocate(self, graph: Graph) -> None:
        if not self._is_supported:
            require_supported(self.model, self.registry)
            self._is_supported = True
        graph.allocate()

    def reset_variables(self) -> None:
        with self.lock:
            self.resources.clear()
            for graph in self.graphs:
                graph.reset_variables()

    def is_stateful(self, graph: Graph) -> bool:
        """Whether equal inputs can give different outputs. An op that calls subgraphs is judged by what they hold."""
        seen, waiting = {graph}, [graph]
        for current in waiting:
            if current.variables:
                return True
            for node in current.nodes:
                callees = {self.graphs[index] for index in called_subgraphs(node.spec)}
                if node.kernel.stateful and not callees:
                    return True
                waiting += callees - seen
                seen |= callees
        return False
