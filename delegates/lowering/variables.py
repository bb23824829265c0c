"""READ_VARIABLE and ASSIGN_VARIABLE. A variable is state, and so is the header that says what it holds."""

from collections.abc import Hashable

import numpy as np

from ...kernels import Node, Tensor
from ...kernels.parameters.state import AssignVariableParameters, ReadVariableParameters
from ...kernels.variables import (
    HEADER_SIZE,
    SIZE,
    TYPE,
    TYPE_CODES,
    UNSET,
    VariableName,
    header_for,
    mismatch_problem,
    unset_problem,
)
from ..ir.expr import check, load, parameter
from ..ir.memory import View, constant
from .builder import Builder
from .rules import rule


def _has_plain_name(name: Hashable) -> bool:
    return isinstance(name, VariableName | int)


def _memory(builder: Builder, name: Hashable, tensor: Tensor) -> tuple[View, View]:
    """The variable's header, and where it keeps values of this tensor's type and size."""
    assert isinstance(name, VariableName | int)
    parts = (name,) if isinstance(name, int) else (name.container, name.name)
    header = builder.state(("header", *parts), "int32", (HEADER_SIZE,))
    return header, builder.state(("variable", tensor.type, tensor.size, *parts), tensor.type, tensor.shape)


@rule(
    AssignVariableParameters,
    lambda node, parameters: _has_plain_name(parameters.name) and node.input(1).type in TYPE_CODES,
    operands=lambda node: [node.input(1)],
)
def _lower_assign_variable(builder: Builder, node: Node, parameters: AssignVariableParameters) -> None:
    value = node.input(1)
    header, memory = _memory(builder, parameters.name, value)
    described = constant(np.array(header_for(value.type, value.shape), np.int32))
    builder.write(memory, load(builder.view(value)))
    builder.write(header.sliced(0, 0, described.size), load(described))


@rule(
    ReadVariableParameters,
    lambda node, parameters: _has_plain_name(parameters.name) and node.output.type in TYPE_CODES,
    operands=lambda node: [node.output],
)
def _lower_read_variable(builder: Builder, node: Node, parameters: ReadVariableParameters) -> None:
    output, name = node.output, parameters.name
    header, memory = _memory(builder, name, output)
    code, size = (load(header.sliced(0, field, 1)) for field in (TYPE, SIZE))
    is_alike = code.equals(parameter(TYPE_CODES[output.type])) & size.equals(parameter(output.size))
    mismatch = mismatch_problem(name, output)
    builder.compute(check(check(code, ~code.equals(UNSET), unset_problem(name)), is_alike, mismatch), (1,))
    builder.write(builder.destination(output), load(memory))
