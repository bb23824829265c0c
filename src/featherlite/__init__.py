"""Runs .tflite models: LiteRT's exact integer results, through generated native code."""

from .interpreter import Interpreter, OpResolverType, SignatureRunner, load_delegate, replace_litert
from .kernels import Kernel, Registry
from .schema import Limits

__all__ = [
    "Interpreter",
    "Kernel",
    "Limits",
    "OpResolverType",
    "Registry",
    "SignatureRunner",
    "load_delegate",
    "replace_litert",
]
