"""Saves and restores the state of users' own kernels, for pickles. Pickles from featherlite 0.1 name this module."""

import io
import pickle
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..kernels import Node, Tensor
from ..kernels.registry import is_stock
from ..schema import Shape


class SavedKernel(NamedTuple):
    attributes: bytes  # what its `__getstate__` returned, pickled
    input_shapes: list[Shape] | None  # the shapes that it was prepared for, or None if it needed preparing again
    is_plain: bool = True  # in version 1 of the format, `attributes` never came from `__getstate__`


def saved_kernels(nodes: Iterable[Node], prepared: Sequence[Node]) -> dict[Hashable, tuple[Any, ...]]:
    """The state of each stateful kernel, as the fields of a `SavedKernel`, by its key among the resources."""
    shapes = {node.index: [tensor.shape for tensor in node.inputs] for node in prepared}
    return {
        _key(node): node.context.resources.get(_key(node)) or (_pickled_state(node), shapes.get(node.index), False)
        for node in _stateful(nodes, prepared)
    }


def restore_kernels(nodes: Iterable[Node], prepared: Sequence[Node]) -> None:
    """Restores the kernels' state from the resources. If a node is not yet prepared, its entry stays there too."""
    for node in _stateful(nodes, prepared):
        if fields := node.context.resources.get(_key(node)):
            _restore(node, kernel := SavedKernel(*fields))
            if kernel.input_shapes is None or node in prepared:
                del node.context.resources[_key(node)]


def _stateful(nodes: Iterable[Node], prepared: Sequence[Node]) -> Iterator[Node]:
    """The nodes with a user's stateful kernel. A prepared node is preferred, because its kernel may refer to it."""
    by_index = {node.index: node for node in (*nodes, *prepared)}
    return (node for node in by_index.values() if node.kernel.stateful and not is_stock(node.spec, type(node.kernel)))


def resume_from_copy(node: Node) -> None:
    """A node after a dynamic one is first prepared during invoke, which must not undo what was restored."""
    fields = node.context.resources.pop(_key(node), None)
    if fields and (kernel := SavedKernel(*fields)).input_shapes == [tensor.shape for tensor in node.inputs]:
        _restore(node, kernel)


def _key(node: Node) -> Hashable:
    return "kernel", node.subgraph, node.index


def _pickled_state(node: Node) -> bytes:
    state = node.kernel.__getstate__()
    parts = {f"`{name}`": value for name, value in state.items()} if isinstance(state, dict) else {"state": state}
    for name, value in parts.items():
        try:
            _pickled(node, value)
        except Exception as error:  # any class may refuse in its own way
            raise RuntimeError(
                f"cannot copy the interpreter: the kernel of {node} holds {name}, which cannot be pickled ({error}). "
                "If prepare makes it again, give the kernel a __getstate__ that returns its other attributes."
            ) from error
    return _pickled(node, state)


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

    state, kernel = Unpickler(io.BytesIO(saved.attributes)).load(), node.kernel
    if saved.is_plain or not hasattr(kernel, "__setstate__"):
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        vars(kernel).update(attributes or {})
        for name, value in slots.items():
            setattr(kernel, name, value)
    elif state is not None:
        kernel.__setstate__(state)
