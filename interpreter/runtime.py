"""One loaded model: an executor for each of its graphs, its back end, and the state that its nodes share."""

import os
import threading
import weakref
from numbers import Integral
from typing import Any, Self, get_args

from ..delegates import Backend, choose_backend
from ..kernels import NodePath, Registry, Rounding
from ..kernels.errors import NodeError
from ..kernels.registry import is_stock
from ..schema import Limits, Model, ModelError, called_subgraphs, default_limits, load_model
from ..schema.bundles.sources import Source
from ..schema.model.values import unpacked_bytes
from ..system.forks import delay_forks, fork_delayed
from ..system.garbage import collector_paused
from .arena import plan_arena
from .compiling import Compiler
from .context import Context, Profile
from .evaluate import REFERENCE
from .executor import Executor
from .graph import Graph, has_state
from .unsupported import require_supported

# Stopping a run after one of these ops is safe. They only read state, or change it in one independent step.
_HARMLESS_TO_STOP = frozenset(
    {"READ_VARIABLE", "HASHTABLE_FIND", "HASHTABLE_SIZE", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}
    | {"CALL_ONCE"}  # an initializer that was stopped runs again from its start
)


class Runtime:
    """The settings are those of `Interpreter`."""

    def __init__(
        self,
        model: Model,
        backend: str | Backend | None = None,
        threads: int | None = None,
        rounding: Rounding = "auto",
        registry: Registry | None = None,
        preserve_all: bool = False,
        limits: Limits | None = None,
    ) -> None:
        if rounding not in get_args(Rounding):
            raise ValueError(f"there is no rounding {rounding!r}; choose from {', '.join(get_args(Rounding))}")
        if not (threads is None or (isinstance(threads, Integral) and int(threads) >= 1)):
            raise ValueError(f"num_threads should be an int of at least 1, and is {threads!r}")
        if registry:  # if the first eval imported this module, a child forked at that moment would hang
            from . import users_kernels  # noqa: F401
        backend, threads = backend or os.environ.get("FEATHERLITE_BACKEND") or "auto", int(threads or 1)
        self.model, self.registry = model, registry
        self.settings = {"backend": backend, "threads": threads, "rounding": rounding, "preserve_all": preserve_all}
        self.lock = threading.RLock()
        self.lost_results: set[int] = set()  # in a copy, the subgraphs whose computed tensors were not copied
        self.has_partial_state = False  # whether a run that changes state was stopped part way
        self.context = context = Context(model, rounding, registry, limits or default_limits())
        graphs = _load_graphs(context)
        chosen = choose_backend(backend, threads, plan_arena) if isinstance(backend, str) else backend
        self.compiler = Compiler(chosen, graphs, context, preserve_all) if chosen else None
        self.graphs = self.compiler.graphs if self.compiler else graphs
        self._has_state: dict[int, bool] = {}  # by subgraph
        # A user's kernel may give other shapes each time that it is prepared, so no plan with one can be used again.
        keeps_plans = all(graph.has_only_stock_kernels for graph in graphs)
        self.executors = [Executor(graph, self.compiler, preserve_all, keeps_plans) for graph in self.graphs]
        context.executors = [weakref.ref(executor) for executor in self.executors]
        self._supported: set[int] = set()
        _runtimes.add(self)

    @classmethod
    def load(cls, source: Source, limits: Limits | None = None, **settings: Any) -> Self:
        with fork_delayed(), collector_paused():
            return cls(load_model(source, limits), limits=limits, **settings)

    @property
    def backend_name(self) -> str:
        """The back end that was chosen, which is never "auto"."""
        return self.compiler.backend.name if self.compiler else REFERENCE

    @property
    def packed_bytes(self) -> int:
        return self.compiler.weights.packed_bytes if self.compiler else 0

    def allocate(self, executor: Executor) -> None:
        self.require_supported(executor.index)
        try:
            executor.allocate()
        except NodeError as error:
            if "batch size" not in str(error):
                error.args = (f"{error}{_batch_advice(executor)}",)
            raise

    def require_supported(self, subgraph: int) -> None:
        if subgraph not in self._supported:
            require_supported(self.model, self.registry, subgraph)
            self._supported.add(subgraph)

    def profile(self, executor: Executor) -> dict[NodePath, float]:
        """Invokes once, and returns the seconds spent in each node."""
        with self.lock:
            try:
                self.context.profile = profile = Profile()
                executor.invoke()
            finally:
                self.context.profile = None
        return dict(profile.seconds)

    def may_be_inlined(self, subgraph: int) -> bool:
        return self.compiler is not None and self.compiler.may_inline(subgraph)

    def stop_inlining(self) -> None:
        """From now on called graphs run by themselves, so that their tensors can be read."""
        assert self.compiler
        allocated = [executor for executor in self.executors if executor.is_allocated]
        for executor in self.executors:
            executor.forget_plans()
        self.compiler.inlines_calls = False
        for executor in allocated:
            executor.allocate()

    def reset_variables(self) -> None:
        with self.lock:
            self.context.resources.clear()
            self.context.variables.reset()
            for executor in self.executors:
                executor.reset_variables()
                if not executor.graph.has_only_stock_kernels:
                    executor.restart_users_kernels()
            self.has_partial_state = False

    def is_stateful(self, subgraph: int) -> bool:
        """Whether equal inputs can give different outputs."""
        if subgraph not in self._has_state:  # a job asks for every block of samples
            self._has_state[subgraph] = has_state(self.graphs, subgraph)
        return self._has_state[subgraph]

    def note_stopped_run(self, subgraph: int, failed_node: int | None = None) -> None:
        """Notes whether a stopped run may have changed part of the state. `failed_node` says how far the run got."""
        graph = self.graphs[subgraph]
        operators = graph.spec.operators
        stop = last = len(operators) if failed_node is None else failed_node
        if failed_node is not None:  # a stock kernel makes its checks before it changes anything
            stop += bool(called_subgraphs(operators[last])) or not is_stock(operators[last], graph.kernels[last])
        # Generated code may compute a variable's next value straight into that variable.
        stores = (k for k, op in enumerate(operators) if op.op == "ASSIGN_VARIABLE" and op.inputs[-1] in graph.writer)
        reached = [*range(stop), *(k for k in stores if graph.writer[operators[k].inputs[-1]] <= last)]
        reads_variables = any(k in graph.variables for node in reached for k in operators[node].inputs)
        self.has_partial_state |= reads_variables or has_state(self.graphs, subgraph, reached, _HARMLESS_TO_STOP)

    def keep_partial_state(self) -> None:
        self.has_partial_state = False


def _load_graphs(context: Context) -> list[Graph]:
    specs = list(context.model.subgraphs)
    if len(specs) > 1:
        from ..kernels.callee import as_called

        specs = as_called(context.model)
    context.budget.used = sum(map(unpacked_bytes, specs))
    try:
        return [Graph(index, spec, context) for index, spec in enumerate(specs)]
    except MemoryError:
        raise ModelError("the machine has too little memory to unpack this model's constants") from None


def _batch_advice(executor: Executor) -> str:
    """Text to add to an error from prepare. A wrong batch size often shows up as a mismatch far from the input."""
    inputs = [tensor for tensor in executor.inputs if len(tensor.spec.shape) == tensor.rank > 1]
    resized = [tensor for tensor in inputs if tensor.shape != tensor.spec.shape]
    if not resized or any(tensor.shape[1:] != tensor.spec.shape[1:] for tensor in resized):
        return ""
    name, given, stored = resized[0].name, resized[0].shape[0], resized[0].spec.shape[0]
    others = ", ".join(repr(tensor.name) for tensor in inputs if tensor.shape[0] == stored)
    advice = f", or give {others} the same batch size" if others else ""
    return f"\nInput {name!r} has batch size {given}, and the file has {stored}. Run {stored} at a time{advice}."


def _free_locks_in_child() -> None:
    """A forked child has none of its parent's other threads, so a lock that one of them held would never be freed."""
    for runtime in _runtimes:
        if runtime.lock.acquire(blocking=False):
            runtime.lock.release()
        else:
            runtime.lock, runtime.context.profile = threading.RLock(), None


_runtimes: "weakref.WeakSet[Runtime]" = weakref.WeakSet()
delay_forks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_locks_in_child)
