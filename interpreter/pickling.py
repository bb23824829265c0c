"""What a pickled or copied interpreter holds: a dictionary of plain values, with a version.

It names no class of ours but `Registry`, so the code can change without breaking what users have stored.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import asdict, astuple
from typing import Any, TypedDict, cast

from ..kernels import Registry, Tensor
from ..kernels.variables import VariableName
from ..schema import Array, Limits, Shape
from .handles import GraphHandle
from .runtime import Runtime

VERSION = 2
_HANDLE_TYPES = ("resource", "variant")  # a called graph gets these from its caller at each call


class SavedGraph(TypedDict):
    shapes: dict[int, Shape]  # of inputs and variable tensors, by tensor index
    values: dict[int, Array]  # of the same tensors, and of constants that were replaced
    results: dict[int, Array] | None  # of the computed tensors that can be read; None if they are unknown
    is_allocated: bool


class SavedInterpreter(TypedDict):
    version: int
    model: bytes
    settings: dict[str, Any]  # backend, threads, rounding and preserve_all
    limits: dict[str, int]
    registry: Registry | None
    compress_zero_points: bool
    graphs: dict[int, SavedGraph]
    variables: dict[Hashable, tuple[str, Array]]  # each resource variable's type and values, by its name or number
    initialized: list[int]  # the subgraphs that CALL_ONCE has run
    resources: dict[Hashable, Any]  # hash tables, random streams, and the state of other kernels
    has_partial_state: bool


def save(runtime: Runtime, handles: Iterable[GraphHandle], compress_zero_points: bool) -> SavedInterpreter:
    context, resources = runtime.context, dict(runtime.context.resources)
    if context.registry:
        from .users_kernels import saved_kernels

        for executor in runtime.executors:
            resources |= saved_kernels(executor.nodes, executor.prepared_nodes)
    stored = ((name, variable.read()) for name, variable in context.variables.by_name.items())
    return SavedInterpreter(
        version=VERSION,
        model=bytes(runtime.model.content or b""),
        settings=runtime.settings,
        limits=asdict(context.budget.limits),
        registry=context.registry,
        compress_zero_points=compress_zero_points,
        graphs={handle.executor.index: _saved_graph(handle) for handle in handles},
        variables={_plain_name(name): (value[0], value[1].copy()) for name, value in stored if value},
        initialized=[subgraph for subgraph, flag in context.variables.flags.items() if flag[0]],
        resources=resources,
        has_partial_state=runtime.has_partial_state,
    )


def _plain_name(name: Hashable) -> Hashable:
    return astuple(name) if isinstance(name, VariableName) else name


def _saved_graph(handle: GraphHandle) -> SavedGraph:
    executor = handle.executor
    sources = [executor.tensors[k] for k in executor.graph.sources]
    held = filter(_has_values, sources)
    kept = (executor.tensors[k] for k in executor.kept if k in executor.graph.writer)
    computed = (tensor for tensor in kept if not tensor.is_constant or handle.is_folded_result(tensor))
    # A called graph may have other shapes in the copy, where it has not been called yet.
    has_results = executor.graph.is_entry and (handle.has_run or executor.index not in handle.runtime.lost_results)
    return SavedGraph(
        shapes={tensor.index: tensor.shape for tensor in sources},
        values={t.index: t.array.copy() for t in (*held, *map(handle.tensor, handle.replaced_constants))},
        results={t.index: t.array.copy() for t in computed if _has_values(t)} if has_results else None,
        is_allocated=executor.is_allocated,
    )


def _has_values(tensor: Tensor) -> bool:
    return tensor.has_memory and tensor.type not in _HANDLE_TYPES


def upgraded(stored: SavedInterpreter | tuple[Any, ...]) -> SavedInterpreter:
    """Converts a pickle of any version to the current one."""
    if isinstance(stored, tuple):
        from .snapshot import from_version_1

        return cast(SavedInterpreter, from_version_1(*stored))
    if stored["version"] > VERSION:
        raise ValueError(
            f"this interpreter was pickled in format {stored['version']}, and this featherlite reads up to {VERSION}. "
            "Upgrade featherlite."
        )
    return stored


def new_runtime(saved: SavedInterpreter) -> Runtime:
    return Runtime.load(saved["model"], Limits(**saved["limits"]), registry=saved["registry"], **saved["settings"])


def restore(saved: SavedInterpreter, runtime: Runtime, handle_of: Callable[[int], GraphHandle]) -> None:
    for index, graph in saved["graphs"].items():
        _restore_graph(handle_of(index), graph)
    known = {index for index, graph in saved["graphs"].items() if graph["results"] is not None}
    runtime.lost_results = set(range(len(runtime.graphs))) - known
    context = runtime.context
    for name, value in saved["variables"].items():
        context.variables.named(VariableName(*name) if isinstance(name, tuple) else name).write(*value)
    for subgraph in saved["initialized"]:
        context.variables.is_initialized(subgraph)[0] = True
    context.resources.update(saved["resources"])
    if context.registry:
        from .users_kernels import restore_kernels

        for executor in runtime.executors:
            restore_kernels(executor.nodes, executor.prepared_nodes)
    runtime.has_partial_state = saved["has_partial_state"]


def _restore_graph(handle: GraphHandle, saved: SavedGraph) -> None:
    for index, shape in saved["shapes"].items():
        handle.resize(index, shape)
    handle.executor.allocate_sources()
    for index, values in saved["values"].items():
        handle.set(index, values)
    if saved["is_allocated"]:
        handle.allocate()
    for index, values in (saved["results"] or {}).items():
        handle.executor.restore_result(index, values)
