"""How a stock kernel gives its parameters."""

from typing import TYPE_CHECKING, Generic, TypeAlias, TypeVar

from ..node import Kernel, Node
from ..registry import is_stock

Parameters: TypeAlias = object
"""Any record of this package. Named tuples can have no common base."""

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

    # Users' subclasses may read and set the record's fields as attributes. Stock kernels may not, so mypy is not told.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if self._is_field(name):
                return getattr(self.parameters, name)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

        def __setattr__(self, name, value):
            if self._is_field(name):
                vars(self).pop(name, None)
                name, value = "parameters", self.parameters._replace(**{name: value})
            super().__setattr__(name, value)

    def _is_field(self, name: str) -> bool:
        return name in getattr(vars(self).get("parameters"), "_fields", ())


def parameters_of(node: Node) -> Parameters | None:
    """A prepared node's parameters. None for an op that has no record, and for any kernel of a user's."""
    kernel = node.kernel
    return kernel.describe(node) if isinstance(kernel, DescribedKernel) and is_stock(node.spec, type(kernel)) else None
