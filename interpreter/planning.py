"""Makes a graph's segment plans, and keeps them by shape: in memory here, and on disk through the back end."""

from collections.abc import Callable, Hashable
from functools import cached_property

from ..delegates import Backend
from ..delegates.dump import is_dumping
from ..delegates.weights import Weights
from ..kernels import KernelError
from ..kernels.registry import is_stock
from ..schema import Array, content_digest
from ..schema.forks import fork_delayed
from ..schema.garbage import collector_paused
from .context import Context
from .partitioning import Liveness, compile_partitions, on_numpy
from .preparation import Prepared
from .segments import SegmentPlan

_MOST_PLANS = 16  # for each graph
# Shapes that change during invoke can change every time, and compiling costs far more than a small NumPy call.
_FREE_REPLANS = 4
_BYTES_WORTH_COMPILING = 1 << 18

Shapes = tuple[Hashable, ...]


class Compilation:
    """What one interpreter's graphs compile with."""

    def __init__(self, context: Context, backend: Backend | None) -> None:
        self.backend, self._context = backend, context

        def folded_values(subgraph: int, index: int) -> Array:
            return context.subgraph(subgraph).constant_values(index)

        self.weights = Weights(context.model, context.budget.limits, folded_values)
        self.has_replaced_constants = False
        operators = (operator for graph in context.model.subgraphs for operator in graph.operators)
        loops = (operator for operator in operators if operator.op == "WHILE" and not operator.is_custom)
        is_compiled = backend and not context.preserve_all
        self.loop_bodies = {operator.options.body_subgraph_index for operator in loops} if is_compiled else set()

    def may_inline(self, subgraph: int) -> bool:
        """Never a graph that users can run by itself, as they may change it."""
        is_entry = subgraph == 0 or any(signature.subgraph == subgraph for signature in self._context.model.signatures)
        return self._context.inlines_calls and not is_entry and self._is_worth_inlining

    @cached_property
    def _is_worth_inlining(self) -> bool:
        from .copies import is_worth_inlining

        return is_worth_inlining(self._context.model)

    @cached_property
    def has_only_stock_kernels(self) -> bool:
        """A user's kernel may give other shapes each time that it is prepared."""
        graphs = map(self._context.subgraph, range(len(self._context.graphs)))
        return not self._context.registry or all(is_stock(n.spec, n.kernel) for graph in graphs for n in graph.nodes)

    def disk_key(self, request: str) -> str | None:
        """None if anything but the file, the settings and the request has had a say in the prepared nodes."""
        context = self._context
        graphs = map(context.subgraph, range(len(context.graphs)))
        ends = (tensor for graph in graphs for tensor in (*graph.inputs, *graph.outputs))
        has_history = self.has_replaced_constants or context.folding.has_refused or not self.has_only_stock_kernels
        if context.model.content is None or has_history or any(t.quantization is not t.spec.quantization for t in ends):
            return None
        settings = context.rounding, context.inlines_calls, context.budget.limits
        return repr((content_digest(context.model).hex(), settings, request))


class Plans:
    """One graph's. A segment is known by `shapes`: those of the graph's sources, and of each late node before it."""

    def __init__(self, subgraph: int, compilation: Compilation, shapes_vary: bool) -> None:
        self._subgraph, self._compilation = subgraph, compilation
        self._shapes_vary = shapes_vary
        self._recent: dict[Shapes, SegmentPlan] = {}  # the least recently used comes first
        self._replans = 0

    def clear(self) -> None:
        self._recent.clear()

    def for_shapes(
        self, shapes: Shapes | None, prepare: Callable[[], Prepared], liveness: Liveness, is_replan: bool
    ) -> SegmentPlan:
        """Leaves the segment's tensors and nodes prepared for it. `is_replan` says that an invoke is waiting."""
        if shapes is not None and (plan := self._recent.pop(shapes, None)):
            self._recent[shapes] = plan
            plan.restore()
            return plan
        with fork_delayed(), collector_paused():
            return self._new_plan(shapes, prepare(), liveness, is_replan)

    def _new_plan(self, shapes: Shapes | None, prepared: Prepared, liveness: Liveness, is_replan: bool) -> SegmentPlan:
        self._replans += is_replan
        keeps_changing = is_replan and self._replans > _FREE_REPLANS
        try:
            plan = self._plan(prepared, shapes, liveness, keeps_changing)
        except KernelError:  # the weights of other plans may have left no room
            if not self._recent:
                raise
            self.clear()
            plan = self._plan(prepared, shapes, liveness, keeps_changing)
        if shapes is not None and self._compilation.has_only_stock_kernels and not is_dumping():
            self._recent[shapes] = plan
            while len(self._recent) > _MOST_PLANS:
                del self._recent[next(iter(self._recent))]
        return plan

    def _plan(self, prepared: Prepared, shapes: Shapes | None, liveness: Liveness, keeps_changing: bool) -> SegmentPlan:
        nodes, compilation, (last_reader, kept, carried) = prepared.static, self._compilation, liveness
        is_small = keeps_changing and sum(t.nbytes for node in nodes for t in node.outputs) < _BYTES_WORTH_COMPILING
        if compilation.backend is None or is_small or not nodes:
            return SegmentPlan(prepared, [on_numpy(nodes)] if nodes else [], last_reader, kept)

        needs = sorted(t.index for t in kept), sorted((output.index, given.index) for output, given in carried.items())
        request = self._subgraph, shapes, needs, [node.index for node in nodes]
        # A stream of new sizes would only push other models' plans out of the disk cache.
        is_passing = keeps_changing or (self._shapes_vary and len(self._recent) == _MOST_PLANS)
        partitions = compile_partitions(
            nodes,
            compilation.backend,
            compilation.weights,
            liveness,
            shapes_vary=self._shapes_vary or keeps_changing,
            key=None if shapes is None or is_passing else compilation.disk_key(repr(request)),
        )
        return SegmentPlan(prepared, partitions, last_reader, kept)
