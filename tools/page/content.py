"""What the page shows about each node and tensor, and the runs that it takes to find that out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...interpreter.evaluation import REFERENCE
from ...interpreter.feeding import quantization_of
from ...interpreter.graph import Graph
from ...kernels import Node, Tensor
from ...models.session import Session
from ...schema import Array, Model, called_subgraphs, make_options
from ..costs import multiply_adds
from ..node_times import NodeTime, time_nodes
from ..plain import explain
from .memory import arena_use
from .observer import MOST_TURNS_MEASURED, Observer
from .ranges import Ranges

_Json = dict[str, Any]
_PROFILED_RUNS = 5
_LONGEST_OPTION = 120
_UNSET = {"quantized_bias_type": "float32", "cell_clip": 0, "proj_clip": 0}  # what the schema's zero reads as
_ROLES = {"cond": "Condition", "body": "Body", "then": "Then", "else": "Else", "init": "Initializer"}


def page_content(session: Session, values: Sequence[Array]) -> _Json:
    """For one run on these stored `values`. A model that cannot run still gets its graph."""
    shown, observer, times = session, None, list[NodeTime]()
    if session.graph.is_allocated:
        # A back end fuses nodes and hides the tensors between them, so ranges, turns and the arena come from NumPy.
        try:
            on_numpy = Session(bytes(session.model.content or b""), replace(session.settings, backend=REFERENCE))
            (watching := Observer(on_numpy)).run(values)
            session.run(values)
            nodes, called_nodes = time_nodes(session, _PROFILED_RUNS)
            shown, observer, times = on_numpy, watching, nodes + called_nodes
        except (ValueError, RuntimeError) as error:
            session.notes.warn(f"the page has no times or ranges, as the model failed on this input: {explain(error)}")
    graphs = [_graph(graph, session.model, observer) for graph in shown.runtime.graphs]
    _add_times(graphs, session, times)
    if not times:
        for index, backend in session.backends().items():
            graphs[session.graph.index]["nodes"][index]["backend"] = backend
    return {
        "graphs": graphs,
        "main": session.signature.subgraph,
        "backend": session.runtime.backend.name if session.runtime.backend else REFERENCE,
        "hasRun": observer is not None,
        "turnsMeasured": MOST_TURNS_MEASURED,
        "arena": arena_use(shown.graph) if observer else None,
        "assumed": list(session.notes.assumed),
        "warnings": list(session.notes.warnings),
    }


def _add_times(graphs: Sequence[_Json], session: Session, times: Sequence[NodeTime]) -> None:
    for time in times:
        graphs[time.subgraph]["nodes"][time.node] |= {"ms": time.ms, "ownMs": time.own_ms, "backend": time.backend}
    if compiled := {(time.subgraph, time.node): time.ms for time in times if time.backend != REFERENCE}:
        from .fused import fused_into  # it loads the compiler

        for (subgraph, index), host in fused_into(session.runtime, compiled).items():
            graphs[subgraph]["nodes"][index]["fusedInto"] = host


def _graph(graph: Graph, model: Model, observer: Observer | None) -> _Json:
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
            {"subgraph": index, "role": roles.get(index), "turns": observer.calls[node, index] if observer else None}
            for index in dict.fromkeys(called_subgraphs(node.spec))
        ],
        "multiplyAdds": multiply_adds(node),
        "allMultiplyAdds": observer.multiply_adds[node] if observer else None,
    }


def _options_that_are_set(node: Node) -> dict[str, str]:
    try:
        options = node.options
    except ValueError:  # a custom op's may be in any format
        return {}
    defaults = {} if node.spec.is_custom else make_options(node.op)

    def is_set(name: str, value: Any) -> bool:
        if name not in defaults:
            return True
        if isinstance(defaults[name], int | float) and defaults[name]:  # such as a dilation of 1
            return bool(value != defaults[name])
        return value is not False and value not in ("", b"", (), "NONE", "DEFAULT", _UNSET.get(name))

    return {name: str(value)[:_LONGEST_OPTION] for name, value in options.items() if is_set(name, value)}


def _tensor(tensor: Tensor, observer: Observer | None) -> _Json:
    facts: _Json = {"name": tensor.name, "type": tensor.type, "shape": tensor.shape, "constant": tensor.is_constant}
    if quantization := quantization_of(tensor):
        facts |= {"scales": quantization.scales.size, "scale": tensor.scale, "zeroPoint": tensor.zero_point}
    if observer and tensor in observer.ranges:
        return facts | observer.ranges[tensor].facts()
    ranges = Ranges()
    if tensor.is_constant or (observer and tensor.spec.is_variable):
        ranges.add(tensor)
    return facts | ranges.facts()
