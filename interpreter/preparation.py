"""Prepares one node, and finds out whether it runs now, at each invoke, or with shapes that depend on data."""

from enum import Enum, auto

import numpy as np

from ..kernels import Node, ValueUnknown
from ..kernels.blame import blame
from ..kernels.registry import is_stock
from .steps import evaluate


class Outcome(Enum):
    STATIC = auto()  # its output shapes are known
    FOLDED = auto()  # its outputs are constants now, so it never runs
    DYNAMIC = auto()  # eval sets its output shapes
    DEFERRED = auto()  # prepare needs input values, so it runs just before each eval


def prepare(node: Node) -> Outcome:
    for output in node.outputs:
        output.is_constant = output.is_known = output.is_dynamic = False
    try:
        with np.errstate(all="ignore"):
            node.kernel.prepare(node)
    except ValueUnknown:
        return Outcome.DEFERRED
    except Exception as error:
        raise blame(node, error) from error
    if node.outputs and all(output.is_constant for output in node.outputs):
        return Outcome.FOLDED
    return Outcome.DYNAMIC if any(output.is_dynamic for output in node.outputs) else Outcome.STATIC


def prepare_or_fold(node: Node) -> Outcome:
    """As `prepare`, but a node with only constant inputs is computed here, once."""
    outcome = prepare(node)
    is_pure = is_stock(node.spec, node.kernel) and not node.kernel.stateful
    if outcome is Outcome.FOLDED or not is_pure or not all(tensor.is_constant for tensor in node.inputs):
        return outcome
    _evaluate_into_own_memory(node)
    for output in node.outputs:
        output.make_constant(output.array.copy())  # a copy, so that whoever caches by identity sees new values
        output.is_dynamic = False
    return Outcome.FOLDED


def run_late(node: Node, outcome: Outcome) -> None:
    """Runs a dynamic or deferred node. Its outputs keep their memory for as long as they keep their shapes."""
    if outcome is Outcome.DEFERRED:
        for tensor in node.inputs:
            tensor.is_known = True
        try:
            outcome = prepare(node)
        finally:
            for tensor in node.inputs:
                tensor.is_known = tensor.is_constant
    if outcome is not Outcome.FOLDED:
        _evaluate_into_own_memory(node)


def _evaluate_into_own_memory(node: Node) -> None:
    for output in node.outputs:
        if not (output.is_dynamic or output.is_constant):
            output.own_memory()
    evaluate([node])
