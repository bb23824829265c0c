"""Shares a segment's nodes between a back end and NumPy, and has the back end compile its share."""

from collections.abc import Mapping, Sequence, Set
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ..delegates import Backend, Partition
from ..delegates.weights import Weights
from ..kernels import Node, Tensor
from .segments import CompiledPartition


def on_numpy(nodes: Sequence[Node]) -> CompiledPartition:
    return CompiledPartition(nodes, visible=[output for node in nodes for output in node.outputs], program=None)


class Liveness(NamedTuple):
    """When a graph's tensors are needed."""

    last_reader: Mapping[Tensor, int]  # a node's index
    kept: Set[Tensor]  # these have memory outside the arena, and hold their values after an invoke
    carried: Mapping[Tensor, Tensor]  # outputs whose values go into an input, for the next invoke

    def is_read_after(self, tensor: Tensor, node: Node) -> bool:
        return self.last_reader.get(tensor, -1) > node.index


@np.errstate(all="ignore")  # compiling does arithmetic on whatever the file holds
def compile_partitions(
    nodes: Sequence[Node], backend: Backend, weights: Weights, liveness: Liveness, shapes_vary: bool, key: str | None
) -> list[CompiledPartition]:
    """`key` stands for the whole request, if its answer may be cached on disk."""
    partitions: list[CompiledPartition] = []
    supported = dict(zip(nodes, backend.supported(nodes, key), strict=True))
    for is_supported, group in groupby(nodes, supported.__getitem__):
        own = list(group)
        if is_supported:
            carried = _carried_in_place(own, liveness)
            outputs = (output for node in own for output in node.outputs if output not in carried)
            visible = [t for t in outputs if t in liveness.kept or liveness.is_read_after(t, own[-1])]
            own_key = key and f"{key}, nodes {own[0].index} to {own[-1].index}"
            program = backend.compile(Partition(own, set(visible), shapes_vary, carried), weights, own_key)
            partitions.append(CompiledPartition(own, visible, program))
        else:
            partitions.append(on_numpy(own))
    return partitions


def _carried_in_place(nodes: Sequence[Node], liveness: Liveness) -> dict[Tensor, Tensor]:
    """The carried outputs that these nodes can put straight into their inputs, since nothing later reads either."""
    pairs = ((t, liveness.carried[t]) for node in nodes for t in node.outputs if t in liveness.carried)
    return {
        output: given
        for output, given in pairs
        if output.shape == given.shape and not any(liveness.is_read_after(t, nodes[-1]) for t in (output, given))
    }
