"""FlatBuffer bytes to a checked Model."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from .encodings import read_block_quantization, read_quantization, read_sparsity
from .errors import ModelError, damaged
from .layouts import enum_names
from .limits import Limits
from .model import Model, Operator, Signature, Subgraph, TensorSpec
from .options import Options, read_options
from .tables import Table
from .types import Array
from .validation import validate

IDENTIFIER = b"TFL3"
VERSION = 3
_T = TypeVar("_T")


class _Opcode(NamedTuple):
    op: str
    is_custom: bool
    version: int


def is_model(content: memoryview) -> bool:
    return content[4:8] == IDENTIFIER


def read_model(content: memoryview, limits: Limits | None = None) -> Model:
    """Parses a .tflite file. Weights stay views on `content`."""
    if not is_model(content):
        raise ModelError("this is not a .tflite model: it lacks the TFL3 mark. Convert the model to .tflite first.")
    limits = limits or Limits()
    root = Table.root(content, "Model", limits=limits)
    if (version := root.scalar("version")) != VERSION:
        raise ModelError(f"the model has schema version {version}, and only {VERSION} is known. Convert it again.")
    buffers = [_buffer(table, content) for table in root.tables("buffers", "Buffer")]
    opcodes = [_opcode(table) for table in root.tables("operator_codes", "OperatorCode")]
    subgraphs = tuple(_subgraph(table, buffers, opcodes, content) for table in root.tables("subgraphs", "SubGraph"))
    if not subgraphs:
        raise damaged("it has no graph")
    entries = root.tables("metadata", "Metadata")
    metadata = {entry.string("name"): _pick(buffers, entry.scalar("buffer"), "buffer") for entry in entries}
    model = Model(
        subgraphs=subgraphs,
        signatures=tuple(_signature(table, subgraphs) for table in root.tables("signature_defs", "SignatureDef")),
        metadata={name: data for name, data in metadata.items() if data is not None},
        description=root.string("description"),
        content=content,
    )
    validate(model, len(content), limits)
    return model


def _pick(items: Sequence[_T], index: int, what: str) -> _T:
    if not 0 <= index < len(items):
        raise damaged(f"it refers to {what} {index}, and has {len(items)}")
    return items[index]


def _trailing_bytes(content: memoryview, offset: int, size: int) -> Array | None:
    """Data stored after the FlatBuffer, as files over 2 GB do. Offsets 0 and 1 mean none."""
    if offset <= 1 or size == 0:
        return None
    if offset + size > len(content):
        raise damaged(f"a buffer ends at byte {offset + size}, outside its {len(content)} bytes")
    return np.frombuffer(content, np.uint8, size, offset)


def _buffer(table: Table, content: memoryview) -> Array | None:
    data = table.vector("data")
    if data is not None and data.size:
        return data
    return _trailing_bytes(content, table.scalar("offset"), table.scalar("size"))


def _opcode(table: Table) -> _Opcode:
    code = max(table.scalar("builtin_code"), table.scalar("deprecated_builtin_code"))
    op = enum_names("BuiltinOperator").get(code, f"BUILTIN_{code}")
    return _Opcode(table.string("custom_code") if op == "CUSTOM" else op, op == "CUSTOM", table.scalar("version"))


def _subgraph(table: Table, buffers: list[Array | None], opcodes: list[_Opcode], content: memoryview) -> Subgraph:
    tensors = tuple(_tensor(entry, buffers) for entry in table.tables("tensors", "Tensor"))
    for tensor in tensors:
        if blocks := tensor.block_quantization:
            for index in {blocks.scales, blocks.zero_points} - {-1}:
                _pick(tensors, index, "tensor")
    operators = tuple(_operator(entry, opcodes, tensors, content) for entry in table.tables("operators", "Operator"))
    inputs, outputs = (_indices(table, name, tensors, optional=True) for name in ("inputs", "outputs"))
    return Subgraph(tensors, operators, inputs, outputs, table.string("name"))


def _indices(table: Table, name: str, tensors: Sequence[TensorSpec], optional: bool = False) -> tuple[int, ...]:
    indices = table.numbers(name)
    for index in indices:
        if not 0 <= index < len(tensors) and not (optional and index == -1):
            _pick(tensors, index, "tensor")
    return indices


def _operator(table: Table, opcodes: list[_Opcode], tensors: Sequence[TensorSpec], content: memoryview) -> Operator:
    opcode = _pick(opcodes, table.scalar("opcode_index"), "operator code")
    custom = table.vector("custom_options")
    if custom is None:
        offset, size = table.scalar("large_custom_options_offset"), table.scalar("large_custom_options_size")
        custom = _trailing_bytes(content, offset, size)
    return Operator(
        op=opcode.op,
        inputs=_indices(table, "inputs", tensors, optional=True),
        outputs=_indices(table, "outputs", tensors),
        options=Options() if opcode.is_custom else read_options(opcode.op, table),
        is_custom=opcode.is_custom,
        custom_options=table.copy(custom),
        intermediates=_indices(table, "intermediates", tensors),
        version=opcode.version,
    )


def _tensor(table: Table, buffers: list[Array | None]) -> TensorSpec:
    name, shape, code = table.string("name"), table.numbers("shape"), table.scalar("type")
    if (type_name := enum_names("TensorType").get(code)) is None:
        raise damaged(f"tensor {name!r} has the unknown type {code}")
    if shape and min(shape) < 0:
        raise damaged(f"tensor {name!r} has the negative shape {list(shape)}")
    if table.scalar("external_buffer"):
        raise ModelError(f"tensor {name!r} is stored in another file. Convert the model with its weights inside.")
    buffer = table.scalar("buffer")
    quantization = table.table("quantization", "QuantizationParameters")
    sparsity = table.table("sparsity", "SparsityParameters")
    return TensorSpec(
        name=name,
        type=type_name,
        shape=shape,
        shape_signature=table.numbers("shape_signature") or None,
        quantization=read_quantization(quantization, name, shape) if quantization else None,
        block_quantization=read_block_quantization(quantization) if quantization else None,
        sparsity=read_sparsity(sparsity) if sparsity else None,
        data=_pick(buffers, buffer, "buffer") if buffer else None,
        is_variable=table.scalar("is_variable"),
        has_rank=table.scalar("has_rank"),
    )


def _signature(table: Table, subgraphs: Sequence[Subgraph]) -> Signature:
    index = table.scalar("subgraph_index")
    tensors = _pick(subgraphs, index, "subgraph").tensors

    def names(field: str) -> dict[str, int]:
        found = {entry.string("name"): entry.scalar("tensor_index") for entry in table.tables(field, "TensorMap")}
        for tensor in found.values():
            _pick(tensors, tensor, "tensor")
        return found

    return Signature(table.string("signature_key"), index, names("inputs"), names("outputs"))
