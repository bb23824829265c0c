"""Stands in for LiteRT's modules, for libraries that import them by name."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from .api import Interpreter
from .settings import Delegate, OpResolverType, load_delegate
from .signatures import SignatureRunner

LITERT_VERSION = "2.4.1"
"""The release of LiteRT whose answers and interface we match."""
INTERPRETER_EXPORTS = (Delegate, Interpreter, OpResolverType, SignatureRunner, load_delegate)

_OPTION_MODULES = ("cpu_kernel_mode", "cpu_options", "environment", "gpu_options", "hardware_accelerator", "options")


def replace_litert(*, tensorflow: bool = True) -> None:
    """Makes the modules of `ai_edge_litert` and `tflite_runtime`, and `tf.lite.Interpreter`, give featherlite.

    Call it before importing the library that needs them. It lasts for this process, and changes nothing on disk.
    With `tensorflow=False`, `import tensorflow` is left as it is.
    """
    from . import compile_options as options
    from .compiled_model import CompiledModel
    from .tensor_buffer import TensorBuffer

    for name in ("tflite_runtime", "ai_edge_litert"):
        vars(_package(name))["__version__"] = LITERT_VERSION
        add_module(f"{name}.interpreter", *INTERPRETER_EXPORTS)
    option_classes = [value for value in vars(options).values() if getattr(value, "__module__", "") == options.__name__]
    for name in _OPTION_MODULES:
        add_module(f"ai_edge_litert.{name}", *option_classes)
    add_module("ai_edge_litert.tensor_buffer", TensorBuffer)
    add_module("ai_edge_litert.compiled_model", CompiledModel, TensorBuffer, *option_classes)
    if tensorflow:
        from .tensorflow_drop_in import replace_tf_lite

        replace_tf_lite()


def add_module(name: str, *exports: Callable[..., object]) -> ModuleType:
    """Makes a module of these classes and functions, in the place of any of that name."""
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update({export.__name__: export for export in exports})
    parent, _, own_name = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], own_name, module)
    return module


def _package(name: str) -> ModuleType:
    """The real package if it is installed, so that its other modules still import; otherwise an empty one."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return add_module(name)
