"""What a model says about itself: the TFLITE_METADATA FlatBuffer, and the files in the ZIP appended to it."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import ModelError
from .layouts import Field
from .model import Model
from .tables import Table, TableWriter
from .writer import write_model

if TYPE_CHECKING:
    import zipfile  # slow to import, and most models have no ZIP

LARGEST_PACKED_FILE = 64 << 20

_KEY, _IDENTIFIER = "TFLITE_METADATA", b"M001"
_TEXTS = {"name": Field(0), "description": Field(1), "version": Field(2), "author": Field(4), "license": Field(5)}
_LAYOUTS: Mapping[str, Mapping[str, Field]] = {
    "ModelMetadata": {**_TEXTS, "subgraphs": Field(3)},
    "SubGraphMetadata": {"inputs": Field(2), "outputs": Field(3)},
    "TensorMetadata": {"description": Field(1), "content": Field(3), "process_units": Field(4), "files": Field(6)},
    "Content": {"kind": Field(0, "uint8", 0), "properties": Field(1)},
    "AudioProperties": {"sample_rate": Field(0, "uint32", 0)},
    "ProcessUnit": {"kind": Field(0, "uint8", 0), "options": Field(1)},
    "NormalizationOptions": {"mean": Field(0, element="float32"), "std": Field(1, element="float32")},
    "AssociatedFile": {"name": Field(0), "kind": Field(2, "int8", 0)},
}
_AUDIO, _NORMALIZATION, _AXIS_LABELS, _VALUE_LABELS = 4, 1, 2, 3  # members of the unions and enums above
_ZIP_END, _LONGEST_ZIP_END = b"PK\5\6", 22 + (1 << 16)  # the record that ends a ZIP, with its comment


@dataclass(frozen=True)
class TensorMetadata:
    description: str = ""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    sample_rate: int = 0
    label_file: str = ""


@dataclass(frozen=True)
class Metadata:
    """`inputs` and `outputs` are in the order of the first subgraph's."""

    name: str = ""
    description: str = ""
    version: str = ""
    author: str = ""
    license: str = ""
    inputs: tuple[TensorMetadata, ...] = ()
    outputs: tuple[TensorMetadata, ...] = ()


def read_metadata(model: Model) -> Metadata:
    """Empty for a model that has none."""
    if _KEY not in model.metadata:
        return Metadata()
    root = Table.root(model.metadata[_KEY].data, "ModelMetadata", _LAYOUTS["ModelMetadata"])
    fields: dict[str, Any] = {name: root.string(name) for name in _TEXTS}
    for subgraph in _children(root, "subgraphs", "SubGraphMetadata")[:1]:
        for side in ("inputs", "outputs"):
            fields[side] = tuple(map(_read_tensor, _children(subgraph, side, "TensorMetadata")))
    return Metadata(**fields)


def packed_names(model: Model) -> list[str]:
    if model.content is None or _ZIP_END not in bytes(model.content[-_LONGEST_ZIP_END:]):
        return []
    try:
        return _archive(model).namelist()
    except _zip_faults():
        return []


def packed_file(model: Model, name: str) -> bytes:
    import zipfile

    try:
        archive = _archive(model)
        with archive.open(name) as file:
            is_bounded = archive.getinfo(name).compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            content = file.read(LARGEST_PACKED_FILE + 1) if is_bounded else None
    except _zip_faults() as error:
        raise ModelError(f"the file {name!r} packed in the model is missing or damaged") from error
    if content is None or len(content) > LARGEST_PACKED_FILE:
        limit = f"stored or deflated, and at most {LARGEST_PACKED_FILE >> 20} MiB"
        raise ModelError(f"the file {name!r} packed in the model must be {limit}")
    return content


def write_with_metadata(model: Model, metadata: Metadata, files: Mapping[str, bytes]) -> bytes:
    """A .tflite file that carries this metadata, with `files` appended."""
    import zipfile

    buffers = {**model.metadata, _KEY: np.frombuffer(_MetadataWriter(_LAYOUTS).write(metadata), np.uint8)}
    content = io.BytesIO(write_model(replace(model, metadata=buffers)))
    with zipfile.ZipFile(content, "a") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # with no date, so that equal models give equal files
    return content.getvalue()


def _zip_faults() -> tuple[type[Exception], ...]:
    import zipfile
    import zlib

    return zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError


def _archive(model: Model) -> "zipfile.ZipFile":
    import zipfile

    content = model.content or memoryview(b"")
    # An archive is found from its end, so the weights ahead of it need not be copied.
    return zipfile.ZipFile(io.BytesIO(content[-2 * LARGEST_PACKED_FILE :]))


def _children(table: Table, name: str, kind: str) -> list[Table]:
    return table.tables(name, kind, _LAYOUTS[kind])


def _child(table: Table, name: str, kind: str) -> Table | None:
    return table.table(name, kind, _LAYOUTS[kind])


def _read_tensor(table: Table) -> TensorMetadata:
    fields: dict[str, Any] = {"description": table.string("description")}
    content = _child(table, "content", "Content")
    if content and content.scalar("kind") == _AUDIO and (audio := _child(content, "properties", "AudioProperties")):
        fields["sample_rate"] = audio.scalar("sample_rate")
    for unit in _children(table, "process_units", "ProcessUnit"):
        if unit.scalar("kind") == _NORMALIZATION and (options := _child(unit, "options", "NormalizationOptions")):
            fields |= {"mean": options.numbers("mean"), "std": options.numbers("std")}
    for file in _children(table, "files", "AssociatedFile"):
        if file.scalar("kind") in (_AXIS_LABELS, _VALUE_LABELS):
            fields.setdefault("label_file", file.string("name"))  # later ones are translations
    return TensorMetadata(**fields)


class _MetadataWriter(TableWriter):
    def write(self, metadata: Metadata) -> bytes:
        inputs, outputs = (list(map(self._tensor, side)) for side in (metadata.inputs, metadata.outputs))
        subgraph = self.table("SubGraphMetadata", inputs=inputs, outputs=outputs)
        texts = {name: getattr(metadata, name) for name in _TEXTS}
        return self.finish(self.table("ModelMetadata", subgraphs=[subgraph], **texts), _IDENTIFIER)

    def _tensor(self, tensor: TensorMetadata) -> int:
        fields: dict[str, Any] = {"description": tensor.description}
        if tensor.sample_rate:
            audio = self.table("AudioProperties", sample_rate=tensor.sample_rate)
            fields["content"] = self.table("Content", kind=_AUDIO, properties=audio)
        if tensor.mean:
            options = self.table("NormalizationOptions", mean=tensor.mean, std=tensor.std)
            fields["process_units"] = [self.table("ProcessUnit", kind=_NORMALIZATION, options=options)]
        if tensor.label_file:
            fields["files"] = [self.table("AssociatedFile", name=tensor.label_file, kind=_AXIS_LABELS)]
        return self.table("TensorMetadata", **fields)
