"""Finds the cause of a node's failure, where the node itself cannot name it."""

from typing import TYPE_CHECKING

from ..kernels import Node, Tensor
from ..kernels.blame import NodeError, UncheckedNodeError
from ..kernels.registry import is_stock
from .copies import copied, with_fresh
from .effects import have_state
from .preparation import Outcome, run_late

if TYPE_CHECKING:
    from .graph import Graph

_MOST_BYTES = 2**26  # of tensors that are worth going through for a better message


def batch_advice(graph: "Graph") -> str:
    """For a graph that failed to prepare. A changed batch often fails far from the input, as some other mismatch."""
    inputs = [tensor for tensor in graph.inputs if len(tensor.spec.shape) == tensor.rank > 1]
    resized = [tensor for tensor in inputs if tensor.shape != tensor.spec.shape]
    if not resized or any(tensor.shape[1:] != tensor.spec.shape[1:] for tensor in resized):
        return ""
    name, given, stored = resized[0].name, resized[0].shape[0], resized[0].spec.shape[0]
    others = ", ".join(repr(tensor.name) for tensor in inputs if tensor.shape[0] == stored)
    advice = f", or give {others} the same batch size" if others else ""
    return f"\nInput {name!r} has batch size {given}, and the file has {stored}. Run {stored} at a time{advice}."


def reference_error(graph: "Graph", failed: Node) -> NodeError | None:
    """Generated code says only that an index was out of range. This is what the node raises on NumPy, which names it.

    None if the node's inputs cannot be computed again, cheaply and with no effect.
    """
    slot: int | None = getattr(failed.kernel, "index_slot", None)
    needed: set[Tensor] = set(failed.inputs) if slot is None else {failed.input(slot)}
    nodes = [failed]
    for node in reversed(graph.nodes[: failed.index]):
        if any(output in needed and not output.is_constant for output in node.outputs):
            nodes.insert(0, node)
            needed.update(node.inputs)
    reads_state = not needed.isdisjoint(graph.state)
    if reads_state or have_state(nodes, graph.context) or not all(is_stock(n.spec, n.kernel) for n in nodes):
        return None
    if sum(tensor.nbytes for tensor in needed) > _MOST_BYTES:
        return None
    *earlier, last = copied(nodes, with_fresh(graph, (output for node in nodes for output in node.outputs)))
    try:
        for node in earlier:
            run_late(node, Outcome.DEFERRED)
    except NodeError:
        return None
    try:
        run_late(last, Outcome.DEFERRED)
    except NodeError as error:
        return None if isinstance(error, UncheckedNodeError) else error
    return None
