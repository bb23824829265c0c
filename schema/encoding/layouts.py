"""Where each field of each table lives, and what the enums' codes mean: look-ups in the generated `format.py`."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from .format import ENUMS, TABLES


class Field(NamedTuple):
    slot: int
    scalar: str | None = None  # a NumPy type name; None for a string, vector or table
    default: Any = None
    element: str | None = None  # the NumPy type name of a vector's numbers


@cache
def enum_names(enum: str) -> Mapping[int, str]:
    """An enum's or union's members by code. Tensor types are lower case, as NumPy's are."""
    return {code: name.lower() for code, name in ENUMS[enum].items()} if enum == "TensorType" else ENUMS[enum]


@cache
def enum_codes(enum: str) -> Mapping[str, int]:
    return {name: code for code, name in enum_names(enum).items()}


def type_name(type: str | int) -> str:
    """The name of a tensor type that a user gave by name, or as a TensorType code."""
    name, names = type if isinstance(type, str) else enum_names("TensorType").get(type), enum_codes("TensorType")
    if name is None or name not in names:
        raise ValueError(f"{type!r} is not a tensor type; choose from {', '.join(names)}")
    return name


def builtin_name(op: str | int) -> str:
    """The name of a builtin op that a user gave by name, or as a BuiltinOperator code."""
    name = op if isinstance(op, str) else enum_names("BuiltinOperator").get(op)
    if name is None or name not in BUILTIN_OPS:
        raise ValueError(f"{name or op!r} is not a builtin op. Register an op of your own with custom(name).")
    return name


@cache
def layout(table: str) -> Mapping[str, Field]:
    """A table's fields, by their snake_case names."""
    return {name: Field(*field) for name, field in TABLES.get(table, {}).items()}


BUILTIN_OPS = frozenset(enum_codes("BuiltinOperator")) - {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}
