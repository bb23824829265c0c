"""The instruction levels, best first. A new one is a `Target` in a file here."""

from . import arm, x86
from .base import Target

PLAIN = Target("plain")
LEVELS = {target.name: target for target in (*x86.LEVELS, *arm.LEVELS, PLAIN)}

__all__ = ["LEVELS", "PLAIN", "Target"]
