"""Ops that run other graphs, and ops on resource variables."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ..callee import Callee
from ..tensor import Tensor


class WhileParameters(NamedTuple):
    condition: Callee
    body: Callee


class BranchParameters(NamedTuple):
    """The selector numbers the branch to run, and any other number means the last. True is branch 0."""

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
