"""Lowering for a back end that has no NumPy to fall back on: all of a graph, or else the reason why not."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ...kernels import Context, Node, NodePath, Tensor
from ...kernels.callee import Callee
from ...kernels.parameters import parameters_of
from ...kernels.parameters.state import BranchParameters, CallOnceParameters, WhileParameters
from ...schema import Array
from ..ir.expr import load
from ..ir.memory import Buffer
from ..ir.operations import Function, all_operations, buffers_read
from ..weights import Weights
from .builder import Builder
from .rules import VALUE_TYPES, can_lower, fits_in_buffer, lower_nodes

NO_NODE: NodePath = ((0, -1),)
"""For work that belongs to the model as a whole."""


class WholeModel(NamedTuple):
    function: Function
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    input_tensors: Sequence[Tensor]
    output_tensors: Sequence[Tensor]
    first_values: Mapping[Buffer, Array]  # of the state that does not start as zeros
    weights: Weights
    describe: Callable[[NodePath], tuple[str, str]]  # a node's op, and the name of its first output


def lower_whole_graph(
    context: Context,
    nodes: Sequence[Node],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    variables: Sequence[Tensor],
    weights: Weights,
) -> WholeModel:
    """The variables must hold their first values. A ValueError says what cannot be lowered."""
    for node in nodes:
        if not can_lower(node):
            raise ValueError(f"{node} cannot be compiled: {_why_not(node)}")
    computed = {output for node in nodes for output in node.outputs}
    for tensor in (*inputs, *outputs):
        if problem := _problem_with(tensor):
            raise ValueError(f"the model cannot be compiled: {problem}")
    for tensor in inputs:
        if tensor.is_constant or tensor.spec.is_variable or tensor in computed:
            problem = f"its input {tensor.name!r} is also a constant, a variable or a node's output"
            raise ValueError(f"the model cannot be compiled: {problem}")

    builder = Builder(context, set(outputs), carried={})
    builder.saves_memory = True
    given = [builder.view(tensor).buffer for tensor in inputs]
    lower_nodes(builder, nodes)
    builder.path = NO_NODE
    for tensor in dict.fromkeys(outputs):
        if tensor not in computed:  # it is an input, a constant or a variable
            builder.write(builder.destinations[tensor], load(builder.view(tensor)))
    first_values = {
        builder.variable(tensor).buffer: tensor.array
        for tensor in variables
        if not _problem_with(tensor) and any(tensor.array.tobytes())
    }
    function = Function("model", tuple(builder.operations))
    read = (buffer for operation in all_operations(function.body) for buffer in buffers_read(operation))
    if unset := [buffer.place[2] for buffer in read if buffer.kind == "input" and buffer not in given]:
        raise ValueError(f"the model cannot be compiled: it reads tensor {min(unset)}, which nothing writes")

    def describe(path: NodePath) -> tuple[str, str]:
        graph = context.model.subgraphs[path[-1][0]]
        operator = graph.operators[path[-1][1]]
        return operator.op, graph.tensors[operator.outputs[0]].name if operator.outputs else ""

    results = [builder.destinations[tensor].buffer for tensor in outputs]
    return WholeModel(function, given, results, inputs, outputs, first_values, weights, describe)


def callees_of(node: Node) -> Sequence[Callee]:
    match parameters_of(node):
        case WhileParameters(condition=condition, body=body):
            return condition, body
        case BranchParameters(branches=branches):
            return branches
        case CallOnceParameters(initializer=initializer):
            return (initializer,)
    return ()


def _problem_with(tensor: Tensor) -> str | None:
    if tensor.type not in (*VALUE_TYPES, "complex64"):
        return f"tensor {tensor.name!r} is {tensor.type}, and compiled code has no such type"
    if not fits_in_buffer(tensor):
        return f"compiled code cannot hold tensor {tensor.name!r}, which is {tensor.type}{list(tensor.shape)}"
    return None


def _why_not(node: Node) -> str:
    for callee in callees_of(node):
        if (graph := callee.inlined()) is None:
            return f"subgraph {callee.index}, which it calls, has state of its own or shapes that depend on the data"
        for inner in graph.nodes:
            if not can_lower(inner):
                return f"it calls {inner}, and {_why_not(inner)}"
    if callees_of(node):
        return "what it passes to its subgraphs changes shape, or has a type that compiled code lacks"
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if not tensor.is_constant]
    if problem := next(filter(None, map(_problem_with, tensors)), None):
        return problem
    types = " and ".join(dict.fromkeys(tensor.type for tensor in tensors))
    return f"featherlite can interpret this op on {types} with these shapes and options, but has no C for it"
