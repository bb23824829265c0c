"""Prepares nodes, and finds out whether each runs now, at each invoke, or with shapes that depend on data."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ..kernels import KernelError, Node, ValueUnknown
from ..kernels.blame import blame
from ..kernels.parameters import parameters_of
from ..kernels.parameters.quantize import DequantizeParameters
from .evaluation import evaluate
from .folding import Folding, folds_lazily


class Outcome(Enum):
    STATIC = auto()  # its output shapes are known
    FOLDED = auto()  # its outputs are constants now, so it never runs
    DYNAMIC = auto()  # eval sets its output shapes
    DEFERRED = auto()  # prepare needs input values, so it runs just before each eval


class LateNode(NamedTuple):
    """A node whose output shapes depend on data."""

    node: Node
    outcome: Outcome


class Prepared(NamedTuple):
    """The nodes of one segment."""

    static: list[Node]
    folded: list[Node]  # from the shapes, so that they are folded again after a resize
    late: LateNode | None  # it ends the segment


def prepare(node: Node) -> Outcome:
    """The caller silences NumPy's warnings, which costs too much to do for each node."""
    for output in node.outputs:
        output.is_constant = output.is_known = output.is_dynamic = False
        output.origin = output.made_from = None
    try:
        node.kernel.prepare(node)
    except ValueUnknown:
        return Outcome.DEFERRED
    except Exception as error:
        raise blame(node, error) from error
    if node.outputs and all(output.is_constant for output in node.outputs):
        return Outcome.FOLDED
    return Outcome.DYNAMIC if any(output.is_dynamic for output in node.outputs) else Outcome.STATIC


@np.errstate(all="ignore")  # prepare does arithmetic on whatever the file holds
def prepare_segment(nodes: Iterable[Node], folding: Folding) -> Prepared:
    """Goes on until a node's shapes depend on data. A node with only constant inputs is computed here, once."""
    static: list[Node] = []
    folded: list[Node] = []
    for node in nodes:
        if node.outputs and all(output.origin == "folded" for output in node.outputs):
            continue
        outcome = prepare(node)
        if outcome in (Outcome.STATIC, Outcome.DYNAMIC) and folding.allows(node):
            outcome = _fold(node, folding)
        if outcome is Outcome.STATIC:
            static.append(node)
        elif outcome is not Outcome.FOLDED:
            return Prepared(static, folded, LateNode(node, outcome))
        elif _follows_from_the_file(node):
            for output in node.outputs:
                output.origin = "folded"
        else:
            folded.append(node)
    return Prepared(static, folded, late=None)


def _follows_from_the_file(node: Node) -> bool:
    """A called graph's inputs and outputs can take their quantization from a caller."""
    has_own_quantization = all(t.quantization is t.spec.quantization for t in (*node.inputs, *node.outputs))
    return has_own_quantization and all(tensor.origin for tensor in node.inputs)


def _fold(node: Node, folding: Folding) -> Outcome:
    if folds_lazily(node):
        parameters, source, output = parameters_of(node), node.input(0), node.output
        assert isinstance(parameters, DequantizeParameters)
        try:
            output.reserve_memory()
        except KernelError as error:
            raise blame(node, error) from error
        output.make_lazy_constant("dequantize", source, lambda: np.asarray(parameters.compute(source.array), "float32"))
    else:
        _evaluate_into_own_memory(node)
    for output in node.outputs:
        output.freeze()
        folding.record(output)
    return Outcome.FOLDED


def run_late(node: Node, outcome: Outcome) -> None:
    """Runs a dynamic or deferred node. Its outputs keep their memory for as long as they keep their shapes."""
    if outcome is Outcome.DEFERRED:
        try:
            for tensor in node.inputs:
                tensor.is_known = True
            with np.errstate(all="ignore"):
                outcome = prepare(node)
        finally:
            for tensor in node.inputs:
                tensor.is_known = tensor.is_constant
    if outcome is not Outcome.FOLDED:
        _evaluate_into_own_memory(node)


def _evaluate_into_own_memory(node: Node) -> None:
    try:
        for output in node.outputs:
            if not (output.is_dynamic or output.is_constant):
                output.own_memory()
    except KernelError as error:
        raise blame(node, error) from error
    evaluate([node])
