"""What each kernel asks of the arena while it prepares, beyond what `ops.py` lists for every node of its op."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ...schema import TensorSpec, dtype_of
from .nodes import MicroNode, byte_size, elements, scale_count

_WORD = 4
_SOFTMAX_TABLE = 513 * 2
_FFT_PLAN = 66 * _WORD  # a length, a direction, and room for 32 passes


class Requests(NamedTuple):
    """Sizes in bytes."""

    persistent: tuple[int, ...] = ()  # kept for good
    scratch: tuple[int, ...] = ()  # planned like a tensor that lives for this node alone


def requests_of(node: MicroNode, pointer: int) -> Requests:
    """For a node that has no obstacle. `pointer` is the size of one."""
    rule = next((rule for ops, rule in _RULES.items() if node.op in ops.split()), None)
    return rule(node, pointer) if rule else Requests()


def _whole(node: MicroNode, name: str) -> int:
    value = node.options.get(name)
    return max(value, 0) if isinstance(value, int) else 0


def _shape_bytes(tensor: TensorSpec) -> int:
    return _WORD * (len(tensor.shape) + 1)


def _unpacked(weights: TensorSpec) -> tuple[int, ...]:
    return (elements(weights),) * (weights.type == "int4")


def _convolution(node: MicroNode, pointer: int) -> Requests:
    """A multiplier and a shift for each channel, even in float."""
    weights = node.input(1)
    return Requests((_WORD * weights.shape[3 if node.op == "DEPTHWISE_CONV_2D" else 0],) * 2, _unpacked(weights))


def _transposed_convolution(node: MicroNode, pointer: int) -> Requests:
    accumulator, bias = {"int8": 4, "int16": 8}.get(node.input(2).type), node.optional(3)
    sums = (accumulator * elements(node.outputs[0]),) if accumulator else ()
    widened = (8 * elements(bias),) if bias and bias.type == "int16" else ()
    return Requests((_WORD * node.input(1).shape[0],) * 2, sums + widened)


def _fully_connected(node: MicroNode, pointer: int) -> Requests:
    channels = scale_count(node.input(1)) if node.input(0).type != "float32" else 0
    return Requests((_WORD * channels,) * 2 * (channels > 1), _unpacked(node.input(1)))


def _batch_matmul(node: MicroNode, pointer: int) -> Requests:
    """It keeps a whole transposed copy of each operand that does not lie as it wants."""
    sizes = [28] * (node.input(0).type != "float32")
    for operand in [node.input(0)] * node.options.adj_x + [node.input(1)] * (not node.options.adj_y):
        sizes += 3 * pointer, _shape_bytes(operand), byte_size(operand)
    return Requests((*sizes, _shape_bytes(node.outputs[0])))


def _own_shape(node: MicroNode, pointer: int) -> Requests:
    """A copy of the output's shape, which it may write."""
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
    boxes, most, classes = node.input(0).shape[1], _whole(node, "max_detections"), _whole(node, "num_classes")
    words_for_a_box = 4, node.input(1).shape[2], 1, 1, most, most, 1, most, max(classes, most), min(boxes, most)
    return Requests(scratch=(boxes, *(_WORD * boxes * words for words in words_for_a_box)))


def _fft(node: MicroNode, pointer: int) -> Requests:
    length, type = _whole(node, "fft_length"), node.input(0).type
    half, size = length // 2, dtype_of(type).itemsize
    plan = 3 * pointer + _FFT_PLAN + 2 * size * (half + 3 * half // 2)
    if node.op == "SignalRfft":
        return Requests((plan,), (length * size,))
    return Requests((plan + 2 * pointer * (type == "float32"),))


def _bands(node: MicroNode, pointer: int) -> Requests:
    bands = _whole(node, "num_channels")
    return Requests((8 * (bands + 1) if node.op == "SignalFilterBank" else _WORD * bands,))


def _ring(samples: int, pointer: int) -> int:
    """A circular buffer holds each int16 twice."""
    return 4 * pointer + 2 * _WORD + 4 * samples


def _stacker(node: MicroNode, pointer: int) -> Requests:
    depth = _whole(node, "stacker_left_context") + 1 + _whole(node, "stacker_right_context")
    return Requests((_ring(_whole(node, "num_channels") * depth, pointer),))


def _rings(node: MicroNode, pointer: int) -> Requests:
    """One for each row, and two lists of them."""
    *rows, samples = node.input(0).shape or (1,)
    step = max(_whole(node, "frame_step"), 1)
    held = (
        -(-_whole(node, "frame_size") // step) * step
        if node.op == "SignalFramer"
        else samples + _whole(node, "delay_length")
    )
    return Requests((*[pointer * math.prod(rows)] * 2, _in_a_row(math.prod(rows), _ring(held, pointer))))


def _overlap_add(node: MicroNode, pointer: int) -> Requests:
    frames = node.input(0)
    rows, frame = math.prod(frames.shape[:-2]), math.prod(frames.shape[-1:]) * dtype_of(frames.type).itemsize
    return Requests((pointer * rows, _in_a_row(rows, frame)))


def _in_a_row(count: int, size: int) -> int:
    return count * aligned(size)


def aligned(size: int, alignment: int = 16) -> int:
    return size + -size % alignment


_RULES: dict[str, Callable[[MicroNode, int], Requests]] = {
    "CONV_2D DEPTHWISE_CONV_2D": _convolution,
    "TRANSPOSE_CONV": _transposed_convolution,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "DEPTH_TO_SPACE EMBEDDING_LOOKUP GATHER GATHER_ND L2_POOL_2D RESHAPE SPACE_TO_DEPTH": _own_shape,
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
