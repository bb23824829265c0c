"""Divides a segment's nodes between a back end and NumPy, and has the back end compile its share."""

import sys
from collections import Counter, deque
from collections.abc import Sequence, Set
from functools import partial
from itertools import groupby

import numpy as np

from ...delegates import Backend, Partition
from ...delegates.weights import Weights
from ...kernels import Node, Tensor
from ...kernels.memory import Storage
from ...kernels.node import InlinedGraph
from ...schema import Array, content_digest
from ...system.caching import cached_property
from ..context import Context
from ..graph import Graph, has_state
from ..plan import MOST_PLANS, Liveness, Plan, Shapes, Step, on_numpy, plan
from ..prepare import PreparedGraph, TensorTable, prepare_nodes
from .lockstep import Lockstep
from .outlines import Outline
from .places import Places

# Shapes that change during invoke can change every time, and compiling costs far more than a small NumPy call.
_FREE_REPLANS = 4
_BYTES_WORTH_COMPILING = 1 << 18
_SIZES_REMEMBERED = 64


class Compiler:
    """One for each interpreter."""

    def __init__(self, backend: Backend, graphs: Sequence[Graph], context: Context, preserve_all: bool) -> None:
        self.backend, self._context = backend, context
        self.inlines_calls = not preserve_all
        self.graphs = graphs if preserve_all else _with_loops_rewritten(graphs)
        self.weights = Weights(context.model, context.budget.limits, partial(_constant_values, self.graphs))
        self._plans, self._replans = Counter[int](), Counter[int]()  # by subgraph
        self._sizes = deque[tuple[int, Shapes | None]](maxlen=_SIZES_REMEMBERED)  # of the latest plans

    @np.errstate(all="ignore")  # compiling does arithmetic on whatever the file holds
    def steps(
        self,
        graph: Graph,
        prepared: PreparedGraph,
        tensors: Sequence[Tensor],
        liveness: Liveness,
        shapes: Shapes | None,
        is_replan: bool,
    ) -> list[Step]:
        """`tensors` holds the graph's current sources. `is_replan` says that an invoke is waiting."""
        nodes, steps = prepared.nodes, []
        self._plans[graph.index] += 1
        self._replans[graph.index] += is_replan
        keeps_changing = is_replan and self._replans[graph.index] > _FREE_REPLANS
        if not nodes or (keeps_changing and sum(t.nbytes for n in nodes for t in n.outputs) < _BYTES_WORTH_COMPILING):
            return on_numpy(nodes)
        # A stream of new sizes would only push other models' plans out of the disk cache.
        is_new = (graph.index, shapes) not in self._sizes
        is_passing = keeps_changing or (is_new and self._plans[graph.index] > MOST_PLANS)
        self._sizes.append((graph.index, shapes))
        key = None if shapes is None or is_passing else self._disk_key(graph, nodes, liveness, shapes)
        batch_varies = not liveness.carried and any(
            tensors[k].shape[:1] != graph.tensors[k].shape[:1] for k in graph.sources
        )
        supported = dict(zip(nodes, self.backend.supported(nodes, key), strict=True))
        for is_supported, group in groupby(nodes, supported.__getitem__):
            own = list(group)
            if not is_supported:
                steps += on_numpy(own)
                continue
            carried = _carried_in_place(own, tensors, liveness)
            outputs = (output for node in own for output in node.outputs if output not in carried)
            visible = [t for t in outputs if t.index in liveness.kept or liveness.is_read_after(t.index, own[-1])]
            partition = Partition(
                own, set(visible), graph.shapes_vary or keeps_changing, carried, batch_varies=batch_varies
            )
            own_key = key and f"{key}, nodes {own[0].index} to {own[-1].index}"
            steps.append(Step(own, visible, self.backend.compile(partition, self.weights, own_key)))
            is_whole = len(own) == len(nodes) and not prepared.dynamic
            if own_key and is_whole and (request := self._outline_request(graph, liveness, shapes)):
                written = {t.index: t.shape for t in (*visible, *carried)}
                if liveness.kept == {*graph.sources, *written}:  # so none of the outputs was folded
                    pairs = [(output.index, given.index) for output, given in carried.items()]
                    Outline(own_key, list(written.items()), pairs).write(request)
        return steps

    def plan_from_outline(
        self, graph: Graph, tensors: list[Tensor], storage: Storage, liveness: Liveness, shapes: Shapes | None
    ) -> Plan | None:
        """The plan of a whole graph, with no node prepared. None unless an earlier process left an outline of it."""
        request = self._outline_request(graph, liveness, shapes)
        self.weights.keeps_on_disk = request is not None
        if not (outline := request and Outline.read(request)):
            return None
        prepared = outline.prepared(graph, tensors, storage)
        by_index = {tensor.index: tensor for tensor in prepared.tensors}
        carried = {by_index[output]: by_index[given] for output, given in outline.carried}
        visible = [by_index[k] for k, _ in outline.outputs if by_index[k] not in carried]
        partition = Partition(prepared.nodes, set(visible), graph.shapes_vary, carried)
        with np.errstate(all="ignore"):
            step = Step(prepared.nodes, visible, self.backend.compile(partition, self.weights, outline.program_key))
        return plan(prepared, [step._replace(nodes=())], liveness)._replace(steps=[step])

    def _outline_request(self, graph: Graph, liveness: Liveness, shapes: Shapes | None) -> str | None:
        """Only for graphs that carry state, as no user reads their inner tensors. A device may refuse other nodes."""
        if not liveness.carried or self.backend.name != "native":
            return None
        is_plain = liveness.kept == {*graph.sources, *graph.outputs}
        is_first_segment = shapes is not None and len(shapes) == len(graph.sources)
        return self._disk_key(graph, (), liveness, shapes or ()) if is_plain and is_first_segment else None

    @np.errstate(all="ignore")
    def lockstep(
        self, graph: Graph, step: Step, tensors: Sequence[Tensor], liveness: Liveness, shapes: Shapes | None, count: int
    ) -> Lockstep | None:
        """Compiles `count` runs of a step that is the whole graph."""
        if has_state(self.graphs, graph.index):
            return None
        key = None if shapes is None else self._disk_key(graph, (), liveness, shapes)  # the nodes may be unprepared
        outputs = (tensors[k] for k in liveness.carried if not tensors[k].is_constant)
        carried = {output: tensors[liveness.carried[output.index]] for output in outputs if output not in step.visible}
        partition = Partition(step.nodes, set(step.visible), graph.shapes_vary, carried, count)
        program = self.backend.compile(partition, self.weights, key and f"{key}, {count} steps")
        state = {tensor.index for pair in carried.items() for tensor in pair}
        others = (tensors[index] for index in liveness.kept - state)
        return Lockstep(program, count, others, self.places(graph, tensors, state))

    def places(self, graph: Graph, tensors: Sequence[Tensor], state: Set[int]) -> Places:
        return Places(graph, self.graphs, tensors, state)

    def may_inline(self, subgraph: int) -> bool:
        """A graph that users can run by itself is never inlined, as they may change it."""
        return self.inlines_calls and not self.graphs[subgraph].is_entry and self._is_worth_inlining

    def inlined(self, graph: Graph, arguments: Sequence[Tensor], changing: Set[int]) -> InlinedGraph | None:
        from .inlining import inlined

        return inlined(graph, arguments, changing) if self.may_inline(graph.index) else None

    @cached_property
    def _is_worth_inlining(self) -> bool:
        from .inlining import is_worth_inlining

        return is_worth_inlining(self._context.model)

    def _disk_key(self, graph: Graph, nodes: Sequence[Node], liveness: Liveness, shapes: Shapes) -> str | None:
        """The plan's key in the disk cache. None if the plan depends on more than the file and the settings."""
        context = self._context
        has_users_kernels = context.registry and not all(each.has_only_stock_kernels for each in self.graphs)
        if context.model.content is None or context.has_replaced_constants or has_users_kernels:
            return None
        settings = context.rounding, self.inlines_calls, context.budget.limits
        request = graph.index, shapes, sorted(liveness.kept), sorted(liveness.carried.items()), [n.index for n in nodes]
        return repr((content_digest(context.model).hex(), settings, request))


def _with_loops_rewritten(graphs: Sequence[Graph]) -> Sequence[Graph]:
    operators = (operator for graph in graphs for operator in graph.spec.operators)
    bodies = {each.options.body_subgraph_index for each in operators if each.op == "WHILE" and not each.is_custom}
    if not bodies:
        return graphs
    from .list_updates import rewrite_list_updates

    return [rewrite_list_updates(graph) if graph.index in bodies else graph for graph in graphs]


def _carried_in_place(nodes: Sequence[Node], tensors: Sequence[Tensor], liveness: Liveness) -> dict[Tensor, Tensor]:
    """The carried outputs that these nodes can put straight into their inputs, since nothing later reads either."""
    outputs = (output for node in nodes for output in node.outputs if output.index in liveness.carried)
    return {
        output: given
        for output, given in ((output, tensors[liveness.carried[output.index]]) for output in outputs)
        if output.shape == given.shape and not any(liveness.is_read_after(t.index, nodes[-1]) for t in (output, given))
    }


def _constant_values(graphs: Sequence[Graph], subgraph: int, index: int) -> Array:
    """The values of a tensor that follows from the file alone. A stored plan may ask before it has been folded."""
    graph = graphs[subgraph]
    if index not in graph.writer:
        return graph.tensors[index].array
    if index not in graph.folded:
        table = TensorTable(graph, graph.tensors, Storage(graph.context.budget))
        wanted, nodes = {index}, []
        for node in reversed(range(graph.writer[index] + 1)):
            if not wanted.isdisjoint(graph.spec.operators[node].outputs):
                nodes.append(node)
                wanted.update(graph.spec.operators[node].inputs)
        prepare_nodes(graph, reversed(nodes), table, allowance=sys.maxsize)
    return graph.folded[index].array
