"""What the graphs and nodes of one interpreter share."""

import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from ..kernels import Kernel, Node, NodePath, Registry, Rounding, Subgraph
from ..kernels.budget import Budget
from ..kernels.variables import Variables
from ..schema import Limits, Model


class Context:
    def __init__(self, model: Model, rounding: Rounding, registry: Registry | None, limits: Limits) -> None:
        self.model, self.rounding, self.registry = model, rounding, registry
        self.budget = Budget(limits)
        self.variables = Variables()
        self.resources: dict[Hashable, Any] = {}
        self.users_kernels: dict[tuple[int, int], Kernel] = {}  # by subgraph and node; they may hold state
        self.has_replaced_constants = False
        self.profile: Profile | None = None  # set during an invoke that is being timed
        # Nodes refer to the context, so these are weak. Without a cycle, a dropped interpreter is freed at once.
        self.executors: Sequence[weakref.ref[Subgraph]] = ()

    def subgraph(self, index: int) -> Subgraph:
        executor = self.executors[index]()
        assert executor is not None
        return executor


class Profile:
    """Adds up the time of each node during one invoke. A caller's time leaves out the graphs that it calls."""

    def __init__(self) -> None:
        self.seconds: defaultdict[NodePath, float] = defaultdict(float)
        self._callers: NodePath = ()
        self._timed = 0.0  # the seconds given to nodes so far, including the timer's own cost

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
