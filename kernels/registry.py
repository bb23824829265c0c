"""The registry, which finds the kernel for an op's name."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import TypeVar

from ..schema import Operator, builtin_name
from .node import Kernel
from .op_files import BUILTIN_OPS_BY_FILE, CUSTOM_OPS_BY_FILE

_K = TypeVar("_K", bound=type[Kernel])
_Key = tuple[str, bool]  # an op's name, and whether it is custom
_Table = dict[_Key, type[Kernel]]

_FILES = {
    (name, is_custom): file
    for is_custom, by_file in ((False, BUILTIN_OPS_BY_FILE), (True, CUSTOM_OPS_BY_FILE))
    for file, names in by_file.items()
    for name in names.split()
}
_IMPORTED: _Table = {}


@cache
def _import_ops(file: str) -> None:
    importlib.import_module(f"{__package__}.ops.{file}")


class _StockKernels(Mapping[_Key, type[Kernel]]):
    """Imports an op's file when its kernel is first asked for. Listing the ops imports nothing."""

    def __getitem__(self, key: _Key) -> type[Kernel]:
        # Import even if the kernel is registered, since another thread may still be importing its file.
        if key in _FILES:
            _import_ops(_FILES[key])
        return _IMPORTED[key]

    def __contains__(self, key: object) -> bool:
        return key in _FILES or key in _IMPORTED

    def __iter__(self) -> Iterator[_Key]:
        return iter(_FILES | _IMPORTED)

    def __len__(self) -> int:
        return len(_FILES | _IMPORTED)


STOCK = _StockKernels()
"""The kernels that come with featherlite."""


def _adder(table: _Table, names: tuple[str, ...], is_custom: bool) -> Callable[[_K], _K]:
    def add(kernel: _K) -> _K:
        if not (isinstance(kernel, type) and issubclass(kernel, Kernel)):
            raise TypeError(f"register a subclass of featherlite.Kernel, not {kernel!r}")
        table.update({(name, is_custom): kernel for name in names})
        return kernel

    return add


def builtin(*names: str) -> Callable[[_K], _K]:
    """Registers a stock kernel for these builtin ops."""
    return _adder(_IMPORTED, tuple(map(builtin_name, names)), is_custom=False)


def custom(*names: str) -> Callable[[_K], _K]:
    """Registers a stock kernel for these custom ops."""
    return _adder(_IMPORTED, names, is_custom=True)


class Registry:
    """Every stock kernel, plus those you add or replace. Pass it as `Interpreter(..., registry=...)`."""

    def __init__(self) -> None:
        self._own: _Table = {}

    def custom(self, name: str) -> Callable[[_K], _K]:
        """A class decorator that makes a `Kernel` run the custom op of this name."""
        return _adder(self._own, (name,), is_custom=True)

    def builtin(self, name: str | int) -> Callable[[_K], _K]:
        """A class decorator that makes a `Kernel` replace a builtin op, on every back end.

        Give the op's name, such as "CONV_2D", or its code, such as `tflite.BuiltinOperator.CONV_2D`.
        """
        return _adder(self._own, (builtin_name(name),), is_custom=False)


def find_kernel(operator: Operator, registry: Registry | None = None) -> type[Kernel] | None:
    key = operator.op, operator.is_custom
    return (registry._own.get(key) if registry else None) or STOCK.get(key)


class PatternKernel(Kernel):
    """A kernel that the compiler substitutes for a stock kernel when it recognizes a pattern of nodes."""


def is_stock(operator: Operator, kernel: type[Kernel]) -> bool:
    """Only a stock kernel may be folded or compiled, because we cannot know what a user's kernel does."""
    return _IMPORTED.get((operator.op, operator.is_custom)) is kernel or issubclass(kernel, PatternKernel)
