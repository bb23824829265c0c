"""What `prepare` worked out, as a frozen record for each op. Back ends read these records, and never a kernel.

Each family of ops has its records in a file of this package. This file says how a kernel hands its record over.
"""

from typing import Generic, TypeAlias, TypeVar

from ..node import Kernel, Node
from ..registry import is_stock

Parameters: TypeAlias = object
"""The type of any record in this package. It is `object` because named tuples cannot share a base class."""

_P = TypeVar("_P", bound=tuple[object, ...])


class DescribedKernel(Kernel):
    """A kernel that can tell a delegate what it computes."""

    def describe(self, node: Node) -> Parameters | None:
        """The parameters as of the last `prepare`. None means that no record covers this form of the op."""
        raise NotImplementedError


class ParameterizedKernel(DescribedKernel, Generic[_P]):
    """A kernel whose `prepare` builds one record, and whose `eval` reads it."""

    parameters: _P

    def describe(self, node: Node) -> _P | None:
        return self.parameters


def parameters_of(node: Node) -> Parameters | None:
    """Returns a prepared node's parameters.

    The result is None if the op has no record, or if a user wrote its kernel.
    """
    kernel = node.kernel
    return kernel.describe(node) if isinstance(kernel, DescribedKernel) and is_stock(node.spec, type(kernel)) else None
