"""Shares a segment's nodes between a back end and NumPy, and has the back end compile its share."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from ..delegates import Backend, Partition
from ..delegates.weights import Weights
from ..kernels import Node, Tensor
from .segments import CompiledPartition


def on_numpy(nodes: Sequence[Node]) -> CompiledPartition:
    return CompiledPartition(nodes, visible=[output for node in nodes for output in node.outputs], program=None)


@np.errstate(all="ignore")  # compiling does arithmetic on whatever the file holds
def compile_partitions(
    nodes: Sequence[Node],
    backend: Backend,
    weights: Weights,
    is_needed_after: Callable[[Tensor, Node], bool],
    shapes_vary: bool,
    key: str | None,
) -> list[CompiledPartition]:
    """`key` stands for the whole request, if its answer may be cached on disk."""
    partitions: list[CompiledPartition] = []
    supported = dict(zip(nodes, backend.supported(nodes, key), strict=True))
    for is_supported, group in groupby(nodes, supported.__getitem__):
        own = list(group)
        if is_supported:
            visible = [output for node in own for output in node.outputs if is_needed_after(output, own[-1])]
            own_key = key and f"{key}, nodes {own[0].index} to {own[-1].index}"
            program = backend.compile(Partition(own, set(visible), shapes_vary), weights, own_key)
            partitions.append(CompiledPartition(own, visible, program))
        else:
            partitions.append(on_numpy(own))
    return partitions
