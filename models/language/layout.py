"""Finds what each input and output of a language model's signatures is for.

A bundle's metadata names the state and its axes. Without that, they follow from the names that exporters give them.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ...schema import Model, ModelError, Shape, Signature, Subgraph, TensorSpec, decode_values
from ...schema.bundles.executor import ExecutorMetadata
from ...schema.bundles.foreign import listed
from ...schema.bundles.language import EMBEDDERS

_ROLES = {
    **dict.fromkeys(("tokens", "token_ids"), "tokens"),
    **dict.fromkeys(("input_pos", "positions"), "positions"),
    **dict.fromkeys(("mask", "attn_mask"), "mask"),
    **dict.fromkeys(("local_mask", "attn_mask_local", "local_attn_mask"), "local_mask"),
    "param_tensor": "span",
    **{name: name for name in EMBEDDERS},
}
INTEGERS, FLOATS = ("int32", "int64"), ("float32", "float16")
_KEYS_OR_VALUES = re.compile(r"(kv_cache_[kv]|[kv]_cache)_\d+")
_NO_METADATA = ExecutorMetadata()
SPAN_NUMBERS = 3  # the first position, and the end twice


class Window(NamedTuple):
    """What a local mask shows. Position p lies in column p % `ring`. Any further columns are the run's own tokens."""

    size: int  # how many positions a token sees, with its own
    ring: int


class StepLayout(NamedTuple):
    """One signature, which takes a fixed number of tokens."""

    signature: Signature  # in which each state has one name, the same as in `Layout.state`
    length: int
    inputs: Mapping[str, int]  # tensors by role, without the state
    padding_token: int | None  # the graph leaves this token out of its recurrent state
    window: Window | None = None
    compares_positions: bool = False  # the graph takes a position that does not rise for padding
    skips_padding: bool = False  # whether padding stays out of the recurrent state, in any of the ways there are


class Layout(NamedTuple):
    decode: StepLayout
    prefills: Mapping[int, StepLayout]  # by length
    state: Mapping[str, TensorSpec]
    axes: Mapping[str, int]  # for the keys and values among the state, the axis that positions run along
    recurrent: tuple[str, ...]  # state that cannot be cut back to an earlier position: sums of the past, and rings
    context_length: int
    vocabulary_size: int


def is_language_model(model: Model) -> bool:
    return decode_signature(model) is not None


def can_generate_alone(model: Model) -> bool:
    """Whether it is a language model that needs nothing but token ids."""
    try:
        return find_layout(model).decode.inputs.keys().isdisjoint(EMBEDDERS)
    except ModelError:
        return False


def find_layout(
    model: Model, metadata: ExecutorMetadata = _NO_METADATA, axes: Mapping[str, int] | None = None
) -> Layout:
    """Give `axes` if they are already known."""
    signature = decode_signature(model, metadata)
    if signature is None:
        keys = listed([signature.key for signature in model.signatures]) or "none"
        raise ModelError(
            "this is not a language model with a cache: it needs a signature 'decode' that takes 'input_pos' and "
            f"gives 'logits', and its signatures are {keys}. Run it with featherlite.Interpreter."
        )
    if not metadata.is_causal:
        raise ModelError("this model's tokens attend to later ones too, so it cannot generate text token by token")
    state, axes = _state(model, signature), axes or _sequence_axes(model, signature, metadata)
    context_length = _context_length(model, signature, axes)
    local = {buffer.decode_names[0] for buffer in metadata.state if buffer.is_local}
    lengths = {name: state[name].shape[axis] for name, axis in axes.items()}
    rings = {name: length for name, length in lengths.items() if name in local or length != context_length}
    recurrent = tuple(name for name in state if name in rings or name not in axes)

    def step(signature: Signature) -> StepLayout:
        found = _step(model, signature, context_length)
        token = found.padding_token
        # The ops that write a ring are told where the tokens end, and those that write other state are not.
        is_told = "span" in found.inputs and len(rings) == len(recurrent)
        return found._replace(
            window=_window(model, found, metadata.window, {*rings.values()} or {context_length}),
            skips_padding=is_told
            or found.compares_positions
            or (token is not None and 0 <= token < _last(logits.shape)),
        )

    logits = model.subgraphs[signature.subgraph].tensors[signature.outputs["logits"]]
    decode = step(signature)
    if decode.length != 1 or logits.type not in FLOATS or not 0 < math.prod(logits.shape) == _last(logits.shape):
        raise ModelError(f"signature {signature.key!r} should take one token, and give one row of float logits")
    others = (_with_state_names(other, metadata) for other in model.signatures if other.key.startswith("prefill"))
    prefills = [step(other) for other in others if _forms(_state(model, other)) == _forms(state)]
    longest = min([context_length, *rings.values()])  # a longer run would write some places of a ring twice
    return Layout(
        decode=decode,
        prefills={step.length: step for step in prefills if 1 < step.length <= longest},
        state=state,
        axes=axes,
        recurrent=recurrent,
        context_length=context_length,
        vocabulary_size=logits.shape[-1],
    )


def decode_signature(model: Model, metadata: ExecutorMetadata = _NO_METADATA) -> Signature | None:
    """An export with several cache lengths has one for each. This takes the one with the largest state."""
    found = [
        _with_state_names(signature, metadata)
        for signature in model.signatures
        if signature.key.startswith("decode") and "logits" in signature.outputs and "positions" in _roles(signature)
    ]
    return max(found, key=lambda each: sum(math.prod(t.shape) for t in _state(model, each).values()), default=None)


def _with_state_names(signature: Signature, metadata: ExecutorMetadata) -> Signature:
    """A state may have four names. It goes by the one that it has as an input of decode."""
    inputs, outputs = {}, {}
    for buffer in metadata.state:
        taken, given = buffer.decode_names if signature.key.startswith("decode") else buffer.prefill_names
        inputs[taken] = outputs[given] = buffer.decode_names[0] or taken
    return replace(
        signature,
        inputs={inputs.get(name, name): index for name, index in signature.inputs.items()},
        outputs={outputs.get(name, name): index for name, index in signature.outputs.items()},
    )


def _roles(signature: Signature) -> dict[str, int]:
    return {_ROLES[name]: index for name, index in signature.inputs.items() if name in _ROLES}


def _state(model: Model, signature: Signature) -> dict[str, TensorSpec]:
    tensors = model.subgraphs[signature.subgraph].tensors
    names = (name for name in signature.inputs if name in signature.outputs and name not in _ROLES)
    return {name: tensors[signature.inputs[name]] for name in names}


def _forms(state: Mapping[str, TensorSpec]) -> dict[str, tuple[str, Shape]]:
    return {name: (spec.type, spec.shape) for name, spec in state.items()}


def _last(shape: Shape) -> int:
    return shape[-1] if shape else 0


def _sequence_axes(model: Model, decode: Signature, metadata: ExecutorMetadata) -> dict[str, int]:
    graph, state, mask = model.subgraphs[decode.subgraph], _state(model, decode), _roles(decode).get("mask")
    stated = {buffer.decode_names[0]: buffer.sequence_axis for buffer in metadata.state}
    updates = {
        op.inputs[0]: op.inputs[1] for op in graph.operators if op.op == "DYNAMIC_UPDATE_SLICE" and op.inputs[1:]
    }
    axes = {}
    for name, spec in state.items():
        if (axis := stated.get(name)) is not None:
            if axis >= len(spec.shape):
                raise ModelError(f"the bundle's metadata gives {name!r} the axis {axis}, and it is {list(spec.shape)}")
            axes[name] = axis
        elif _KEYS_OR_VALUES.fullmatch(name):
            update = graph.tensors[updates.get(decode.inputs[name], decode.inputs[name])].shape
            # Decode writes one position, so its update is shorter than the cache along that axis alone.
            found = [k for k, (whole, part) in enumerate(zip(spec.shape, update, strict=False)) if whole != part]
            if len(found) != 1 and mask is not None:
                found = [k for k, size in enumerate(spec.shape) if size == _last(graph.tensors[mask].shape)]
            elif len(found) != 1:
                found = [1][: len(spec.shape) > 1]  # older exports are [1, positions, heads, depth]
            axes |= dict.fromkeys([name], found[0]) if found else {}
    return axes


def _context_length(model: Model, signature: Signature, axes: Mapping[str, int]) -> int:
    tensors = model.subgraphs[signature.subgraph].tensors
    if (mask := _roles(signature).get("mask")) is not None:
        return _last(tensors[mask].shape)
    return max((tensors[signature.inputs[name]].shape[axis] for name, axis in axes.items()), default=0)


def _step(model: Model, signature: Signature, context_length: int) -> StepLayout:
    graph, inputs, state = model.subgraphs[signature.subgraph], _roles(signature), _state(model, signature)
    problem = f"signature {signature.key!r}"
    if unknown := [name for name in signature.inputs if name not in _ROLES and name not in state]:
        raise ModelError(f"{problem} takes {listed(unknown)}, which LanguageModel cannot supply. Export it without.")
    if "positions" not in inputs or not inputs.keys() & {"tokens", "embeddings"} or not (state and context_length):
        raise ModelError(f"{problem} should take tokens or embeddings, their positions, and a cache that it returns")
    if sorted(signature.inputs.values()) != sorted(set(graph.inputs)):
        raise ModelError(f"{problem} should name each input of its graph once")
    length = math.prod(graph.tensors[inputs["positions"]].shape)
    for name, index in signature.inputs.items():
        spec = graph.tensors[index]
        if -1 in (spec.shape_signature or ())[1:]:
            raise ModelError(f"{problem} leaves the size of {name!r} open. Export it with fixed lengths.")
        if spec.data is not None or not _suits(_ROLES.get(name), spec, length, context_length):
            raise ModelError(f"{problem} has the input {name!r} as {spec.type}{list(spec.shape)}, which cannot be fed")
    return StepLayout(
        signature,
        length,
        inputs,
        _padding_token(graph, inputs.get("tokens")),
        compares_positions=_compares_positions(graph, inputs["positions"]),
    )


def _suits(role: str | None, spec: TensorSpec, length: int, context_length: int) -> bool:
    size = math.prod(spec.shape)
    match role:
        case _ if not size:
            return False
        case None:
            return spec.type in (*FLOATS, *INTEGERS, "int16", "int8")
        case "tokens" | "positions":
            return spec.type in INTEGERS and size == length
        case "mask":
            return spec.type in (*FLOATS, "bool") and size == length * context_length
        case "local_mask":
            return spec.type in (*FLOATS, "bool") and size == length * _last(spec.shape)
        case "span":
            return spec.type in INTEGERS and size >= SPAN_NUMBERS
    return spec.type in FLOATS and spec.shape[:2] == (1, length)


def _window(model: Model, step: StepLayout, size: int, rings: set[int]) -> Window | None:
    if "local_mask" not in step.inputs:
        return None
    problem = f"signature {step.signature.key!r} takes a local mask"
    if not size:
        raise ModelError(f"{problem}, whose window only a .litertlm bundle's metadata states. Give the whole bundle.")
    width, ring = _last(model.subgraphs[step.signature.subgraph].tensors[step.inputs["local_mask"]].shape), min(rings)
    if len(rings) > 1 or width not in (ring, ring + step.length):
        raise ModelError(f"{problem} of {width} columns, which does not suit local caches of {sorted(rings)} positions")
    return Window(size, ring)


def _padding_token(graph: Subgraph, tokens: int | None) -> int | None:
    """Exports tell padding from the prompt by comparing the tokens with one id."""
    comparisons = (op.inputs for op in graph.operators if op.op == "NOT_EQUAL" and tokens in op.inputs)
    others = (graph.tensors[index] for inputs in comparisons for index in inputs if index not in (tokens, -1))
    ids = {
        int(decode_values(spec).item())
        for spec in others
        if spec.data is not None and spec.type in INTEGERS and math.prod(spec.shape) == 1
    }
    return ids.pop() if len(ids) == 1 else None


def _compares_positions(graph: Subgraph, positions: int) -> bool:
    """Exports that take embeddings have no tokens to compare. They compare each position with the one before it."""
    slices = {k for op in graph.operators if op.op == "SLICE" and op.inputs[:1] == (positions,) for k in op.outputs}
    return bool(slices) and any(op.op == "GREATER" and slices.issuperset(op.inputs) for op in graph.operators)
