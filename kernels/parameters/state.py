"""Ops that run other graphs or nodes, and ops on resource variables and lists."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ...schema import Shape
from ..callee import Callee
from ..node import Node
from ..tensor import Tensor


class WhileParameters(NamedTuple):
    condition: Callee
    body: Callee


class BranchParameters(NamedTuple):
    """The selector is the index of the branch to run.

    An index out of range means the last branch, and True means branch 0.
    """

    selector: Tensor | None  # None if there is just one branch, as in a composite
    branches: Sequence[Callee]
    arguments: Sequence[Tensor]


class CallOnceParameters(NamedTuple):
    initializer: Callee


class ReadVariableParameters(NamedTuple):
    name: Hashable


class AssignVariableParameters(NamedTuple):
    name: Hashable


class SetItemParameters(NamedTuple):
    """The output is `items`, with `item` in the place of the one at `position` along the first axis."""

    items: Tensor
    item: Tensor
    position: Tensor


class UnusedParameters(NamedTuple):
    """The node has nothing to do."""


class Rearranged(NamedTuple):
    """An input of the builtin that holds the values of one of the Flex op's inputs, in another order."""

    tensor: Tensor
    source: Tensor
    strides: Shape  # in the source's elements


class FlexAliasParameters(NamedTuple):
    builtin: Node  # a prepared node of the builtin op, on the same tensors
    weights: Rearranged | None
