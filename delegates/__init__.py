"""Faster ways to run a run of prepared nodes."""

from .protocol import Block, Delegate, Program
from .selection import BACKENDS, choose_delegate, is_backend

__all__ = ["BACKENDS", "Block", "Delegate", "Program", "choose_delegate", "is_backend"]
