"""A kernel says what is wrong, and the interpreter adds in which node."""

from typing import Protocol

from ..schema import ModelError


class KernelError(RuntimeError):
    """A node that cannot run as it is."""


class NodeError(RuntimeError):
    """A failure in one node. The message names the node and its op."""

    node_index = -1


class UncheckedNodeError(NodeError):
    """A failure that the kernel did not foresee. In a stock kernel, it means that a check is missing."""


class _Numbered(Protocol):
    index: int


def blame(node: _Numbered, error: Exception) -> NodeError:
    """The error to show the user, for one that arose in this node."""
    if isinstance(error, MemoryError):
        blamed = NodeError(f"{node}: the machine has too little memory to run it. {error}".strip())
    elif isinstance(error, KernelError | NodeError | ModelError):
        blamed = NodeError(f"{node}: {error}")
    else:
        blamed = UncheckedNodeError(f"{node}: {type(error).__name__}: {error}")
    blamed.node_index = node.index
    return blamed
