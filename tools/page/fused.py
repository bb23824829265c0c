"""Finds, for each compiled node that took no time of its own, the node that did its work."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ...interpreter import Runtime
from ...kernels import Node, Tensor

Key = tuple[int, int]  # a subgraph, and a node of it
_JOINS = ("CONCATENATION", "PACK")  # their parts are computed in their places


def fused_into(runtime: Runtime, ms: Mapping[Key, float]) -> dict[Key, Key]:
    """`ms` has the time of each compiled node. The result maps those whose time is zero to a node that has some."""
    timed = {key for key in ms if ms[key]}
    programs = (step.program for graph in runtime.executors for plan in graph.plans for step in plan.steps)
    fusions = ((node[-1], host[-1]) for program in programs if program for node, host in program.fusions)
    hosts = {node: host for node, host in fusions if node in ms and host in timed} | {key: key for key in timed}
    for graph in runtime.executors:
        _add_views([node for node in graph.nodes if _key(node) in ms], hosts)
    return {key: host for key, host in hosts.items() if key not in timed}


def _key(node: Node) -> Key:
    return node.subgraph, node.index


def _add_views(nodes: Sequence[Node], hosts: dict[Key, Key]) -> None:
    """Finds hosts for nodes that need no operation, such as a RESHAPE or a PAD. Their reader does the work."""
    writers = {tensor: node for node in nodes for tensor in node.outputs}
    readers = defaultdict[Tensor, list[Node]](list)
    for node in nodes:
        for tensor in node.inputs:
            readers[tensor].append(node)

    def take_host(node: Node, neighbours: Iterable[Node]) -> None:
        if host := next((hosts[key] for key in map(_key, neighbours) if key in hosts), None):
            hosts.setdefault(_key(node), host)

    for node in reversed(nodes):
        if node.op not in _JOINS:
            take_host(node, (reader for tensor in node.outputs for reader in readers[tensor]))
    for node in nodes:
        take_host(node, (writers[tensor] for tensor in reversed(node.inputs) if tensor in writers))
        take_host(node, (reader for tensor in node.outputs for reader in readers[tensor]))
