"""What a user can do with one graph: set, get, view and resize its tensors, and invoke it.

Intermediate tensors share the arena, or never reach memory at all. To read one, we keep it from then on and run the
graph again, which is only right if nothing has changed since the last invoke. That is tracked here.
"""

import operator
import os
from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakSet

from numpy import ndarray
from numpy.typing import ArrayLike

from ..kernels import Tensor
from ..kernels.tensor import NO_MEMORY
from ..schema import Array, Shape
from ..schema.types import PACKED_BITS
from .details import outward_dtype
from .feeding import exact_values, fits_signature, label, shape_mismatch
from .graph import Graph
from .runtime import Runtime

_KEPT_ONE_AT_A_TIME = 3  # whoever reads more is walking the graph, and should not wait for a new plan each time


class PlannedNode(NamedTuple):
    node: int
    op: str
    backend: str


class GraphHandle:
    def __init__(self, runtime: Runtime, graph: Graph) -> None:
        self.runtime, self.graph = runtime, graph
        self.replaced_constants: set[Tensor] = set()
        self._is_current = False  # whether another invoke would see what the last one saw
        self.has_run = self._is_running = False
        self._viewed: dict[Tensor, bytes] = {}  # inputs that can change behind our back, as the last invoke saw them
        self._times_kept = 0
        self._inputs = {t.index: t for t in graph.inputs if _is_plain(t) and not t.is_constant}
        self._outputs = {t.index: t for t in graph.outputs if _is_plain(t)}
        _handles.add(self)

    def allocate(self) -> None:
        self.runtime.allocate(self.graph)

    def carry(self, inputs: Mapping[int, int], memory: Mapping[int, Array]) -> None:
        """As `Graph.carry`, by tensor index."""
        self.graph.carry(
            {self.tensor(output): self.tensor(given) for output, given in inputs.items()},
            {self.tensor(index): array for index, array in memory.items()},
        )

    def invoke(self) -> None:
        runtime, graph = self.runtime, self.graph
        if runtime.has_partial_state and runtime.is_stateful(graph):
            raise RuntimeError(
                "a run was stopped part way, by Ctrl-C or by a fork, so the model's variables may be half updated. "
                "Call reset_all_variables() to start again, or keep_partial_state() to go on with them as they are."
            )
        call = graph.only_call if graph.only_call and graph.context.profile is None else graph.invoke
        try:
            self._is_current, self._is_running = False, True
            call()
        except BaseException as error:
            if not isinstance(error, Exception) and not graph.runs_in_one_step:
                self._note_stopped_run()
            raise
        finally:
            self._is_running = False
        self._is_current = self.has_run = True
        if self._viewed:
            self._viewed = {tensor: tensor.array.tobytes() for tensor in self._viewed}

    def _note_stopped_run(self) -> None:
        self._is_running = False
        self.runtime.has_partial_state |= self.runtime.changes_state(self.graph)

    def set(self, index: int, value: ArrayLike) -> None:
        tensor = self._inputs.get(index)
        if tensor is not None and type(value) is ndarray:
            memory = tensor.array
            if value.dtype is memory.dtype and value.shape == tensor.shape:
                memory[...] = value
                self._is_current = False
                return
        self._set_checked(self.tensor(index), value)

    def get(self, index: int) -> Array:
        tensor = self._outputs.get(index)
        if tensor is not None and self.has_run and (memory := tensor.array) is not NO_MEMORY and not tensor.is_constant:
            return memory.copy()
        return self.read(self.tensor(index), self.has_run)

    def read(self, tensor: Tensor, has_run: bool) -> Array:
        if self.runtime.is_copy and not has_run and tensor in self.graph.written and not tensor.is_constant:
            raise ValueError(
                f"Cannot read {label(tensor)}: a copy of an interpreter does not hold outputs. Call invoke() first."
            )
        return self._memory(tensor).copy()

    def view(self, index: int) -> Array:
        tensor = self.tensor(index)
        if self._is_hidden(tensor) and self.graph.is_allocated and not self.has_run:
            self._keep(tensor)
        view = self._memory(tensor)
        if tensor.is_constant or tensor.dtype.hasobject:
            view.flags.writeable = False  # back ends hold copies of constants, and objects need checking
        elif tensor not in self.graph.written and tensor not in self._viewed:
            self._viewed[tensor] = tensor.array.tobytes()
        return view

    def resize(self, index: int, shape: Shape, strict: bool = False) -> None:
        tensor = self.tensor(index, RuntimeError)
        if shape == tensor.shape or tensor in self.graph.written:  # scripts resize outputs too; allocate decides those
            return
        problem = f"Cannot resize {label(tensor)} from {list(tensor.shape)} to {list(shape)}"
        if tensor.is_constant:
            raise RuntimeError(f"{problem}: it is a constant.")
        if min(shape, default=0) < 0:
            raise RuntimeError(f"{problem}: give the real size of every axis.")
        if strict and not fits_signature(tensor, shape):
            signature = list(tensor.spec.shape_signature or tensor.spec.shape)
            raise RuntimeError(f"{problem}: with strict=True, only the axes marked -1 in {signature} may change.")
        self.graph.resize(tensor, shape)
        self._is_current = self.has_run = False

    def tensor(self, index: int, error: type[Exception] = ValueError) -> Tensor:
        if not 0 <= operator.index(index) < len(self.graph.tensors):
            raise error(f"Invalid tensor index {index}: the graph has {len(self.graph.tensors)} tensors.")
        return self.graph.tensors[index]

    def plan(self) -> list[PlannedNode]:
        self.allocate()
        return [PlannedNode(node.index, node.op, backend) for node, backend in self.graph.backends()]

    def _set_checked(self, tensor: Tensor, value: ArrayLike) -> None:
        values = exact_values(tensor, value)
        if values.shape != tensor.shape:
            raise shape_mismatch(tensor, values)
        if tensor in self.graph.written and (tensor.is_constant or tensor not in self.graph.kept):
            raise ValueError(f"Cannot set {label(tensor)}: the model computes it, and would overwrite the value.")
        self._is_current = False
        if tensor.is_constant:
            was_allocated = self.graph.is_allocated
            self.graph.replace_constant(tensor, values)
            self.replaced_constants.add(tensor)
            if was_allocated:
                self.allocate()
        elif tensor.has_memory:
            tensor.array[...] = values
        else:
            raise ValueError(f"Cannot set {label(tensor)}: {self._why_no_memory(tensor)}.")

    def _memory(self, tensor: Tensor) -> Array:
        """A new view on the tensor's values."""
        if self._is_hidden(tensor) and self.graph.is_allocated:
            self._recompute(tensor)
        if self._is_hidden(tensor) or not tensor.has_memory:
            raise ValueError(f"Cannot read {label(tensor)}: {self._why_no_memory(tensor)}.")
        return tensor.array.view() if tensor.dtype.hasobject else tensor.array.view(outward_dtype(tensor))

    def _is_hidden(self, tensor: Tensor) -> bool:
        return tensor not in self.graph.kept and tensor in self.graph.written and not tensor.is_constant

    def _why_no_memory(self, tensor: Tensor) -> str:
        if not self.graph.is_allocated:
            return "it is unallocated. Call allocate_tensors() first"
        if tensor in self.graph.written:
            return "its shape depends on the data. Call invoke() first"
        return "the model never uses it, so it has no memory"

    def _recompute(self, tensor: Tensor) -> None:
        if obstacle := self._obstacle_to_running_again():
            raise ValueError(
                f"Cannot read {label(tensor)}: it is an intermediate that was not kept, and {obstacle}. "
                "Pass experimental_preserve_all_tensors=True to Interpreter to keep them all."
            )
        self._keep(tensor)
        self.invoke()

    def run_without_inlining(self, wanted: Tensor) -> None:
        """Gives the tensors of called graphs their values, by repeating the last invoke."""
        obstacle = self._obstacle_to_running_again()
        self.runtime.stop_inlining()
        if obstacle is None:
            self.invoke()
        elif self.has_run:
            raise ValueError(
                f"Cannot read {label(wanted)}: its graph ran as part of its caller, and {obstacle}. "
                "It can be read after the next invoke()."
            )

    def _obstacle_to_running_again(self) -> str | None:
        if not self.has_run:
            return "invoke() has not computed it yet"
        if self.runtime.is_stateful(self.graph):
            return "the model has state or random ops, so running it again would give another value"
        if not self._is_current or any(tensor.array.tobytes() != seen for tensor, seen in self._viewed.items()):
            return "an input has changed since the last invoke() that succeeded"
        return None

    def _keep(self, tensor: Tensor) -> None:
        self._times_kept += 1
        self.graph.keep({tensor} if self._times_kept <= _KEPT_ONE_AT_A_TIME else self.graph.written)


def _is_plain(tensor: Tensor) -> bool:
    """Whether its values go in and out as they are."""
    return not (tensor.dtype.hasobject or tensor.type in PACKED_BITS or outward_dtype(tensor) != tensor.dtype)


def _note_runs_stopped_by_fork() -> None:
    """A child has none of its parent's other threads, so their runs never finish there."""
    for handle in _handles:
        if handle._is_running:
            handle._note_stopped_run()


_handles: WeakSet[GraphHandle] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_runs_stopped_by_fork)
