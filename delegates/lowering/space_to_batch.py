"""SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND."""

import math

from ...kernels import Node
from ...kernels.parameters.movement import BlockBatchParameters
from ...schema import Shape
from ..ir.expr import load, parameter
from ..ir.memory import View, scratch
from .builder import Builder
from .movement import pad
from .rules import VALUE_TYPES, rule


def _accepts(node: Node, parameters: BlockBatchParameters) -> bool:
    return node.output.type in VALUE_TYPES and all(min(pair) >= 0 for pair in parameters.margins)


def _spatial(builder: Builder, parameters: BlockBatchParameters, type: str, batched: Shape) -> tuple[View, View]:
    """New memory for the spatial tensor with its margins, and a view on it whose C order is the batched tensor's."""
    count, batch = len(parameters.blocks), batched[0] // math.prod(parameters.blocks)
    axes, rest = list(zip(batched[1:], parameters.blocks, strict=False)), batched[1 + count :]
    whole = scratch(type, (batch, *map(math.prod, axes), *rest))
    split = builder.reshaped(whole, (batch, *(size for axis in axes for size in axis), math.prod(rest)))
    within, between = range(2, 2 * count + 1, 2), range(1, 2 * count, 2)
    return whole, split.transposed((*within, 0, *between, 2 * count + 1))


@rule(BlockBatchParameters, lambda node, parameters: parameters.to_batch and _accepts(node, parameters))
def _lower_space_to_batch(builder: Builder, node: Node, parameters: BlockBatchParameters) -> None:
    source = builder.view(node.input(0))
    whole, batched = _spatial(builder, parameters, source.type, node.output.shape)
    before = [0, *(count for count, _ in parameters.margins)]
    assert not isinstance(parameters.zero, bytes)
    fill = parameter(parameters.zero, load(source).type)
    pad(builder, source, whole, before + [0] * (len(source.shape) - len(before)), fill)
    builder.define(node.output, batched)


@rule(BlockBatchParameters, lambda node, parameters: not parameters.to_batch and _accepts(node, parameters))
def _lower_batch_to_space(builder: Builder, node: Node, parameters: BlockBatchParameters) -> None:
    source = builder.view(node.input(0))
    whole, batched = _spatial(builder, parameters, source.type, source.shape)
    builder.write(batched, load(builder.reshaped(source, batched.shape)))
    for axis, (before, _) in enumerate(parameters.margins, start=1):
        whole = whole.sliced(axis, before, node.output.shape[axis])
    builder.define(node.output, whole)
