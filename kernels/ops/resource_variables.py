"""VAR_HANDLE, READ_VARIABLE and ASSIGN_VARIABLE. The values live in the context's variables."""

import numpy as np

from ..checks import require, require_type
from ..errors import KernelError
from ..node import Kernel, Node
from ..parameters import DescribedKernel
from ..parameters.state import AssignVariableParameters, ReadVariableParameters
from ..registry import builtin
from ..tensor import Tensor
from ..variables import VariableName, mismatch_problem, unset_problem

_Variable = VariableName  # Pickles of featherlite 0.1 use this name.


def _require_handle(handle: Tensor) -> None:
    require_type(handle, ("resource", "int32"), "the handle")  # early converters numbered their variables
    require(handle.size == 1, f"the handle has shape {list(handle.shape)}, and should be one value")


@builtin("VAR_HANDLE")
class VarHandle(Kernel):
    """Names a variable that every graph of the model shares."""

    def prepare(self, node: Node) -> None:
        node.expect_inputs(0)
        require_type(node.output, ["resource"], "the output")
        _require_handle(node.output)
        node.output.make_constant(
            np.full(node.output.shape, VariableName(node.options.container, node.options.shared_name))
        )


@builtin("ASSIGN_VARIABLE")
class AssignVariable(DescribedKernel):
    """Stores a tensor in a variable, where it stays between invokes."""

    stateful = True

    def prepare(self, node: Node) -> None:
        _require_handle(node.expect_inputs(2)[0])
        node.expect_outputs(0)

    def describe(self, node: Node) -> AssignVariableParameters | None:
        handle = node.input(0)
        return AssignVariableParameters(handle.array.item()) if handle.is_constant else None

    def eval(self, node: Node) -> None:
        handle, value = node.inputs
        node.context.variables.named(handle.array.item()).write(value.type, value.array)


@builtin("READ_VARIABLE")
class ReadVariable(DescribedKernel):
    """Reads what was last stored in a variable."""

    stateful = True

    def prepare(self, node: Node) -> None:
        _require_handle(*node.expect_inputs(1))
        declared = node.output.spec
        if -1 in (declared.shape_signature or ()) or not (declared.shape or declared.has_rank):
            node.output.make_dynamic()

    def describe(self, node: Node) -> ReadVariableParameters | None:
        handle = node.input(0)
        return ReadVariableParameters(handle.array.item()) if handle.is_constant else None

    def eval(self, node: Node) -> None:
        handle, output = node.inputs[0], node.output
        stored = node.context.variables.named(handle.array.item()).read()
        if stored is None:
            raise KernelError(unset_problem(handle.array.item()))
        type_name, values = stored
        if type_name != output.type or not (output.is_dynamic or values.size == output.array.size):
            raise KernelError(node.context.variables.filled_in(mismatch_problem(handle.array.item(), output)))
        if output.is_dynamic:
            output.assign(values)
        else:
            output.array[...] = values.reshape(output.shape)
