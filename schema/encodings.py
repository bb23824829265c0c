"""Reads how a tensor's values are encoded: quantization, block scales and sparsity."""

import numpy as np

from .errors import damaged
from .layouts import enum_names
from .model import BlockQuantization, Quantization, SparseLevel, Sparsity
from .tables import Table
from .types import Array


def read_quantization(table: Table, name: str, shape: tuple[int, ...]) -> Quantization | None:
    scales, zero_points = table.scanned("scale"), table.vector("zero_point")
    if scales is None or not scales.size:
        return None
    if zero_points is None or zero_points.size not in (1, scales.size):
        raise damaged(f"tensor {name!r} does not have one zero point for each of its {scales.size} scales")
    if np.count_nonzero(np.isnan(scales)) or not _fit_in_32_bits(zero_points):
        raise damaged(f"tensor {name!r} has a scale that is not a number, or a zero point of more than 32 bits")
    # Some microcontroller models give a bias the axis of its weights; a vector has only one to mean.
    axis = 0 if len(shape) == 1 else table.scalar("quantized_dimension")
    if scales.size > 1 and shape and not (0 <= axis < len(shape) and shape[axis] == scales.size):
        raise damaged(f"tensor {name!r} of shape {list(shape)} has {scales.size} scales along axis {axis}")
    if zero_points.size != scales.size:
        zero_points = np.broadcast_to(zero_points, scales.shape)
    return Quantization(scales, zero_points, axis)


def _fit_in_32_bits(values: Array) -> bool:
    if values.size == 1:  # the usual case, where each call of NumPy costs more than the whole check
        return -(2**31) <= int(values[0]) < 2**31
    return not np.count_nonzero(values.astype(np.int32) != values)


def read_block_quantization(parameters: Table) -> BlockQuantization | None:
    kind = enum_names("QuantizationDetails").get(parameters.scalar("details_type"), "")
    table = parameters.table("details", kind) if kind in ("BlockwiseQuantization", "MultiAxisQuantization") else None
    if table is None:
        return None
    scales, zero_points, block_size = (table.scalar(name) for name in ("scales", "zero_points", "block_size"))
    if kind == "BlockwiseQuantization":
        return BlockQuantization(scales, zero_points, block_size, block_shape=table.numbers("block_shape"))
    return BlockQuantization(scales, zero_points, block_size, axes=table.numbers("quantized_dimensions"))


def read_sparsity(table: Table) -> Sparsity:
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
