"""Control flow and resource variables. A called graph is inlined, so it runs in the same native call."""

import math
from collections.abc import Hashable, Mapping, Sequence, Set

import numpy as np

from ...kernels import Node, Tensor
from ...kernels.callee import Callee
from ...kernels.parameters.state import (
    AssignVariableParameters,
    BranchParameters,
    CallOnceParameters,
    ReadVariableParameters,
    WhileParameters,
)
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
from ..ir.operations import If, While
from .builder import Builder
from .rules import VALUE_TYPES, can_lower, fits_in_buffer, lower_nodes, rule

_MOST_BRANCHES = 16  # each nests the next


def _is_value(tensor: Tensor) -> bool:
    return tensor.type in VALUE_TYPES and fits_in_buffer(tensor)


def _can_inline(callee: Callee, results: Mapping[int, Tensor], changing: Set[int] = frozenset()) -> bool:
    """Whether a called graph can be inlined. `results` maps positions to tensors whose shapes its results must have.

    `changing` has the positions of the arguments that a loop changes, and that so cannot be taken as constants.
    """
    graph = callee.inlined(changing)
    if graph is None or not all(_is_value(graph.outputs[position]) for position in results):
        return False
    given = (graph.inputs[position] for position in callee.used_positions)
    has_shapes = all(graph.outputs[position].shape == tensor.shape for position, tensor in results.items())
    return has_shapes and all(t.is_constant or fits_in_buffer(t) for t in given) and all(map(can_lower, graph.nodes))


def _inline(builder: Builder, callee: Callee, arguments: Mapping[int, View]) -> Sequence[Tensor]:
    """Lowers the callee's nodes, and returns its results."""
    graph = callee.inlined()
    assert graph is not None
    for position, view in arguments.items():
        builder.alias(graph.inputs[position], view)
    lower_nodes(builder, graph.nodes)
    return graph.outputs


def _views_of(builder: Builder, arguments: Sequence[Tensor], callees: Sequence[Callee]) -> dict[int, View]:
    """The views of the arguments that a callee reads, by position. Constants are already in its inlined graph."""
    used = sorted({position for callee in callees for position in callee.used_positions})
    return {k: builder.view(arguments[k]) for k in used if not arguments[k].is_constant}


def _carried(node: Node, parameters: WhileParameters) -> dict[int, Tensor]:
    """The arguments that change from one iteration to the next."""
    kept = parameters.body.passed_through()
    return {position: tensor for position, tensor in enumerate(node.inputs) if kept.get(position) != position}


def _accepts_loop(node: Node, parameters: WhileParameters) -> bool:
    carried = _carried(node, parameters)
    # A variable's handle may pass through, as long as nothing after the loop needs it from there.
    has_outputs = all(
        _is_value(tensor) or (tensor.type == "resource" and not tensor.is_read) for tensor in node.outputs
    )
    if not (has_outputs and _can_inline(parameters.body, results=carried, changing=carried.keys())):
        return False
    condition = parameters.condition.inlined(carried.keys())
    return condition is not None and _can_inline(parameters.condition, results={0: condition.outputs[0]})


@rule(WhileParameters, _accepts_loop, operands=lambda node: ())
def _lower_while(builder: Builder, node: Node, parameters: WhileParameters) -> None:
    carried = {position: builder.copy(builder.view(tensor)) for position, tensor in _carried(node, parameters).items()}
    given = _views_of(builder, node.inputs, parameters)
    arguments = {k: builder.dense(view) for k, view in given.items() if k not in carried} | carried
    with builder.inner_body() as test:
        answer = builder.view(_inline(builder, parameters.condition, arguments)[0])
        goes_on = builder.copy(answer.restrided((), ()))
    with builder.inner_body() as body:
        results = _inline(builder, parameters.body, arguments)
        # A result may be a view on any loop variable, so all are read before any is overwritten.
        following = {position: builder.copy(builder.view(results[position])) for position in carried}
        for position, view in following.items():
            builder.write(carried[position], load(view))
    builder.operations.append(While(builder.path, goes_on, test=tuple(test), body=tuple(body)))
    for position, (argument, output) in enumerate(zip(node.inputs, node.outputs, strict=True)):
        if _is_value(output):
            builder.define(output, carried.get(position) or builder.view(argument))


def _accepts_branches(node: Node, parameters: BranchParameters) -> bool:
    results = dict(enumerate(node.outputs))
    return len(parameters.branches) <= _MOST_BRANCHES and all(_can_inline(b, results) for b in parameters.branches)


@rule(BranchParameters, _accepts_branches, operands=lambda node: node.outputs)
def _lower_branches(builder: Builder, node: Node, parameters: BranchParameters) -> None:
    selector, branches, given = parameters
    arguments = _views_of(builder, given, branches)
    if selector is None:
        for output, result in zip(node.outputs, _inline(builder, branches[0], arguments), strict=True):
            builder.define(output, builder.view(result))
        return
    chosen, outs = load(builder.reshaped(builder.view(selector), ())), list(map(builder.destination, node.outputs))

    def run(number: int) -> None:
        for out, result in zip(outs, _inline(builder, branches[number], arguments), strict=True):
            builder.write(out, load(builder.view(result)))

    def choose_from(number: int) -> None:
        if number == len(branches) - 1:
            return run(number)
        condition = builder.compute(chosen if chosen.type == "bool" else chosen.equals(parameter(number)), ())
        with builder.inner_body() as then:
            run(number)
        with builder.inner_body() as otherwise:
            choose_from(number + 1)
        builder.operations.append(If(builder.path, condition, then=tuple(then), otherwise=tuple(otherwise)))

    choose_from(0)


@rule(CallOnceParameters, lambda node, parameters: _can_inline(parameters.initializer, results={}))
def _lower_call_once(builder: Builder, node: Node, parameters: CallOnceParameters) -> None:
    is_done = builder.state(("initialized", parameters.initializer.index), "bool", (1,))
    with builder.inner_body() as first_time:
        _inline(builder, parameters.initializer, arguments={})
        builder.write(is_done, literal(True, "bool"))
    builder.operations.append(If(builder.path, is_done, then=(), otherwise=tuple(first_time)))


def _has_plain_name(name: Hashable) -> bool:
    return isinstance(name, VariableName | int)


def _memory(builder: Builder, name: Hashable, type: str, shape: Shape) -> tuple[View, View]:
    """Returns the variable's header, which records its type and shape, and its memory for this type and size."""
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
    """The memory of a variable that belongs to one op. It is filled with zeros on first use."""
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
