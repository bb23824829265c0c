"""EMBEDDING_LOOKUP."""

import numpy as np

from ...kernels import Node
from ...kernels.parameters.movement import EmbeddingParameters
from ...schema import Array
from ..ir.expr import Expr, load
from ..ir.memory import View, constant
from ..weights.filters import fields_of
from .builder import Builder
from .constants import as_signed, as_type
from .loads import checked_offset, spread
from .rules import INDEX_TYPES, VALUE_TYPES, rule


def _accepts(node: Node, parameters: EmbeddingParameters) -> bool:
    ids, table = node.inputs
    if parameters.scales is not None:
        return ids.type in INDEX_TYPES and table.is_constant and node.output.type == "float32"
    return ids.type in INDEX_TYPES and table.type == node.output.type and table.type in VALUE_TYPES


@rule(EmbeddingParameters, _accepts)
def _lower_embedding_lookup(builder: Builder, node: Node, parameters: EmbeddingParameters) -> None:
    (ids, table), blocks = node.inputs, parameters.scales.shape[1] if parameters.scales is not None else 1
    rows = table.shape[0]
    source = constant(as_signed(builder.view(table).as_constant())) if parameters.is_signed else builder.view(table)
    block_size = table.size // rows // blocks
    fields = fields_of(builder.reshaped(source, (rows, blocks, block_size)))
    per_item = 8 // fields.bits if fields else 1
    shape = (ids.size, blocks, block_size // per_item, per_item)
    index = spread(builder.reshaped(builder.view(ids), (ids.size, 1, 1, 1)), shape)

    def picked(by_row: View) -> Expr:
        return load(by_row.restrided(shape, (0, *by_row.strides[1:])), checked_offset(index, rows, by_row.strides[0]))

    def of_block(values: Array) -> Expr:
        return picked(constant(as_type(builder.constant(values).as_constant(), "float32")).with_axis(2).with_axis(2))

    value = picked(builder.reshaped(constant(fields.bytes) if fields else source, (rows, *shape[1:3], 1)))
    if fields:  # several values share a byte: each is shifted to the top, and comes down with its sign
        to_top = 32 - fields.bits * np.arange(1, per_item + 1, dtype=np.int32)
        value = (value << spread(constant(to_top), shape)) >> (32 - fields.bits)
    if parameters.scales is not None:
        value = value.to("float32")
        if parameters.zero_points is not None:
            value -= of_block(parameters.zero_points)
        value *= of_block(parameters.scales)
    builder.output(node.output, shape, lambda out: builder.write(out, value))
