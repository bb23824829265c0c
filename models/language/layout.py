"""Finds what each input and output of a language model's signatures is for, by the names that exporters give them."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from ...schema import Model, ModelError, Shape, Signature, TensorSpec, decode_values
from ...schema.bundles.foreign import listed
from ...schema.bundles.language import EMBEDDERS

_ROLES = {
    **dict.fromkeys(("tokens", "token_ids"), "tokens"),
    **dict.fromkeys(("input_pos", "positions"), "positions"),
    **dict.fromkeys(("mask", "attn_mask"), "mask"),
    "param_tensor": "span",
    **{name: name for name in EMBEDDERS},
}
_INTEGERS, FLOATS = ("int32", "int64"), ("float32", "float16")
_KEYS_OR_VALUES = re.compile(r"(kv_cache_[kv]|[kv]_cache)_\d+")
SPAN_NUMBERS = 3  # the first position, and the end twice


class StepLayout(NamedTuple):
    """One signature, which takes a fixed number of tokens."""

    signature: Signature
    length: int
    inputs: Mapping[str, int]  # tensors by role, without the state
    padding_token: int | None  # the graph leaves this token out of its recurrent state


class Layout(NamedTuple):
    decode: StepLayout
    prefills: Mapping[int, StepLayout]  # by length
    state: Mapping[str, TensorSpec]
    recurrent: tuple[str, ...]  # state that sums up the past, where a cache has a place for each position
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


def find_layout(model: Model) -> Layout:
    signature = decode_signature(model)
    if signature is None:
        keys = listed([signature.key for signature in model.signatures]) or "none"
        raise ModelError(
            "this is not a language model with a cache: it needs a signature 'decode' that takes 'input_pos' and "
            f"gives 'logits', and its signatures are {keys}. Run it with featherlite.Interpreter."
        )
    state, context_length = _state(model, signature), _context_length(model, signature)
    decode = _step(model, signature, context_length)
    logits = model.subgraphs[signature.subgraph].tensors[signature.outputs["logits"]]
    if decode.length != 1 or logits.type not in FLOATS or not 0 < math.prod(logits.shape) == _last(logits.shape):
        raise ModelError(f"signature {signature.key!r} should take one token, and give one row of float logits")
    prefills = [
        _step(model, other, context_length)
        for other in model.signatures
        if other.key.startswith("prefill") and _forms(_state(model, other)) == _forms(state)
    ]
    caches = {name for name, spec in state.items() if _KEYS_OR_VALUES.fullmatch(name) and context_length in spec.shape}
    return Layout(
        decode=decode,
        prefills={step.length: step for step in prefills if 1 < step.length <= context_length},
        state=state,
        recurrent=tuple(name for name in state if name not in caches),
        context_length=context_length,
        vocabulary_size=logits.shape[-1],
    )


def decode_signature(model: Model) -> Signature | None:
    """An export with several cache lengths has one for each. This takes the longest."""
    found = [
        signature
        for signature in model.signatures
        if signature.key.startswith("decode") and "logits" in signature.outputs and "positions" in _roles(signature)
    ]
    return max(found, key=lambda signature: _context_length(model, signature), default=None)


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


def _context_length(model: Model, signature: Signature) -> int:
    """Older exports make their own mask, and their caches are [1, positions, heads, depth]."""
    if (mask := _roles(signature).get("mask")) is not None:
        return _last(model.subgraphs[signature.subgraph].tensors[mask].shape)
    caches = (spec for name, spec in _state(model, signature).items() if _KEYS_OR_VALUES.fullmatch(name))
    return max((_last(spec.shape[:2]) for spec in caches), default=0)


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
    return StepLayout(signature, length, inputs, _padding_token(model, signature.subgraph, inputs.get("tokens")))


def _suits(role: str | None, spec: TensorSpec, length: int, context_length: int) -> bool:
    size = math.prod(spec.shape)
    match role:
        case _ if not size:
            return False
        case None:
            return spec.type in (*FLOATS, *_INTEGERS, "int16", "int8")
        case "tokens" | "positions":
            return spec.type in _INTEGERS and size == length
        case "mask":
            return spec.type in (*FLOATS, "bool") and size == length * context_length
        case "span":
            return spec.type in _INTEGERS and size >= SPAN_NUMBERS
    return spec.type in FLOATS and spec.shape[:2] == (1, length)


def _padding_token(model: Model, subgraph: int, tokens: int | None) -> int | None:
    """Exports tell padding from the prompt by comparing the tokens with one id."""
    graph = model.subgraphs[subgraph]
    comparisons = (op.inputs for op in graph.operators if op.op == "NOT_EQUAL" and tokens in op.inputs)
    others = (graph.tensors[index] for inputs in comparisons for index in inputs if index not in (tokens, -1))
    ids = {
        int(decode_values(spec).item())
        for spec in others
        if spec.data is not None and spec.type in _INTEGERS and math.prod(spec.shape) == 1
    }
    return ids.pop() if len(ids) == 1 else None
