"""An op that only renames a builtin."""

from typing import NamedTuple

from ...schema import Shape
from ..node import Node
from ..tensor import Tensor


class Rearranged(NamedTuple):
    """A tensor of the twin's that holds the values of one of the node's, in another order."""

    tensor: Tensor
    source: Tensor
    strides: Shape  # in the source's elements


class TwinParameters(NamedTuple):
    twin: Node  # the builtin's, prepared, on the same tensors
    weights: Rearranged | None
