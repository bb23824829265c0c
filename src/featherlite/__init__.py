"""Runs .tflite models: LiteRT's exact integer results, through generated native code."""

from importlib import import_module
from typing import TYPE_CHECKING

from .system.garbage import collector_paused

with collector_paused():
    from .interpreter import Interpreter, OpResolverType, SignatureRunner, load_delegate
    from .interpreter.litert.drop_in import replace_litert
    from .kernels import Kernel, Registry
    from .schema import Limits

if TYPE_CHECKING:
    from .interpreter.litert.compiled_model import CompiledModel
    from .interpreter.litert.tensor_buffer import TensorBuffer
    from .models.language.embedding import Embedder
    from .models.language.model import LanguageModel
else:
    _IMPORTED_ON_USE = {
        "CompiledModel": ".interpreter.litert.compiled_model",
        "Embedder": ".models.language.embedding",
        "LanguageModel": ".models.language.model",
        "TensorBuffer": ".interpreter.litert.tensor_buffer",
    }

    def __getattr__(name: str) -> object:
        """Imports some names at their first use, so that other programs start sooner."""
        if name not in _IMPORTED_ON_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_IMPORTED_ON_USE[name], __name__), name)


__all__ = [
    "CompiledModel",
    "Embedder",
    "Interpreter",
    "Kernel",
    "LanguageModel",
    "Limits",
    "OpResolverType",
    "Registry",
    "SignatureRunner",
    "TensorBuffer",
    "load_delegate",
    "replace_litert",
]
