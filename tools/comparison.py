"""`compare`: runs one input two ways, and finds the first op at which they part."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

import numpy as np

from ..delegates import BACKENDS, is_backend
from ..interpreter.feeding import quantization_of
from ..kernels import Node, Rounding, Tensor
from ..kernels.arithmetic.linear import HybridArithmetic
from ..models.files import File, naming
from ..models.inputs import Input
from ..models.inputs.arrays import read_numpy
from ..models.predictor import Predictor
from ..models.session import Session, real_values
from ..models.settings import FilePath, Settings
from ..schema import Array
from .layer_losses import LayerLoss, rank_layers
from .micro.fit import micro_warnings
from .peer import KERNELS, litert_tensors
from .timing import Progress
from .twins import ROUNDING_NOISE, match_tensors, run_twins

# Shares of a tensor's root mean square. Float sums in another order stay far below the first. Sound 8-bit quantization
# stays below the second.
_SAME_MODEL_TOLERANCE, _TWIN_TOLERANCE = 1e-4, 0.25


@dataclass(frozen=True)
class Difference:
    node: int
    op: str
    tensor: str
    is_output: bool
    differing: float  # the share of values that are not equal
    max_error: float  # in real numbers
    max_steps: float | None  # the same in quantization steps
    relative_error: float  # the error's root mean square over the values' own
    diverges: bool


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

    That is a back end, a rounding, one of LiteRT's kernel sets, another model, or a .npz of tensors by name. A float
    tensor diverges when its relative error passes `tolerance`. So does an integer tensor between two models, or when
    `tolerance` is given; otherwise it diverges when any value differs.

    All that is for the first frame. Between a float and a quantized model, the layers are also ranked by their own
    loss over all frames, of which `progress` hears.
    """
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"--tolerance is a share, such as 0.01, and cannot be {tolerance:g}")
    left = Session(model, Settings(**settings), keep_all=True)
    other_settings, other = read_against(against, left.settings)
    is_twin = other is not None and is_model(other)
    if other is None or is_twin:
        right = Session(other or model, other_settings, keep_all=True)
        run_twins(left, right, inputs)
        pairs = (
            match_tensors(left, right) if is_twin else dict(zip(left.graph.tensors, right.graph.tensors, strict=True))
        )
        found = {ours: (theirs, theirs.array) for ours, theirs in pairs.items()}
        name = f"{other}, {_describe(right)}" if other else _describe(right)
        if right.settings.rounding == "micro":
            left.notes.warnings |= dict.fromkeys(micro_warnings(right.model))
    else:
        found, name = _outside_values(left, inputs, other), other
    if left.settings.rounding == "micro" and not is_twin:
        left.notes.warnings |= dict.fromkeys(micro_warnings(left.model))
    if name == _describe(left):
        left.notes.warn("both sides ran the same way: choose another with --against")
    allowed = tolerance if tolerance is not None else _TWIN_TOLERANCE if is_twin else _SAME_MODEL_TOLERANCE
    differences = _differences(left, found, allowed, is_exact=tolerance is None and not is_twin)
    if not differences:
        raise ValueError(f"{name} has no tensor in common with the model, by name or by shape")
    first = next((difference for difference in differences if difference.diverges), None)
    if first and other in ("litert-reference", "litert-optimized") and _follows_xnnpack(left, first.node):
        left.notes.warn(f"{first.op} quantizes its input as XNNPACK does; --rounding litert follows {other} instead")
    layers = rank_layers(left, right, inputs, progress) if is_twin else []
    notes = [*left.notes.assumed], [*left.notes.warnings]
    return Comparison(_describe(left), name, allowed, first, differences, *notes, layers)


def is_model(other: str) -> bool:
    """Of what `read_against` found, which may also be LiteRT or saved tensors."""
    return other not in KERNELS and not other.lower().endswith(".npz")


def read_against(against: FilePath | Sequence[FilePath], settings: Settings) -> tuple[Settings, str | None]:
    """The right side's settings, and what it runs or reads in place of the model."""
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
    arithmetic = getattr(session.graph.nodes[node].kernel, "arithmetic", None)
    return session.settings.rounding == "auto" and isinstance(arithmetic, HybridArithmetic)


def _describe(session: Session) -> str:
    backend = session.runtime.backend
    return f"{backend.name if backend else 'reference'} back end, {session.settings.rounding} rounding"


def _outside_values(session: Session, inputs: Sequence[Input], other: str) -> dict[Tensor, tuple[Tensor, Array]]:
    """What LiteRT computes for the same model, or what a device saved."""
    values, tensors = Predictor(session).first_values(inputs), session.graph.tensors
    session.run(values)
    if other in KERNELS:
        return {tensors[k]: (tensors[k], array) for k, array in litert_tensors(session, values, other).items()}
    file = File.read(other)
    with naming(other):
        saved = read_numpy(file)
    known = (
        {str(t.index): t for t in tensors} | {t.name: t for t in tensors} | {p.name: p.tensor for p in session.outputs}
    )
    found = {}
    for name, array in saved.items() if isinstance(saved, dict) else ():
        if name in known and array.size == known[name].size and array.dtype.kind in "biufc":
            found[known[name]] = known[name], array
        else:
            session.notes.warn(f"{other}: {name!r} was left out, as the model has no tensor of that name and size")
    return found


def _differences(
    session: Session, others: Mapping[Tensor, tuple[Tensor, Array]], tolerance: float, is_exact: bool
) -> list[Difference]:
    outputs = {port.tensor for port in session.outputs}
    return [
        _measure(node, tensor, tensor in outputs, *others[tensor], tolerance, is_exact)
        for node, _ in session.graph.backends()
        for tensor in node.outputs
        if tensor in others and not tensor.dtype.hasobject
    ]


@np.errstate(all="ignore")
def _measure(
    node: Node, tensor: Tensor, is_output: bool, other: Tensor, stored: Array, tolerance: float, is_exact: bool
) -> Difference:
    about = node.index, node.op, tensor.name, is_output
    ours = real_values(tensor, tensor.array).ravel()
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
    is_beyond = relative > tolerance and (largest > ROUNDING_NOISE or not tolerance)
    diverges = bool(errors.size) if is_exact and stored.dtype.kind in "biu" else is_beyond
    steps = round(largest / step, 2) if step else None
    return Difference(*about, errors.size / max(ours.size, 1), largest, steps, relative, diverges)
