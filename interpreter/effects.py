"""Whether running nodes again would give the same values, and change nothing."""

from collections.abc import Iterable, Sequence, Set
from typing import TYPE_CHECKING

from ..kernels import Node
from ..schema import called_subgraphs

if TYPE_CHECKING:
    from .context import Context


def have_state(nodes: Iterable[Node], context: "Context", ignored: Set[str] = frozenset()) -> bool:
    """An op that calls subgraphs is judged by what they hold."""
    seen: set[int] = set()
    waiting: list[Sequence[Node]] = [list(nodes)]
    for current in waiting:
        for node in (node for node in current if node.op not in ignored):
            callees = set(called_subgraphs(node.spec))
            if node.kernel.stateful and not callees:
                return True
            for graph in map(context.subgraph, callees - seen):
                if graph.variables:
                    return True
                waiting.append(graph.nodes)
            seen |= callees
    return False
