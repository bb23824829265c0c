"""From an op's name to its kernel."""

from collections.abc import Callable
from typing import TypeVar

from ..schema import BUILTIN_OPS, Operator
from .node import Kernel

_K = TypeVar("_K", bound=type[Kernel])
_Table = dict[tuple[str, bool], type[Kernel]]  # by name, and whether the op is custom

STOCK: _Table = {}
"""The kernels that come with featherlite."""


def _adder(table: _Table, names: tuple[str, ...], is_custom: bool) -> Callable[[_K], _K]:
    for name in names:
        if not is_custom and name not in BUILTIN_OPS:
            raise ValueError(f"{name!r} is not a builtin op; use custom({name!r}) for an op of your own")

    def add(kernel: _K) -> _K:
        if not (isinstance(kernel, type) and issubclass(kernel, Kernel)):
            raise TypeError(f"register a subclass of featherlite.Kernel, not {kernel!r}")
        table.update({(name, is_custom): kernel for name in names})
        return kernel

    return add


def builtin(*names: str) -> Callable[[_K], _K]:
    """Registers a stock kernel for these builtin ops."""
    return _adder(STOCK, names, is_custom=False)


def custom(*names: str) -> Callable[[_K], _K]:
    """Registers a stock kernel for these custom ops."""
    return _adder(STOCK, names, is_custom=True)


class Registry:
    """Every stock kernel, plus those you add or replace. Pass it as `Interpreter(..., registry=...)`."""

    def __init__(self) -> None:
        self._own: _Table = {}

    def custom(self, name: str) -> Callable[[_K], _K]:
        """A class decorator that makes a `Kernel` run the custom op of this name."""
        return _adder(self._own, (name,), is_custom=True)

    def builtin(self, name: str) -> Callable[[_K], _K]:
        """A class decorator that makes a `Kernel` replace a builtin op, such as "CONV_2D", on every back end."""
        return _adder(self._own, (name,), is_custom=False)


def find_kernel(operator: Operator, registry: Registry | None = None) -> type[Kernel] | None:
    key = operator.op, operator.is_custom
    return (registry._own.get(key) if registry else None) or STOCK.get(key)


def is_stock(operator: Operator, kernel: Kernel) -> bool:
    """Only a stock kernel may be folded or delegated: we cannot know what a user's does."""
    return STOCK.get((operator.op, operator.is_custom)) is type(kernel)
