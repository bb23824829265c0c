"""Collects what the page shows about each node and tensor, and runs the model to measure it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from ...interpreter import REFERENCE, Executor, quantization_of, require_supported
from ...kernels import Node, Tensor
from ...models.session import Session
from ...schema import Array, Model, called_subgraphs, decode_flexbuffer, make_options
from ...schema.model.node_def import decode_node_def
from ..output.plain import explain
from ..profiling.costs import multiply_adds
from ..profiling.node_times import FedGraph, NodeTime, time_nodes
from ..profiling.timing import measure
from .fused import fused_into
from .observer import MOST_TURNS_MEASURED, Observer, key_of
from .ranges import Ranges

_Json = dict[str, Any]
_PROFILED_RUNS = 5
_MOST_TIMED_RUNS, _TIMING_MS = 50, 200
_ROLES = {"cond": "Condition", "body": "Body", "then": "Then", "else": "Else", "init": "Initializer"}
_LONGEST_VALUE = 120
# For these options the schema's zero means "not set", and it is decoded as this value.
_UNSET = {"quantized_bias_type": "float32", "cell_clip": 0, "proj_clip": 0, "composite_attributes_format": 0}


@dataclass(frozen=True)
class Run:
    """The run that the page is about."""

    timed: FedGraph  # the session itself, or a language model's step, which changes its cache in place
    invoke: Callable[[], object]
    values: Sequence[Array]  # stored values, for each input of the session
    is_random: bool
    real: Mapping[int, Array | None] = field(default_factory=dict)  # the values before quantizing, by tensor
    prompt_tokens: int | None = None


def page_content(session: Session, run: Run | None) -> _Json:
    """A model that cannot run still gets its graph."""
    shown, observer, times, measured = session, None, list[NodeTime](), {}
    backend = session.runtime.backend_name
    if run:
        # A back end fuses nodes and hides the tensors between them, so ranges, turns and the arena come from NumPy.
        try:
            on_numpy = Session(bytes(session.model.content or b""), replace(session.settings, backend=REFERENCE))
            (finished := Observer(on_numpy)).run(run.values, run.real)
            ms = _latency_ms(run.invoke)
            nodes, called_nodes = time_nodes(run.timed, _PROFILED_RUNS)
            shown, observer, times = on_numpy, finished, nodes + called_nodes
            measured = {
                "ms": ms,
                "arenaBytes": run.timed.executor.arena_size,
                "arena": _arena_use(run.timed.executor if backend == REFERENCE else on_numpy.executor),
                "isRandom": run.is_random,
                "promptTokens": run.prompt_tokens,
            }
        except (ValueError, RuntimeError) as error:
            session.notes.warn(f"the page has no times or ranges, as the model failed on this input: {explain(error)}")
    graphs = [_graph(graph, session.model, observer) | _advice(session, graph) for graph in shown.runtime.executors]
    if run and times:
        _add_times(graphs, run.timed, times)
    else:
        for index, name in session.backends().items():
            graphs[session.executor.index]["nodes"][index]["backend"] = name
    return measured | {
        "graphs": graphs,
        "main": session.signature.subgraph,
        "backend": backend,
        "threads": session.settings.threads,
        "hasRun": observer is not None,
        "turnsMeasured": MOST_TURNS_MEASURED,
        "assumed": list(session.notes.assumed),
        "warnings": list(session.notes.warnings),
    }


def _latency_ms(invoke: Callable[[], object]) -> float:
    """The median of whole runs, which have no timer between their nodes. A slow model gets fewer runs."""
    runs = int(_TIMING_MS / max(measure(invoke, runs=1, warmups=0).p50_ms, _TIMING_MS / _MOST_TIMED_RUNS))
    return measure(invoke, max(runs, 3), warmups=runs // 5).p50_ms


def _advice(session: Session, graph: Executor) -> _Json:
    """If the graph has an op with no kernel, this is the error message that the command would print."""
    try:
        require_supported(session.model, session.settings.registry, graph.index)
    except RuntimeError as error:
        return {"advice": explain(error)}
    return {}


def _add_times(graphs: Sequence[_Json], timed: FedGraph, times: Sequence[NodeTime]) -> None:
    for time in times:
        facts = {"ms": time.ms, "ownMs": time.own_ms, "backend": time.backend, "partOf": time.part_of}
        graphs[time.subgraph]["nodes"][time.node] |= facts
    if compiled := {(time.subgraph, time.node): time.ms for time in times if time.backend != REFERENCE}:
        for (subgraph, index), host in fused_into(timed.runtime, compiled).items():
            graphs[subgraph]["nodes"][index]["fusedInto"] = host


def _graph(graph: Executor, model: Model, observer: Observer | None) -> _Json:
    tensors = [_tensor(tensor, observer) for tensor in graph.tensors]
    for signature in model.signatures:
        if signature.subgraph == graph.index:
            for name, index in (*signature.inputs.items(), *signature.outputs.items()):
                tensors[index].setdefault("aliases", []).append(name)
    return {
        "name": next((each.key for each in model.signatures if each.subgraph == graph.index), graph.spec.name),
        "turns": observer.turns[graph.index] if observer else None,
        "inputs": [tensor.index for tensor in graph.inputs],
        "outputs": [tensor.index for tensor in graph.outputs],
        "nodes": [_node(node, observer) for node in graph.nodes],
        "tensors": tensors,
    }


def _node(node: Node, observer: Observer | None) -> _Json:
    options = node.spec.options
    roles = {options[name]: role for word, role in _ROLES.items() if (name := f"{word}_subgraph_index") in options}
    return {
        "index": node.index,
        "op": node.op,
        "inputs": [index for index in node.spec.inputs if index >= 0],
        "outputs": [tensor.index for tensor in node.outputs],
        "options": _options_that_are_set(node),
        "calls": [
            {
                "subgraph": index,
                "role": roles.get(index),
                "turns": observer and observer.calls[key_of(node), index],
            }
            for index in dict.fromkeys(called_subgraphs(node.spec))
        ],
        "multiplyAdds": multiply_adds(node),
        "allMultiplyAdds": observer.multiply_adds[key_of(node)] if observer else None,
    }


def _tensor(tensor: Tensor, observer: Observer | None) -> _Json:
    facts: _Json = {"name": tensor.name, "type": tensor.type, "shape": tensor.shape, "constant": tensor.is_constant}
    if quantization := quantization_of(tensor):
        facts |= {"scales": quantization.scales.size, "scale": tensor.scale, "zeroPoint": tensor.zero_point}
    if observer and key_of(tensor) in observer.ranges:
        return facts | observer.ranges[key_of(tensor)].facts()
    ranges = Ranges()
    if tensor.is_constant or (observer and tensor.spec.is_variable):
        ranges.add(tensor)
    return facts | ranges.facts()


def _options_that_are_set(node: Node) -> dict[str, str]:
    if node.spec.is_custom:
        options = _decoded("custom_options", node.spec.custom_options, is_flex=node.op.startswith("Flex"))
    else:
        options, defaults = {}, make_options(node.op)
        for name, value in node.spec.options.items():
            if _is_set(name, value, defaults.get(name)) and not name.endswith("subgraph_index"):  # shown as links
                options |= _decoded(name, value) if isinstance(value, bytes) else {name: value}
    texts = {name: f"{value:.7g}" if isinstance(value, float) else str(value) for name, value in options.items()}
    return {name: text[:_LONGEST_VALUE] + "…" * (len(text) > _LONGEST_VALUE) for name, text in texts.items()}


def _is_set(name: str, value: Any, default: Any) -> bool:
    if isinstance(default, int | float) and default:  # such as a dilation of 1
        return bool(value != default)
    return value is not False and value not in ("", b"", (), "NONE", "DEFAULT", _UNSET.get(name))


def _decoded(name: str, data: bytes, is_flex: bool = False) -> dict[str, Any]:
    """Composites and custom ops pack their options into bytes. The format is usually a FlexBuffer, but may be any."""
    try:
        options: Mapping[str, Any] = decode_node_def(data) if is_flex else decode_flexbuffer(data)
    except ValueError:
        return {name: f"{len(data)} bytes in an unknown format"}
    return {key: f"{len(value)} bytes" if isinstance(value, bytes) else value for key, value in options.items()}


def _arena_use(executor: Executor) -> dict[str, Any] | None:
    """Each tensor's place in the arena, its first and last node, and the peak. The plans' arenas are stacked.

    The graph must run on NumPy, where every tensor has a place, lifetimes count nodes, and there is no scratch.
    """
    blocks, base, last_reader = [], 0, executor.graph.last_reader
    changes = Counter[int]()  # in the bytes alive, by node
    for plan in executor.plans:
        nodes = [node.index for node in plan.prepared.nodes]
        for tensor, offset, (size, first_step, last_step) in plan.placements:
            if tensor and size:
                first = nodes[first_step]
                last = nodes[last_step] if last_step < len(nodes) else last_reader[tensor.index]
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
