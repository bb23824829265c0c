"""Reads how a tensor's values are encoded: quantization, block scales and sparsity."""

import math
from collections.abc import Sequence

import numpy as np

from ..encoding.columns import Columns
from ..encoding.layouts import enum_codes, enum_names
from ..encoding.tables import Table
from ..errors import damaged
from ..types import Array
from .records import BlockQuantization, Quantization, Shape, SparseLevel, Sparsity


def read_quantizations(tables: Columns, names: Sequence[str], shapes: Sequence[Shape]) -> list[Quantization | None]:
    """`tables` are the QuantizationParameters of the tensors that have these names and shapes."""
    stored = tables.scanned("scale"), tables.vectors("zero_point"), tables.scalars("quantized_dimension")
    return list(map(_quantization, names, shapes, *stored))


def _quantization(
    name: str, shape: Shape, scales: Array | None, zero_points: Array | None, axis: int
) -> Quantization | None:
    if scales is None or not scales.size:
        return None
    if zero_points is None or zero_points.size not in (1, scales.size):
        raise damaged(f"tensor {name!r} does not have one zero point for each of its {scales.size} scales")
    if _has_nan(scales) or not _fit_in_32_bits(zero_points):
        raise damaged(f"tensor {name!r} has a scale that is not a number, or a zero point of more than 32 bits")
    if len(shape) == 1:  # some microcontroller models give a bias the axis of its weights; a vector has only one
        axis = 0
    if scales.size > 1 and shape and not (0 <= axis < len(shape) and shape[axis] == scales.size):
        raise damaged(f"tensor {name!r} of shape {list(shape)} has {scales.size} scales along axis {axis}")
    if zero_points.size != scales.size:
        zero_points = np.broadcast_to(zero_points, scales.shape)
    return Quantization(scales, zero_points, axis)


def _has_nan(values: Array) -> bool:
    if values.size == 1:  # the usual case, where each call of NumPy costs more than the whole check
        return math.isnan(values.item())
    return bool(np.count_nonzero(np.isnan(values)))


def _fit_in_32_bits(values: Array) -> bool:
    if values.size == 1:
        return -(2**31) <= int(values.item()) < 2**31
    return not np.count_nonzero(values.astype(np.int32) != values)


def read_block_quantizations(tables: Columns) -> list[BlockQuantization | None]:
    found: list[BlockQuantization | None] = [None] * len(tables)
    stored, detailed = tables.scalars("details_type"), tables.having("details")
    for kind in ("BlockwiseQuantization", "MultiAxisQuantization"):
        indices = [index for index in detailed if stored[index] == enum_codes("QuantizationDetails")[kind]]
        if not indices:
            continue
        details = tables.children_of(indices, "details", kind)
        columns = [details.scalars(name) for name in ("scales", "zero_points", "block_size")]
        if kind == "BlockwiseQuantization":
            columns += [details.numbers("block_shape")]
        else:
            columns += [[()] * len(details), details.numbers("quantized_dimensions")]
        for index, blocks in zip(indices, map(BlockQuantization, *columns), strict=True):
            found[index] = blocks
    return found


def read_sparsities(tensors: Columns) -> list[Sparsity | None]:
    tables = tensors.child_tables("sparsity", "SparsityParameters")
    return [_sparsity(table) if table else None for table in tables]


def _sparsity(table: Table) -> Sparsity:
    levels = tuple(_sparse_level(level) for level in table.tables("dim_metadata", "DimensionMetadata"))
    return Sparsity(table.numbers("traversal_order"), table.numbers("block_map"), levels)


def _sparse_level(table: Table) -> SparseLevel:
    def vector(name: str) -> Array:
        kind = enum_names("SparseIndexVector").get(table.scalar(f"{name}_type"), "NONE")
        holder = table.table(name, kind) if kind != "NONE" else None
        values = holder.scanned("values") if holder else None
        if values is None:
            raise damaged(f"a sparse tensor lacks its {name}")
        return values

    if enum_names("DimensionType").get(table.scalar("format")) == "DENSE":
        return SparseLevel(table.scalar("dense_size"))
    return SparseLevel(table.scalar("dense_size"), vector("array_segments"), vector("array_indices"))
