"""What a pickled interpreter carries besides its model: shapes, inputs, variables and replaced constants."""

from typing import NamedTuple

from ..schema import Array, Shape
from .access import Access


class Snapshot(NamedTuple):
    """One graph's state, by tensor index."""

    shapes: dict[int, Shape]
    values: dict[int, Array]
    is_allocated: bool


def take_snapshot(access: Access) -> Snapshot:
    graph = access.graph
    held = [tensor for tensor in (*graph.sources, *access.replaced_constants) if tensor.has_memory]
    shapes = {tensor.index: tensor.shape for tensor in graph.sources}
    return Snapshot(shapes, {tensor.index: tensor.array.copy() for tensor in held}, graph.is_allocated)


def restore_snapshot(access: Access, snapshot: Snapshot) -> None:
    for index, shape in snapshot.shapes.items():
        access.resize(index, shape)
    access.graph.allocate_sources()
    for index, values in snapshot.values.items():
        access.set(index, values)
    if snapshot.is_allocated:
        access.allocate()
