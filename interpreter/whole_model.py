"""Prepares a model and lowers all of it to one function, for a compiler whose output runs without the interpreter."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..delegates import Partition, Program
from ..delegates.weights import Weights
from ..kernels import Node, Rounding
from ..schema import Model
from .runtime import Runtime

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
