"""Runs .tflite models: LiteRT's exact integer results, through generated native code."""

from .interpreter import Interpreter, OpResolverType
from .kernels import Kernel, Registry

__all__ = ["Interpreter", "Kernel", "OpResolverType", "Registry"]
