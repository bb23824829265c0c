"""Reads a user's pictures, videos, sounds, tables, arrays and text into blocks of a model's input values.

`sources` decides which input each argument is for. `reading` turns one source into blocks, and `feed` lines up the
blocks of all the inputs.
"""

from .sources import Input

__all__ = ["Input"]
