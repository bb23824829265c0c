"""What users' own kernels need beyond stock ones: their outputs checked, and their state reset, saved and restored."""

import io
import pickle
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from ..kernels import KernelError, Node, Tensor
from ..kernels.registry import is_stock
from ..schema import Array, Shape

if TYPE_CHECKING:
    from .context import Context
    from .graph import Graph

_ADVICE = "Write each output in place: `node.output.array[...] = values`"


class SavedKernel(NamedTuple):
    attributes: bytes
    input_shapes: list[Shape] | None  # those that it was prepared for, if it would not have been prepared again


def evaluate_checked(node: Node) -> None:
    """Generated code holds each tensor's address, so an array that eval puts in its place is copied there."""
    _resume_from_copy(node)
    tensors = dict.fromkeys((*node.inputs, *node.outputs))
    before = [
        (tensor, tensor.array, tensor.shape) for tensor in tensors if tensor in node.inputs or not tensor.is_dynamic
    ]
    try:
        for tensor in node.inputs:  # other nodes read them too, so `x *= 2` must fail
            if not tensor.spec.is_variable and tensor not in node.outputs:
                tensor.array = tensor.array.view()
                tensor.array.flags.writeable = False
        returned = node.kernel.eval(node)  # type: ignore[func-returns-value]
    finally:
        rebound = [(tensor, tensor.array) for tensor, array, _ in before if tensor.array is not array]
        for tensor, array, shape in before:
            tensor.array, tensor.shape = array, shape
    for tensor, values in rebound:
        if tensor in node.outputs:
            _copy_in(tensor, np.asarray(values))
    for output in node.outputs:
        if output.is_dynamic and output.has_memory and not output.has_own_memory:
            output.assign(output.array)
    if not _adds_nothing(returned, node):
        raise KernelError(f"eval returned a result, which is not used. {_ADVICE}")


def _copy_in(output: Tensor, values: Array) -> None:
    if values.shape != output.shape:
        raise KernelError(
            f"eval gave an output the shape {list(values.shape)}, and prepare gave it {list(output.shape)}. "
            "In prepare, resize it; or call make_dynamic() if only eval can tell."
        )
    output.array[...] = values


def _adds_nothing(returned: object, node: Node) -> bool:
    """It is a C kernel's "all is well", or what the outputs hold anyway."""
    if returned is None or returned is True or (type(returned) is int and returned == 0):
        return True
    each = returned if isinstance(returned, tuple | list) else ()
    if len(each) == len(node.outputs) and all(map(_holds, node.outputs, each)):
        return True
    return len(node.outputs) == 1 and _holds(node.output, returned)


def _holds(output: Tensor, values: Any) -> bool:
    if values is output or values is output.array:
        return True
    try:
        return output.has_memory and np.asarray(values, output.dtype).tobytes() == output.array.tobytes()
    except (TypeError, ValueError):
        return False


def stateful_nodes(graph: "Graph") -> Iterator[Node]:
    return (node for node in graph.nodes if node.kernel.stateful and not is_stock(node.spec, node.kernel))


def saved_kernels(context: "Context") -> dict[Hashable, tuple[Any, ...]]:
    """The state of each stateful kernel, as the fields of a `SavedKernel`, under its key among the resources."""
    saved: dict[Hashable, tuple[Any, ...]] = {}
    for graph in map(context.subgraph, range(len(context.graphs))):
        for node in stateful_nodes(graph):
            shapes = [tensor.shape for tensor in node.inputs] if node in graph.prepared_nodes() else None
            saved[_key(node)] = context.resources.get(_key(node)) or (_pickled_state(node), shapes)
    return saved


def restore_kernels(context: "Context") -> None:
    for graph in map(context.subgraph, range(len(context.graphs))):
        for node in stateful_nodes(graph):
            if fields := context.resources.get(_key(node)):
                _restore(node, kernel := SavedKernel(*fields))
                if kernel.input_shapes is None or node in graph.prepared_nodes():
                    del context.resources[_key(node)]


def _resume_from_copy(node: Node) -> None:
    """A node after a late one is first prepared during invoke, which must not undo what was restored."""
    fields = node.context.resources.pop(_key(node), None)
    if fields and (kernel := SavedKernel(*fields)).input_shapes == [tensor.shape for tensor in node.inputs]:
        _restore(node, kernel)


def _key(node: Node) -> Hashable:
    return "kernel", node.subgraph, node.index


def _pickled_state(node: Node) -> bytes:
    attributes = dict(cast("dict[str, object] | None", node.kernel.__getstate__()) or {})
    for name, value in attributes.items():
        try:
            _pickled(node, value)
        except Exception as error:  # any class may refuse in its own way
            raise RuntimeError(
                f"cannot copy the interpreter: the kernel of {node} holds `{name}`, which cannot be pickled ({error}). "
                "If prepare makes it again, give the kernel a __getstate__ that returns its other attributes."
            ) from error
    return _pickled(node, attributes)


def _pickled(node: Node, value: object) -> bytes:
    """The node, its kernel and its tensors are stored by name, so that a copy gets its own."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: object) -> int | str | None:
            if isinstance(part, Tensor):
                return part.index
            return "node" if part is node else "kernel" if part is node.kernel else None

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _restore(node: Node, saved: SavedKernel) -> None:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: int | str) -> object:
            return node.graph_tensors[name] if isinstance(name, int) else node if name == "node" else node.kernel

    vars(node.kernel).update(Unpickler(io.BytesIO(saved.attributes)).load())
