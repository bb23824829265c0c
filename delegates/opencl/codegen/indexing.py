"""Axes that several views share, and reading and writing those views at one point on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....schema import Shape
from ...ir.memory import View
from .values import STORED, Value, of_lanes, vector_at
from .writer import Writer


@dataclass(eq=False)
class Axis:
    size: int
    strides: dict[View, int]


def axes_of(shape: Shape, views: Sequence[View]) -> list[Axis]:
    return [Axis(size, {view: view.strides[k] for view in views}) for k, size in enumerate(shape)]


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """As few axes as reach the same elements in the same order, and at least one."""
    joined: list[Axis] = []
    for axis in (axis for axis in axes if axis.size > 1):
        if joined and all(joined[-1].strides[view] == axis.size * step for view, step in axis.strides.items()):
            axis = Axis(joined.pop().size * axis.size, axis.strides)
        joined.append(axis)
    return joined or [Axis(1, {})]


class Indexer(NamedTuple):
    """An index on each of some axes. Vectors run along the last of them."""

    writer: Writer
    indices: dict[Axis, str]
    lanes: int = 1

    def position(self, view: View) -> str:
        terms = [self.writer.number(view.offset)] if view.offset else []
        for axis, index in self.indices.items():
            if axis.strides.get(view):
                terms.append(f"({index}) * {self._stride(view, axis)}")
        return " + ".join(terms) or "0"

    def load(self, view: View, offset: Value | None = None) -> Value:
        """In the stored type. What is the same in every lane stays a scalar."""
        pointer, type, step = self.writer.pointer(view.buffer), STORED[view.type], self._lane_step(view)
        index = self.position(view)
        if step in ("0", "1") and (offset is None or offset.lanes == 1):
            lanes = 1 if step == "0" else self.lanes
            return vector_at(pointer, index if offset is None else f"{index} + {offset}", type, lanes)
        first, offset = self.writer.let(index), offset or Value("0", "int")
        return of_lanes(type, (f"{pointer}[{first} + {k} * {step} + {offset.lane(k)}]" for k in range(self.lanes)))

    def store(self, view: View, value: Value, offset: Value | None = None) -> None:
        writer, step = self.writer, self._lane_step(view)
        pointer, index = writer.pointer(view.buffer), self.position(view)
        first = writer.let(index if offset is None else f"{index} + {offset}")
        if view.type == "bool":
            value = value._replace(code=f"({value} & 1)")
        stored = writer.let(value.to(STORED[view.type]).spread(self.lanes))
        if step == "1":
            writer.line(f"vstore{self.lanes}({stored}, 0, {pointer} + {first});")
            return
        for k in range(self.lanes):
            writer.line(f"{pointer}[{first} + {k} * {step}] = {stored.lane(k)};")

    def _stride(self, view: View, axis: Axis) -> str:
        stride = axis.strides.get(view, 0)
        return str(stride) if stride in (0, 1) else self.writer.size(stride, (view, axis))

    def _lane_step(self, view: View) -> str:
        return "0" if self.lanes == 1 else self._stride(view, list(self.indices)[-1])
