"""64-bit NEON, alone, with the dot-product instructions, and with those for matrices of bytes (I8MM)."""

from functools import partial

from ...ir.memory import ITEM_SIZE
from ..llvm import Value
from .base import Target


class Neon(Target):
    def dot_temporaries(self, type: str) -> int:
        return 2 if type == "int16" else 0

    def unpacking_registers(self, type: str) -> int:
        """LLVM loads the values for several steps early. With fewer free registers, it would spill sums."""
        return 5

    def load_splat(self, address: Value, type: str) -> Value:
        """A dot product can take one lane of a register. The fence keeps LLVM from spreading that lane first."""
        if ITEM_SIZE[type] > 1:
            return super().load_splat(address, type)
        loaded = address.f.emit(f"insertelement <4 x float> poison, {address.load('float')}, i32 0", "float", 4)
        return loaded.fenced().bits_as("i32").shuffle([0] * 4)

    def dot_pairs(self, total: Value, a: Value, b: Value) -> Value:
        """Two SMLALs. A tile's sums share the shuffles, and those of a splat or an interleave fold away."""
        a, b = (x.bits_as("i16").shuffle([0, 2, 4, 6, 1, 3, 5, 7]) for x in (a, b))
        for start in (0, 4):
            total += total.f.call("llvm.aarch64.neon.smull.v4i32", [a.part(start, 4), b.part(start, 4)], "i32", 4)
        return total

    def kept_in_order(self, total: Value) -> Value:
        """No barrier is needed, since SMLAL has no separate addition for LLVM to reorder."""
        return total

    def dot_quads(self, total: Value, a: Value, b: Value, type: str) -> Value:
        """The factors are swapped for SDOT, because only its second can be a single lane."""
        return _byte_products("sdot", total, b, a) if type == "int8" else _byte_products("usdot", total, a, b)

    def dot_matrices(self, total: Value, a: Value, b: Value, type: str) -> Value:
        return _byte_products("smmla" if type == "int8" else "usmmla", total, a, b)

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


def _byte_products(name: str, total: Value, a: Value, b: Value) -> Value:
    return total.f.call(f"llvm.aarch64.neon.{name}.v4i32.v16i8", [total, a.bits_as("i8"), b.bits_as("i8")], "i32", 4)


_neon = partial(Neon, bits=128, registers=32, architecture="aarch64")

LEVELS = (
    _neon("neon-i8mm", byte_input_type="int8", features=("neon", "dotprod", "i8mm"), has_byte_matrices=True),
    _neon("neon-dot", byte_input_type="int8", features=("neon", "dotprod")),
    _neon("neon", features=("neon",)),
)
