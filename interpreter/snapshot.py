"""What a pickled interpreter carries besides its model: shapes, inputs, variables and replaced constants."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from ..schema import Array, Shape
from .context import Context
from .handles import GraphHandle


class Snapshot(NamedTuple):
    """One graph's state, by tensor index."""

    shapes: dict[int, Shape]
    values: dict[int, Array]
    is_allocated: bool


def take_snapshot(handle: GraphHandle) -> Snapshot:
    graph = handle.graph
    held = [tensor for tensor in (*graph.sources, *handle.replaced_constants) if tensor.has_memory]
    shapes = {tensor.index: tensor.shape for tensor in graph.sources}
    return Snapshot(shapes, {tensor.index: tensor.array.copy() for tensor in held}, graph.is_allocated)


def restore_snapshot(handle: GraphHandle, snapshot: Snapshot) -> None:
    for index, shape in snapshot.shapes.items():
        handle.resize(index, shape)
    handle.graph.allocate_sources()
    for index, values in snapshot.values.items():
        handle.set(index, values)
    if snapshot.is_allocated:
        handle.allocate()


def saved_resources(context: Context) -> dict[Hashable, Any]:
    """All the state that no tensor holds, as one mapping."""
    saved, variables = dict(context.resources), context.variables
    for name, variable in variables.by_name.items():
        if stored := variable.read():
            saved["variable", name] = stored[0], stored[1].copy()
    if context.registry:
        from .users_kernels import saved_kernels

        saved |= saved_kernels(context)
    return saved | {("initialized", subgraph): True for subgraph, flag in variables.flags.items() if flag[0]}


def restore_resources(context: Context, saved: Mapping[Hashable, Any]) -> None:
    for key, value in saved.items():
        match key:
            case "variable", name:
                context.variables.named(name).write(*value)
            case "initialized", int(subgraph):
                context.variables.is_initialized(subgraph)[0] = True
            case _:
                context.resources[key] = value
    if context.registry:
        from .users_kernels import restore_kernels

        restore_kernels(context, saved)
