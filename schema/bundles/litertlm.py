"""The .litertlm container: a header that lists sections, which are models, a tokenizer and metadata."""

import struct
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from ..encoding.layouts import Field
from ..encoding.tables import Table
from ..errors import ModelError, damaged
from ..limits import Limits

MAGIC, MAJOR_VERSION = b"LITERTLM", 1
PREAMBLE = struct.Struct("<8s3I4xQ")  # the magic, three version numbers, and where the header ends
MAIN_MODEL = "prefill_decode"
STRING_VALUE = 9  # a member of the union of values
LAYOUTS: Mapping[str, Mapping[str, Field]] = {
    "LiteRTLMMetaData": {"sections": Field(1)},
    "SectionMetadata": {"objects": Field(0)},
    "SectionObject": {
        "items": Field(0),
        "begin": Field(1, "uint64", 0),
        "end": Field(2, "uint64", 0),
        "kind": Field(3, "uint8", 0),
    },
    "KeyValuePair": {"key": Field(0), "kind": Field(1, "uint8", 0), "value": Field(2)},
    "StringValue": {"value": Field(0)},
}


class SectionKind(IntEnum):
    """The kinds of section that featherlite reads. It ignores all others."""

    MODEL = 3
    SENTENCEPIECE = 4
    METADATA = 5
    ZLIB_TOKENIZER_JSON = 6
    EMBEDDING_METADATA = 8
    EXECUTOR_METADATA = 9


class Section(NamedTuple):
    kind: int
    model_type: str  # such as "embedder"; empty if it is not stated
    content: memoryview


def is_litertlm(content: memoryview) -> bool:
    return content[: len(MAGIC)] == MAGIC


def read_sections(content: memoryview, limits: Limits) -> list[Section]:
    """Each is a view on `content`."""
    if len(content) < PREAMBLE.size:
        raise damaged("it ends before its header")
    _, major, minor, _, header_end = PREAMBLE.unpack_from(content)
    if major != MAJOR_VERSION:
        raise ModelError(f"this .litertlm file has version {major}.{minor}, and only {MAJOR_VERSION}.x is known")
    header = _span(content, PREAMBLE.size, header_end, "header")
    root = Table.root(header, "LiteRTLMMetaData", LAYOUTS["LiteRTLMMetaData"], limits)
    listing = root.table("sections", "SectionMetadata", LAYOUTS["SectionMetadata"])
    return [
        Section(table.scalar("kind"), _model_type(table), _span(content, table.scalar("begin"), table.scalar("end")))
        for table in (listing.tables("objects", "SectionObject", LAYOUTS["SectionObject"]) if listing else ())
    ]


def models_by_name(sections: Sequence[Section]) -> dict[str, memoryview]:
    """A model with no stated type is the main one.

    If a type occurs again, as for an NPU's copy, its name gets a number.
    """
    models: dict[str, memoryview] = {}
    for position, (kind, model_type, content) in enumerate(sections):
        if kind == SectionKind.MODEL:
            name = model_type or MAIN_MODEL
            models[f"{name}_{position}" if name in models else name] = content
    return models


def short_name(model_type: str) -> str:
    return model_type.lower().removeprefix("tf_lite_")


def _span(content: memoryview, begin: int, end: int, what: str = "section") -> memoryview:
    if not begin <= end <= len(content):
        raise damaged(f"a {what} runs from byte {begin} to byte {end}, and the file has {len(content)}")
    return content[begin:end]


def _model_type(section: Table) -> str:
    for item in section.tables("items", "KeyValuePair", LAYOUTS["KeyValuePair"]):
        if item.string("key") == "model_type" and item.scalar("kind") == STRING_VALUE:
            value = item.table("value", "StringValue", LAYOUTS["StringValue"])
            return short_name(value.string("value")) if value else ""
    return ""
