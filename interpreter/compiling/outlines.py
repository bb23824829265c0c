"""Lets a language model start without preparing its thousands of nodes, which is most of the time of a warm load.

When a whole graph has become one program, running it takes only the program's key and the shapes of its outputs.
Those are its outline, which is kept in the compile cache. The nodes are prepared if someone asks for them.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from ...delegates.cache import PLANS, source_digest
from ...delegates.dump import is_dumping
from ...kernels import Node, Tensor
from ...kernels.memory import Storage
from ...system.caching import cached_property
from ...system.disk_cache import key_of
from ...system.forks import fork_delayed
from ...system.garbage import collector_paused
from ..graph import Graph
from ..prepare import PreparedGraph, prepare


class Outline(NamedTuple):
    program_key: str
    outputs: Sequence[tuple[int, Sequence[int]]]  # the index and shape of each output that a node computes
    carried: Sequence[tuple[int, int]]  # each output that goes straight into an input, with that input

    @classmethod
    def read(cls, request: str) -> Self | None:
        stored = None if is_dumping() else PLANS.read(_key(request))
        return cls(*json.loads(stored)) if stored else None

    def write(self, request: str) -> None:
        PLANS.write(_key(request), json.dumps(self).encode())

    def prepared(self, graph: Graph, current: list[Tensor], storage: Storage) -> PreparedGraph:
        """It has only the sources and the outputs until its nodes are read. Then the rest join it, and `current`."""
        outputs = [graph.tensors[k].with_shape(tuple(shape), storage) for k, shape in self.outputs]
        tensors = [*(current[k] for k in graph.sources), *outputs]

        def prepare_nodes() -> Sequence[Node]:
            with fork_delayed(), collector_paused():
                whole = prepare(graph, tensors, storage)
            if all(current[tensor.index] is tensor for tensor in tensors):
                for tensor in whole.tensors:
                    current[tensor.index] = tensor
            tensors[:] = whole.tensors
            return whole.nodes

        return PreparedGraph(tensors, _LazyNodes(prepare_nodes), dynamic=None, folding_allowance=0)


def _key(request: str) -> str:
    return key_of("outline", source_digest(), request)


class _LazyNodes(Sequence[Node]):
    def __init__(self, prepare_nodes: Callable[[], Sequence[Node]]) -> None:
        self._prepare_nodes = prepare_nodes

    @cached_property
    def _nodes(self) -> Sequence[Node]:
        return self._prepare_nodes()

    def __getitem__(self, index: Any) -> Any:
        return self._nodes[index]

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)
