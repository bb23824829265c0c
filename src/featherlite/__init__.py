"""Runs .tflite models: LiteRT's exact integer results, through generated native code."""

from typing import TYPE_CHECKING

from .interpreter import Interpreter, OpResolverType, SignatureRunner, load_delegate, replace_litert
from .kernels import Kernel, Registry
from .schema import Limits

if TYPE_CHECKING:
    from .models.language.model import LanguageModel
else:

    def __getattr__(name: str) -> object:
        """Imports `LanguageModel` at its first use, so that other programs start sooner."""
        if name != "LanguageModel":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .models.language.model import LanguageModel

        return LanguageModel


__all__ = [
    "Interpreter",
    "Kernel",
    "LanguageModel",
    "Limits",
    "OpResolverType",
    "Registry",
    "SignatureRunner",
    "load_delegate",
    "replace_litert",
]
