"""Reads the bytes of a .tflite file into a checked Model."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ..encoding.columns import Columns
from ..encoding.layouts import enum_names
from ..encoding.tables import Table
from ..errors import ModelError, damaged
from ..limits import Limits
from ..types import Array
from .options import read_options
from .records import Model, Operator, Signature, Subgraph, TensorSpec
from .tensor_reader import read_block_quantizations, read_quantizations, read_sparsities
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
        raise ModelError(
            "this is not a .tflite model: it lacks the TFL3 identifier. Convert the model to .tflite first."
        )
    limits = limits or Limits()
    root = Table.root(content, "Model", limits=limits)
    if (version := root.scalar("version")) != VERSION:
        raise ModelError(f"the model has schema version {version}, and only {VERSION} is known. Convert it again.")
    buffers = _buffers(Columns.listed_in(root, "buffers", "Buffer"), content)
    opcodes = [_opcode(table) for table in root.tables("operator_codes", "OperatorCode")]
    subgraphs = _subgraphs(Columns.listed_in(root, "subgraphs", "SubGraph"), buffers, opcodes, content)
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


def _require_all(items: Sequence[object], indices: Collection[int], what: str) -> None:
    if indices:
        _pick(items, min(indices), what)
        _pick(items, max(indices), what)


def _trailing_bytes(content: memoryview, offset: int, size: int) -> Array | None:
    """Data stored after the FlatBuffer, as files over 2 GB do. Offsets 0 and 1 mean none."""
    if offset <= 1 or size == 0:
        return None
    if offset + size > len(content):
        raise damaged(f"a buffer ends at byte {offset + size}, outside its {len(content)} bytes")
    return np.frombuffer(content, np.uint8, size, offset)


def _buffers(tables: Columns, content: memoryview) -> list[Array | None]:
    stored = zip(tables.vectors("data"), tables.scalars("offset"), tables.scalars("size"), strict=True)
    return [
        data if data is not None and data.size else _trailing_bytes(content, offset, size)
        for data, offset, size in stored
    ]


def _opcode(table: Table) -> _Opcode:
    code = max(table.scalar("builtin_code"), table.scalar("deprecated_builtin_code"))
    op = enum_names("BuiltinOperator").get(code, f"BUILTIN_{code}")
    return _Opcode(table.string("custom_code") if op == "CUSTOM" else op, op == "CUSTOM", table.scalar("version"))


def _subgraphs(
    tables: Columns, buffers: list[Array | None], opcodes: list[_Opcode], content: memoryview
) -> tuple[Subgraph, ...]:
    """Reads all subgraphs together, which is faster for a language model with hundreds of tiny ones."""
    tensor_tables, tensor_parts = tables.joined("tensors", "Tensor")
    operator_tables, operator_parts = tables.joined("operators", "Operator")
    tensors, operators = _tensors(tensor_tables, buffers), _operators(operator_tables, opcodes, content)
    subgraphs = tuple(
        map(
            Subgraph,
            [tensors[part] for part in tensor_parts],
            [operators[part] for part in operator_parts],
            tables.numbers("inputs"),
            tables.numbers("outputs"),
            tables.strings("name"),
        )
    )
    for subgraph in subgraphs:
        _check_indices(subgraph)
    return subgraphs


def _check_indices(subgraph: Subgraph) -> None:
    tensors, operators = subgraph.tensors, subgraph.operators
    blocks = [tensor.block_quantization for tensor in tensors if tensor.block_quantization]
    optional = {*subgraph.inputs, *subgraph.outputs}.union(
        *[operator.inputs for operator in operators], *[(block.scales, block.zero_points) for block in blocks]
    )
    required = {index for operator in operators for index in operator.outputs + operator.intermediates}
    _require_all(tensors, required | (optional - {-1}), "tensor")


def _operators(tables: Columns, opcodes: list[_Opcode], content: memoryview) -> tuple[Operator, ...]:
    codes = tables.scalars("opcode_index")
    _require_all(opcodes, codes, "operator code")
    used = [opcodes[code] for code in codes]
    trailing = tables.scalars("large_custom_options_offset"), tables.scalars("large_custom_options_size")
    custom_options = [
        _trailing_bytes(content, offset, size) if inline is None else inline
        for inline, offset, size in zip(tables.vectors("custom_options"), *trailing, strict=True)
    ]
    columns = (  # in the order of Operator's fields
        [opcode.op for opcode in used],
        tables.numbers("inputs"),
        tables.numbers("outputs"),
        read_options(tables, [None if opcode.is_custom else opcode.op for opcode in used]),
        [opcode.is_custom for opcode in used],
        tables.copies(custom_options),
        tables.numbers("intermediates"),
        [opcode.version for opcode in used],
    )
    return tuple(map(Operator, *columns))


def _tensors(tables: Columns, buffers: list[Array | None]) -> tuple[TensorSpec, ...]:
    names, shapes, codes = tables.strings("name"), tables.numbers("shape"), tables.scalars("type")
    type_names = enum_names("TensorType")
    for name, shape, code, is_external in zip(names, shapes, codes, tables.scalars("external_buffer"), strict=True):
        if code not in type_names:
            raise damaged(f"tensor {name!r} has the unknown type {code}")
        if shape and min(shape) < 0:
            raise damaged(f"tensor {name!r} has the negative shape {list(shape)}")
        if is_external:
            raise ModelError(f"tensor {name!r} is stored in another file. Convert the model with its weights inside.")
    buffer_indices = tables.scalars("buffer")  # 0 means none
    _require_all(buffers, set(buffer_indices) - {0}, "buffer")
    parameters = tables.children("quantization", "QuantizationParameters")
    affine, blocks = read_quantizations(parameters, names, shapes), read_block_quantizations(parameters)
    columns = (  # in the order of TensorSpec's fields
        names,
        [type_names[code] for code in codes],
        shapes,
        [signature or None for signature in tables.numbers("shape_signature")],
        [None if overriding else plain for plain, overriding in zip(affine, blocks, strict=True)],
        blocks,
        read_sparsities(tables),
        [buffers[index] if index else None for index in buffer_indices],
        tables.scalars("is_variable"),
        tables.scalars("has_rank"),
    )
    return tuple(map(TensorSpec, *columns))


def _signature(table: Table, subgraphs: Sequence[Subgraph]) -> Signature:
    index = table.scalar("subgraph_index")
    tensors = _pick(subgraphs, index, "subgraph").tensors

    def names(field: str) -> dict[str, int]:
        found = {entry.string("name"): entry.scalar("tensor_index") for entry in table.tables(field, "TensorMap")}
        _require_all(tensors, found.values(), "tensor")
        return found

    return Signature(table.string("signature_key"), index, names("inputs"), names("outputs"))
