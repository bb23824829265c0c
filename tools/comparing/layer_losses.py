"""Ranks the layers of a quantized model by what each loses by itself.

Both models are cut apart between their layers. Each quantized layer is fed the float model's input to it, rounded to
its own steps, and the float layer is fed those same rounded values. So a layer's loss comes only from its weights, its
arithmetic and its output's range, and not from earlier layers.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...interpreter import quantization_of
from ...kernels import Node, Tensor
from ...kernels.arithmetic.quantization import integer_range, quantize
from ...models.inputs import Input
from ...models.predictor import Predictor
from ...models.session import Session, real_values
from ...schema import Array, Signature, write_model
from ..profiling.timing import Progress
from .model_pairs import ROUNDING_NOISE, converted_for, leader_first, match_tensors, running_nodes

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
_FLOAT_NOISE = 1e-6

Cause = Literal["clipping", "coarse steps", "weights"]
_Cut = tuple[Node, Tensor]  # a node and one of its inputs, which will be fed from outside


@dataclass(frozen=True)
class LayerLoss:
    """Each error is a root mean square over all inputs, divided by the root mean square of the float layer's output."""

    node: int  # in the quantized model
    op: str
    tensor: str
    relative_error: float
    cause: Cause | None  # the largest of the next three; None if nothing is lost
    clipping_error: float  # from values beyond the output's range
    step_error: float  # from rounding the others to its steps
    weights_error: float  # the rest, from the quantized weights and the op's own arithmetic
    clipped: float  # the share of values that lie beyond the range
    float_range: tuple[float, float]  # what the float layer gave
    quantized_range: tuple[float, float] | None  # what the output can hold; None if it is float


def rank_layers(left: Session, right: Session, inputs: Sequence[Input], progress: Progress | None) -> list[LayerLoss]:
    """Returns the layers, worst first, or nothing if the two models are equally quantized.

    Both sessions must have run, and must keep all their tensors.
    """
    exact, coarse = sorted((left, right), key=_quantized_count)
    if _quantized_count(exact) == _quantized_count(coarse):
        return []
    float_of = _float_tensors(exact, coarse)
    layers = {
        t: node for node in running_nodes(coarse) for t in node.outputs if t in float_of and node.op != "DEQUANTIZE"
    }
    if not layers:
        return []
    producers = {tensor: node for node in running_nodes(exact) for tensor in node.outputs}
    cuts = list(dict.fromkeys((node, t) for node in running_nodes(coarse) for t in node.inputs if t in float_of))
    known = set(float_of.values())
    float_cuts = list(dict.fromkeys((node, t) for node in running_nodes(exact) for t in node.inputs if t in known))
    computed = [
        tensor for tensor, node in layers.items() if node.op not in _CONVERSIONS and float_of[tensor] in producers
    ]
    # For each input of a float layer, the matching input of the quantized layer, whose steps it is rounded to.
    steps = {
        (producers[float_of[out]], float_of[t]): t for out in computed for t in layers[out].inputs if t in float_of
    }
    coarse_apart = _cut_apart(coarse, cuts, list(layers))
    exact_apart = _cut_apart(exact, float_cuts, [float_of[tensor] for tensor in computed])

    sums = {tensor: _ErrorSums(tensor) for tensor in layers}
    leader, follower = leader_first(left, right)
    count = 0
    for count, (_, frame) in enumerate(Predictor(leader).frames(inputs), 1):
        given = {leader: frame}
        given[follower] = converted_for(follower, leader, given[leader])
        exact.run(given[exact])
        now = {tensor: exact.executor.tensors[tensor.index] for tensor in known}  # a new shape brings new tensors
        stored = {tensor: _stored(now[float_of[tensor]].array, tensor) for _, tensor in cuts}
        rounded = {tensor: real_values(tensor, values) for tensor, values in stored.items()}
        fed = [_shaped_like(now[c[1]], rounded[steps[c]]) if c in steps else now[c[1]].array for c in float_cuts]
        wanted = dict(zip(computed, exact_apart.run([*given[exact], *fed]), strict=True))
        results = coarse_apart.run([*given[coarse], *(stored[tensor] for _, tensor in cuts)])
        for (tensor, node), values in zip(layers.items(), results, strict=True):
            in_float_model = now[float_of[tensor]].array
            right_values = wanted[tensor] if tensor in wanted else rounded.get(node.input(0), in_float_model)
            sums[tensor].add(right_values, real_values(tensor, values), in_float_model)
        if progress:
            progress(count, max(count, len(inputs)))
    if count > 1:
        left.notes.assume(f"tensors are compared on the first frame, and the layers are ranked over all {count}")
    return sorted((sums[t].loss(node) for t, node in layers.items()), key=lambda loss: -loss.relative_error)


def _quantized_count(session: Session) -> int:
    return sum(
        bool(t.quantization or t.spec.block_quantization) or t.type == "float16" for t in session.executor.tensors
    )


def _float_tensors(exact: Session, coarse: Session) -> dict[Tensor, Tensor]:
    """Maps the quantized model's tensors to the float model's. Both sides of a conversion map to the same tensor."""
    conversions = [node for node in running_nodes(coarse) if node.op in _CONVERSIONS]
    sources = {node.output: node.input(0) for node in conversions}
    float_of = {ours.tensor: theirs.tensor for ours, theirs in zip(coarse.inputs, exact.inputs, strict=True)}
    for theirs, ours in match_tensors(exact, coarse).items():
        for _ in conversions:
            ours = sources.get(ours, ours)
        float_of.setdefault(ours, theirs)
    for node in conversions:
        if node.input(0) in float_of:
            float_of[node.output] = float_of[node.input(0)]
    return {
        ours: theirs
        for ours, theirs in float_of.items()
        if theirs.type == "float32" and ours.size == theirs.size and (ours.dtype.kind == "f" or quantization_of(ours))
    }


def _cut_apart(session: Session, cuts: Sequence[_Cut], outputs: Iterable[Tensor]) -> Session:
    """The same graph with an extra input for each cut, so that its layers no longer feed one another."""
    graph, number = session.executor.spec, session.signature.subgraph
    added = {(node.index, tensor.index): len(graph.tensors) + k for k, (node, tensor) in enumerate(cuts)}
    apart = replace(
        graph,
        tensors=(*graph.tensors, *(replace(t.spec, shape=t.shape, data=None, is_variable=False) for _, t in cuts)),
        operators=tuple(
            replace(operator, inputs=tuple(added.get((index, k), k) for k in operator.inputs))
            for index, operator in enumerate(graph.operators)
        ),
        inputs=(*graph.inputs, *added.values()),
        outputs=tuple(tensor.index for tensor in outputs),
    )
    graphs = tuple(apart if k == number else other for k, other in enumerate(session.model.subgraphs))
    model = replace(session.model, subgraphs=graphs, signatures=(Signature("apart", number, {}, {}),), metadata={})
    return Session(write_model(model), replace(session.settings, signature="apart"))


def _stored(real: Array, tensor: Tensor) -> Array:
    real = real.reshape(tensor.shape) if real.ndim != tensor.rank and real.size == tensor.size else real
    quantization = quantization_of(tensor)
    return quantize(real, quantization, tensor.type) if quantization else real.astype(tensor.dtype)


def _shaped_like(tensor: Tensor, real: Array) -> Array:
    return np.asarray(real.reshape(tensor.shape), tensor.dtype)


class _ErrorSums:
    """Sums of squares for one output, over all inputs."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._count, self._clipped = tensor, 0, 0
        self._signal = self._error = self._clipping = self._steps = 0.0
        self._least, self._most = np.inf, -np.inf
        self._is_only_noise = True  # whether both models give only rounding noise here
        self._ends: tuple[float, float] | None = None
        if quantization_of(tensor) and tensor.scale:
            low, high = (tensor.scale * (end - tensor.zero_point) for end in integer_range(tensor.type))
            self._ends = low, high

    def add(self, wanted: Array, got: Array, in_float_model: Array) -> None:
        """Values that are not finite in the float model, such as a mask's, are passed over."""
        self._is_only_noise &= all((np.abs(values) <= ROUNDING_NOISE).all() for values in (got, in_float_model))
        if wanted.size != got.size:  # a shape that depends on data
            return
        is_finite = np.isfinite(wanted.ravel())
        wanted, got = (values.ravel()[is_finite].astype(float) for values in (wanted, got))
        self._count += wanted.size
        self._least, self._most = wanted.min(initial=self._least), wanted.max(initial=self._most)
        self._signal += wanted @ wanted
        self._error += np.nan_to_num(_squares(got - wanted), nan=np.inf, posinf=np.inf)
        if self._ends:
            step = self._tensor.scale
            is_beyond = (wanted < self._ends[0] - step) | (wanted > self._ends[1] + step)  # one step is allowed
            lost = np.clip(np.rint(wanted / step) * step, *self._ends) - wanted
            self._clipped += int(is_beyond.sum())
            self._clipping += _squares(lost[is_beyond])
            self._steps += _squares(lost[~is_beyond])

    def loss(self, node: Node) -> LayerLoss:
        rest = max(self._error - self._clipping - self._steps, 0)
        parts: Mapping[Cause, float] = {"clipping": self._clipping, "coarse steps": self._steps, "weights": rest}
        signal = np.inf if self._is_only_noise else self._signal or self._error or 1
        total, clipping, steps, weights = (float(np.sqrt(part / signal)) for part in (self._error, *parts.values()))
        return LayerLoss(
            node=node.index,
            op=node.op,
            tensor=self._tensor.name,
            relative_error=total,
            cause=max(parts, key=parts.__getitem__) if total > _FLOAT_NOISE else None,
            clipping_error=clipping,
            step_error=steps,
            weights_error=weights,
            clipped=self._clipped / max(self._count, 1),
            float_range=(float(self._least), float(self._most)) if self._count else (0.0, 0.0),
            quantized_range=self._ends,
        )


def _squares(values: Array) -> float:
    return float(values @ values)
