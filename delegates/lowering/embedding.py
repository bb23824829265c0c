"""EMBEDDING_LOOKUP."""

import numpy as np

from ...kernels import Node
from ...kernels.ops.embedding import EmbeddingLookup
from ...schema import Array
from ..ir.expr import Expr, load
from ..ir.memory import View, constant
from .builder import Builder, spread
from .gather import checked_offset
from .rules import VALUE_TYPES, rule
from .updates import INDEX_TYPES


def _accepts(node: Node, kernel: EmbeddingLookup) -> bool:
    ids, table = node.inputs
    if kernel.is_hybrid:
        return ids.type in INDEX_TYPES and table.is_constant and node.output.type == "float32"
    return ids.type in INDEX_TYPES and table.type == node.output.type and table.type in VALUE_TYPES


@rule(EmbeddingLookup, _accepts)
def _(builder: Builder, node: Node, kernel: EmbeddingLookup) -> None:
    (ids, table), blocks = node.inputs, kernel.scales.shape[1] if kernel.is_hybrid else 1
    rows = table.shape[0]
    shape = (ids.size, blocks, table.size // rows // blocks)
    index = spread(builder.reshaped(builder.view(ids), (ids.size, 1, 1)), shape)

    def picked(by_row: View) -> Expr:
        return load(
            by_row.restrided(shape, (0, *by_row.strides[1:])), checked_offset(node, index, rows, by_row.strides[0])
        )

    def of_block(values: Array) -> Expr:
        return picked(constant(values.astype(np.float32, copy=False)).with_axis(2))

    source = constant(table.array.view(np.int8)) if kernel.is_hybrid and kernel.is_signed else builder.view(table)
    value = picked(builder.reshaped(source, (rows, *shape[1:])))
    if kernel.is_hybrid:
        value = value.to("float32")
        if kernel.zero_points is not None:
            value -= of_block(kernel.zero_points)
        value *= of_block(kernel.scales)
    builder.output(node.output, shape, lambda out: builder.write(out, value))
