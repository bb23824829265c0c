"""Reads the pickles of featherlite 0.1, which are version 1 of the format. They name this module."""

from collections.abc import Hashable
from dataclasses import asdict
from typing import Any, NamedTuple

from ..kernels import Tensor
from ..kernels.ops.hashtables import _Table
from ..schema import Array, Shape
from .pickling import VERSION, SavedGraph, SavedInterpreter, plain_name


class Snapshot(NamedTuple):
    shapes: dict[int, Shape]
    values: dict[int, Array]
    is_allocated: bool


def from_version_1(
    model: bytes,
    settings: tuple[Any, ...],
    compress_zero_points: bool,
    graphs: dict[int, Snapshot],
    resources: dict[Any, Any],
) -> SavedInterpreter:
    backend, threads, rounding, registry, preserve_all, limits = settings
    variables: dict[Hashable, Any] = {}
    initialized: list[int] = []
    others: dict[Hashable, Any] = {}
    for key, value in resources.items():
        match key:
            case "variable", name:
                variables[plain_name(name)] = value
            case "initialized", subgraph:
                initialized.append(subgraph)
            case "kernel", *_:
                others[key] = tuple(value)
            case _Table():
                others[key.key] = value
            case Tensor():  # a random op's output; the first release did not record its subgraph
                others["random", getattr(key, "subgraph", 0), key.index] = value
            case _:
                others[key] = value
    return SavedInterpreter(
        version=VERSION,
        model=model,
        settings={"backend": backend, "threads": threads, "rounding": rounding, "preserve_all": preserve_all},
        limits=asdict(limits),
        registry=registry,
        compress_zero_points=compress_zero_points,
        graphs={
            index: SavedGraph(shapes=graph.shapes, values=graph.values, is_allocated=graph.is_allocated)
            for index, graph in graphs.items()
        },
        variables=variables,
        initialized=initialized,
        resources=others,
        has_partial_state=False,
    )
