"""READ_VARIABLE and ASSIGN_VARIABLE. A variable is state, and so is the header that says what it holds."""

import math
from collections.abc import Hashable

import numpy as np

from ...kernels import Node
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
from ...schema import Shape
from ..ir.expr import Expr, check, literal, load, parameter
from ..ir.memory import View, constant
from .builder import Builder
from .rules import rule


def _has_plain_name(name: Hashable) -> bool:
    return isinstance(name, VariableName | int)


def _memory(builder: Builder, name: Hashable, type: str, shape: Shape) -> tuple[View, View]:
    """The variable's header, and where it keeps values of this type and size."""
    assert isinstance(name, VariableName | int)
    parts = (name,) if isinstance(name, int) else (name.container, name.name)
    header = builder.state(("header", *parts), "int32", (HEADER_SIZE,))
    return header, builder.state(("variable", type, math.prod(shape), *parts), type, shape)


def _assign(builder: Builder, header: View, memory: View, value: Expr) -> None:
    described = constant(np.array(header_for(memory.type, memory.shape), np.int32))
    builder.write(memory, value)
    builder.write(header.sliced(0, 0, described.size), load(described))


def _has_type_and_size_of(header: View, memory: View) -> Expr:
    code, size = (load(header.restrided((), (), field)) for field in (TYPE, SIZE))
    return code.equals(parameter(TYPE_CODES[memory.type])) & size.equals(parameter(memory.size))


def zeroed_if_unset(builder: Builder, name: VariableName, type: str, shape: Shape) -> View:
    """The memory of a variable that an op keeps for itself."""
    header, memory = _memory(builder, name, type, shape)
    with builder.when(~_has_type_and_size_of(header, memory)):
        _assign(builder, header, memory, literal(0, type))
    return memory


@rule(
    AssignVariableParameters,
    lambda node, parameters: _has_plain_name(parameters.name) and node.input(1).type in TYPE_CODES,
    operands=lambda node: [node.input(1)],
)
def _lower_assign_variable(builder: Builder, node: Node, parameters: AssignVariableParameters) -> None:
    value = node.input(1)
    _assign(builder, *_memory(builder, parameters.name, value.type, value.shape), load(builder.view(value)))


@rule(
    ReadVariableParameters,
    lambda node, parameters: _has_plain_name(parameters.name) and node.output.type in TYPE_CODES,
    operands=lambda node: [node.output],
)
def _lower_read_variable(builder: Builder, node: Node, parameters: ReadVariableParameters) -> None:
    output, name = node.output, parameters.name
    header, memory = _memory(builder, name, output.type, output.shape)
    code, is_alike = load(header.restrided((), (), TYPE)), _has_type_and_size_of(header, memory)
    mismatch = mismatch_problem(name, output)
    builder.compute(check(check(code, ~code.equals(UNSET), unset_problem(name)), is_alike, mismatch), ())
    builder.write(builder.destination(output), load(memory))
