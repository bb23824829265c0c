"""The arena of the reference back end, which gives every tensor a place, and where its use peaks."""

from collections import Counter
from itertools import accumulate
from typing import Any

from ...interpreter import Executor


def arena_use(executor: Executor) -> dict[str, Any] | None:
    """Each tensor's place, and the nodes that it lives from and to. Each segment's arena lies above the last.

    The graph must run on NumPy, where the arena's clock ticks once for each node and there is no scratch.
    """
    blocks, base, last_reader = [], 0, executor.graph.last_reader
    changes = Counter[int]()  # in the bytes alive, by node
    for plan in executor.plans:
        nodes = [node.index for node in plan.prepared.nodes]
        for tensor, offset, (size, born, dies) in plan.placements:
            if tensor and size:
                first, last = (
                    nodes[born],
                    nodes[dies] if dies < len(nodes) else last_reader[tensor.index],
                )
                blocks.append(
                    {"tensor": tensor.index, "offset": base + offset, "size": size, "first": first, "last": last}
                )
                changes.update({first: size, last + 1: -size})
        base += plan.arena_size
    if not blocks:
        return None
    moments = sorted(changes)
    alive = list(accumulate(changes[moment] for moment in moments))
    return {"size": base, "blocks": blocks, "peakBytes": max(alive), "peakNode": moments[alive.index(max(alive))]}
