"""Compiles a whole model to one file of C, for microcontrollers.

`source.py` has the steps in order. `state` and `passes` rewrite the function. `layers`, `schedule` and `memory` decide
what runs when, and where it lies. `loops` and `convolutions` write the text, and the C in `kernels/` is copied in.
"""

from .source import Compiled, compile_to_c
from .text import C_TYPES, array_text, inert, number_text

__all__ = ["C_TYPES", "Compiled", "array_text", "compile_to_c", "inert", "number_text"]
