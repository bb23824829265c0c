"""Stands in for LiteRT's modules, for libraries that import them by name."""

import importlib
from types import ModuleType

from .modules import INTERPRETER_EXPORTS, LITERT_VERSION, GenAIOpsRegisterer, add_module

_OPTION_MODULES = """
    cpu_kernel_mode cpu_options environment gpu_options hardware_accelerator intel_openvino_options options
    qualcomm_options
"""


def replace_litert(*, tensorflow: bool = True) -> None:
    """Makes the modules of `ai_edge_litert` and `tflite_runtime`, and `tf.lite.Interpreter`, give featherlite.

    Call it before importing the library that needs them. It lasts for this process, and changes nothing on disk.
    With `tensorflow=False`, `import tensorflow` is left as it is.
    """
    from . import options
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


def _package(name: str) -> ModuleType:
    """The real package if it is installed, so that its other modules still import; otherwise an empty one."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return add_module(name)
