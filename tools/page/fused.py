"""Finds the node whose time includes that of a fused one.

A back end reports only which nodes took time. So its passes are run again here, to see where the others' work went.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ...delegates import Partition
from ...delegates.ir.function import Function, buffers_read, computations
from ...delegates.ir.memory import Buffer
from ...delegates.lowering import lower
from ...delegates.passes import Pass
from ...interpreter import Runtime
from ...kernels import Node, Tensor

Key = tuple[int, int]  # a subgraph, and a node of it
_JOINS = ("CONCATENATION", "PACK")  # their parts are computed in their places


def fused_into(runtime: Runtime, ms: Mapping[Key, float]) -> dict[Key, Key]:
    """`ms` has the time of each node that a back end compiled. Those with none get a host that has some."""
    timed = {key for key in ms if ms[key]}
    moves = {key: host for function, passes in _compiled(runtime) for key, host in _moves(function, passes)}
    hosts = {key: key for key in timed}
    for key in ms.keys() - timed:
        host, seen = key, set[Key]()
        while host not in timed and host in moves and host not in seen:
            seen.add(host)
            host = moves[host]
        if host in timed:
            hosts[key] = host
    for graph in runtime.executors:
        _add_views([node for node in graph.nodes if _key(node) in ms], hosts)
    return {key: host for key, host in hosts.items() if key not in timed}


def _key(node: Node) -> Key:
    return node.subgraph, node.index


def _compiled(runtime: Runtime) -> Iterator[tuple[Function, Iterable[Pass]]]:
    for executor in runtime.executors:
        for nodes, visible, program in (step for plan in executor.plans for step in plan.steps):
            if program and runtime.compiler:
                with np.errstate(all="ignore"):
                    function = lower(Partition(nodes, set(visible), executor.graph.shapes_vary))
                yield function, runtime.compiler.backend.passes(executor.graph.shapes_vary).values()


def _moves(function: Function, passes: Iterable[Pass]) -> Iterator[tuple[Key, Key]]:
    """Each node whose last operation a pass takes away, with the node that then writes what it wrote or fed."""
    for run in passes:
        before = list(computations(function.body))
        with np.errstate(all="ignore"):
            function = run(function)
        after = list(computations(function.body))
        remaining = {operation.node[-1] for operation in after}
        writers = defaultdict[Buffer, list[Key]](list)
        for operation in after:
            writers[operation.out.buffer].append(operation.node[-1])
        staying = {(operation.out.buffer, operation.node[-1]) for operation in before}
        next_host: dict[Buffer, Key] = {}
        for operation in reversed(before):
            key, buffer = operation.node[-1], operation.out.buffer
            # Of several writers, as into a concatenation, it is the latest newcomer that is no later than this node.
            found = [each for each in writers[buffer] if each == key or (buffer, each) not in staying]
            host = max(found, key=lambda each: (each <= key, each), default=next_host.get(buffer))
            if host is not None:
                next_host |= dict.fromkeys(buffers_read(operation), host)
                if key not in remaining:
                    yield key, host


def _add_views(nodes: Sequence[Node], hosts: dict[Key, Key]) -> None:
    """For nodes that became no operation, such as a RESHAPE, a PAD, or part of a table. Their reader does the work."""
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
