"""What a user can do with one graph: set, get, view and resize its tensors, and invoke it.

Intermediate tensors share the arena, or never reach memory at all. To read one, we keep it from then on and run the
graph again, which is right only if nothing has changed since the last invoke. The handle keeps track of that.
"""

import operator
import os
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakSet

from numpy import ndarray
from numpy.typing import ArrayLike

from ..kernels import Tensor
from ..kernels.errors import NodeError
from ..kernels.tensor import NO_MEMORY
from ..schema import Array, Shape
from ..schema.types import PACKED_BITS
from .details import outward_dtype
from .feeding import exact_values, fits_signature, label, shape_mismatch
from .runtime import Runtime

_KEPT_ONE_AT_A_TIME = 3  # a user who reads more intermediates probably wants them all, so then we keep them all


class PlannedNode(NamedTuple):
    node: int
    op: str
    backend: str


class GraphHandle:
    def __init__(self, runtime: Runtime, subgraph: int) -> None:
        self.runtime, self.executor = runtime, runtime.executors[subgraph]
        self.replaced_constants: set[int] = set()
        self.is_current = False  # whether the inputs are unchanged since the last invoke
        self.has_run = self._is_running = False
        self._viewed: dict[int, bytes] = {}  # the bytes, at the last invoke, of each input that a user has a view on
        self._folded_views: dict[int, Array] = {}  # the memory behind users' views on folded results
        self._times_kept = 0
        self.tensors, self._computed = self.executor.tensors, self.executor.graph.writer.keys()
        self.plain_inputs = {t.index for t in self.executor.inputs if is_plain(t) and not t.is_constant}
        self.plain_outputs = {t.index for t in self.executor.outputs if is_plain(t)}
        _handles.add(self)

    def allocate(self) -> None:
        self.runtime.allocate(self.executor)

    def invoke(self, call: Callable[[], object] | None = None) -> None:
        """Runs the graph once, or makes `call` instead, which may run it many times."""
        runtime, executor = self.runtime, self.executor
        if runtime.has_partial_state and runtime.is_stateful(executor.index):
            raise RuntimeError(
                "a run was stopped by an error, Ctrl-C or a fork, so the model's variables may be half updated. "
                "Call reset_all_variables() to start again, or keep_partial_state() to go on with them as they are."
            )
        if call is None:
            call = executor.only_call if executor.only_call and executor.context.profile is None else executor.invoke
        try:
            self.is_current, self._is_running = False, True
            call()
        except BaseException as error:
            if isinstance(error, NodeError):
                runtime.note_stopped_run(executor.index, error.node_index)
            elif executor.is_allocated and not executor.runs_in_one_step:
                runtime.note_stopped_run(executor.index)
            raise
        finally:
            self._is_running = False
        self.is_current = self.has_run = True
        if self._viewed:
            self._viewed = {index: self.tensors[index].array.tobytes() for index in self._viewed}
        if self._folded_views:
            self._update_folded_views()

    def set(self, index: int, value: ArrayLike) -> None:
        if not self.set_if_exact(index, value):
            self._set_checked(self.tensor(index), value)

    def set_if_exact(self, index: int, value: object) -> bool:
        """The quick way to set an input. It does nothing unless the value is an array of the right type and shape."""
        if index in self.plain_inputs and type(value) is ndarray:
            tensor = self.tensors[index]
            memory = tensor.array
            if value.dtype is memory.dtype and value.shape == tensor.shape:
                memory[...] = value
                self.is_current = False
                return True
        return False

    def get(self, index: int) -> Array:
        if index in self.plain_outputs and self.has_run and (memory := self.tensors[index].array) is not NO_MEMORY:
            return memory.copy()
        return self.read(self.tensor(index), self.has_run)

    def read(self, tensor: Tensor, has_run: bool) -> Array:
        is_computed = tensor.index in self._computed and not tensor.is_constant
        if is_computed and not has_run and self.executor.index in self.runtime.lost_results:
            raise ValueError(f"Cannot read {label(tensor)}: this copy of an interpreter lacks it. Call invoke() first.")
        return self._memory(tensor.index).copy()

    def view(self, index: int) -> Array:
        tensor = self.tensor(index)
        if self._is_hidden(tensor) and self.executor.is_allocated and not self.has_run:
            self._keep(tensor)
        view = self._memory(tensor.index)
        tensor = self.tensors[index]  # it may have been prepared again
        # Each plan has its own array for a folded result, so the user gets a view on a copy that we update.
        if self.is_folded_result(tensor) or self._is_unplanned_output(tensor):
            self._update_folded_views()
            view = self._folded_views.setdefault(tensor.index, view.copy()).view()
        if tensor.is_constant or tensor.dtype.hasobject:
            view.flags.writeable = False  # back ends hold copies of constants, and objects need checking
        elif tensor.index not in self._computed and index not in self._viewed:
            self._viewed[index] = self.tensors[index].array.tobytes()
        return view

    def is_folded_result(self, tensor: Tensor) -> bool:
        """Whether it was folded into a constant, and is either an output or may differ from one plan to the next."""
        is_folded = tensor.is_constant and tensor.index in self._computed
        return is_folded and (not tensor.origin or tensor.index in self.executor.graph.outputs)

    def _is_unplanned_output(self, tensor: Tensor) -> bool:
        """Whether it is an output, such as one restored from a pickle, that the next run may turn out to fold."""
        if self.has_run or tensor.index not in self._computed or tensor.index not in self.executor.graph.outputs:
            return False
        return not any(tensor in plan.prepared.tensors for plan in self.executor.plans)

    def _update_folded_views(self) -> None:
        for index, memory in list(self._folded_views.items()):
            tensor = self.tensors[index]
            if tensor.shape != memory.shape or self._is_hidden(tensor):
                del self._folded_views[index]
            elif tensor.has_memory:
                memory.view(tensor.dtype)[...] = tensor.array

    def resize(self, index: int, shape: Shape, strict: bool = False) -> None:
        tensor = self.tensor(index, RuntimeError)
        # Some scripts resize outputs too. That is ignored, because preparing sets those shapes.
        if shape == tensor.shape or tensor.index in self._computed:
            return
        problem = f"Cannot resize {label(tensor)} from {list(tensor.shape)} to {list(shape)}"
        if tensor.is_constant:
            raise RuntimeError(f"{problem}: it is a constant.")
        if min(shape, default=0) < 0:
            raise RuntimeError(f"{problem}: give the real size of every axis.")
        if strict and not fits_signature(tensor, shape):
            signature = list(tensor.spec.shape_signature or tensor.spec.shape)
            raise RuntimeError(f"{problem}: with strict=True, only the axes marked -1 in {signature} may change.")
        self.executor.resize(tensor.index, shape)
        self.is_current = self.has_run = False

    def tensor(self, index: int, error: type[Exception] = ValueError) -> Tensor:
        if not 0 <= operator.index(index) < len(self.tensors):
            raise error(f"Invalid tensor index {index}: the graph has {len(self.tensors)} tensors.")
        return self.tensors[index]

    def plan(self) -> list[PlannedNode]:
        self.allocate()
        return [PlannedNode(node.index, node.op, backend) for node, backend in self.executor.backends()]

    def _set_checked(self, tensor: Tensor, value: ArrayLike) -> None:
        values = exact_values(tensor, value)
        if values.shape != tensor.shape:
            raise shape_mismatch(tensor, values)
        if tensor.index in self._computed and (tensor.is_constant or tensor.index not in self.executor.kept):
            raise ValueError(f"Cannot set {label(tensor)}: the model computes it, and would overwrite the value.")
        self.is_current = False
        if tensor.is_constant:
            was_allocated = self.executor.is_allocated
            self.executor.replace_constant(tensor.index, values)
            self.replaced_constants.add(tensor.index)
            if was_allocated:
                self.allocate()
        elif tensor.has_memory:
            tensor.array[...] = values
        else:
            raise ValueError(f"Cannot set {label(tensor)}: {self._why_no_memory(tensor)}.")

    def _memory(self, index: int) -> Array:
        """A new view on the tensor's values."""
        if self._is_hidden(self.tensors[index]) and self.executor.is_allocated:
            self._recompute(self.tensors[index])
        tensor = self.tensors[index]
        if self._is_hidden(tensor) or not tensor.has_memory:
            raise ValueError(f"Cannot read {label(tensor)}: {self._why_no_memory(tensor)}.")
        return tensor.array.view() if tensor.dtype.hasobject else tensor.array.view(outward_dtype(tensor))

    def _is_hidden(self, tensor: Tensor) -> bool:
        return tensor.index not in self.executor.kept and tensor.index in self._computed and not tensor.is_constant

    def _why_no_memory(self, tensor: Tensor) -> str:
        if not self.executor.is_allocated:
            return "it is unallocated. Call allocate_tensors() first"
        if tensor.index in self._computed:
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
        if self.runtime.is_stateful(self.executor.index):
            return "the model has state or random ops, so running it again would give another value"
        if not self.is_current or any(self.tensors[k].array.tobytes() != seen for k, seen in self._viewed.items()):
            return "an input has changed since the last invoke() that succeeded"
        return None

    def _keep(self, tensor: Tensor) -> None:
        self._times_kept += 1
        self.executor.keep([tensor.index] if self._times_kept <= _KEPT_ONE_AT_A_TIME else self._computed)


def is_plain(tensor: Tensor) -> bool:
    """Whether its values can be copied in and out with no conversion or range check."""
    return not (tensor.dtype.hasobject or tensor.type in PACKED_BITS or outward_dtype(tensor) != tensor.dtype)


def _note_runs_stopped_by_fork() -> None:
    """A forked child has none of its parent's other threads, so their runs never finish in the child."""
    for handle in _handles:
        if handle._is_running:
            handle._is_running = False
            handle.runtime.note_stopped_run(handle.executor.index)


_handles: WeakSet[GraphHandle] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_runs_stopped_by_fork)
