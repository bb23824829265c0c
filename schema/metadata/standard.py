"""What a model says about itself: the TFLITE_METADATA FlatBuffer, and the files in the ZIP appended to it."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ..encoding.layouts import Field
from ..encoding.tables import Table, TableWriter
from ..errors import ModelError
from ..model.records import Model
from ..model.writer import write_model

if TYPE_CHECKING:
    import zipfile  # slow to import, and most models have no ZIP

LARGEST_PACKED_FILE = 64 << 20

_KEY, _IDENTIFIER = "TFLITE_METADATA", b"M001"
_TEXTS = {"name": Field(0), "description": Field(1), "version": Field(2), "author": Field(4), "license": Field(5)}
_LAYOUTS: Mapping[str, Mapping[str, Field]] = {
    "ModelMetadata": {**_TEXTS, "subgraphs": Field(3)},
    "SubGraphMetadata": {"inputs": Field(2), "outputs": Field(3), "process_units": Field(5), "custom": Field(9)},
    "CustomMetadata": {"name": Field(0), "data": Field(1, element="uint8")},
    "TensorMetadata": {
        "name": Field(0),
        "description": Field(1),
        "content": Field(3),
        "process_units": Field(4),
        "files": Field(6),
    },
    "Content": {"kind": Field(0, "uint8", 0), "properties": Field(1)},
    "ImageProperties": {"colour_space": Field(0, "int8", 0)},
    "AudioProperties": {"sample_rate": Field(0, "uint32", 0)},
    "ProcessUnit": {"kind": Field(0, "uint8", 0), "options": Field(1)},
    "NormalizationOptions": {"mean": Field(0, element="float32"), "std": Field(1, element="float32")},
    "ScoreCalibrationOptions": {"transform": Field(0, "int8", 0), "default_score": Field(1, "float32", 0)},
    "BertTokenizerOptions": {"files": Field(0)},
    "SentencePieceTokenizerOptions": {"files": Field(0)},
    "RegexTokenizerOptions": {"delimiter": Field(0), "files": Field(1)},
    "AssociatedFile": {"name": Field(0), "kind": Field(2, "int8", 0)},
}
# Members of the unions and enums above.
_IMAGE, _AUDIO, _RGB = 2, 4, 1
_NORMALIZATION, _CALIBRATION = 1, 2
_TOKENIZERS: Mapping[int, Literal["Bert", "SentencePiece", "Regex"]] = {4: "Bert", 5: "SentencePiece", 6: "Regex"}
_AXIS_LABELS, _VALUE_LABELS, _CALIBRATION_FILE = 2, 3, 4
_ZIP_END, _LONGEST_ZIP_END = b"PK\5\6", 22 + (1 << 16)  # the record that ends a ZIP, with its comment


@dataclass(frozen=True)
class ScoreCalibration:
    file: str  # a sigmoid for each class
    transform: int = 0  # applied to a score before its sigmoid: 0 is nothing, 1 the logarithm and 2 the logit
    default_score: float = 0


@dataclass(frozen=True)
class TokenizerMetadata:
    kind: Literal["Bert", "SentencePiece", "Regex"]
    file: str  # the vocabulary, or the SentencePiece model
    delimiter: str = ""  # a regular expression


@dataclass(frozen=True)
class TensorMetadata:
    description: str = ""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    sample_rate: int = 0
    label_file: str = ""
    name: str = ""
    is_rgb: bool = False
    calibration: ScoreCalibration | None = None
    tokenizer: TokenizerMetadata | None = None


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
    tokenizer: TokenizerMetadata | None = None  # one that feeds several inputs
    custom: Mapping[str, bytes] = field(default_factory=dict)


def read_metadata(model: Model) -> Metadata:
    """Empty for a model that has none."""
    if _KEY not in model.metadata:
        return Metadata()
    root = Table.root(model.metadata[_KEY].data, "ModelMetadata", _LAYOUTS["ModelMetadata"])
    fields: dict[str, Any] = {name: root.string(name) for name in _TEXTS}
    for subgraph in _children(root, "subgraphs", "SubGraphMetadata")[:1]:
        for side in ("inputs", "outputs"):
            fields[side] = tuple(map(_read_tensor, _children(subgraph, side, "TensorMetadata")))
        fields["tokenizer"] = _read_tokenizer(subgraph)
        fields["custom"] = {
            entry.string("name"): data.tobytes()
            for entry in _children(subgraph, "custom", "CustomMetadata")
            if (data := entry.scanned("data")) is not None
        }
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


def _options(table: Table, code: int, kind: str) -> Table | None:
    """The options of the first process unit of this kind."""
    units = (unit for unit in _children(table, "process_units", "ProcessUnit") if unit.scalar("kind") == code)
    return next((_child(unit, "options", kind) for unit in units), None)


def _first_file(table: Table, *kinds: int) -> str:
    """Later ones are translations."""
    files = _children(table, "files", "AssociatedFile")
    return next((file.string("name") for file in files if not kinds or file.scalar("kind") in kinds), "")


def _read_tensor(table: Table) -> TensorMetadata:
    fields: dict[str, Any] = {name: table.string(name) for name in ("name", "description")}
    content = _child(table, "content", "Content")
    if content and content.scalar("kind") == _AUDIO and (audio := _child(content, "properties", "AudioProperties")):
        fields["sample_rate"] = audio.scalar("sample_rate")
    if content and content.scalar("kind") == _IMAGE and (image := _child(content, "properties", "ImageProperties")):
        fields["is_rgb"] = image.scalar("colour_space") == _RGB
    if options := _options(table, _NORMALIZATION, "NormalizationOptions"):
        fields |= {"mean": options.numbers("mean"), "std": options.numbers("std")}
    if options := _options(table, _CALIBRATION, "ScoreCalibrationOptions"):
        file = _first_file(table, _CALIBRATION_FILE)
        fields["calibration"] = ScoreCalibration(file, options.scalar("transform"), options.scalar("default_score"))
    label_file = _first_file(table, _AXIS_LABELS, _VALUE_LABELS)
    return TensorMetadata(label_file=label_file, tokenizer=_read_tokenizer(table), **fields)


def _read_tokenizer(table: Table) -> TokenizerMetadata | None:
    for code, kind in _TOKENIZERS.items():
        if options := _options(table, code, f"{kind}TokenizerOptions"):
            return TokenizerMetadata(kind, _first_file(options), options.string("delimiter") if kind == "Regex" else "")
    return None


class _MetadataWriter(TableWriter):
    def write(self, metadata: Metadata) -> bytes:
        fields = {side: list(map(self._tensor, getattr(metadata, side))) for side in ("inputs", "outputs")}
        if metadata.tokenizer:
            fields["process_units"] = [self._tokenizer(metadata.tokenizer)]
        if metadata.custom:
            fields["custom"] = [self.table("CustomMetadata", name=k, data=v) for k, v in metadata.custom.items()]
        subgraph = self.table("SubGraphMetadata", **fields)
        texts = {name: getattr(metadata, name) for name in _TEXTS}
        return self.finish(self.table("ModelMetadata", subgraphs=[subgraph], **texts), _IDENTIFIER)

    def _tensor(self, tensor: TensorMetadata) -> int:
        fields: dict[str, Any] = {"description": tensor.description} | ({"name": tensor.name} if tensor.name else {})
        units, files = [self._tokenizer(tensor.tokenizer)] if tensor.tokenizer else [], []
        if tensor.sample_rate:
            audio = self.table("AudioProperties", sample_rate=tensor.sample_rate)
            fields["content"] = self.table("Content", kind=_AUDIO, properties=audio)
        if tensor.is_rgb:
            image = self.table("ImageProperties", colour_space=_RGB)
            fields["content"] = self.table("Content", kind=_IMAGE, properties=image)
        if tensor.mean:
            units.append(self._unit(_NORMALIZATION, "NormalizationOptions", mean=tensor.mean, std=tensor.std))
        if tensor.label_file:
            files.append(self.table("AssociatedFile", name=tensor.label_file, kind=_AXIS_LABELS))
        if calibration := tensor.calibration:
            options = {"transform": calibration.transform, "default_score": calibration.default_score}
            units.append(self._unit(_CALIBRATION, "ScoreCalibrationOptions", **options))
            files.append(self.table("AssociatedFile", name=calibration.file, kind=_CALIBRATION_FILE))
        lists = {name: items for name, items in (("process_units", units), ("files", files)) if items}
        return self.table("TensorMetadata", **fields, **lists)

    def _tokenizer(self, tokenizer: TokenizerMetadata) -> int:
        code = next(code for code, kind in _TOKENIZERS.items() if kind == tokenizer.kind)
        more = {"delimiter": tokenizer.delimiter} if tokenizer.kind == "Regex" else {}
        file = self.table("AssociatedFile", name=tokenizer.file)
        return self._unit(code, f"{tokenizer.kind}TokenizerOptions", files=[file], **more)

    def _unit(self, code: int, options_kind: str, /, **options: Any) -> int:
        return self.table("ProcessUnit", kind=code, options=self.table(options_kind, **options))
