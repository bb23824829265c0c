"""Ways to spoil a model: in its structure, so that the file still parses, or in its bytes."""

import gzip
import io
import math
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from typing import Any, TypeVar

import numpy as np

from featherlite.kernels.registry import STOCK
from featherlite.schema import (
    Array,
    Model,
    ModelError,
    Operator,
    Options,
    Quantization,
    Subgraph,
    TensorSpec,
    decode_flexbuffer,
    decode_values,
    dtype_of,
    encode_flexbuffer,
    encode_values,
    make_options,
    write_model,
)
from featherlite.schema.encoding.layouts import enum_codes
from featherlite.schema.model.node_def import decode_node_def

from .protobuf import flex_options

_T = TypeVar("_T")
_SMALL = (-2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8)
_LARGE = (31, 32, 64, 127, 128, 255, 1000, 2**15, 2**16, 2**20, 2**30, 2**31 - 1, -(2**31), -1000)
_REALS = (0.0, -0.0, -1.0, 0.5, 1.0, 3.0, 1e-45, 1e-20, 1e-6, 1e6, 1e20, 3e38, math.inf, -math.inf, math.nan)
_WORDS = (
    "SAME",
    "VALID",
    "NONE",
    "RELU",
    "TANH",
    "SIGN_BIT",
    "SYMMETRIC",
    "BASIC",
    "SHUFFLED4x16INT8",
    "int64",
    "int8",
)
_MARKS = (b"null", b"true", b"[]", b"{}", b"[[1]]", b'""', b"'", b"\\", b"\n", b",", b"NaN", b"1e999", b"\xc2\xb2")


def mutant(seed: Model, rng: Random) -> bytes:
    style = rng.random()
    if style < 0.2:
        content = write_model(seed)
        return spoil_bytes(_pack(content, rng) if style < 0.03 else content, rng)
    while True:
        graphs = list(seed.subgraphs)
        try:
            for _ in range(rng.choice((1, 1, 1, 2, 2, 4))):
                index = rng.randrange(len(graphs))
                graphs[index] = rng.choice(_GRAPH_MUTATIONS)(graphs[index], rng)
            return write_model(replace(seed, subgraphs=tuple(graphs)))
        except (KeyError, OverflowError, TypeError):
            continue  # the format has no way to store this value in this field


def integer(rng: Random) -> int:
    return rng.choice(_SMALL if rng.random() < 0.7 else _LARGE)


def spoil_bytes(content: bytes, rng: Random) -> bytes:
    data = bytearray(content)
    for _ in range(rng.choice((1, 1, 2, 4, 16))):
        at, style = rng.randrange(len(data)), rng.random()
        if style < 0.4:
            data[at] = rng.choice((data[at] ^ 1 << rng.randrange(8), rng.randrange(256), 0))
        elif style < 0.85:
            data[at - at % 4 : at - at % 4 + 4] = integer(rng).to_bytes(4, "little", signed=True)
        elif style < 0.97:
            source = rng.randrange(len(data))
            data[at : at + 8] = data[source : source + 8]
        else:
            del data[at + 1 :]
    return bytes(data)


def spoil_text(content: bytes, rng: Random) -> bytes:
    """Replaces, inserts or drops words, numbers and marks, so that more of it still parses."""
    parts: tuple[bytes, ...] = tuple(re.findall(rb"[\w.-]+|\W", content))
    for _ in range(rng.choice((1, 1, 2, 4))):
        number = str(rng.choice((integer(rng), rng.choice(_REALS), 10**30))).encode()
        parts = _edit(parts, rng, rng.choice((number, number, rng.choice(_MARKS), rng.choice(parts or _MARKS))))
    return b"".join(parts)


def _pack(content: bytes, rng: Random) -> bytes:
    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as archive:
        archive.writestr(zipfile.ZipInfo("m.tflite"), content, rng.choice((zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)))
    source = f"char m[] = {{{','.join(map(hex, content))}}};".encode()
    return rng.choice((bundle.getvalue(), gzip.compress(content, mtime=0), source))


def _change_one(items: Sequence[_T], rng: Random, change: Callable[[_T], _T]) -> tuple[_T, ...]:
    index = rng.randrange(len(items) or 1)
    return tuple(change(item) if k == index else item for k, item in enumerate(items))


def _edit(items: Sequence[_T], rng: Random, new: _T) -> tuple[_T, ...]:
    """Replaces, inserts or drops an item, or drops all after one."""
    at, style = rng.randrange(len(items) or 1), rng.random()
    if style < 0.9:
        return (*items[:at], *[new] * (style < 0.75), *items[at + (not 0.6 < style < 0.75) :])
    return tuple(items[:at])


def _other_value(value: Any, rng: Random) -> Any:
    if isinstance(value, bool):
        return not value
    if isinstance(value, tuple):
        return _edit(value, rng, integer(rng))
    if isinstance(value, bytes):
        return spoil_bytes(value or bytes(4), rng)
    return (
        rng.choice(_WORDS)
        if isinstance(value, str)
        else rng.choice(_REALS)
        if isinstance(value, float)
        else integer(rng)
    )


def _values(tensor: TensorSpec) -> Array | None:
    try:
        is_plain = tensor.data is not None and not tensor.sparsity and not dtype_of(tensor.type).hasobject
        return decode_values(tensor) if is_plain else None
    except (ModelError, ValueError):
        return None


def _holding(tensor: TensorSpec, values: Array) -> TensorSpec:
    with np.errstate(all="ignore"):
        is_storable = not dtype_of(tensor.type).hasobject and values.dtype.kind != "c"
        return replace(tensor, data=encode_values(values, tensor.type)) if is_storable else tensor


def _reshape(tensor: TensorSpec, rng: Random) -> TensorSpec:
    """A constant gets values to match, or the loader would refuse nearly every such file."""
    shape, values = _edit(tensor.shape, rng, abs(integer(rng))), _values(tensor)
    tensor = replace(tensor, shape=shape, shape_signature=None)
    return _holding(tensor, np.resize(values, shape)) if values is not None and 0 < math.prod(shape) < 2**16 else tensor


def _retype(tensor: TensorSpec, rng: Random) -> TensorSpec:
    values, tensor = _values(tensor), replace(tensor, type=rng.choice(list(enum_codes("TensorType"))))
    return tensor if values is None else _holding(tensor, values)


def _revalue(tensor: TensorSpec, rng: Random) -> TensorSpec:
    if sparsity := tensor.sparsity:
        junk = np.array([integer(rng) for _ in range(rng.randrange(7))], np.int32)
        change: dict[str, Any] = rng.choice(({"dense_size": integer(rng)}, {"segments": junk}, {"indices": junk}))
        levels = _change_one(sparsity.levels, rng, lambda level: replace(level, **change))
        return replace(tensor, sparsity=replace(sparsity, levels=levels))
    if blocks := tensor.block_quantization:
        name = rng.choice(("scales", "zero_points", "block_size", "block_shape"))
        change = {name: _other_value(getattr(blocks, name), rng)}
        return replace(tensor, block_quantization=replace(blocks, **change))
    values = _values(tensor)
    if values is None or not values.size or values.dtype.kind == "c":
        return replace(tensor, is_variable=not tensor.is_variable) if rng.random() < 0.2 else _reshape(tensor, rng)
    changed = values.astype(np.float64).reshape(-1)
    changed[rng.randrange(changed.size)] = rng.choice(_REALS) if values.dtype.kind == "f" else integer(rng)
    return _holding(tensor, changed)


def _requantize(tensor: TensorSpec, rng: Random) -> TensorSpec:
    axis = rng.randrange(len(tensor.shape) or 1)
    count = min(abs(tensor.shape[axis]), 64) if tensor.shape and rng.random() < 0.3 else 1
    scale, zero_point = rng.choice(((rng.choice(_REALS), 0), (0.05, integer(rng))))
    quantization = Quantization(np.full(count, scale, np.float32), np.full(count, zero_point, np.int64), axis)
    return replace(tensor, quantization=None if rng.random() < 0.2 else quantization)


def _other_options(operator: Operator, rng: Random) -> Operator:
    is_flex = operator.is_custom and operator.op.startswith("Flex")
    decode = decode_node_def if is_flex else decode_flexbuffer
    try:
        options = dict(decode(operator.custom_options) if operator.is_custom else operator.options)
    except ModelError:
        options = {}
    if not options or (operator.is_custom and rng.random() < 0.2):
        return replace(operator, custom_options=_other_value(operator.custom_options, rng))
    name = rng.choice(list(options))
    value = options[name]
    if operator.is_custom and rng.random() < 0.2:  # these have no schema, so any type can stand anywhere
        value = rng.choice((0, 0.0, "", False, (1,)))
    options[name] = _other_value(value if isinstance(value, int | float | str | bytes | tuple) else 0, rng)
    if not operator.is_custom:
        return replace(operator, options=Options(options))
    stored = flex_options(operator.op.removeprefix("Flex"), **options) if is_flex else encode_flexbuffer(options)
    return replace(operator, custom_options=stored)


def _other_op(operator: Operator, rng: Random) -> Operator:
    """Any op that we run, even one that no seed has."""
    op, is_custom = rng.choice(sorted(STOCK))
    return replace(operator, op=op, is_custom=is_custom, options=Options() if is_custom else make_options(op))


def _rewire(graph: Subgraph, rng: Random) -> Subgraph:
    tensor = rng.randrange(-1, len(graph.tensors))
    if rng.random() < 0.15:
        inputs, outputs = (
            _edit(old, rng, tensor) if rng.random() < 0.5 else old for old in (graph.inputs, graph.outputs)
        )
        return replace(graph, inputs=inputs, outputs=outputs)

    def change(operator: Operator) -> Operator:
        role = rng.choice(("inputs", "inputs", "inputs", "outputs", "intermediates"))
        edited: dict[str, Any] = {role: _edit(getattr(operator, role), rng, tensor)}
        return replace(operator, **edited)

    operators = _change_one(graph.operators, rng, change)
    written = {index for operator in operators for index in operator.outputs}
    return replace(graph, operators=operators, outputs=tuple(index for index in graph.outputs if index in written))


def _swap_origin(graph: Subgraph, rng: Random) -> Subgraph:
    """Turns a constant into an input, or an input into a constant."""
    index = rng.randrange(len(graph.tensors))
    tensors, tensor = list(graph.tensors), graph.tensors[index]
    if tensor.data is not None:
        tensors[index] = replace(tensor, data=None, sparsity=None)
        return replace(graph, tensors=tuple(tensors), inputs=(*graph.inputs, index))
    if index in graph.inputs and 0 < (count := math.prod(tensor.shape)) < 2**16:
        tensors[index] = _holding(tensor, np.arange(count) % 3)
    return replace(graph, tensors=tuple(tensors))


def _on_a_tensor(change: Callable[[TensorSpec, Random], TensorSpec]) -> Callable[[Subgraph, Random], Subgraph]:
    return lambda graph, rng: replace(graph, tensors=_change_one(graph.tensors, rng, lambda old: change(old, rng)))


def _on_an_op(change: Callable[[Operator, Random], Operator]) -> Callable[[Subgraph, Random], Subgraph]:
    return lambda graph, rng: replace(graph, operators=_change_one(graph.operators, rng, lambda old: change(old, rng)))


_GRAPH_MUTATIONS = (
    *map(_on_a_tensor, (_reshape, _reshape, _revalue, _revalue, _revalue, _retype, _requantize, _requantize)),
    *map(_on_an_op, (_other_options, _other_options, _other_options, _other_op)),
    _rewire,
    _swap_origin,
    _swap_origin,
)
