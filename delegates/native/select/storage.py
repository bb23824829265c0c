"""Chooses how narrow a dense convolution's weights stay in memory, and writes the recipe that packs them."""

from dataclasses import replace

from ...ir.expr import load, result, with_result
from ...ir.memory import ITEM_SIZE, Constant, View, constant, derived
from ...ir.operations import Convolve, Filter
from ...weights.filters import packed_form
from ...weights.functions import as_type, dequantized
from .. import packing
from ..microkernels.weights import WeightFormat
from ..packing import LANE_BYTES
from ..targets import Target

_LARGE_MATRIX = 2**16  # weights
_FEW_PIXELS = 2
_LARGEST_BLOCK = 2**15  # so that its sums fit 32 bits


def is_large_matrix(operation: Convolve) -> bool:
    """Whether the weights are so large that reading them may dominate the time, and a second copy would matter."""
    weights = operation.filter.weights
    return weights.shape[1:3] == (1, 1) and weights.size >= _LARGE_MATRIX and not operation.is_depthwise


def has_blockwise_kernel(operation: Convolve) -> bool:
    weights, scales = operation.filter.weights, operation.filter.block_scales
    assert scales is not None
    fields, block_size = packed_form(weights), weights.shape[3] // scales.shape[1]
    has_whole_words = block_size * (fields.bits if fields else 8) % (8 * LANE_BYTES) == 0
    return weights.type == "int8" and weights.is_whole and has_whole_words and block_size <= _LARGEST_BLOCK


def with_narrow_weights(operation: Convolve) -> Convolve:
    """A float product with a large dequantized matrix takes its integers instead, and scales the sums."""
    weights, bias, shape = operation.filter.weights, operation.filter.bias, operation.out.shape
    recipe = weights.buffer.constant
    if not (recipe and recipe.function == dequantized.__name__ and weights.is_whole and is_large_matrix(operation)):
        return operation
    steps, scales, *zero_points = recipe.inputs
    is_by_output = scales.shape == (1,) or (dict(recipe.arguments)["axis"], scales.shape) == (0, weights.shape[:1])
    if zero_points or steps.type != "int8" or not is_by_output or shape[3] < 2 * LANE_BYTES:
        return operation
    real = result("float32") * load(constant(scales).broadcast(shape))
    real = real if bias is None else real + load(bias.broadcast(shape))
    return replace(
        operation,
        filter=Filter(weights._replace(buffer=constant(steps).buffer)),
        expr=with_result(operation.expr, real),
    )


def storage_for(operation: Convolve, target: Target) -> WeightFormat:
    filter, source_type = operation.filter, operation.source.type
    stored, is_large = filter.weights.type, is_large_matrix(operation)
    if filter.fits_int8 and (fields := packed_form(filter.weights)):
        return WeightFormat(f"int{fields.bits}", source_type, target.has_short_dots and source_type == "uint8")
    if source_type == "float32":
        is_narrow = stored == "int8" or (stored == "float16" and is_large and target.widens_halves)
        return WeightFormat(stored if is_narrow else "float32", source_type)
    is_read_often = not is_large and operation.out.shape[2] > _FEW_PIXELS and not filter.block_scales
    return WeightFormat(
        "int16" if source_type == "int16" and (is_read_often or not filter.fits_int8) else "int8", source_type
    )


def weight_offset(filter: Filter, storage: WeightFormat) -> int:
    """The offset that the kernel must add to the packed weights. Subtracting a zero point could overflow int8."""
    if storage.type != "int8" or filter.fits_int8:
        return 0
    return (128 if filter.weights.type == "uint8" else 0) - filter.weight_zero_point


def scale_type(block_scales: View, target: Target) -> str:
    return "float16" if block_scales.type == "float16" and target.widens_halves else "float32"


def packed_weights(
    filter: Filter, storage: WeightFormat, target: Target, runs: int, steps: int, block: int, is_paired: bool
) -> Constant:
    outputs, lanes = filter.weights.shape[0], target.lanes
    registers, per_step = -(-outputs // lanes), LANE_BYTES // ITEM_SIZE[storage.source_type]
    fields, scales = packed_form(filter.weights), []
    if storage.bits >= 8 and not filter.block_scales:
        return derived(
            packing.dense_weights,
            storage.type,
            (registers, steps, lanes, per_step),
            filter.weights.as_constant(),
            block=block,
            runs=runs,
            is_paired=is_paired,
            zero_point=filter.weight_zero_point + weight_offset(filter, storage),
        )
    if filter.block_scales:
        scales.append(as_type(filter.block_scales.as_constant(), scale_type(filter.block_scales, target)))
    channel_bytes = (filter.weights.size * storage.bits // 8 + sum(each.nbytes for each in scales)) // outputs
    return derived(
        packing.word_weights,
        "uint8",
        (registers, lanes, channel_bytes),
        fields.bytes if fields else filter.weights.as_constant(),
        *scales,
        outputs=outputs,
        bits=storage.bits,
        per_step=per_step,
        block=block,
        is_paired=is_paired,
    )
