"""Adds where to a kernel's what."""

from ..schema import ModelError
from .checks import KernelError
from .node import Node


class NodeError(RuntimeError):
    """A failure in one node. The message names the node and its op."""


class UncheckedNodeError(NodeError):
    """A failure that the kernel did not foresee. In a stock kernel, it means that a check is missing."""


def blame(node: Node, error: Exception) -> NodeError:
    if isinstance(error, MemoryError):
        return NodeError(f"{node}: the machine has too little memory to run it. {error}".strip())
    if isinstance(error, KernelError | NodeError | ModelError):
        return NodeError(f"{node}: {error}")
    return UncheckedNodeError(f"{node}: {type(error).__name__}: {error}")
