"""Stands in for LiteRT's modules, for libraries that import them by name."""

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from .api import Interpreter
from .settings import Delegate, OpResolverType, load_delegate
from .signatures import SignatureRunner

LITERT_VERSION = "2.4.1"
"""The release of LiteRT whose answers and interface we match."""

_OPTION_MODULES = """
    cpu_kernel_mode cpu_options environment gpu_options hardware_accelerator intel_openvino_options options
    qualcomm_options
"""


def GenAIOpsRegisterer(resolver: int) -> None:
    """In LiteRT this adds the `odml` ops for attention and its caches, which featherlite always has."""


class InterpreterWithCustomOps(Interpreter):
    """LiteRT's registerers are C++ functions, given by themselves or by name. We take the one whose ops we have."""

    def __init__(self, custom_op_registerers: Sequence[object] | None = None, **settings: Any) -> None:
        for registerer in custom_op_registerers or ():
            if (name := getattr(registerer, "__name__", registerer)) != GenAIOpsRegisterer.__name__:
                raise ValueError(
                    f"featherlite cannot load the C++ kernels of the registerer {name!r}. Leave it out, and add any "
                    "ops that are then missing to a featherlite.Registry, passed as registry=."
                )
        super().__init__(**settings)


INTERPRETER_EXPORTS = (Delegate, Interpreter, InterpreterWithCustomOps, OpResolverType, SignatureRunner, load_delegate)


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
    option_classes = [v for v in vars(options).values() if isinstance(v, type) and v.__module__ == options.__name__]
    option_classes += [*options.QUALCOMM_CLASSES, *options.OPENVINO_CLASSES]
    for name in _OPTION_MODULES.split():
        add_module(f"ai_edge_litert.{name}", *option_classes)
    add_module("ai_edge_litert.pywrap_genai_ops", GenAIOpsRegisterer)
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
