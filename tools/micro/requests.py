"""The memory that each kernel asks for while it prepares, beyond the fixed sizes that `ops.py` lists.

The reference kernels come first, and then CMSIS-NN's. Those differ between cores with Helium (Cortex-M55, M85) and
cores with the DSP extension. Where they also depend on the compiler or on build options, the largest size is used.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ...schema import TensorSpec, dtype_of
from .nodes import MicroNode, byte_size, elements, scale_count

_WORD = 4
_SOFTMAX_TABLE = 513 * 2
_FFT_PLAN = 66 * _WORD  # a length, a direction, and room for 32 passes
_HELIUM_CHANNEL_BLOCK = 124
# How many bytes each node's own structure grows by, rounded up to the arena's alignment.
_CMSIS_NN_EXTRA_STATE = {
    "AVERAGE_POOL_2D": 16,
    "BATCH_MATMUL": 32,
    "FULLY_CONNECTED": 32,
    "MAX_POOL_2D": 16,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": 256,
}


class Requests(NamedTuple):
    """Sizes in bytes."""

    persistent: tuple[int, ...] = ()  # kept as long as the interpreter
    scratch: tuple[int, ...] = ()  # planned like a tensor that lives for this node alone


def requests_of(node: MicroNode, pointer: int) -> Requests:
    """What the reference kernel asks for. The node must have no obstacle. `pointer` is a pointer's size in bytes."""
    rule = next((rule for ops, rule in _RULES.items() if node.op in ops.split()), None)
    return rule(node, pointer) if rule else Requests()


def _count_option(node: MicroNode, name: str) -> int:
    value = node.options.get(name)
    return max(value, 0) if isinstance(value, int) else 0


def _shape_bytes(tensor: TensorSpec) -> int:
    return _WORD * (len(tensor.shape) + 1)


def _unpacked_weights(weights: TensorSpec) -> tuple[int, ...]:
    return (elements(weights),) * (weights.type == "int4")


def _convolution(node: MicroNode, pointer: int) -> Requests:
    """A multiplier and a shift for each channel, even in float."""
    weights = node.input(1)
    return Requests(
        (_WORD * weights.shape[3 if node.op == "DEPTHWISE_CONV_2D" else 0],) * 2, _unpacked_weights(weights)
    )


def _transposed_convolution(node: MicroNode, pointer: int) -> Requests:
    accumulator, bias = {"int8": 4, "int16": 8}.get(node.input(2).type), node.optional(3)
    sums = (accumulator * elements(node.outputs[0]),) if accumulator else ()
    widened = (8 * elements(bias),) if bias and bias.type == "int16" else ()
    return Requests((_WORD * node.input(1).shape[0],) * 2, sums + widened)


def _fully_connected(node: MicroNode, pointer: int) -> Requests:
    channels = scale_count(node.input(1)) if node.input(0).type != "float32" else 0
    return Requests((_WORD * channels,) * 2 * (channels > 1), _unpacked_weights(node.input(1)))


def _batch_matmul(node: MicroNode, pointer: int) -> Requests:
    """The kernel keeps a transposed copy of each operand that is not already in the layout that it needs."""
    sizes = [28] * (node.input(0).type != "float32")
    for operand in [node.input(0)] * node.options.adj_x + [node.input(1)] * (not node.options.adj_y):
        sizes += 3 * pointer, _shape_bytes(operand), byte_size(operand)
    return Requests((*sizes, _shape_bytes(node.outputs[0])))


def _output_shape_copy(node: MicroNode, pointer: int) -> Requests:
    """The kernel copies the output's shape, so that it can change it."""
    is_needed = node.op != "RESHAPE" or -1 in node.outputs[0].shape
    return Requests((12,) * (node.op == "EMBEDDING_LOOKUP") + (_shape_bytes(node.outputs[0]),) * is_needed)


def _tables(node: MicroNode, pointer: int) -> Requests:
    sizes = {
        ("SOFTMAX", "int16"): (_SOFTMAX_TABLE,) * 2,
        ("LOG_SOFTMAX", "int8"): (4 * _WORD + 3 * pointer,),
        ("CUMSUM", "int8"): (9 * _WORD,),
        ("ADD_N", "int8"): (10 * _WORD,),
    }
    return Requests(sizes.get((node.op, node.input(0).type), ()), (pointer * len(node.inputs),) * (node.op == "ADD_N"))


def _reduction(node: MicroNode, pointer: int) -> Requests:
    has_sums = node.op in ("MEAN", "SUM") and node.input(0).type != "float32"
    counts = [elements(node.outputs[0])] * has_sums + [len(node.input(0).shape), elements(node.input(1))]
    return Requests(scratch=tuple(_WORD * count for count in counts))


def _mirror_pad(node: MicroNode, pointer: int) -> Requests:
    return Requests(scratch=(_WORD * len(node.input(0).shape),) * 2)


def _lstm(node: MicroNode, pointer: int) -> Requests:
    return Requests(scratch=(byte_size(node.input(19)),) * 4)


def _svdf(node: MicroNode, pointer: int) -> Requests:
    filtered = _WORD * node.input(0).shape[0] * node.input(1).shape[0]
    return Requests(scratch=(filtered,) + (_WORD * elements(node.outputs[0]),) * (node.input(0).type == "int8"))


def _detection(node: MicroNode, pointer: int) -> Requests:
    boxes, most, classes = (
        node.input(0).shape[1],
        _count_option(node, "max_detections"),
        _count_option(node, "num_classes"),
    )
    words_for_a_box = 4, node.input(1).shape[2], 1, 1, most, most, 1, most, max(classes, most), min(boxes, most)
    return Requests(scratch=(boxes, *(_WORD * boxes * words for words in words_for_a_box)))


def _fft(node: MicroNode, pointer: int) -> Requests:
    length, type = _count_option(node, "fft_length"), node.input(0).type
    half, size = length // 2, dtype_of(type).itemsize
    plan = 3 * pointer + _FFT_PLAN + 2 * size * (half + 3 * half // 2)
    if node.op == "SignalRfft":
        return Requests((plan,), (length * size,))
    return Requests((plan + 2 * pointer * (type == "float32"),))


def _bands(node: MicroNode, pointer: int) -> Requests:
    bands = _count_option(node, "num_channels")
    return Requests((8 * (bands + 1) if node.op == "SignalFilterBank" else _WORD * bands,))


def _ring_bytes(samples: int, pointer: int) -> int:
    """A circular buffer holds each int16 twice."""
    return 4 * pointer + 2 * _WORD + 4 * samples


def _stacker(node: MicroNode, pointer: int) -> Requests:
    depth = _count_option(node, "stacker_left_context") + 1 + _count_option(node, "stacker_right_context")
    return Requests((_ring_bytes(_count_option(node, "num_channels") * depth, pointer),))


def _rings(node: MicroNode, pointer: int) -> Requests:
    """A circular buffer for each row, and two lists of pointers to them."""
    *rows, samples = node.input(0).shape or (1,)
    step = max(_count_option(node, "frame_step"), 1)
    held = (
        -(-_count_option(node, "frame_size") // step) * step
        if node.op == "SignalFramer"
        else samples + _count_option(node, "delay_length")
    )
    return Requests((*[pointer * math.prod(rows)] * 2, _aligned_total(math.prod(rows), _ring_bytes(held, pointer))))


def _overlap_add(node: MicroNode, pointer: int) -> Requests:
    frames = node.input(0)
    rows, frame = math.prod(frames.shape[:-2]), math.prod(frames.shape[-1:]) * dtype_of(frames.type).itemsize
    return Requests((pointer * rows, _aligned_total(rows, frame)))


def _aligned_total(count: int, size: int) -> int:
    return count * aligned(size)


def aligned(size: int, alignment: int = 16) -> int:
    return size + -size % alignment


_RULES: dict[str, Callable[[MicroNode, int], Requests]] = {
    "CONV_2D DEPTHWISE_CONV_2D": _convolution,
    "TRANSPOSE_CONV": _transposed_convolution,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "DEPTH_TO_SPACE EMBEDDING_LOOKUP GATHER GATHER_ND L2_POOL_2D RESHAPE SPACE_TO_DEPTH": _output_shape_copy,
    "ADD_N CUMSUM LOG_SOFTMAX SOFTMAX": _tables,
    "MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM": _reduction,
    "MIRROR_PAD": _mirror_pad,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "SVDF": _svdf,
    "TFLite_Detection_PostProcess": _detection,
    "SignalIrfft SignalRfft": _fft,
    "SignalFilterBank SignalFilterBankSpectralSubtraction": _bands,
    "SignalStacker": _stacker,
    "SignalDelay SignalFramer": _rings,
    "SignalOverlapAdd": _overlap_add,
}


def cmsis_nn_requests(node: MicroNode, pointer: int, helium: bool) -> Requests:
    persistent, scratch = requests_of(node, pointer)
    persistent += (_CMSIS_NN_EXTRA_STATE.get(node.op, 0),)
    if node.outputs and node.outputs[0].type in ("int8", "int16"):
        persistent += _kernel_sums(node, helium)
        is_replaced = node.op == "TRANSPOSE_CONV" and node.outputs[0].type == "int8"
        scratch = (() if is_replaced else scratch) + tuple(filter(None, _cmsis_nn_scratch(node, helium)))
    return Requests(persistent, scratch)


def _kernel_sums(node: MicroNode, helium: bool) -> tuple[int, ...]:
    """Sums over each row of the weights, which are computed once."""
    if node.op == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        return ((4 if node.input(0).type == "int8" else 8) * elements(node.input(12)),) * 8
    if helium and node.op in ("FULLY_CONNECTED", "SVDF"):
        return (4 * _channels(node),)
    return ()


def _channels(node: MicroNode) -> int:
    return next(iter(node.input(1).shape), 1)


def _cmsis_nn_scratch(node: MicroNode, helium: bool) -> list[int]:
    output = node.outputs[0]
    item = 1 if output.type == "int8" else 2

    def columns(depth: int) -> int:
        """The im2col buffer: four columns on Helium, and otherwise two that are widened to int16."""
        return 4 * aligned(item * depth) if helium else 4 * aligned(depth, 4)

    if node.op == "CONV_2D":
        _, height, width, depth = node.input(1).shape
        is_pointwise = item == height == width == 1 and depth == node.input(0).shape[3]
        return [0 if is_pointwise and helium else columns(height * width * node.input(0).shape[3])]
    if node.op == "DEPTHWISE_CONV_2D":
        (_, height, width, channels), depth = node.input(1).shape, node.input(0).shape[3]
        window = height * width
        if helium and item == depth == 1 < channels:  # it runs as a convolution, on a transposed copy of the weights
            return [columns(window) + window * channels]
        if channels != depth:
            return []
        if helium:
            return [4 * _HELIUM_CHANNEL_BLOCK * window if item == 1 else 8 * window * depth + 8]
        return [0 if height == width == 3 and item == 1 and node.input(1).type == "int8" else 2 * window * depth]
    if node.op == "TRANSPOSE_CONV" and item == 1:
        channels, height, width, depth = node.input(1).shape
        down, across = node.options.stride_h, node.options.stride_w
        if max(down, across) <= 2 and depth > 16:  # it runs as a convolution, on a reversed copy of the weights
            return [columns(height * width * depth), elements(node.input(1))]
        return [4 * ((node.input(2).shape[2] - 1) * across + max(width, down)) * channels * max(height, down)]
    if node.op == "FULLY_CONNECTED" and len(output.shape) > 2:  # it runs as a 1x1 convolution
        return [8 * _channels(node), 0 if helium else 4 * elements(node.input(1)) // max(_channels(node), 1)]
    if node.op == ("BATCH_MATMUL" if helium else "AVERAGE_POOL_2D"):
        return [4 * max(output.shape[-2:] if helium else output.shape[-1:], default=1)]
    return []
