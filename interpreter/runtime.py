"""One loaded model: its graphs, its back end, and the state that its nodes share."""

import gc
import os
import sys
import threading
import weakref
from functools import cached_property
from typing import get_args

from ..delegates import choose_backend
from ..kernels import NodePath, Registry, Rounding
from ..kernels.blame import NodeError
from ..schema import Limits, Model, ModelError, default_limits
from ..schema.forks import delay_forks
from .arena import plan_arena
from .context import Context
from .effects import have_state
from .graph import Graph
from .planning import Compilation
from .profile import Profile
from .unsupported import require_supported

# These only read state, or change it in one step that does not depend on the rest of the run.
_HARMLESS_TO_STOP = frozenset(
    {"READ_VARIABLE", "HASHTABLE_FIND", "HASHTABLE_SIZE", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}
    | {"CALL_ONCE"}  # an initializer that was stopped runs again from its start
)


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
        if registry:  # now, as a child forked during a first eval's import would hang
            from . import users_kernels  # noqa: F401
        self.model = model
        self.settings = {"backend": backend, "threads": threads, "rounding": rounding, "preserve_all": preserve_all}
        self.is_copy = False
        self.has_partial_state = False  # whether a run that changes state was stopped part way
        self.rounding = rounding
        self.registry = registry
        self.preserve_all = preserve_all
        self.backend = choose_backend(backend, threads, plan_arena)
        self.lock = threading.RLock()
        self.context = context = Context(model, rounding, registry, preserve_all, limits or default_limits())
        compilation = Compilation(context, self.backend)
        self.weights, self._compilation = compilation.weights, compilation
        try:
            self.graphs = [Graph(index, context, compilation) for index in range(len(model.subgraphs))]
        except MemoryError:
            raise ModelError("the machine has too little memory to unpack this model's constants") from None
        context.graphs = [weakref.ref(graph) for graph in self.graphs]
        self._supported: set[Graph] = set()
        _runtimes.add(self)

    def allocate(self, graph: Graph) -> None:
        self.require_supported(graph)
        try:
            graph.allocate()
        except NodeError as error:
            from .diagnosis import batch_advice

            if "batch size" not in str(error):
                error.args = (f"{error}{batch_advice(graph)}",)
            raise

    def require_supported(self, graph: Graph) -> None:
        if graph not in self._supported:
            require_supported(self.model, self.registry, graph.index)
            self._supported.add(graph)

    def profile(self, graph: Graph) -> dict[NodePath, float]:
        """Invokes once, and returns the seconds spent in each node."""
        with self.lock:
            try:
                self.context.profile = profile = Profile()
                graph.invoke()
            finally:
                self.context.profile = None
        return dict(profile.seconds)

    def may_be_inlined(self, subgraph: int) -> bool:
        return self.backend is not None and self._compilation.may_inline(subgraph)

    def stop_inlining(self) -> None:
        """From now on called graphs run by themselves, so that their tensors can be read."""
        allocated = [graph for graph in self.graphs if graph.is_allocated]
        for graph in self.graphs:
            graph.forget_plans()
        self.context.inlines_calls = False
        for graph in allocated:
            graph.allocate()

    def reset_variables(self) -> None:
        with self.lock:
            self.context.resources.clear()
            self.context.variables.reset()
            for graph in self.graphs:
                graph.reset_variables()
                if self.registry:
                    graph.restart_users_kernels()
            self.has_partial_state = False

    def is_stateful(self, graph: Graph) -> bool:
        """Whether equal inputs can give different outputs."""
        return bool(graph.variables) or have_state(graph.nodes, self.context)

    def changes_state(self, graph: Graph) -> bool:
        """Whether stopping a run part way can leave state that no whole run would."""
        return bool(graph.variables) or have_state(graph.nodes, self.context, ignored=_HARMLESS_TO_STOP)

    def _recover_from_fork(self) -> bool:
        """In a child. Frees the lock if another thread held it, and returns whether one did."""
        if self.lock.acquire(blocking=False):
            self.lock.release()
            return False
        self.lock, self.context.profile = threading.RLock(), None
        return True


def _recover_runtimes() -> None:
    were_running = [runtime._recover_from_fork() for runtime in _runtimes]
    if any(were_running) and sys.version_info < (3, 12):  # until then, each cached property has one lock for all
        for found in gc.get_objects():
            if type(found) is cached_property:
                vars(found)["lock"] = threading.RLock()


_runtimes: "weakref.WeakSet[Runtime]" = weakref.WeakSet()
delay_forks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recover_runtimes)
