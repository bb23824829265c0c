"""AVX2 and AVX-512, with and without VNNI."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....schema import Array
from ..llvm import Function, Value
from .amx import Amx
from .base import Target, odd_lanes

_INSTRUCTIONS = {
    256: {
        "madd": "avx2.pmadd.wd",
        "pack": "avx2.packssdw",
        "shuffle": "avx2.pshuf.b",
        "madd bytes": "avx2.pmadd.ub.sw",
    },
    512: {
        "madd": "avx512.pmaddw.d.512",
        "pack": "avx512.packssdw.512",
        "shuffle": "avx512.pshuf.b.512",
        "madd bytes": "avx512.pmaddubs.w.512",
    },
}
_FLUSH_INPUTS_AND_RESULTS = 0x8040  # in MXCSR
_ROW = 16  # entries that one byte shuffle chooses from


class X86(Target):
    @property
    def has_fast_pairs(self) -> bool:
        """Without VNNI a pair needs a separate addition. AVX2 has a spare port for that, and AVX-512 has none."""
        return self.byte_input_type is not None or self.bits == 256

    def dot_temporaries(self, type: str) -> int:
        return 0 if self.byte_input_type else 1

    def _instruction(self, name: str, kind: str, lanes: int, *arguments: Value) -> Value:
        return arguments[0].f.call(f"llvm.x86.{_INSTRUCTIONS[self.bits][name]}", arguments, kind, lanes)

    def _vnni(self, name: str, total: Value, a: Value, b: Value) -> Value:
        # Declared on int32 lanes, as LLVM 20 has it; later versions upgrade that as they read the text.
        arguments = [total, a.bits_as("i32"), b.bits_as("i32")]
        return total.f.call(f"llvm.x86.avx512.{name}.{self.bits}", arguments, "i32", self.lanes)

    def dot_pairs(self, total: Value, a: Value, b: Value) -> Value:
        if self.byte_input_type:
            return self._vnni("vpdpwssd", total, a, b)
        return total + self._instruction("madd", "i32", self.lanes, a.bits_as("i16"), b.bits_as("i16"))

    def dot_quads(self, total: Value, a: Value, b: Value, type: str) -> Value:
        return self._vnni("vpdpbusd", total, a, b)

    @property
    def has_short_dots(self) -> bool:
        return not self.byte_input_type

    def dot_short(self, total: Value, a: Value, b: Value) -> Value:
        return total + self._instruction("madd bytes", "i16", 2 * self.lanes, a.bits_as("i8"), b.bits_as("i8"))

    def pack(self, first: Value, second: Value) -> Value:
        return self._instruction("pack", "i16", 2 * self.lanes, first, second)

    def high_mul(self, a: Value, b: Value) -> Value:
        return self.by_register(self._high_mul, a, b) if a.lanes >= self.lanes else super().high_mul(a, b)

    def _high_mul(self, a: Value, b: Value) -> Value:
        half = a.f.constant(2**30, "i64", a.lanes // 2)
        even, odd = self._wide_sums(a, (b, odd_lanes(b)), (half, half))
        low, high = even.binary("lshr", 31).bits_as("i32"), (odd + odd).bits_as("i32")
        return low.shuffle([lane + a.lanes * (lane & 1) for lane in range(a.lanes)], high)

    def table_bytes(self, entries: Array) -> Array:
        """Within each half of the table, a row holds its XOR with the row before."""
        rows = entries.view(np.uint8).reshape(2, -1, _ROW).copy()
        rows[:, 1:] ^= rows[:, :-1].copy()
        return rows.reshape(-1)

    def lookup(self, indices: Value, table: Value) -> Value:
        return self.by_register(lambda part: self._lookup(part, table), indices)

    def _lookup(self, indices: Value, table: Value) -> Value:
        """A shuffle gives zero for a negative index, so the rows up to an index's own XOR to its entry."""
        total = indices.like(0)
        for start, index in ((0, indices), (128, indices ^ -128)):
            for offset in range(start, start + 128, _ROW):
                row = table.load("i8", _ROW, offset).shuffle([lane % _ROW for lane in range(index.lanes)])
                total ^= self._instruction("shuffle", "i8", index.lanes, row, index)
                index = index.intrinsic("ssub.sat", index.like(_ROW))
        return total

    def flush_denormals(self, f: Function) -> Callable[[], None]:
        """As LiteRT does. On Intel CPUs each one would cost over a hundred cycles."""
        saved, flushing = f.stack_memory(4), f.stack_memory(4)
        f.call("llvm.x86.sse.stmxcsr", [saved], "void")
        flushing.store(saved.load("i32").binary("or", _FLUSH_INPUTS_AND_RESULTS))

        def load_mode(mode: Value) -> None:
            f.call("llvm.x86.sse.ldmxcsr", [mode], "void")

        load_mode(flushing)
        return lambda: load_mode(saved)

    def pause(self, anchor: Value) -> None:
        anchor.f.call("llvm.x86.sse2.pause", [], "void")


class WithBytePermutes(X86):
    """AVX-512's VBMI looks in 128 entries at once."""

    def table_bytes(self, entries: Array) -> Array:
        return entries.view(np.uint8)

    def _lookup(self, indices: Value, table: Value) -> Value:
        rows = [table.load("i8", 64, start) for start in range(0, 256, 64)]
        low, high = (
            indices.f.call("llvm.x86.avx512.vpermi2var.qi.512", [first, indices, second], "i8", 64)
            for first, second in (rows[:2], rows[2:])
        )
        return indices.compare("slt", 0).select(high, low)

    @property
    def lookup_instructions(self) -> int:
        return 6


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_VNNI = (*_AVX512, "avx512vnni")
_VBMI = (*_VNNI, "avx512vbmi")
_NARROW: dict[str, Any] = {"bits": 256, "registers": 16, "architecture": "x86_64"}
_WIDE: dict[str, Any] = {"bits": 512, "registers": 32, "architecture": "x86_64"}

LEVELS = (
    WithBytePermutes(
        "amx", **_WIDE, byte_input_type="uint8", features=(*_VBMI, "amx-tile", "amx-int8"), is_proven=True, amx=Amx
    ),
    WithBytePermutes("avx512-vbmi", **_WIDE, byte_input_type="uint8", features=_VBMI, is_proven=True),
    X86("avx512-vnni", **_WIDE, byte_input_type="uint8", features=_VNNI, is_proven=True),
    X86("avx512", **_WIDE, features=_AVX512, is_proven=True),
    X86("avx2-vnni", **_NARROW, byte_input_type="uint8", features=(*_AVX2, "avxvnni"), is_proven=True),
    X86("avx2", **_NARROW, features=_AVX2, is_proven=True),
)
