"""Hands prepared nodes to a back end. On the reference back end, nothing here is used."""

from .compiler import Compiler
from .lockstep import Lockstep

__all__ = ["Compiler", "Lockstep"]
