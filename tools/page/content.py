"""What the page shows about each node and tensor, and the runs that it takes to find that out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...interpreter.feeding import quantization_of
from ...interpreter.graph import Graph
from ...kernels import Node, Tensor
from ...kernels.arithmetic.quantization import integer_range
from ...models.session import Session, real_values
from ...schema import Array, called_subgraphs
from ..costs import multiply_adds
from ..node_times import NodeTime, time_nodes
from ..plain import explain

_Json = dict[str, Any]
_PROFILED_RUNS = 5
_BINS = 32
_NEVER_CLIP = ("SOFTMAX", "LOGISTIC", "TANH")  # their own range is the quantized one
_LONGEST_OPTION = 120


def page_content(session: Session, values: Sequence[Array]) -> _Json:
    """For one run on these stored `values`. A model that cannot run still gets its graph."""
    shown, times, arena = session, list[NodeTime](), list[_Json]()
    if session.graph.is_allocated:
        # A back end fuses nodes and hides the tensors between them, so ranges and the arena come from NumPy.
        content, on_numpy = bytes(session.model.content or b""), replace(session.settings, backend="reference")
        try:
            planned, kept = Session(content, on_numpy), Session(content, on_numpy, keep_all=True)
            for each in (session, planned, kept):
                each.run(values)
            nodes, called_nodes = time_nodes(session, _PROFILED_RUNS)
            shown, times, arena = kept, nodes + called_nodes, _arena(planned.graph)
        except (ValueError, RuntimeError) as error:
            session.notes.warn(f"the page has no times or ranges, as the model failed on this input: {explain(error)}")
    graphs = [_graph(graph, has_run=graph is shown.graph and shown is not session) for graph in shown.runtime.graphs]
    for time in times:
        graphs[time.subgraph]["nodes"][time.node] |= {"ms": time.ms, "ownMs": time.own_ms, "backend": time.backend}
    if not times:
        for index, backend in session.backends().items():
            graphs[session.graph.index]["nodes"][index]["backend"] = backend
    notes = {"assumed": list(session.notes.assumed), "warnings": list(session.notes.warnings)}
    return {"graphs": graphs, "main": session.signature.subgraph, "arena": arena, **notes}


def _graph(graph: Graph, has_run: bool) -> _Json:
    squashed = {tensor for node in graph.nodes if node.op in _NEVER_CLIP for tensor in node.outputs}
    return {
        "name": graph.spec.name,
        "inputs": [tensor.index for tensor in graph.inputs],
        "outputs": [tensor.index for tensor in graph.outputs],
        "nodes": [_node(node) for node in graph.nodes],
        "tensors": [_tensor(tensor, has_run, tensor not in squashed) for tensor in graph.tensors],
    }


def _node(node: Node) -> _Json:
    try:
        options = {name: str(value)[:_LONGEST_OPTION] for name, value in node.options.items()}
    except ValueError:  # a custom op's may be in any format
        options = {}
    return {
        "index": node.index,
        "op": node.op,
        "inputs": [tensor.index for tensor in node.inputs],
        "outputs": [tensor.index for tensor in node.outputs],
        "options": options,
        "calls": list(dict.fromkeys(called_subgraphs(node.spec))),
        "multiplyAdds": multiply_adds(node),
    }


def _tensor(tensor: Tensor, has_run: bool, may_clip: bool) -> _Json:
    facts: _Json = {"name": tensor.name, "type": tensor.type, "shape": tensor.shape, "constant": tensor.is_constant}
    if quantization := quantization_of(tensor):
        facts |= {"scales": quantization.scales.size, "scale": tensor.scale, "zeroPoint": tensor.zero_point}
    has_values = (has_run or tensor.is_constant) and tensor.array.shape == tensor.shape and tensor.size
    return facts | _statistics(tensor, may_clip) if has_values and tensor.dtype.kind not in "Oc" else facts


def _statistics(tensor: Tensor, may_clip: bool) -> _Json:
    real = real_values(tensor, tensor.array).astype(np.float64)
    finite = real[np.isfinite(real)]
    found: _Json = {"notFinite": real.size - finite.size}
    if finite.size:
        low, high = float(finite.min()), float(finite.max())
        bins = ((finite / 2 - low / 2) / (high / 2 - low / 2 or 1) * _BINS).astype(int).clip(0, _BINS - 1)
        found |= {"min": low, "max": high, "histogram": np.bincount(bins, minlength=_BINS).tolist()}
    if may_clip and tensor.scale and quantization_of(tensor) and not tensor.is_constant:
        # An end that stands for zero is where a ReLU stops anyway, so nothing is lost there.
        ends = [end for end in integer_range(tensor.type) if end != tensor.zero_point]
        found["clipped"] = float(np.isin(tensor.array, ends).mean())
    return found


def _arena(graph: Graph) -> list[_Json]:
    """Each tensor's place, and the nodes that it lives from and to. Each segment's arena lies above the last.

    The graph must run on NumPy, where the arena's clock ticks once for each node and there is no scratch.
    """
    blocks, base = [], 0
    for plan in (segment.plan for segment in graph.segments):
        nodes = [node.index for node in plan.prepared.static]
        for tensor, offset, (size, first, last) in plan.placements:
            span = {"first": nodes[first], "last": nodes[last] if last < len(nodes) else len(graph.nodes) - 1}
            blocks.append({"tensor": tensor and tensor.index, "offset": base + offset, "size": size, **span})
        base += plan.arena_size
    return blocks
