"""Reads the pickles of featherlite 0.1, which are version 1 of the format. They name this module."""

from collections.abc import Hashable
from dataclasses import asdict, astuple
from typing import Any, NamedTuple

from ..kernels import Tensor
from ..kernels.ops.hashtables import _Table
from ..kernels.variables import VariableName
from ..schema import Array, Shape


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
) -> dict[str, Any]:
    """The same interpreter in version 2, which `pickling.SavedInterpreter` describes."""
    backend, threads, rounding, registry, preserve_all, limits = settings
    variables: dict[Hashable, Any] = {}
    initialized: list[int] = []
    others: dict[Hashable, Any] = {}
    for key, value in resources.items():
        match key:
            case "variable", name:
                variables[astuple(name) if isinstance(name, VariableName) else name] = value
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
    return {
        "version": 2,
        "model": model,
        "settings": {"backend": backend, "threads": threads, "rounding": rounding, "preserve_all": preserve_all},
        "limits": asdict(limits),
        "registry": registry,
        "compress_zero_points": compress_zero_points,
        "graphs": {index: graph._asdict() | {"results": None} for index, graph in graphs.items()},
        "variables": variables,
        "initialized": initialized,
        "resources": others,
        "has_partial_state": False,
    }
