"""Prepares a model and lowers all of it to one function, for a compiler whose output runs without the interpreter."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..delegates import Partition, Program
from ..delegates.weights import Weights
from ..kernels import Node, Rounding
from ..schema import Model
from ..schema.model.records import reachable_subgraphs
from .runtime import Runtime
from .unsupported import compiled_for, unsupported_ops

if TYPE_CHECKING:
    from ..delegates.lowering.whole_graph import WholeModel


class _OnlyPreparing:
    """Called graphs are prepared for inlining only if there is a back end. This one leaves every node to NumPy."""

    name = "none"
    has_lockstep = False

    def supported(self, nodes: Sequence[Node], key: str | None) -> list[bool]:
        return [False] * len(nodes)

    def compile(self, partition: Partition, weights: Weights, key: str | None) -> Program:
        raise AssertionError("it supports no node")


def lower_whole_model(model: Model, rounding: Rounding) -> "WholeModel":
    """Its first subgraph, at the shapes in the file. A ValueError names a node that cannot be lowered, and says why."""
    from ..delegates.lowering.whole_graph import lower_whole_graph  # a warm start needs no lowering

    _refuse_ops_with_no_kernel(model)
    runtime = Runtime(model, _OnlyPreparing(), rounding=rounding)
    executor = runtime.executors[0]
    runtime.allocate(executor)
    prepared = executor.plans[0].prepared
    if prepared.dynamic:
        problem = "the shape of its output depends on the data, and compiled code has fixed shapes"
        raise ValueError(f"{prepared.dynamic.node} cannot be compiled: {problem}")
    assert runtime.compiler
    variables = [executor.tensors[index] for index in executor.graph.variables]
    return lower_whole_graph(
        runtime.context, prepared.nodes, executor.inputs, executor.outputs, variables, runtime.compiler.weights
    )


def _refuse_ops_with_no_kernel(model: Model) -> None:
    """The interpreter's own error suggests a registry, whose kernels are in Python and so cannot be compiled."""
    missing = unsupported_ops(model, entry=0)
    for subgraph in sorted(reachable_subgraphs(model, 0)):
        for index, operator in enumerate(model.subgraphs[subgraph].operators):
            if operator.op in missing:
                node = f"node {index} ({operator.op!r})" + f" of subgraph {subgraph}" * bool(subgraph)
                problem = "featherlite has no kernel for this op. Convert the model again without it."
                if chip := compiled_for(operator.op):
                    problem = f"it holds code for {chip}. Use the uncompiled .tflite model."
                raise ValueError(f"{node} cannot be compiled: {problem}")
