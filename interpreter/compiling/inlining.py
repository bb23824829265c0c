"""Prepares graphs that never run on NumPy: called graphs to inline, and forecasts for `Interpreter.plan`."""

from collections.abc import Iterator, Sequence, Set
from functools import cache

from ...kernels import Node, Tensor
from ...kernels.budget import Budget
from ...kernels.errors import NodeError
from ...kernels.memory import Storage
from ...kernels.node import InlinedGraph
from ...kernels.registry import is_stock
from ...schema import Model, called_subgraphs
from ..graph import Graph
from ..prepare import TensorTable, prepare, prepare_nodes

_FOLDING_ALLOWANCE = 2**16  # bytes; a graph may be prepared for each of very many calls
_ALWAYS_INLINED = 20_000  # nodes
_MOST_GROWTH = 20  # inlining may multiply the file's number of nodes by this
_DEEPEST = 48  # levels of nesting; each branch of a CASE is a level, because the next is nested inside it


def is_worth_inlining(model: Model) -> bool:
    """A small file can describe a vast graph, by calling graphs that each call others many times."""

    @cache
    def measure(index: int) -> tuple[int, int]:
        """The nodes and the depth of a graph with all its calls inlined."""
        operators = model.subgraphs[index].operators
        calls = [[measure(called) for called in each] for each in map(called_subgraphs, operators) if each]
        depths = (len(callees) + depth for callees in calls for _, depth in callees)
        return len(operators) + sum(size for callees in calls for size, _ in callees), max(depths, default=0)

    sizes, depths = zip(*map(measure, range(len(model.subgraphs))), strict=True)
    own = sum(len(graph.operators) for graph in model.subgraphs)
    return bool(max(sizes) <= _ALWAYS_INLINED + _MOST_GROWTH * own and max(depths) <= _DEEPEST)


def inlined(graph: Graph, arguments: Sequence[Tensor], changing: Set[int]) -> InlinedGraph | None:
    """The graph, prepared for one call of it.

    None if it has state of its own or a user's kernel, if its shapes depend on data, or if it is faulty. A fault may
    lie in a branch that is never taken, so it is left for a run to find.
    """
    has_state = graph.variables or any(graph.tensors[k].size and k not in graph.inputs for k in graph.sources)
    has_odd_inputs = len(set(graph.inputs)) < len(graph.inputs) or any(k in graph.writer for k in graph.inputs)
    if has_state or has_odd_inputs or not graph.has_only_stock_kernels:
        return None
    storage, inputs = _uncounted_storage(graph), []
    for position, (index, argument) in enumerate(zip(graph.inputs, arguments, strict=True)):
        inputs.append(tensor := graph.tensors[index].with_shape(argument.shape, storage))
        if argument.is_constant and position not in changing and tensor.type == argument.type:
            tensor.make_lazy_constant("copy", argument, lambda argument=argument: argument.array)  # type: ignore[misc]
    try:
        prepared = prepare(graph, inputs, storage, _FOLDING_ALLOWANCE)
    except NodeError:
        return None
    tensors = {tensor.index: tensor for tensor in prepared.tensors}
    outputs = [tensors.get(k) or graph.tensors[k] for k in graph.outputs]
    return None if prepared.dynamic else InlinedGraph(inputs, outputs, prepared.nodes)


def forecast(graph: Graph, tensors: Sequence[Tensor], dynamic: int) -> Iterator[tuple[Node, bool]]:
    """The nodes that will run after a dynamic one, each with whether its shapes will be known before it runs.

    Shapes that depend on data are taken to be those that the file declares.
    """
    table = TensorTable(graph, tensors, _uncounted_storage(graph), start=dynamic)
    for index in range(dynamic + 1, len(graph.kernels)):
        try:
            is_known = is_stock(graph.spec.operators[index], graph.kernels[index])
            prepared = prepare_nodes(graph, [index], table, _FOLDING_ALLOWANCE) if is_known else None
        except NodeError:
            prepared = None
        if prepared is None or prepared.dynamic:
            yield graph.node(index, table), False
        elif prepared.nodes:
            yield prepared.nodes[0], True


def _uncounted_storage(graph: Graph) -> Storage:
    return Storage(Budget(graph.context.budget.limits))
