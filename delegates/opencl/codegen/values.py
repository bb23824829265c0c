"""Typed pieces of OpenCL C: scalars, and vectors of them."""

from collections.abc import Iterable

from ...rendering import statements


def vector(type: str, lanes: int) -> str:
    return type if lanes == 1 else f"{type}{lanes}"


class Value(statements.Value):
    @property
    def c_type(self) -> str:
        return vector(self.type, self.lanes)

    def lane(self, index: int) -> str:
        return self.code if self.lanes == 1 else f"{self.code}.s{index:x}"

    def spread(self, lanes: int) -> "Value":
        return self if lanes == self.lanes else Value(f"(({self.type}{lanes})({self}))", self.type, lanes)

    def to(self, type: str) -> "Value":
        return self if type == self.type else Value(f"convert_{vector(type, self.lanes)}({self})", type, self.lanes)

    def bits_as(self, type: str) -> "Value":
        return self if type == self.type else Value(f"as_{vector(type, self.lanes)}({self})", type, self.lanes)


def of_lanes(type: str, codes: Iterable[str]) -> Value:
    lanes = list(codes)
    return Value(f"(({vector(type, len(lanes))})({', '.join(lanes)}))", type, len(lanes))


def vector_at(pointer: str, index: str, type: str, lanes: int) -> Value:
    return Value(f"{pointer}[{index}]" if lanes == 1 else f"vload{lanes}(0, {pointer} + ({index}))", type, lanes)


def lanes_for(size: int, most: int) -> int:
    """The widest vector that fits. There are few to choose from, so that more kernels are alike."""
    return next(lanes for lanes in (most, 4, 1) if lanes <= min(size, most))
