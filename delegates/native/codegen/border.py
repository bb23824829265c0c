"""The kernel that writes the padding between the rows of a ring."""

from dataclasses import dataclass

from ..llvm import Function
from ..targets import Target
from .frame import Frame, slot

CHUNK = 32


@dataclass(frozen=True)
class BorderSpec:
    """Its sizes are: how many gaps; their length, a multiple of CHUNK; their pitch; and the four bytes to repeat."""

    def generate(self, target: Target) -> Function:
        frame = Frame(target)
        count, length, pitch, pattern = map(frame.size, range(4))
        chunk = pattern.resized("i32").splat(CHUNK // 4)
        with frame.each_row(1) as line, frame.f.loop(count) as gap, frame.f.loop(length, step=CHUNK) as byte:
            slot(line, 0).at(gap.index * pitch).at(byte.index).store(chunk)
        return frame.f
