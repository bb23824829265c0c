"""The op list, the arena, allocate and invoke, and the LiteRT-compatible face over them."""

from .api import Interpreter, OpResolverType

__all__ = ["Interpreter", "OpResolverType"]
