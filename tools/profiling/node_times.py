"""Measures the time of each node in one run, including the nodes of the subgraphs that it calls."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from statistics import median
from typing import Protocol

from ...interpreter import REFERENCE, Executor, Runtime
from ...kernels import Node, NodePath, Tensor
from ...schema import Shape, called_subgraphs
from .costs import multiply_adds

_Key = tuple[int, int]  # a subgraph, and a node of it
_CALL_AT_MOST_ONCE = ("IF", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE", "CALL_ONCE")
_ATTENTION = "attention"
_MOST_NODES_BETWEEN_PRODUCTS = 16


@dataclass(frozen=True)
class NodeTime:
    node: int
    op: str
    shape: Shape  # of its first output
    backend: str
    multiply_adds: int
    ms: float  # including the graphs that it calls. The time of fused nodes is all given to one of them.
    own_ms: float = 0.0  # without the graphs that it calls
    subgraph: int = 0
    calls: tuple[int, ...] = ()  # the subgraphs that it was seen to run
    repeats: bool = False  # in a loop, or called from several places: times are of all turns, and multiply-adds of one
    part_of: str | None = None  # "attention", if its time is shown under that name and not under its op


@dataclass(frozen=True)
class _Call:
    """What a subgraph inherits from the node that calls it."""

    backend: str
    repeats: bool
    is_attention: bool = False


class FedGraph(Protocol):
    """A graph whose inputs have been set."""

    runtime: Runtime
    executor: Executor


def time_nodes(session: FedGraph, runs: int) -> tuple[list[NodeTime], list[NodeTime]]:
    """Median times for the signature's own nodes, and for those of the graphs that they call.

    A graph that took no time, such as a branch that was not taken, is left out.
    """
    profiles = [session.runtime.profile(session.executor) for _ in range(runs)]
    own = [_seconds_by_node(profile, slice(-1, None)) for profile in profiles]
    whole = [_seconds_by_node(profile, slice(None)) for profile in profiles]
    # Each chain of callers that led into a graph, with that graph.
    entries = {(path[:k], path[k][0]) for profile in profiles for path in profile for k in range(1, len(path))}
    seen_calls = {(callers[-1], subgraph) for callers, subgraph in entries}
    timed = {key for totals in whole for key in totals}
    graphs, times = session.runtime.executors, list[NodeTime]()
    caller_counts = Counter(subgraph for _, subgraph in entries)
    waiting = [(session.executor, _Call(REFERENCE, repeats=False))]
    listed = {session.executor.index}
    for graph, call in waiting:  # the list grows as calls are found
        attention = set(graph.nodes) if call.is_attention else _attention_nodes(graph.nodes)
        for node, backend in _backends(graph, call.backend, timed):
            key = graph.index, node.index
            calls = tuple(k for k in dict.fromkeys(called_subgraphs(node.spec)) if (key, k) in seen_calls)
            times.append(
                NodeTime(
                    node=node.index,
                    op=node.op,
                    shape=node.outputs[0].shape if node.outputs else (),
                    backend=backend,
                    multiply_adds=multiply_adds(node),
                    ms=_median_ms(whole, key),
                    own_ms=_median_ms(own, key),
                    subgraph=graph.index,
                    calls=calls,
                    repeats=call.repeats,
                    part_of=_ATTENTION if node in attention else None,
                )
            )
            repeats = call.repeats or node.op not in _CALL_AT_MOST_ONCE
            unlisted = (k for k in calls if k not in listed)
            waiting += [
                (graphs[k], _Call(backend, repeats or caller_counts[k] > 1, node in attention)) for k in unlisted
            ]
            listed.update(calls)
    main = session.executor.index
    return [time for time in times if time.subgraph == main], [time for time in times if time.subgraph != main]


def _seconds_by_node(profile: Mapping[NodePath, float], credited: slice) -> dict[_Key, float]:
    """A path is a node with the chain of its callers. Its time is added to the nodes in `path[credited]`."""
    totals: dict[_Key, float] = {}
    for path, seconds in profile.items():
        for key in path[credited]:
            totals[key] = totals.get(key, 0.0) + seconds
    return totals


def _median_ms(runs: Sequence[Mapping[_Key, float]], key: _Key) -> float:
    return median(totals.get(key, 0.0) for totals in runs) * 1000


def _backends(graph: Executor, callers_backend: str, timed: Set[_Key]) -> list[tuple[Node, str]]:
    """A graph that was compiled into its caller has no plan of its own, and runs where its caller does."""
    if callers_backend == REFERENCE and graph.is_allocated:
        return graph.backends()
    running = (node for node in graph.nodes if (graph.index, node.index) in timed or not _is_folded(node))
    return [(node, callers_backend) for node in running]


def _is_folded(node: Node) -> bool:
    return bool(node.outputs) and all(tensor.is_constant for tensor in node.outputs)


def _attention_nodes(nodes: Sequence[Node]) -> set[Node]:
    """The nodes of attention: LiteRT's own op, and each chain from a matrix product through a softmax to a product."""
    readers = defaultdict[Tensor, set[Node]](set)
    for node in nodes:
        for tensor in node.inputs:
            readers[tensor].add(node)
    found = {node for node in nodes if _name(node) == "odml.scaled_dot_product_attention"}
    for first in filter(_is_product, nodes):
        chain = [first]
        for _ in range(_MOST_NODES_BETWEEN_PRODUCTS):
            following = [reader for tensor in chain[-1].outputs for reader in readers[tensor]]
            if len(following) != 1:
                break
            chain += following
            if _is_product(chain[-1]) or multiply_adds(chain[-1]):
                break
        if _is_product(chain[-1]) and any(node.op == "SOFTMAX" for node in chain):
            found.update(chain)
    return found


def _is_product(node: Node) -> bool:
    return _name(node) in ("BATCH_MATMUL", "odml.runtime_bmm")


def _name(node: Node) -> str:
    return str(node.spec.options["name"]) if node.op == "STABLEHLO_COMPOSITE" else node.op
