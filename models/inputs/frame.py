"""What one input gets for one run."""

from dataclasses import dataclass

from ...schema import Array
from .pictures import View


@dataclass(frozen=True)
class Frame:
    source: str  # such as "speech.wav, 2 to 3 s"
    values: Array  # in the input's own type
    view: View | None = None
    samples: int = 1  # how many lie along the first axis, each with an answer of its own
    file_frames: int = 1  # how many its file has, or 0 if that is not known
    real: Array | None = None  # the numbers that `values` were made from, before any were rounded or clipped
