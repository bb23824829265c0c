"""How kernels load weights: they prefetch them, and widen those that are stored in fewer bits."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from ....schema.types import PACKED_BITS
from ...ir.memory import ITEM_SIZE
from ..llvm import Value
from ..targets import Target
from .emitter import STORED_KIND

Fetch = Literal["never", "ahead", "next block"]
"""How to prefetch: a little ahead for weights that are used once, or the next block if many tiles use each."""

_LINE = 64
_AHEAD = 4096
_READ, _SECOND_CACHE, _DATA = 0, 2, 1  # the arguments of llvm.prefetch, which never faults


class WeightFormat(NamedTuple):
    """How weights are stored. They are widened when loaded. One load of int4 or int2 supplies several steps."""

    type: str  # of a weight in memory
    source_type: str  # of the values that it meets
    has_short_sums: bool = False  # whether a few steps at a time are summed in int16, by `Target.dot_short`

    @property
    def bits(self) -> int:
        return PACKED_BITS.get(self.type) or 8 * ITEM_SIZE[self.type]

    @property
    def steps_per_load(self) -> int:
        return self._source_bits // self.bits if self.bits < 8 else 1

    @property
    def excess_bits(self) -> int:
        """The sums are too large by this many bits. x86 cannot shift bytes, so int4 and int2 stay in the top bits."""
        return 8 - self.bits if self._source_bits == 8 and not self.has_short_sums else 0

    @property
    def temporaries(self) -> int:
        return int(self.bits < 8)

    def load_bytes(self, target: Target) -> int:
        return target.bits // 8 * self.bits * self.steps_per_load // self._source_bits

    def load(self, target: Target, address: Value) -> Iterable[Value]:
        """One register of weights for each of the next steps. Each is unpacked only when needed, to save registers."""
        kind, count = f"i{self._source_bits}", target.bits // self._source_bits
        if self.bits >= 8:
            stored = address.load(STORED_KIND[self.type], count)
            return [stored.as_float() if self.source_type == "float32" else stored.resized(kind)]
        if self.has_short_sums:  # flipping a field's sign bit makes it unsigned, and too large by that bit
            sign, mask = 1 << self.bits - 1, (1 << self.bits) - 1
            unsigned = (address.load("i8", count) ^ sign * 0xFF // mask - 256).bits_as("i32")
            return ((unsigned >> shift).bits_as("i8").binary("and", mask) - sign for shift in range(0, 8, self.bits))
        shifts = reversed(range(0, self._source_bits, self.bits))  # that bring each field to the top
        if self._source_bits == 8:
            words, tops = address.load("i32", target.lanes), (0xFF << self.excess_bits & 0xFF) * 0x01010101 - 2**32
            return ((words << shift).binary("and", tops) for shift in shifts)
        words = address.load(kind, count)
        fields = ((words << shift) >> self._source_bits - self.bits for shift in shifts)
        return map(Value.as_float, fields) if self.source_type == "float32" else fields

    @property
    def _source_bits(self) -> int:
        return 8 * ITEM_SIZE[self.source_type]


def fetch(address: Value, size: int = 1) -> None:
    how = [address.f.constant(number, "i32") for number in (_READ, _SECOND_CACHE, _DATA)]
    for line in range(0, size, _LINE):
        address.f.call("llvm.prefetch.p0", [address.at(line), *how], "void")


def fetch_ahead(address: Value, size: int) -> None:
    fetch(address.at(_AHEAD), size)


class Prefetcher:
    """Spreads the fetches evenly over all the steps of the `tiles` that use one block."""

    def __init__(self, tiles: Value, bytes_per_step: int) -> None:
        self._position = tiles.f.stack_memory(8)
        self._advance = (tiles + (bytes_per_step - 1)).binary("udiv", tiles.max(1)).min(_LINE)

    def start_at(self, weights: Value) -> None:
        self._position.store(weights)

    def take(self, steps: int) -> Callable[[Value], object]:
        """Reserves the prefetches for some steps, and returns a function that emits the prefetch for one step."""
        first = self._position.load("ptr")
        self._position.store(first.at(self._advance * steps))
        return lambda step: fetch(first.at(step * self._advance))
