"""The back ends: faster ways to run prepared nodes."""

from .protocol import Backend, Block, Instance, Memory, Partition, Program
from .selection import BACKENDS, choose_backend, is_backend

__all__ = ["BACKENDS", "Backend", "Block", "Instance", "Memory", "Partition", "Program", "choose_backend", "is_backend"]
