"""What stops TensorFlow Lite Micro from running a model, or makes it give wrong answers silently."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ...interpreter import compiled_for
from ...kernels.arithmetic.mixed_radix import is_supported_length
from ...schema import Model, ModelError, TensorSpec, called_subgraphs, decode_values
from .nodes import MicroNode, byte_size, elements, is_constant, scale_and_zero_point, scale_count
from .ops import MICRO_OPS

_UNSIZED_TYPES = ("string", "variant", "int2", "uint4")
_MOST_CONCATENATED = 10
_INTEGERS = "Convert the model with full integer quantization to int8, or leave it in float32."
_STATIC = "Convert the model with every input's shape fixed, the batch too."
_IN_FIRMWARE = "Build the layer from other ops, move it into the firmware, or write a kernel for it."
_RECONVERT = "Convert the model again with TensorFlow's converter, which writes it as the kernel expects."
_ADVICE_BY_OP = {
    "DENSIFY": "Convert the model without sparsity.",
    "SELECT": "Use SELECT_V2, which tf.where gives when its arguments broadcast.",
    "ethos-u": "It runs only in a build for the Ethos-U, with resolver.AddEthosU(). Vela reports the arena.",
    "TFLM_DECODE": "featherlite cannot size a compressed model. Inspect it as it was before compression.",
}

_Finding = tuple[str, str]  # what is wrong, and what to do


@dataclass(frozen=True)
class Obstacle:
    op: str | None  # None if it is about tensors
    problem: str
    advice: str
    nodes: list[str]  # by number; as SUBGRAPH:NODE outside the first subgraph

    def __str__(self) -> str:
        listed = ", ".join(self.nodes[:3]) + f" and {len(self.nodes) - 3} more" * (len(self.nodes) > 3)
        where = f"{self.op} (node{'s' * (len(self.nodes) > 1)} {listed}): " if self.op else ""
        return f"{where}{self.problem}. {self.advice}"


def find_obstacles(model: Model, nodes: Sequence[MicroNode]) -> list[Obstacle]:
    """Why the model is refused, while allocating or while running. Nodes with the same fault make one obstacle."""
    types = {tensor.type for graph in model.subgraphs for tensor in graph.tensors}
    advice = "Keep text and lists in the firmware, and convert with weights of 4 or 8 bits."
    of_tensors = [
        Obstacle(None, f"it cannot hold {type} tensors", advice, []) for type in _UNSIZED_TYPES if type in types
    ]
    return _grouped(nodes, _refusals) + of_tensors


def find_hazards(nodes: Sequence[MicroNode]) -> list[Obstacle]:
    """Nodes that TensorFlow Lite Micro accepts but computes wrongly. The nodes must have no obstacle."""
    return _grouped(nodes, _hazards)


def _grouped(nodes: Sequence[MicroNode], examine: Callable[[MicroNode], Iterator[_Finding]]) -> list[Obstacle]:
    found: dict[tuple[str, str, str], list[str]] = {}
    for node in nodes:
        try:
            finding = next(examine(node), None)
        except (LookupError, ModelError):
            finding = "an input, an output or an option is missing or malformed", _RECONVERT
        if finding:
            found.setdefault((node.op, *finding), []).append(node_name(node))
    return [Obstacle(*key, names) for key, names in found.items()]


def node_name(node: MicroNode) -> str:
    return f"{node.subgraph}:{node.index}" if node.subgraph else str(node.index)


def _refusals(node: MicroNode) -> Iterator[_Finding]:
    if (kernel := MICRO_OPS.get(node.op)) is None:
        is_flex = node.op.startswith("Flex")
        advice = "Convert the model without SELECT_TF_OPS." if is_flex else _ADVICE_BY_OP.get(node.op, _IN_FIRMWARE)
        if (chip := compiled_for(node.op)) and node.op not in _ADVICE_BY_OP:
            advice = f"Use the model as it was before it was compiled for {chip}, or that chip's own runtime."
        yield "there is no kernel for this op", advice
        return
    if node.op in ("CALL_ONCE", "VAR_HANDLE"):
        return
    data = node.input(kernel.data)
    if kernel.types:
        yield from _require_type(data, kernel.types, "data")
    if len(data.shape) > kernel.rank:
        yield f"it takes up to {kernel.rank} axes, not {len(data.shape)}", "Merge axes with a reshape before it."
    for slot in kernel.constant:
        if not is_constant(node.input(slot)):
            yield f"its input {slot} must be a constant, and is computed", _STATIC
    # [0] is an old way to write a scalar.
    if any(0 in tensor.shape and tensor.shape != (0,) for tensor in node.outputs):
        yield "its output is empty", _STATIC
    for ops, rule in _RULES.items():
        if node.op in ops.split():
            yield from rule(node)
    if (
        data.type == "int16"
        and node.op in _NEED_SYMMETRIC_INT16.split()
        and any(map(_zero_point, (*node.inputs, *node.outputs)))
    ):
        yield "its int16 tensors must have zero points of 0", _RECONVERT
    if node.op in _KEEP_THE_TYPE.split() and node.outputs[0].type != data.type:
        yield f"its output must be {data.type} like its input, and is {node.outputs[0].type}", _RECONVERT


def _require_type(tensor: TensorSpec, allowed: str, role: str) -> Iterator[_Finding]:
    types = allowed.split()
    if tensor.type in types:
        return
    if tensor.type == "uint8" and not tensor.quantization:
        advice = "Give the source model a float32 input, and quantize it with inference_input_type=tf.int8."
    elif tensor.type in ("uint8", "float16") and "int8" in types:
        advice = _INTEGERS
    elif tensor.type == "int64" and "int32" in types:
        advice = "Use int32 in the source model, with a cast or output_type=tf.int32."
    elif tensor.quantization and "float32" in types:
        advice = f"Leave this op in float32{', or quantize the model to int8' * ('int8' in types)}."
    else:
        advice = f"Use {' or '.join(types[:2])} for it in the source model, or move it into the firmware."
    listed = " or ".join(filter(None, [", ".join(types[:-1]), types[-1]]))
    yield f"its {role} must be {listed}, not {tensor.type}", advice


def _zero_point(tensor: TensorSpec) -> int:
    return scale_and_zero_point(tensor)[1]


def _weights(node: MicroNode) -> Iterator[_Finding]:
    data, weights = node.input(MICRO_OPS[node.op].data), node.input(1)
    is_narrow = data.type == "int8" and weights.type == "int4" and node.op != "TRANSPOSE_CONV"
    if data.type == "float32" and weights.type != "float32":
        yield f"it cannot take {weights.type} weights with float32 data (dynamic-range quantization)", _INTEGERS
    elif data.type != "float32" and not is_narrow:
        yield from _require_type(weights, "int8", "weights")
    if data.type != "float32" and not (scale_count(data) and scale_count(weights)):
        yield "its input and weights must have scales", _INTEGERS
    if node.op == "FULLY_CONNECTED":
        if is_narrow and scale_count(weights) > 1:
            yield "its int4 weights must have a single scale", "Quantize this layer per tensor, or to int8."
    elif len(data.shape) != 4 or len(weights.shape) != 4:
        yield "its input and weights must have 4 axes", _RECONVERT
    if node.op == "DEPTHWISE_CONV_2D" and -1 in node.operator.inputs:
        yield "it crashes on a bias that is marked as absent", _RECONVERT


def _same_input_types(node: MicroNode) -> Iterator[_Finding]:
    first, second = node.input(0), node.input(1)
    if first.type != second.type:
        yield f"its inputs must have one type, and are {first.type} and {second.type}", _INTEGERS


def _scaled_if_narrow(node: MicroNode) -> Iterator[_Finding]:
    if node.outputs[0].type in ("int8", "int16") and not scale_count(node.outputs[0]):
        yield f"its {node.outputs[0].type} tensors must be quantized", "Use int32 for plain integers."
    if node.outputs[0].type == "int32" and any(map(scale_count, node.inputs)):
        yield "its int32 inputs cannot be quantized", _INTEGERS


def _int32_indices(node: MicroNode) -> Iterator[_Finding]:
    yield from _require_type(node.input(0 if node.op == "EMBEDDING_LOOKUP" else 1), "int32", "indices")


def _int32_result(node: MicroNode) -> Iterator[_Finding]:
    yield from _require_type(node.outputs[0], "int32", "output")


def _conversion(node: MicroNode) -> Iterator[_Finding]:
    source = node.input(0).type
    requantized = {"int8": "int8 int16 int32 uint8", "int16": "int8 int16 int32", "uint8": "int8"}
    quantized = requantized.get(source, "int8 int16")
    allowed = {"CAST": MICRO_OPS["CAST"].types, "DEQUANTIZE": "float32", "QUANTIZE": quantized}[node.op]
    yield from _require_type(node.outputs[0], allowed, f"output from {source}")
    if node.op == "QUANTIZE" and scale_count(node.outputs[0]) != 1:
        yield "its output must have a single scale", _INTEGERS


def _same_quantization(node: MicroNode) -> Iterator[_Finding]:
    data = node.input(0)
    alike = {
        "CONCATENATION": [*node.inputs, *node.outputs],
        "ADD_N": node.inputs,
        "PADV2": [*node.inputs[2:], *node.outputs],
    }
    scales, zero_points = zip(*map(scale_and_zero_point, alike.get(node.op, [data, *node.outputs])), strict=True)
    is_pool = "POOL" in node.op
    is_checked = data.type == "int8" or (is_pool and data.type == "int16")
    if is_checked and (max(scales) - min(scales) > 1e-6 * is_pool or len(set(zero_points)) > 1):
        yield "its tensors must share one scale and zero point", _RECONVERT


def _concatenation(node: MicroNode) -> Iterator[_Finding]:
    if len(node.inputs) > _MOST_CONCATENATED:
        yield f"it joins up to {_MOST_CONCATENATED} tensors, not {len(node.inputs)}", "Join them in several steps."
    if node.options.get("fused_activation_function", "NONE") != "NONE":
        yield "it takes no fused activation", _RECONVERT


def _fixed_output(node: MicroNode) -> Iterator[_Finding]:
    """These ops need a fixed output scale and zero point. A scale of None means that any will do."""
    fixed: dict[tuple[str, str, str], tuple[float | None, int]] = {
        ("SOFTMAX", "int8", "int8"): (2**-8, -128),
        ("SOFTMAX", "int8", "int16"): (2**-16, -(2**15)),
        ("SOFTMAX", "int16", "int16"): (2**-15, 0),
        ("LOG_SOFTMAX", "int8", "int8"): (2**-4, 127),
        ("LOGISTIC", "int8", "int8"): (None, -128),
        ("LOGISTIC", "int16", "int16"): (2**-15, 0),
        ("TANH", "int16", "int16"): (2**-15, 0),
    }
    output = node.outputs[0]
    if wanted := fixed.get((node.op, node.input(0).type, output.type)):
        (scale, zero_point), slack = scale_and_zero_point(output), 1e-3 * (output.type == "int16")
        if zero_point != wanted[1] or abs(scale / (wanted[0] or scale or 1) - 1) > slack:
            of_scale = f"a scale of 1/{1 / wanted[0]:g} and " if wanted[0] else ""
            yield f"its output must have {of_scale}a zero point of {wanted[1]}", _RECONVERT


def _same_size(node: MicroNode) -> Iterator[_Finding]:
    source, result = node.input(0), node.outputs[0]
    if elements(source) != elements(result) and -1 not in result.shape:
        yield f"the file gives its input the shape {list(source.shape)}, and its output {list(result.shape)}", _STATIC


def _resize(node: MicroNode) -> Iterator[_Finding]:
    if node.options.get("half_pixel_centers") and node.options.get("align_corners"):
        yield "it cannot have both align_corners and half_pixel_centers", "Choose one of them."


def _reverse(node: MicroNode) -> Iterator[_Finding]:
    if is_constant(node.input(1)) and (rank := len(node.input(0).shape)):
        axes = sorted(int(axis) % rank for axis in decode_values(node.input(1)).flat)
        if axes and axes[-1] - axes[0] >= len(axes):
            yield "the axes that it reverses must be neighbours", "Reverse one axis at a time."


def _calls(node: MicroNode) -> Iterator[_Finding]:
    """Arguments and results are copied byte for byte."""
    arguments = node.inputs[node.op == "IF" :]
    for position, number in enumerate(called_subgraphs(node.operator)):
        graph = node.model.subgraphs[number]
        is_condition = node.op == "WHILE" and position == 0
        ours = [*arguments, *([] if is_condition else node.outputs)]
        theirs = [graph.tensors[k] for k in (*graph.inputs, *(() if is_condition else graph.outputs))]
        is_changing = node.op == "WHILE" and [*map(byte_size, arguments)] != [*map(byte_size, node.outputs)]
        if is_changing or [*map(byte_size, ours)] != [*map(byte_size, theirs)]:
            yield "a tensor changes its size on the way through it", "Give each variable of a loop a fixed shape."


def _strided_slice(node: MicroNode) -> Iterator[_Finding]:
    options = node.options
    is_open = not options.ellipsis_mask & ~(options.begin_mask & options.end_mask)
    if elements(node.input(1)) != len(node.input(0).shape) or options.new_axis_mask or not is_open:
        yield "it needs a start, an end and a stride for each axis", "Index every axis, without ... or a new axis."


def _prelu(node: MicroNode) -> Iterator[_Finding]:
    if node.input(0).type == "int16":
        yield from _require_type(node.input(1), "int8", "alpha")


def _lstm(node: MicroNode) -> Iterator[_Finding]:
    needed = {*range(9), *range(12, 16), 18, 19}
    if len(node.operator.inputs) != 24 or {k for k in range(24) if node.optional(k)} != needed:
        yield "it must be a plain LSTM, without peepholes, projection, layer norm or coupled gates", "Use Keras's LSTM."
    if node.input(0).type != "float32":
        yield from _require_type(node.input(1), "int8", "weights")
    yield from _require_type(node.input(19), "float32 int16", "cell state")
    tensors = node.model.subgraphs[node.subgraph].tensors
    if any(elements(tensors[k]) for k in node.operator.intermediates):
        yield "its intermediate tensors must be empty", _RECONVERT


def _svdf(node: MicroNode) -> Iterator[_Finding]:
    if node.input(0).type != node.input(1).type:
        yield f"it cannot take {node.input(1).type} weights with {node.input(0).type} data", _INTEGERS
    if len(node.input(0).shape) != 2 or len(node.input(1).shape) != 2:
        yield "its input and weights must have 2 axes", _RECONVERT


def _detection(node: MicroNode) -> Iterator[_Finding]:
    yield from _require_type(node.input(1), "float32", "scores")
    if len(node.input(0).shape) != 3 or len(node.input(1).shape) != 3:
        yield "its boxes and scores must have 3 axes", _RECONVERT


def _typed_signal(node: MicroNode) -> Iterator[_Finding]:
    code, length = {"float32": 0, "int32": 2, "int16": 7}[node.input(0).type], node.options.get("fft_length")
    if node.options.get("T") != code:
        yield f"its option T must be {code} for {node.input(0).type}", _RECONVERT
    if node.op != "SignalOverlapAdd" and not (isinstance(length, int) and is_supported_length(length)):
        yield "its fft_length must be even, over 2, and made of 2, 3 and 5", "Pad the window to a power of 2."


_RULES: dict[str, Callable[[MicroNode], Iterator[_Finding]]] = {
    "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV": _weights,
    "BATCH_MATMUL DIV DYNAMIC_UPDATE_SLICE FLOOR_DIV FLOOR_MOD MUL SQUARED_DIFFERENCE": _same_input_types,
    "ADD DIV SUB": _scaled_if_narrow,
    "ARG_MAX ARG_MIN CUMSUM EMBEDDING_LOOKUP EXPAND_DIMS GATHER GATHER_ND REVERSE_V2": _int32_indices,
    "MEAN PAD PADV2 REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM": _int32_indices,
    "ARG_MAX ARG_MIN SHAPE": _int32_result,
    "CAST DEQUANTIZE QUANTIZE": _conversion,
    "ADD_N AVERAGE_POOL_2D CONCATENATION MAX_POOL_2D PADV2 REDUCE_MAX REDUCE_MIN": _same_quantization,
    "CONCATENATION": _concatenation,
    "LOGISTIC LOG_SOFTMAX SOFTMAX TANH": _fixed_output,
    "CEIL EXP EXPAND_DIMS RESHAPE ROUND SQUEEZE": _same_size,
    "RESIZE_BILINEAR": _resize,
    "REVERSE_V2": _reverse,
    "STRIDED_SLICE": _strided_slice,
    "PRELU": _prelu,
    "IF WHILE": _calls,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "SVDF": _svdf,
    "TFLite_Detection_PostProcess": _detection,
    "SignalIrfft SignalOverlapAdd SignalRfft": _typed_signal,
}
_NEED_SYMMETRIC_INT16 = "ABS BATCH_MATMUL CONCATENATION LOGISTIC MUL RELU RSQRT SOFTMAX SQUARED_DIFFERENCE TANH"
_KEEP_THE_TYPE = "BATCH_MATMUL CONV_2D DIV FULLY_CONNECTED LOGISTIC RESHAPE TANH TRANSPOSE TRANSPOSE_CONV"


def _hazards(node: MicroNode) -> Iterator[_Finding]:
    if any(tensor.sparsity for tensor in node.inputs):
        yield "it reads sparse weights as if they were dense", "Convert the model without sparsity."
    if node.op == "UNIDIRECTIONAL_SEQUENCE_LSTM" and node.input(0).type == "float32" != node.input(1).type:
        yield f"it reads {node.input(1).type} weights as if they were float32", _INTEGERS
    if node.op == "EMBEDDING_LOOKUP" and scale_count(node.input(1)) > 1 and node.outputs[0].type == "float32":
        yield "it uses the first row's scale for every row", "Quantize the table with one scale."
    is_computed_slice = node.op == "SLICE" and not all(map(is_constant, node.inputs[1:]))
    if is_computed_slice and -1 in (node.outputs[0].shape_signature or ()):
        problem = "its output's size is only known as it runs, so it writes over other tensors, and may never finish"
        yield problem, "Give the slice a constant size. In a recurrent layer, set unroll=True or use a fused LSTM."
    if node.op == "SPACE_TO_BATCH_ND" and not (is_constant(node.input(2)) and not decode_values(node.input(2)).any()):
        yield "it pads with whatever the arena held", "Pad with an op of its own first."
