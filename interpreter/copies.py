"""Copies of a graph, prepared for other shapes and constants than its own. They are lowered, and never run."""

from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cache
from typing import TYPE_CHECKING

from ..kernels import Node, Tensor
from ..kernels.blame import NodeError
from ..kernels.budget import Budget
from ..kernels.node import InlinedGraph
from ..kernels.registry import is_stock
from ..schema import Model, called_subgraphs
from .folding import Folding
from .preparation import prepare_segment

if TYPE_CHECKING:
    from .graph import Graph

_ALWAYS_INLINED, _MOST_GROWTH = 20_000, 20  # nodes; and times the file's own
_DEEPEST = 48  # each branch of a CASE counts, as it nests the next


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


def inlined(graph: "Graph", arguments: Sequence[Tensor], changing: Set[int]) -> InlinedGraph | None:
    """None if the graph has state of its own or a user's kernel, if its shapes depend on data, or if it is faulty.

    A fault may lie in a branch that is never taken, so it is left for a run to find.
    """
    has_state = any(tensor.spec.is_variable or (tensor.size and tensor not in graph.inputs) for tensor in graph.sources)
    if has_state or len(set(graph.inputs)) < len(graph.inputs) or not graph.written.isdisjoint(graph.inputs):
        return None
    if not all(is_stock(node.spec, node.kernel) for node in graph.nodes):
        return None
    tensors = with_fresh(graph, (*graph.inputs, *graph.written))
    inputs = [tensors[tensor.index] for tensor in graph.inputs]
    for position, (tensor, argument) in enumerate(zip(inputs, arguments, strict=True)):
        tensor.shape = argument.shape
        if argument.is_constant and position not in changing and tensor.type == argument.type:
            tensor.make_lazy_constant("copy", argument, lambda argument=argument: argument.array)  # type: ignore[misc]
    try:
        static, _, late = prepare_segment(copied(graph.nodes, tensors), Folding.for_copy())
    except NodeError:
        return None
    return None if late else InlinedGraph(inputs, [tensors[tensor.index] for tensor in graph.outputs], static)


def foreseen(graph: "Graph", late: Node) -> Iterator[tuple[Node, bool]]:
    """The nodes after a late one that will run, each with whether its shapes will be known beforehand.

    Shapes that depend on data are taken to be those that the file declares.
    """
    later = graph.nodes[late.index + 1 :]
    tensors = with_fresh(graph, (output for node in (late, *later) for output in node.outputs))
    folding = Folding.for_copy()
    for node, copy in zip(later, copied(later, tensors), strict=True):
        try:
            prepared = prepare_segment([copy], folding) if is_stock(node.spec, node.kernel) else None
        except NodeError:
            prepared = None
        if prepared is None or prepared.late or prepared.static:
            yield copy, bool(prepared and prepared.static)


def with_fresh(graph: "Graph", replaced: Iterable[Tensor]) -> list[Tensor]:
    """The graph's tensors, with new ones for these, unless they follow from the file alone."""
    tensors, budget = list(graph.tensors), Budget(graph.context.budget.limits)
    for old in replaced:
        if not old.origin:
            new = tensors[old.index] = Tensor(old.index, old.spec, budget, old.subgraph)
            new.is_constant, new.is_known, new.origin = False, False, None
            new.quantization, new.is_read = old.quantization, old.is_read
    return tensors


def copied(nodes: Iterable[Node], tensors: Sequence[Tensor]) -> Iterator[Node]:
    for node in nodes:
        kernel = type(node.kernel)() if is_stock(node.spec, node.kernel) else node.kernel
        copy = Node(node.index, node.spec, tensors, kernel, node.context, node.subgraph)
        copy.inputs = tuple(tensors[tensor.index] for tensor in node.inputs)  # a stand-in's differ from the file's
        yield copy
