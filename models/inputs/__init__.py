"""From a user's pictures, sounds, tables and arrays to a model's input tensors."""

from .feed import Feed, FrameSet, Input
from .frame import Frame

__all__ = ["Feed", "Frame", "FrameSet", "Input"]
