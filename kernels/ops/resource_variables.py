"""VAR_HANDLE, READ_VARIABLE and ASSIGN_VARIABLE. The values live in the context's resources."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ..checks import KernelError, require, require_type
from ..node import Kernel, Node
from ..registry import builtin
from ..tensor import Tensor


@dataclass(frozen=True)
class _Variable:
    container: str
    name: str

    def __str__(self) -> str:
        return repr(self.name)


def _require_handle(handle: Tensor) -> None:
    require_type(handle, ("resource", "int32"), "the handle")  # early converters numbered their variables
    require(handle.size == 1, f"the handle has shape {list(handle.shape)}, and should be one value")


def _key(handle: Tensor) -> Hashable:
    return "variable", handle.array.item()


@builtin("VAR_HANDLE")
class VarHandle(Kernel):
    """Names a variable that every graph of the model shares."""

    def prepare(self, node: Node) -> None:
        node.expect_inputs(0)
        require_type(node.output, ["resource"], "the output")
        _require_handle(node.output)
        node.output.make_constant(
            np.full(node.output.shape, _Variable(node.options.container, node.options.shared_name))
        )


@builtin("ASSIGN_VARIABLE")
class AssignVariable(Kernel):
    """Stores a tensor in a variable, where it stays between invokes."""

    stateful = True

    def prepare(self, node: Node) -> None:
        _require_handle(node.expect_inputs(2)[0])
        node.expect_outputs(0)

    def eval(self, node: Node) -> None:
        handle, value = node.inputs
        node.context.resources[_key(handle)] = value.type, value.array.copy()


@builtin("READ_VARIABLE")
class ReadVariable(Kernel):
    """Reads what was last stored in a variable."""

    stateful = True

    def prepare(self, node: Node) -> None:
        _require_handle(*node.expect_inputs(1))
        declared = node.output.spec
        if -1 in (declared.shape_signature or ()) or not (declared.shape or declared.has_rank):
            node.output.make_dynamic()

    def eval(self, node: Node) -> None:
        handle, output = node.inputs[0], node.output
        stored = node.context.resources.get(_key(handle))
        if stored is None:
            raise KernelError(
                f"variable {handle.array.item()} is read before anything is stored in it. "
                "If the model has a signature that initializes it, run that first."
            )
        type_name, values = stored
        if type_name != output.type or not (output.is_dynamic or values.size == output.array.size):
            raise KernelError(
                f"variable {handle.array.item()} holds {type_name}{list(values.shape)}, and is read as {output}"
            )
        if output.is_dynamic:
            output.assign(values)
        else:
            output.array[...] = values.reshape(output.shape)
