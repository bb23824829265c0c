"""Compiles a whole model to one file of C, for microcontrollers.

Read `passes` and `state`, which rewrite the function; `layers`, `schedule` and `memory`, which decide what runs when
and where it lies; and `source`, which writes the text with `loops` and `convolutions`. `kernels/` is C that is copied in.
"""

from .source import Compiled, compile_to_c
from .text import C_TYPES, array_text, inert, number_text

__all__ = ["C_TYPES", "Compiled", "array_text", "compile_to_c", "inert", "number_text"]
