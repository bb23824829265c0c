"""Adds where to a kernel's what."""

from .checks import KernelError
from .node import Node


class NodeError(RuntimeError):
    """A failure in one node. The message names the node and its op."""


def blame(node: Node, error: Exception) -> NodeError:
    expected = isinstance(error, KernelError | NodeError)
    return NodeError(f"{node}: {error}" if expected else f"{node}: {type(error).__name__}: {error}")
