"""Axes that several views share, and the index of an element in each of those views."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...schema import Shape
from ..ir.memory import View
from ..ir.operations import Reduce
from .statements import Statements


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


def axes_of_map(out: View, sources: Sequence[View]) -> list[Axis]:
    """In the order that walks through `out` as it lies in memory."""
    return merged(sorted(axes_of(out.shape, [out, *sources]), key=lambda axis: -abs(axis.strides[out])))


def axes_of_reduce(operation: Reduce, views: Sequence[View]) -> tuple[list[Axis], list[Axis]]:
    """The axes that are kept, and those that are reduced."""
    axes = list(zip(axes_of(operation.shape, views), operation.out.shape, strict=True))
    return merged(axis for axis, size in axes if size > 1), merged(axis for axis, size in axes if size == 1)


def stride_of(writer: Statements, view: View, axis: Axis) -> str:
    stride = axis.strides.get(view, 0)
    return str(stride) if stride in (0, 1) else writer.size(stride, (view, axis))


def index_terms(writer: Statements, view: View, indices: Mapping[Axis, str]) -> list[str]:
    """Their sum is how far the element at these indices lies from the view's first."""
    terms = []
    for axis, index in indices.items():
        if (stride := stride_of(writer, view, axis)) != "0":
            operand = index if index.isidentifier() else f"({index})"
            terms.append(operand if stride == "1" else f"{operand} * {stride}")
    return terms
