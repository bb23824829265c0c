"""Faster ways to run a run of prepared nodes."""

from .protocol import Block, Delegate, Program
from .selection import BACKENDS, choose_delegate

__all__ = ["BACKENDS", "Block", "Delegate", "Program", "choose_delegate"]
