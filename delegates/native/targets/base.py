"""What kernels ask of an instruction set, written in plain vector code that any CPU can run."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....schema import Array
from ..llvm import BITS, Function, Value
from ..packing import pair_order
from .amx import Amx

Pair = tuple[Value, Value]
"""Int64 constants for the even lanes of a register of int32, and for its odd lanes."""


@dataclass(frozen=True)
class Target:
    """A subclass replaces a method where its CPU has an instruction for it, and must give the same bits."""

    name: str
    bits: int = 128  # in a vector register
    registers: int = 16
    byte_input_type: str | None = None  # the 8-bit type that `dot_quads` takes, on a CPU where that pays
    features: tuple[str, ...] = ()  # in LLVM's names
    architecture: str | None = None
    is_proven: bool = False  # whether our tests have run it on real hardware; if not, it is checked before use
    has_byte_matrices: bool = False  # whether `dot_matrices` pays; then both it and `dot_quads` take int8 and uint8
    amx: type[Amx] | None = None

    @property
    def lanes(self) -> int:
        """The number of 32-bit lanes in a register."""
        return self.bits // 32

    @property
    def widens_halves(self) -> bool:
        """Whether float16 becomes float32 in one instruction. Elsewhere LLVM would call a library."""
        return self.architecture is not None

    @property
    def has_fast_pairs(self) -> bool:
        """Whether int16 products are much faster than float ones. NEON does four of either in an instruction."""
        return False

    def dot_temporaries(self, type: str) -> int:
        """The registers that a dot product of this integer type needs beyond its operands."""
        return 1

    def unpacking_registers(self, type: str) -> int:
        """The registers to keep free in a loop that unpacks weights smaller than a byte, for inputs of this type."""
        return 3 if type == "float32" else 1

    def multiplies_matrices(self, type: str) -> bool:
        return self.has_byte_matrices and type in ("int8", "uint8")

    def load_splat(self, address: Value, type: str) -> Value:
        """Loads the 32 bits at an address into every lane, as a factor for products."""
        return address.load("float" if type == "float32" else "i32").splat(self.lanes)

    def dot_pairs(self, total: Value, a: Value, b: Value) -> Value:
        """Adds to each int32 lane the products of its two int16s in `a` and `b`."""
        return total + _lane_sums(a.bits_as("i16").resized("i32") * b.bits_as("i16").resized("i32"), 2)

    def dot(self, total: Value, a: Value, b: Value) -> Value:
        """One step of a sum of products: of floats if the total is a float, or else of pairs of int16."""
        return a.intrinsic("fmuladd", b, total) if total.is_float else self.kept_in_order(self.dot_pairs(total, a, b))

    def kept_in_order(self, total: Value) -> Value:
        """Stops LLVM from reordering the additions of several steps, which would need more registers than there are."""
        return total.fenced()

    def dot_quads(self, total: Value, a: Value, b: Value, type: str) -> Value:
        """Adds to each int32 lane the products of its four bytes: of this type in `a`, and int8 in `b`."""
        wide = a.bits_as("i8").resized("i32", signed=type == "int8")
        return total + _lane_sums(wide * b.bits_as("i8").resized("i32"), 4)

    @property
    def has_short_dots(self) -> bool:
        """Whether `dot_short` is the fastest product for weights of 4 bits or fewer."""
        return False

    def dot_short(self, total: Value, a: Value, b: Value) -> Value:
        """Adds to each int16 lane the products of its two bytes: uint8 in `a`, and int8 in `b`. The sum must fit."""
        raise NotImplementedError

    def dot_matrices(self, total: Value, a: Value, b: Value, type: str) -> Value:
        """For 128 bits. Adds to lane 2i + j the products of the eight bytes in half i of `a` and in half j of `b`."""
        for k in range(2):
            total = self.dot_quads(total, a.shuffle([k, k, k + 2, k + 2]), b.shuffle([k, k + 2, k, k + 2]), type)
        return total

    def pack(self, first: Value, second: Value) -> Value:
        """Two registers of int32, saturated into one of int16, in `pair_order`."""
        return self.saturate16(first.shuffle(np.argsort(pair_order(self.lanes).reshape(-1)).tolist(), second))

    def interleave(self, a: Value, b: Value, half: int) -> Value:
        """Pairs up the int16 lanes of `a` and `b` that `pair_order` gives to one half."""
        return a.shuffle([k for lane in pair_order(self.lanes)[half].tolist() for k in (lane, lane + a.lanes)], b)

    def saturate16(self, x: Value) -> Value:
        return x.max(-(2**15)).min(2**15 - 1).resized("i16")

    def high_mul(self, a: Value, b: Value) -> Value:
        """(a * b + 2^30) >> 31."""
        return ((a.resized("i64") * b.resized("i64") + 2**30) >> 31).resized("i32")

    def high_half(self, x: Value, factors: Pair, addends: Pair) -> Value:
        """(x * factor + addend) >> 32."""
        even, odd = (total.bits_as("i32") for total in self._wide_sums(x, factors, addends))
        return even.shuffle([(lane | 1) + x.lanes * (lane & 1) for lane in range(x.lanes)], odd)

    def _wide_sums(self, x: Value, factors: Pair, addends: Pair) -> list[Value]:
        halves = x, odd_lanes(x)
        return [_low_half(half) * _low_half(k) + c for half, k, c in zip(halves, factors, addends, strict=True)]

    def table_bytes(self, entries: Array) -> Array:
        """The 256 entries, as `lookup` wants them in memory."""
        return entries.view(np.uint8)

    @property
    def lookup_instructions(self) -> int:
        """The approximate number of instructions to look up one register of bytes."""
        return 48

    def lookup(self, indices: Value, table: Value) -> Value:
        """The table's entry for each byte."""
        entries = [table.at(indices.lane(k).resized("i64", signed=False)).load("i8") for k in range(indices.lanes)]
        return indices.f.vector(entries)

    def pause(self, anchor: Value) -> None:
        """Tells the CPU that this thread is spinning. `anchor` is any value of the function."""

    def flush_denormals(self, f: Function) -> Callable[[], None]:
        """Treats floats below 2^-126 as zero on CPUs where they are slow. Returns a function that undoes this."""
        return lambda: None

    def by_register(self, function: Callable[..., Value], *values: Value) -> Value:
        """Applies a function of whole registers to vectors of any power-of-two length."""
        lanes, per_register = values[0].lanes, self.bits // BITS[values[0].kind]
        starts = range(0, lanes, per_register)
        parts = [function(*(value.part(start, per_register) for value in values)) for start in starts]
        return values[0].f.joined(parts).part(0, lanes)


def odd_lanes(x: Value) -> Value:
    """Each odd lane, copied down into the even lane before it."""
    return x.shuffle([lane | 1 for lane in range(x.lanes)])


def _lane_sums(x: Value, group: int) -> Value:
    total = x.shuffle(range(0, x.lanes, group))
    for first in range(1, group):
        total += x.shuffle(range(first, x.lanes, group))
    return total


def _low_half(x: Value) -> Value:
    """The low 32 bits of each 64, sign-extended: the form that becomes one widening multiply."""
    return (x.bits_as("i64") << 32) >> 32
