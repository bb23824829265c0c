"""64-bit NEON, with and without the dot-product instructions."""

from ..emit.llvm import Value
from .base import Target


class Neon(Target):
    def dot_temporaries(self, type: str) -> int:
        return 0 if type == self.byte_feed else 2

    def dot_pairs(self, total: Value, a: Value, b: Value) -> Value:
        """Two SMLALs. A tile's sums share the shuffles, and those of a splat or an interleave fold away."""
        a, b = (x.bits_as("i16").shuffle([0, 2, 4, 6, 1, 3, 5, 7]) for x in (a, b))
        for start in (0, 4):
            total += total.f.call("llvm.aarch64.neon.smull.v4i32", [a.part(start, 4), b.part(start, 4)], "i32", 4)
        return total

    def dot_quads(self, total: Value, a: Value, b: Value) -> Value:
        return total.f.call("llvm.aarch64.neon.sdot.v4i32.v16i8", [total, a.bits_as("i8"), b.bits_as("i8")], "i32", 4)

    def high_mul(self, a: Value, b: Value) -> Value:
        return self.by_register(lambda x, y: x.intrinsic("aarch64.neon.sqrdmulh", y), a, b)

    def lookup(self, indices: Value, table: Value) -> Value:
        return self.by_register(lambda part: self._lookup(part, table), indices)

    def _lookup(self, indices: Value, table: Value) -> Value:
        """TBX looks in 64 entries, and leaves alone a lane whose index is past them."""
        found = indices.like(0)
        for start in range(0, 256, 64):
            rows = [table.load("i8", 16, start + 16 * row) for row in range(4)]
            found = found.intrinsic("aarch64.neon.tbx4", *rows, indices)
            indices -= 64
        return found

    def pause(self, anchor: Value) -> None:
        anchor.f.call("llvm.aarch64.hint", [anchor.f.constant(1, "i32")], "void")  # YIELD


LEVELS = (
    Neon("neon-dot", 128, 32, "int8", ("neon", "dotprod"), "aarch64"),
    Neon("neon", 128, 32, None, ("neon",), "aarch64"),
)
