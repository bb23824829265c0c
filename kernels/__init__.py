"""What each op means: the registry, and a prepare/eval pair in NumPy for every op."""

from .errors import KernelError
from .node import Context, Kernel, Node, NodePath, Rounding, Subgraph
from .registry import Registry
from .tensor import Tensor, ValueUnknown

__all__ = [
    "Context",
    "Kernel",
    "KernelError",
    "Node",
    "NodePath",
    "Registry",
    "Rounding",
    "Subgraph",
    "Tensor",
    "ValueUnknown",
]
