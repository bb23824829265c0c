"""`compare`: runs one input two ways, and finds the first op whose results differ."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, get_args

import numpy as np

from ...delegates import BACKENDS, is_backend
from ...interpreter import quantization_of
from ...kernels import Node, Rounding, Tensor
from ...kernels.arithmetic.linear import HybridArithmetic
from ...models.files import File, naming
from ...models.inputs import Input
from ...models.inputs.arrays import named_arrays
from ...models.predictor import Predictor
from ...models.session import Session, real_values
from ...models.settings import FilePath, Settings
from ...schema import Array
from ..comparing.layer_losses import LayerLoss, rank_layers
from ..comparing.litert import KERNELS, litert_tensors
from ..comparing.model_pairs import ROUNDING_NOISE, match_tensors, run_pair, running_nodes
from ..micro.fit import micro_warnings
from ..profiling.timing import Progress

# Limits on the relative error. Adding floats in another order stays far below the first, and good 8-bit quantization
# stays below the second.
_SAME_MODEL_TOLERANCE, _PAIR_TOLERANCE = 1e-4, 0.25
_CANCELLING_OPS = ("ADD", "ADD_N", "MEAN", "SQUARED_DIFFERENCE", "SUB", "SUM")


@dataclass(frozen=True)
class Difference:
    node: int
    op: str
    tensor: str
    is_output: bool
    differing: float  # the share of values that are not equal
    max_error: float  # in real numbers
    max_steps: float | None  # the same in quantization steps
    relative_error: float  # the error's root mean square, divided by that of the values
    diverges: bool
    is_fused: bool = False  # an extra row for an output that changes when the back end fuses nodes


@dataclass(frozen=True)
class Comparison:
    left: str
    right: str
    tolerance: float
    first: Difference | None  # the first that diverges
    tensors: list[Difference]
    assumed: list[str]
    warnings: list[str]
    layers: list[LayerLoss] = field(default_factory=list)  # between a float and a quantized model: the worst first


def compare(
    model: FilePath | bytes,
    *inputs: Input,
    against: FilePath | Sequence[FilePath] = "reference",
    tolerance: float | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Comparison:
    """Runs a model as `settings` say, and again with what `against` changes.

    `against` is a back end, a rounding, one of LiteRT's kernel sets, another model, or a .npz of tensors by name.
    A tensor diverges when its relative error is over `tolerance`. If there is only one model and no `tolerance` is
    given, an integer tensor diverges when any value differs.

    Keeping every tensor stops a back end from fusing nodes, so the outputs of an ordinary run are compared too.

    Tensors are compared on the first frame. Between a float and a quantized model, the layers are also ranked by their
    own loss over all frames, and `progress` is called after each frame.
    """
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"--tolerance is a share, such as 0.01, and cannot be {tolerance:g}")
    left = Session(model, Settings(**settings), keep_all=True)
    other_settings, other = read_against(against, left.settings)
    is_pair = other is not None and is_model(other)
    if other is None or is_pair:
        right = Session(other or model, other_settings, keep_all=True)
        fed = run_pair(left, right, inputs)
        pairs = (
            match_tensors(left, right)
            if is_pair
            else dict(zip(left.executor.tensors, right.executor.tensors, strict=True))
        )
        found = {ours: (theirs, theirs.array) for ours, theirs in pairs.items()}
        fused = _fused_outputs(model, left, fed[left]) | _fused_outputs(other or model, right, fed[right])
        name = f"{other}, {_describe(right)}" if other else _describe(right)
        if right.settings.rounding == "micro":
            left.notes.warnings |= dict.fromkeys(micro_warnings(right.model))
    else:
        values = Predictor(left).first_values(inputs)
        left.run(values)
        found, name, fused = _external_values(left, values, other), other, _fused_outputs(model, left, values)
    if left.settings.rounding == "micro" and not is_pair:
        left.notes.warnings |= dict.fromkeys(micro_warnings(left.model))
    if name == _describe(left):
        left.notes.warn("both sides ran the same way: choose another with --against")
    allowed = tolerance if tolerance is not None else _PAIR_TOLERANCE if is_pair else _SAME_MODEL_TOLERANCE
    differences = _differences(left, found, fused, allowed, is_pair, is_exact=tolerance is None and not is_pair)
    if not differences:
        raise ValueError(f"{name} has no tensor in common with the model, by name or by shape")
    first = next((difference for difference in differences if difference.diverges), None)
    if first and other in ("litert-reference", "litert-optimized") and _follows_xnnpack(left, first.node):
        left.notes.warn(f"{first.op} quantizes its input as XNNPACK does; --rounding litert follows {other} instead")
    layers = rank_layers(left, right, inputs, progress) if is_pair else []
    notes = [*left.notes.assumed], [*left.notes.warnings]
    return Comparison(_describe(left), name, allowed, first, differences, *notes, layers)


def is_model(other: str) -> bool:
    """Whether the name that `read_against` returned is a model, and not LiteRT or a file of saved tensors."""
    return other not in KERNELS and not other.lower().endswith(".npz")


def read_against(against: FilePath | Sequence[FilePath], settings: Settings) -> tuple[Settings, str | None]:
    """Parses `--against` into the right side's settings, and any model, LiteRT kernels or .npz that it names."""
    changes = [os.fspath(change) for change in ([against] if isinstance(against, str | os.PathLike) else against)]
    others, fields = [], dict[str, Any]()
    for change in changes:
        if is_backend(change) or change in get_args(Rounding):
            fields["backend" if is_backend(change) else "rounding"] = change
        elif change in KERNELS or os.path.exists(change) or "." in change:
            others.append(change)
        else:
            raise ValueError(
                f"--against takes a back end ({', '.join(BACKENDS)}), a rounding ({', '.join(get_args(Rounding))}), "
                f"LiteRT ({', '.join(KERNELS)}), a model or a .npz file, and {change!r} is none of them"
            )
    if len(others) > 1 or (fields and others and not is_model(others[0])):
        raise ValueError(f"--against cannot be all of {', '.join(changes)} at once")
    return replace(settings, **fields), others[0] if others else None


def _follows_xnnpack(session: Session, node: int) -> bool:
    arithmetic = getattr(session.executor.nodes[node].kernel, "arithmetic", None)
    return session.settings.rounding == "auto" and isinstance(arithmetic, HybridArithmetic)


def _describe(session: Session) -> str:
    return f"{session.runtime.backend_name} back end, {session.settings.rounding} rounding"


def _fused_outputs(model: FilePath | bytes, session: Session, values: list[Array]) -> dict[Tensor, Array]:
    """The outputs of an ordinary, fused run, where they differ from those of `session`, which keeps every tensor."""
    results = zip(session.outputs, Session(model, session.settings).run(values), strict=True)
    return {port.tensor: array for port, array in results if array.tobytes() != port.tensor.array.tobytes()}


def _external_values(session: Session, values: list[Array], other: str) -> dict[Tensor, tuple[Tensor, Array]]:
    """What LiteRT computes for the same model, or what a device saved."""
    tensors = session.executor.tensors
    if other in KERNELS:
        return {tensors[k]: (tensors[k], array) for k, array in litert_tensors(session, values, other).items()}
    file = File.read(other)
    with naming(other):
        saved = {name: values.whole() for name, values in named_arrays(file, ".npz").items() if name}
    known = (
        {str(t.index): t for t in tensors} | {t.name: t for t in tensors} | {p.name: p.tensor for p in session.outputs}
    )
    found = {}
    for name, array in saved.items():
        if name in known and array.size == known[name].size and array.dtype.kind in "biufc":
            found[known[name]] = known[name], array
        else:
            session.notes.warn(f"{other}: {name!r} was left out, as the model has no tensor of that name and size")
    return found


def _differences(
    session: Session,
    others: Mapping[Tensor, tuple[Tensor, Array]],
    fused: Mapping[Tensor, Array],
    tolerance: float,
    is_pair: bool,
    is_exact: bool,
) -> list[Difference]:
    """The fused outputs come last, so that an op which diverges by itself is named first."""
    outputs, cancelled = {port.tensor for port in session.outputs}, _cancelled_tensors(session)
    kept_rows, fused_rows = [], []
    for node in running_nodes(session):
        for tensor in (t for t in node.outputs if t in others and not t.dtype.hasobject):
            other, stored = others[tensor]
            noise = ROUNDING_NOISE if tolerance and (is_pair or tensor in cancelled) else 0
            measure = partial(_measure, node, tensor, other, tensor in outputs, tolerance, noise, is_exact)
            kept_rows.append(measure(tensor.array, stored))
            if tensor in fused or other in fused:
                theirs = stored if other is tensor else fused.get(other, stored)  # LiteRT or a .npz has one value
                fused_rows.append(replace(measure(fused.get(tensor, tensor.array), theirs), is_fused=True))
    return kept_rows + fused_rows


def _cancelled_tensors(session: Session) -> set[Tensor]:
    """Tensors that hold only rounding errors: sums whose terms cancel, and small values computed from those sums."""
    cancelled = set[Tensor]()
    for node in running_nodes(session):
        follows = not cancelled.isdisjoint(node.inputs)
        if (follows or node.op in _CANCELLING_OPS) and node.inputs:
            limit = ROUNDING_NOISE * (1 if follows else _largest(node.inputs[0]))
            cancelled.update(tensor for tensor in node.outputs if _largest(tensor) <= limit)
    return cancelled


def _largest(tensor: Tensor) -> float:
    return np.nan if tensor.dtype.hasobject else float(np.abs(real_values(tensor, tensor.array)).max(initial=0))


@np.errstate(all="ignore")
def _measure(
    node: Node,
    tensor: Tensor,
    other: Tensor,
    is_output: bool,
    tolerance: float,
    noise: float,
    is_exact: bool,
    our_stored: Array,
    stored: Array,
) -> Difference:
    about = node.index, node.op, tensor.name, is_output
    ours = real_values(tensor, our_stored).ravel()
    theirs = (real_values(other, stored) if stored.dtype.kind not in "fc" else stored).ravel()
    if ours.size != theirs.size:  # a shape that depends on data
        return Difference(*about, 1.0, np.inf, None, np.inf, True)
    unequal = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    wide = np.result_type(ours, theirs, np.float64)
    errors = np.nan_to_num(np.abs(ours[unequal].astype(wide) - theirs[unequal]), nan=np.inf, posinf=np.inf)
    norm = max(float(np.linalg.norm(side[np.isfinite(side)].astype(wide))) for side in (ours, theirs))
    relative = float(np.linalg.norm(errors) / np.float64(norm)) if errors.size else 0.0
    largest = float(errors.max(initial=0))
    step = next((side.scale for side in (tensor, other) if quantization_of(side)), 0.0)
    is_beyond = relative > tolerance and largest > noise
    diverges = bool(errors.size) if is_exact and stored.dtype.kind in "biu" else is_beyond
    steps = round(largest / step, 2) if step else None
    return Difference(*about, errors.size / max(ours.size, 1), largest, steps, relative, diverges)
