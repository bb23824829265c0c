"""Adds up the time that each node takes during one invoke, nodes of called graphs included."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping

from ..kernels import Node, NodePath


class Profile:
    """A node that calls a graph gets only the time that is not spent in that graph."""

    def __init__(self) -> None:
        self.seconds: defaultdict[NodePath, float] = defaultdict(float)
        self._callers: NodePath = ()
        self._timed = 0.0  # all the time so far that some node accounts for, with the cost of timing it

    def time_node(self, node: Node, run: Callable[[], object]) -> None:
        callers, timed_before, started = self._callers, self._timed, time.perf_counter()
        self._callers = path = (*callers, (node.subgraph, node.index))
        run()
        elapsed = time.perf_counter() - started
        self.seconds[path] += elapsed - (self._timed - timed_before)
        self._callers, self._timed = callers, timed_before + elapsed

    def time_program(self, profile: Callable[[], Mapping[NodePath, float]]) -> None:
        started = time.perf_counter()
        for path, seconds in profile().items():
            self.seconds[self._callers + path] += seconds
        self._timed += time.perf_counter() - started
