"""Stands in for LiteRT's modules, for libraries that import them by name."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from .api import Interpreter
from .settings import Delegate, OpResolverType, load_delegate
from .signatures import SignatureRunner

_PACKAGES = ("tflite_runtime", "ai_edge_litert")
_EXPORTS = (Delegate, Interpreter, OpResolverType, SignatureRunner, load_delegate)


def replace_litert() -> None:
    """Makes `import tflite_runtime.interpreter` and `import ai_edge_litert.interpreter` give featherlite.

    Call it before importing the library that needs them. It lasts for this process, and changes nothing on disk.
    """
    for name in _PACKAGES:
        module = module_from_spec(ModuleSpec(f"{name}.interpreter", None))
        vars(module).update({export.__name__: export for export in _EXPORTS})
        vars(_package(name))["interpreter"] = sys.modules[module.__name__] = module


def _package(name: str) -> ModuleType:
    """The real package if it is installed, so that its other modules still import; otherwise an empty one."""
    try:
        return importlib.import_module(name)
    except ImportError:
        sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        return sys.modules[name]
