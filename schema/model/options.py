"""An op's options as a read-only mapping, and how a builtin's are stored."""

from collections import defaultdict
from collections.abc import ItemsView, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from ..encoding.columns import Columns
from ..encoding.layouts import Field, enum_codes, enum_names, layout
from ..encoding.tables import TableWriter
from ..errors import ModelError, damaged


class MissingOption(ModelError, AttributeError):
    """The file leaves out an option that a kernel needs."""


class Options(Mapping[str, Any]):
    """Options by their schema names, as keys or attributes. Enums are strings, and vectors are tuples."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = dict(values or {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise MissingOption(f"the op has no option {name!r}")
        return self._values[name]

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def items(self) -> ItemsView[str, Any]:
        return self._values.items()  # several times quicker than Mapping's

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Options({self._values})"


_UNIONS = {"builtin_options": "BuiltinOptions", "builtin_options2": "BuiltinOptions2"}
_TABLES = {table.lower(): (field, table) for field, union in _UNIONS.items() for table in enum_codes(union)}
_TABLES_NOT_NAMED_AFTER_THEIR_OP = {
    "Pool2DOptions": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "ReducerOptions": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "RandomOptions": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
    "L2NormOptions": "L2_NORMALIZATION",
    "SequenceRNNOptions": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Conv3DOptions": "CONV_3D_TRANSPOSE",
}
_TYPE_FIELDS = "quantized_bias_type in_data_type out_data_type output_type out_type idx_out_type key_dtype value_dtype"
_ENUM_FIELDS = dict.fromkeys(_TYPE_FIELDS.split(), "TensorType") | {
    "fused_activation_function": "ActivationFunctionType",
    "padding": "Padding",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    "kernel_type": "LSTMKernelType",
    "type": "LSHProjectionType",
    "combiner": "CombinerType",
    "mode": "MirrorPadMode",
    "algorithm": "RngAlgorithm",
    "reduce_function": "ReduceWindowFunction",
    "compare_type": "StablehloComparisonType",
    "comparison_direction": "StablehloComparisonDirection",
}


@cache
def _table_of(op: str) -> tuple[str, str] | None:
    """The Operator field that holds this op's options, and their table."""
    shared = (table for table, ops in _TABLES_NOT_NAMED_AFTER_THEIR_OP.items() if op in ops.split())
    wanted = next(shared, op.replace("_", "") + "Options").lower()
    return _TABLES.get(wanted)


def _enum_of(name: str, field: Field) -> str | None:
    return _ENUM_FIELDS.get(name) if field.scalar else None


def _blank(field: Field) -> Any:
    return type(field.default)() if field.scalar else b"" if field.element == "uint8" else () if field.element else ""


def _stored(tables: Columns, name: str, field: Field) -> list[Any]:
    if _enum_of(name, field):
        codes = tables.scalars(name)
        members = {code: _named(name, field, code) for code in dict.fromkeys(codes)}
        return [members[code] for code in codes]
    if field.scalar:
        return tables.scalars(name)
    if field.element == "uint8":
        return tables.copies(tables.vectors(name))
    return tables.numbers(name) if field.element else tables.strings(name)


def _named(name: str, field: Field, value: Any) -> Any:
    enum = _enum_of(name, field)
    if enum is None or isinstance(value, str):
        return value
    if (member := enum_names(enum).get(value)) is None:
        raise damaged(f"option {name} is {value}, which is not a valid {enum}")
    return member


def read_options(operators: Columns, ops: Sequence[str | None]) -> list[Options]:
    """Each operator's options. `ops` has its builtin's name, or None if it is custom."""
    zeros = {op: _zeros(op) for op in set(ops)}
    options = [zeros[op] for op in ops]
    for union, enum in _UNIONS.items():
        codes, kinds, users = operators.scalars(f"{union}_type"), enum_names(enum), defaultdict[str, list[int]](list)
        for index in operators.having(union):
            if (op := ops[index]) and (kind := kinds.get(codes[index])) and _table_of(op) == (union, kind):
                users[kind].append(index)
        for kind, indices in users.items():
            tables = operators.children_of(indices, union, kind)
            for index, stored in zip(indices, _read_kind(tables, kind), strict=True):
                options[index] = stored
    return options


def _read_kind(tables: Columns, kind: str) -> list[Options]:
    """Options are read-only, so equal ones share an object. Options with floats do not, because 0.0 equals -0.0."""
    fields = layout(kind)
    columns = [_stored(tables, name, field) for name, field in fields.items()]
    rows = list(zip(*columns, strict=True)) if fields else [()] * len(tables)
    if any("float32" in (field.scalar, field.element) for field in fields.values()):
        return [Options(dict(zip(fields, row, strict=True))) for row in rows]
    distinct = {row: Options(dict(zip(fields, row, strict=True))) for row in set(rows)}
    return [distinct[row] for row in rows]


def _zeros(op: str | None) -> Options:
    """Where the file has no table, LiteRT uses zeros, not the schema's defaults."""
    found = _table_of(op) if op else None
    fields = layout(found[1]) if found else {}
    return Options({name: _named(name, field, _blank(field)) for name, field in fields.items()})


def make_options(op: str, /, **given: Any) -> Options:
    """A builtin's options from keywords, with the schema's defaults for the rest. An enum is a name or a code."""
    found = _table_of(op)
    fields = layout(found[1]) if found else {}
    values = {name: field.default if field.scalar else _blank(field) for name, field in fields.items()}
    for name, value in given.items():
        if name not in fields:
            raise ValueError(f"{op} has no option {name!r}; it has {', '.join(fields) or 'none'}")
        enum = _enum_of(name, fields[name])
        if enum and value not in (enum_codes(enum) if isinstance(value, str) else enum_names(enum)):
            raise ValueError(f"{name} cannot be {value!r}; choose from {', '.join(enum_codes(enum))}")
        values[name] = tuple(value) if fields[name].element not in (None, "uint8") else value
    return Options({name: _named(name, fields[name], value) for name, value in values.items()})


def write_options(op: str, options: Options, writer: TableWriter) -> dict[str, int]:
    """Writes a builtin's options, and returns the Operator fields that point to them."""
    if (found := _table_of(op)) is None:
        return {}
    union, kind = found
    values = {}
    for name, value in options.items():
        field = layout(kind)[name]
        if enum := _enum_of(name, field):
            values[name] = enum_codes(enum)[value]
        elif field.scalar or value:
            values[name] = value
    return {union: writer.table(kind, **values), f"{union}_type": enum_codes(_UNIONS[union])[kind]}
