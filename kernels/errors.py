"""A kernel says what is wrong, and the interpreter adds in which node."""

from ..schema import ModelError


class KernelError(RuntimeError):
    """A node that cannot run as it is."""


class NodeError(RuntimeError):
    """A failure in one node. The message names the node and its op."""


class UncheckedNodeError(NodeError):
    """A failure that the kernel did not foresee. In a stock kernel, it means that a check is missing."""


def blame(node: object, error: Exception) -> NodeError:
    """The error to show the user, for one that arose in this node."""
    if isinstance(error, MemoryError):
        return NodeError(f"{node}: the machine has too little memory to run it. {error}".strip())
    if isinstance(error, KernelError | NodeError | ModelError):
        return NodeError(f"{node}: {error}")
    return UncheckedNodeError(f"{node}: {type(error).__name__}: {error}")
