"""Lowering translates prepared nodes into the operations of `ir/`. Every back end starts with it."""

import importlib
import pkgutil

from .rules import can_lower, lower
from .sequential import scan_length

for _module in pkgutil.iter_modules(__path__):  # importing a file registers its rules
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["can_lower", "lower", "scan_length"]
