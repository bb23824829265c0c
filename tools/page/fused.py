"""Finds the node whose time includes that of a fused one.

A back end reports only which nodes took time. The rest follows from the graph, since back ends fuse in two ways: a
formula becomes the epilogue of the product or reduction that feeds only it, and anything else is done by its reader.
"""

import re
from collections import defaultdict
from collections.abc import Sequence, Set

from ...kernels import Node, Tensor
from ..costs import multiply_adds

_REDUCES = re.compile(r"MEAN|SUM|REDUCE_.*|.*_POOL_2D")
_ONLY_MOVES = re.compile(
    r"RESHAPE|SQUEEZE|EXPAND_DIMS|TRANSPOSE|(STRIDED_)?SLICE|SPLIT(_V)?|UNPACK|PAD(V2)?|REVERSE_V2"
)
_JOINS = ("CONCATENATION", "PACK")  # their parts are computed in their places


def fused_into(nodes: Sequence[Node], timed: Set[Node]) -> dict[Node, Node]:
    """For each of one graph's compiled `nodes` that took no time of its own, if any near it did."""
    writers = {tensor: node for node in nodes for tensor in node.outputs}
    readers = defaultdict[Tensor, list[Node]](list)
    for node in nodes:
        for tensor in dict.fromkeys(node.inputs):
            readers[tensor].append(node)

    def feeders(node: Node) -> list[Node]:
        return sorted({writers[t] for t in node.inputs if t in writers}, key=lambda each: -each.index)

    def followers(node: Node) -> list[Node]:
        return [reader for tensor in node.outputs for reader in readers[tensor]]

    def feeds_only(feeder: Node, node: Node) -> bool:
        """Directly, or also through a node between, as in x * logistic(x)."""
        return all(each is node or (each not in timed and followers(each) == [node]) for each in followers(feeder))

    untimed = [node for node in nodes if node not in timed]
    epilogue_of = {node: node for node in timed if multiply_adds(node) or _REDUCES.fullmatch(node.op)}
    for node in untimed:
        hosts = [epilogue_of[each] for each in feeders(node) if each in epilogue_of and feeds_only(each, node)]
        if hosts and node.op not in _JOINS and (node.op == "RESHAPE" or not _ONLY_MOVES.fullmatch(node.op)):
            epilogue_of[node] = max(hosts, key=lambda host: host.index)
    found = {node: node for node in timed} | epilogue_of
    for node in reversed(untimed):
        hosts = [found[each] for each in followers(node) if each in found]
        if hosts and node not in found and node.op not in _JOINS:
            found[node] = hosts[0]
    for node in untimed:
        hosts = [found[each] for each in (*feeders(node), *followers(node)) if each in found]
        if hosts and node not in found:
            found[node] = hosts[0]
    return {node: found[node] for node in untimed if node in found}
