"""The units of a run: some nodes on NumPy, a delegate's program, or one node whose shapes depend on data."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..delegates import Program
from ..kernels import Node
from ..kernels.blame import blame

REFERENCE = "reference"


def evaluate(nodes: Sequence[Node]) -> None:
    """Runs prepared nodes on NumPy. Overflow and NaN are results here, as they are in C."""
    with np.errstate(all="ignore"):
        for node in nodes:
            try:
                node.kernel.eval(node)
            except Exception as error:
                raise blame(node, error) from error


@dataclass
class Step:
    """Consecutive nodes that one back end runs."""

    nodes: Sequence[Node]
    backend: str
    run: Callable[[], object]
    program: Program | None = None

    def profile(self) -> dict[int, float]:
        """Runs the step, and returns the seconds spent by node index."""
        if self.program:
            return self.program.profile()
        return {node.index: seconds_for(evaluate, [node]) for node in self.nodes}


def seconds_for(function: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started
