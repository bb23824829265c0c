"""Where each field of each table lives, learnt from the `tflite` package's generated code.

That code trusts the file and is slow, so we only ask it for slots, types and defaults, by calling it on
recorders. What the format has gained since that package was generated is listed here, and nowhere else.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tflite


@dataclass(frozen=True)
class Field:
    slot: int
    scalar: str | None = None  # a NumPy type name; None for a string, vector or table
    default: Any = None
    element: str | None = None  # the NumPy type name of a vector's numbers


def _members(enum: str) -> dict[int, str]:
    return {code: name for name, code in vars(getattr(tflite, enum)).items() if not name.startswith("_")}


_NEWER_MEMBERS = {
    "TensorType": {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"},
    "BuiltinOperator": {209: "STABLEHLO_CASE"},
    "BuiltinOptions2": {23: "StablehloCaseOptions"},
    "QuantizationDetails": {2: "BlockwiseQuantization", 3: "MultiAxisQuantization"},
}
_BLOCKS = {"scales": Field(0, "int32", 0), "zero_points": Field(1, "int32", 0), "block_size": Field(2, "int32", 0)}
_NEWER_FIELDS = {
    "BlockwiseQuantization": {**_BLOCKS, "block_shape": Field(3, element="int32")},
    "MultiAxisQuantization": {**_BLOCKS, "quantized_dimensions": Field(3, element="int32")},
    "StablehloCaseOptions": {"branch_subgraph_indices": Field(0, element="int32")},
    "FullyConnectedOptions": {"quant_spec": Field(5, element="uint8")},
    "Tensor": {"external_buffer": Field(10, "uint32", 0)},
    "Model": {"external_buffer_groups": Field(8), "external_buffers": Field(9)},
    "ExternalBufferGroup": {"name": Field(0)},
    "ExternalBuffer": {
        "id": Field(0, "uint32", 0),
        "group": Field(1, "uint32", 0),
        "offset": Field(2, "uint64", 0),
        "length": Field(3, "uint64", 0),
        "packing": Field(4),
    },
}


@cache
def enum_names(enum: str) -> Mapping[int, str]:
    """An enum's or union's members by code. Tensor types are lower case, as NumPy's are."""
    members = _members(enum) | _NEWER_MEMBERS.get(enum, {})
    return {code: name.lower() for code, name in members.items()} if enum == "TensorType" else members


@cache
def enum_codes(enum: str) -> Mapping[str, int]:
    return {name: code for code, name in enum_names(enum).items()}


BUILTIN_OPS = frozenset(enum_codes("BuiltinOperator")) - {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}


class _Recorder:
    """Stands in for a flatbuffers builder or table, and remembers the last call made on it."""

    def __init__(self) -> None:
        self.call: tuple[str, tuple[Any, ...]] = ("", ())

    def __getattr__(self, method: str) -> Callable[..., int]:
        def record(*arguments: Any) -> int:
            self.call = method, arguments
            return 1

        return record


def _field(table: str, name: str) -> Field:
    recorder = _Recorder()
    getattr(tflite, f"{table}Add{name}")(recorder, 0)
    method, (slot, _, default) = recorder.call
    kind = method.removeprefix("Prepend").removesuffix("Slot").lower()
    if kind != "uoffsettrelative":
        return Field(slot, kind, np.dtype(kind).type(default).item())
    reader = getattr(tflite, table)()
    if not hasattr(reader, f"{name}AsNumpy"):
        return Field(slot)
    reader._tab = recorder
    getattr(reader, f"{name}AsNumpy")()
    return Field(slot, element=recorder.call[1][0].name)


@cache
def _field_names() -> Mapping[str, list[str]]:
    names: dict[str, list[str]] = {}
    for function in vars(tflite):
        if match := re.fullmatch(r"(\w+?)Add([A-Z]\w*)", function):
            names.setdefault(match[1], []).append(match[2])
    return names


@cache
def layout(table: str) -> Mapping[str, Field]:
    """A table's fields, by their snake_case names."""
    names = _field_names().get(table, [])
    fields = {re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): _field(table, name) for name in names}
    return fields | _NEWER_FIELDS.get(table, {})
