"""Runs prepared nodes on NumPy, and checks what users' own kernels do."""

import os
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from ..kernels import KernelError, Node, Tensor
from ..kernels.errors import blame
from ..kernels.registry import is_stock
from ..schema import Array, Shape

REFERENCE = "reference"
"""The name of NumPy, as a back end."""
_ADVICE = "Write each output in place: `node.output.array[...] = values`"
_left_inputs_alone: WeakSet[Node] = WeakSet()
_to_restore: dict[Node, list[tuple[Tensor, Array, Shape]]] = {}  # for each node that is inside a user's eval


def evaluate(nodes: Sequence[Node]) -> None:
    with np.errstate(all="ignore"):  # overflow and NaN are results here, as they are in C
        for node in nodes:
            try:
                if is_stock(node.spec, type(node.kernel)):
                    node.kernel.eval(node)
                else:
                    _evaluate_checked(node)
            except Exception as error:
                raise blame(node, error) from error


def evaluate_into_storage(node: Node) -> None:
    """Evaluates a node whose outputs have no place in an arena, after giving them their own memory."""
    try:
        for output in node.outputs:
            if not (output.is_dynamic or output.is_constant):
                output.own_memory()
    except KernelError as error:
        raise blame(node, error) from error
    evaluate([node])


def _evaluate_checked(node: Node) -> None:
    """Runs a user's kernel, and checks that it keeps the rules.

    Generated code holds each tensor's address. So if eval replaces an output's array, we copy the values into the old
    array and put that back.
    """
    if node.kernel.stateful:
        from .users_kernels import resume_from_copy

        resume_from_copy(node)
    tensors = dict.fromkeys((*node.inputs, *node.outputs))
    before = [
        (tensor, tensor.array, tensor.shape) for tensor in tensors if tensor in node.inputs or not tensor.is_dynamic
    ]
    # Other nodes read its inputs too. A mistake such as `x *= 2` shows at once, so only the first eval is watched.
    watched = (
        [] if node in _left_inputs_alone else [t for t in node.inputs if not (t.spec.is_variable or t.is_constant)]
    )
    inputs = [tensor.array.tobytes() for tensor in watched]
    try:
        _to_restore[node] = before
        returned = node.kernel.eval(node)  # type: ignore[func-returns-value]
    finally:
        rebound = [(tensor, tensor.array) for tensor, array, _ in before if tensor.array is not array]
        _restore_tensors(node)
    if inputs != [tensor.array.tobytes() for tensor in watched]:
        raise KernelError("eval wrote to an input, which other nodes may read. Copy the input before you change it.")
    _left_inputs_alone.add(node)
    for tensor, values in rebound:
        if tensor in node.outputs:
            _copy_in(tensor, np.asarray(values))
    for output in node.outputs:
        if output.is_dynamic and output.has_memory and not output.has_own_memory:
            output.assign(output.array)
    if not _adds_nothing(returned, node):
        raise KernelError(f"eval returned a result, which is not used. {_ADVICE}")


def _restore_tensors(node: Node) -> None:
    for tensor, array, shape in _to_restore.pop(node, ()):
        tensor.array, tensor.shape = array, shape


def _restore_in_child() -> None:
    """The threads that were inside users' kernels do not exist in a forked child."""
    for node in list(_to_restore):
        _restore_tensors(node)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_in_child)


def _copy_in(output: Tensor, values: Array) -> None:
    if values.shape != output.shape:
        raise KernelError(
            f"eval gave an output the shape {list(values.shape)}, and prepare gave it {list(output.shape)}. "
            "Resize it in prepare, or call make_dynamic() there if only eval knows the shape."
        )
    output.array[...] = values


def _adds_nothing(returned: object, node: Node) -> bool:
    """Whether eval's return value can be ignored: it is a success code, as in C, or it equals the outputs."""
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
