"""Prepares one node, and finds out whether it runs now, at each invoke, or with shapes that depend on data."""

from enum import Enum, auto

import numpy as np

from ..kernels import KernelError, Node, ValueUnknown
from ..kernels.blame import blame
from .folding import Folding
from .steps import evaluate


class Outcome(Enum):
    STATIC = auto()  # its output shapes are known
    FOLDED = auto()  # its outputs are constants now, so it never runs
    DYNAMIC = auto()  # eval sets its output shapes
    DEFERRED = auto()  # prepare needs input values, so it runs just before each eval


def prepare(node: Node) -> Outcome:
    """The caller silences NumPy's warnings, which costs too much to do for each node."""
    for output in node.outputs:
        output.is_constant = output.is_known = output.is_dynamic = False
    try:
        node.kernel.prepare(node)
    except ValueUnknown:
        return Outcome.DEFERRED
    except Exception as error:
        raise blame(node, error) from error
    if node.outputs and all(output.is_constant for output in node.outputs):
        return Outcome.FOLDED
    return Outcome.DYNAMIC if any(output.is_dynamic for output in node.outputs) else Outcome.STATIC


def prepare_or_fold(node: Node, folding: Folding) -> Outcome:
    """As `prepare`, but a node with only constant inputs is computed here, once."""
    outcome = prepare(node)
    if outcome in (Outcome.FOLDED, Outcome.DEFERRED) or not folding.allows(node):
        return outcome
    _evaluate_into_own_memory(node)
    for output in node.outputs:
        output.freeze()
        folding.record(output)
    return Outcome.FOLDED


def run_late(node: Node, outcome: Outcome) -> None:
    """Runs a dynamic or deferred node. Its outputs keep their memory for as long as they keep their shapes."""
    if outcome is Outcome.DEFERRED:
        for tensor in node.inputs:
            tensor.is_known = True
        try:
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
