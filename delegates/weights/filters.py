"""Finds from a filter's recipe how the file stores its weights, so that int4 and int2 are never unpacked."""

import math
from typing import NamedTuple

from ...schema.types import PACKED_BITS
from ..ir.memory import Constant, View, derived
from ..ir.operations import Filter
from .functions import unpacked, weight_sums

_WORD_BITS = 32


class PackedWeights(NamedTuple):
    """Signed weights of `bits` each, packed in order. Those along the last axis fill a whole number of 32-bit words."""

    bytes: Constant
    bits: int


def packed_form(weights: View) -> PackedWeights | None:
    recipe = weights.buffer.constant
    if not (recipe and recipe.function == unpacked.__name__ and recipe.type == "int8" and weights.is_whole):
        return None
    bits = PACKED_BITS[dict(recipe.arguments)["type_name"]]
    return None if weights.shape[-1] * bits % _WORD_BITS else PackedWeights(recipe.inputs[0], bits)


def weight_sums_of(filter: Filter) -> Constant:
    """The sum of each output's weights, which is the result for an input of all ones."""
    weights, scales = filter.weights, [filter.block_scales.as_constant()] if filter.block_scales else []
    block_size = math.prod(weights.shape[1:]) // (scales[0].shape[1] if scales else 1)
    fields = packed_form(weights)
    stored, bits = fields if fields and block_size * fields.bits % _WORD_BITS == 0 else (weights.as_constant(), 8)
    return derived(weight_sums, "float32" if scales else "int32", weights.shape[:1], stored, *scales, bits=bits)
