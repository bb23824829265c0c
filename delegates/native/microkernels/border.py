"""The kernels that give rows a border: one copies them into a ring, and one writes the padding between them."""

from dataclasses import dataclass

from ..llvm import Function
from ..targets import Target
from .emitter import Emitter, slot

CHUNK = 32


@dataclass(frozen=True)
class BorderSpec:
    """Its sizes are: how many gaps; their length, a multiple of CHUNK; their pitch; and the four bytes to repeat."""

    def generate(self, target: Target) -> Function:
        emitter = Emitter(target)
        count, length, pitch, pattern = map(emitter.size, range(4))
        chunk = pattern.resized("i32").splat(CHUNK // 4)
        with emitter.each_row(1) as line, emitter.f.loop(count) as gap, emitter.f.loop(length, step=CHUNK) as byte:
            slot(line, 0).at(gap.index * pitch).at(byte.index).store(chunk)
        return emitter.f


@dataclass(frozen=True)
class CopyRowsSpec:
    """Its one size is the bytes in a row, which are at least `chunk`. The last chunk overlaps the one before."""

    chunk: int

    def generate(self, target: Target) -> Function:
        emitter = Emitter(target)
        length = emitter.size(0)
        with emitter.each_row(2) as line:
            out, source = slot(line, 0), slot(line, 1)
            with emitter.f.loop(length, step=self.chunk) as byte:
                start = byte.index.min(length - self.chunk)
                out.at(start).store(source.at(start).load("i8", self.chunk))
        return emitter.f
