"""The errors of kernels. A kernel says what is wrong, and the interpreter adds the node's name."""

from typing import Protocol

from ..schema import ModelError


class KernelError(RuntimeError):
    """A node that cannot run as it is."""


class NodeError(RuntimeError):
    """A failure in one node. The message names the node and its op."""

    node_index = -1


class UncheckedNodeError(NodeError):
    """An unexpected exception in a kernel. In a stock kernel, it means that a check is missing."""


class _Numbered(Protocol):
    index: int


def blame(node: _Numbered, error: Exception) -> NodeError:
    """Wraps an error that arose in this node, so that its message names the node."""
    if isinstance(error, MemoryError):
        blamed = NodeError(f"{node}: the machine has too little memory to run it. {error}".strip())
    elif isinstance(error, KernelError | NodeError | ModelError):
        blamed = NodeError(f"{node}: {error}")
    else:
        blamed = UncheckedNodeError(f"{node}: {type(error).__name__}: {error}")
    blamed.node_index = node.index
    return blamed
