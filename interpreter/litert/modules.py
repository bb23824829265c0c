"""What the stand-ins for LiteRT's and TensorFlow's interpreter modules hold, and how such a module is made."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from ..api import Interpreter, SignatureRunner
from ..settings import Delegate, OpResolverType, load_delegate

LITERT_VERSION = "2.4.1"
"""The release of LiteRT whose answers and interface we match."""


def GenAIOpsRegisterer(resolver: int) -> None:
    """In LiteRT this adds the `odml` ops for attention and its caches, which featherlite always has."""


class InterpreterWithCustomOps(Interpreter):
    """LiteRT's registerers are C++ functions, given by themselves or by name. We take the one whose ops we have."""

    def __init__(self, custom_op_registerers: Sequence[object] | None = None, **settings: Any) -> None:
        for registerer in custom_op_registerers or ():
            name = str(getattr(registerer, "__name__", registerer))
            if name.rpartition(".")[2] != GenAIOpsRegisterer.__name__:
                raise ValueError(
                    f"featherlite cannot load the C++ kernels of the registerer {name!r}. Leave it out, and add any "
                    "ops that are then missing to a featherlite.Registry, passed as registry=."
                )
        super().__init__(**settings)


INTERPRETER_EXPORTS = (Delegate, Interpreter, InterpreterWithCustomOps, OpResolverType, SignatureRunner, load_delegate)


def add_module(name: str, *exports: Callable[..., object]) -> ModuleType:
    """Makes a module of these classes and functions, in the place of any of that name."""
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update({export.__name__: export for export in exports})
    parent, _, own_name = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], own_name, module)
    return module
