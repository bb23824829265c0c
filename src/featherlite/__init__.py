"""Runs .tflite models: LiteRT's exact integer results, through generated native code."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from .interpreter import Interpreter, OpResolverType, SignatureRunner, load_delegate, replace_litert
from .kernels import Kernel, Registry
from .schema import Limits

if _TYPE_CHECKING:
    from .interpreter.compiled_model import CompiledModel
    from .interpreter.tensor_buffer import TensorBuffer

__all__ = [
    "CompiledModel",
    "Interpreter",
    "Kernel",
    "Limits",
    "OpResolverType",
    "Registry",
    "SignatureRunner",
    "TensorBuffer",
    "load_delegate",
    "replace_litert",
]
_IMPORTED_ON_USE = {"CompiledModel": ".interpreter.compiled_model", "TensorBuffer": ".interpreter.tensor_buffer"}


def __getattr__(name: str) -> object:
    if name not in _IMPORTED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_module(_IMPORTED_ON_USE[name], __name__), name)
