"""From prepared nodes to the operations of `ir/`. Every delegate starts here."""

from . import convolution, elementwise, gather, matmul, movement, pooling, recurrent, reductions, resize, softmax
from .builder import Memo
from .rules import can_lower, lower

_RULE_FILES = convolution, elementwise, gather, matmul, movement, pooling, recurrent, reductions, resize, softmax

__all__ = ["Memo", "can_lower", "lower"]
