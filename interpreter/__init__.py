"""The op list, the arena, allocate and invoke, and the LiteRT-compatible face over them."""

from .api import Interpreter
from .drop_in import replace_litert
from .settings import OpResolverType, load_delegate
from .signatures import SignatureRunner

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "load_delegate", "replace_litert"]
