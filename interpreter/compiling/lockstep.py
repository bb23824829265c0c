"""Runs a graph on several sets of inputs in one pass, so that its weights are read once for all of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import is_

import numpy as np

from ...delegates import Program
from ...delegates.ir.memory import Place
from ...kernels import NodePath, Tensor
from ...kernels.memory import aligned_bytes
from ...schema import Array
from .places import Places


class Lockstep:
    """Each run is `count` steps. Step k reads and writes row k of `arrays`, and has the k-th state that it is given.

    Several steps may have the same state, as successive tokens have one KV cache. Each operation is then done for all
    the steps before the next begins, so a step sees what the earlier ones have stored.
    """

    def __init__(self, program: Program, count: int, tensors: Iterable[Tensor], places: Places) -> None:
        self.arrays = {tensor.index: np.zeros((count, *tensor.shape), tensor.dtype) for tensor in tensors}
        self._program, self._places, self._scratch = program, places, aligned_bytes(program.scratch_bytes)
        self._bound: tuple[Sequence[object], Callable[[], object]] | None = None

    def run(self, keys: Sequence[object], states: Callable[[], Sequence[Mapping[int, Array]]]) -> None:
        """`states` gives each step's state by tensor index. It is called only if `keys` differ from the last."""
        if self._bound is None or not all(map(is_, keys, self._bound[0])):
            memory = _StepMemory(self.arrays, states(), self._places)
            self._bound = keys, self._program.bind(self._scratch, memory).runner()
        self._bound[1]()


class _StepMemory:
    def __init__(self, arrays: Mapping[int, Array], states: Sequence[Mapping[int, Array]], places: Places) -> None:
        self._arrays, self._states, self._places = arrays, states, places

    def array_at(self, place: Place) -> Array:
        match place:
            case "step", int(step), "tensor", _, int(index):
                return self._states[step][index]
            case "tensor", _, int(index):
                return self._arrays[index]
        raise AssertionError(f"there is no place {place}")

    def error_at(self, node: NodePath, message: str) -> Exception:
        return self._places.error_at(node, f"in one of several steps, {message}")
