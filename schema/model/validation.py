"""Checks on a model as a whole: the order of reads and writes, calls between subgraphs, and the limits."""

import math
from graphlib import CycleError, TopologicalSorter

from ..errors import ModelError, damaged
from ..limits import Limits, limit_message, ratio_problem, shape_problem
from ..types import dtype_of
from .records import Model, Subgraph, TensorSpec, called_subgraphs
from .values import is_mapped, unpacked_bytes


def validate(model: Model, file_size: int, limits: Limits) -> None:
    for subgraph in model.subgraphs:
        _check_sizes(subgraph, limits)
        _check_dataflow(subgraph)
        _check_block_scales(subgraph)
    _check_calls(model, limits)
    unpacked = sum(map(unpacked_bytes, model.subgraphs))
    what = f"its sparse, packed and shared constants unpack to {unpacked} bytes"
    if unpacked > limits.memory_bytes:
        raise ModelError(limit_message(limits, "memory_bytes", what))
    if problem := ratio_problem(limits, file_size, unpacked, what):
        raise ModelError(problem)


def _check_sizes(subgraph: Subgraph, limits: Limits) -> None:
    problems = {  # most tensors have the shape and type of another
        (shape, type): shape_problem(limits, shape, dtype_of(type).itemsize)
        for shape, type in {(tensor.shape, tensor.type) for tensor in subgraph.tensors}
    }
    if not any(problems.values()):
        return
    for tensor in subgraph.tensors:
        problem = problems[tensor.shape, tensor.type]
        if problem and (len(tensor.shape) > limits.rank or not is_mapped(tensor)):
            raise ModelError(f"in {tensor.name!r}, {problem}" if tensor.name else problem)


def _check_dataflow(subgraph: Subgraph) -> None:
    """Each tensor has one origin: the file, the caller, a variable's state, or one operator that runs before use."""
    tensors, inputs, writers = subgraph.tensors, set(subgraph.inputs), dict[int, int]()

    def name(index: int) -> str:
        return f"tensor {index} ({tensors[index].name!r})"

    def node(position: int) -> str:
        return f"node {position} ({subgraph.operators[position].op!r})"

    def lacks_origin(index: int) -> bool:
        return index >= 0 and index not in writers and index not in inputs and _needs_a_writer(tensors[index])

    for position, operator in enumerate(subgraph.operators):
        for index in operator.outputs:
            if index in writers:
                raise damaged(f"{name(index)} is written twice, by {node(writers[index])} and {node(position)}")
            # LiteRT's own hash table models list a handle as an input, and then compute it.
            if tensors[index].data is not None or (index in inputs and tensors[index].type != "resource"):
                raise damaged(f"{node(position)} overwrites {name(index)}, which is an input or a constant")
            writers[index] = position
    for position, operator in enumerate(subgraph.operators):
        for index in operator.inputs:
            if index in writers:
                if writers[index] >= position:
                    raise damaged(f"{node(position)} reads {name(index)} before {node(writers[index])} writes it")
            elif lacks_origin(index) and not operator.is_custom:  # accelerators' ops take scratch tensors
                raise damaged(f"{node(position)} reads {name(index)}, which nothing writes")
    for index in filter(lacks_origin, subgraph.outputs):
        raise damaged(f"nothing writes the output {name(index)}")


def _needs_a_writer(tensor: TensorSpec) -> bool:
    return tensor.data is None and not tensor.is_variable and math.prod(tensor.shape) > 0


def _check_block_scales(subgraph: Subgraph) -> None:
    """No operator lists these tensors, so they must have values from the start."""
    inputs = set(subgraph.inputs)
    for tensor in subgraph.tensors:
        if blocks := tensor.block_quantization:
            for index in {blocks.scales, blocks.zero_points} - {-1}:
                source = subgraph.tensors[index]
                if index not in inputs and (source.data is None or source.is_variable):
                    raise damaged(f"the block scales or zero points of tensor {tensor.name!r} have no values")


def _check_calls(model: Model, limits: Limits) -> None:
    calls = {
        index: [callee for operator in subgraph.operators for callee in called_subgraphs(operator)]
        for index, subgraph in enumerate(model.subgraphs)
    }
    for index, callees in calls.items():
        for callee in (callee for callee in callees if callee not in calls):
            raise damaged(f"subgraph {index} calls subgraph {callee}, and there are {len(calls)}")
    try:
        callees_first = list(TopologicalSorter(calls).static_order())
    except CycleError as error:
        raise damaged(f"subgraph {error.args[1][0]} calls itself, directly or through others") from None
    depths: dict[int, int] = {}
    sizes: dict[int, int] = {}
    for index in callees_first:
        depths[index] = max((depths[callee] + 1 for callee in calls[index]), default=0)
        sizes[index] = len(model.subgraphs[index].operators) + sum(max(sizes[callee], 1) for callee in calls[index])
        if depths[index] > limits.nesting:
            raise ModelError(limit_message(limits, "nesting", f"subgraph {index} nests calls {depths[index]} deep"))
        if sizes[index] > limits.operators:
            raise ModelError(limit_message(limits, "operators", f"subgraph {index} comes to {sizes[index]} operators"))
