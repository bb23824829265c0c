"""One-op models for the fuzzer to mutate. Each is written once, and built in several types."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from featherlite.schema import Array, Model, TensorSpec
from support.builder import GraphBuilder, Operand, constant, spec

_UNARY = """ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN
    SIN SQRT SQUARE LEAKY_RELU LOGICAL_NOT LOCAL_RESPONSE_NORMALIZATION MATRIX_DIAG SQUEEZE ZEROS_LIKE QUANTIZE DENSIFY
    FlexErf STABLEHLO_ABS STABLEHLO_CBRT STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_NEGATE STABLEHLO_RSQRT"""
_BINARY = """ADD SUB MUL DIV POW ATAN2 FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU BITWISE_XOR
    RIGHT_SHIFT LOGICAL_AND LOGICAL_OR"""
_ALIKE = """ADD_N STABLEHLO_ADD STABLEHLO_AND STABLEHLO_DIVIDE STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY
    STABLEHLO_OR STABLEHLO_REMAINDER STABLEHLO_SHIFT_LEFT STABLEHLO_SUBTRACT"""
_ZERO_POINTS = {"int8": -3, "uint8": 125, "int16": 0}
_STRIDES = {"stride_h": 2, "stride_w": 1}


def ints(*values: Any) -> Array:
    return np.array(values, np.int32)


def one(op: str, operands: Sequence[Operand], *results: TensorSpec | str, **options: Any) -> Iterator[Model]:
    """A model for each of the ops that `op` lists."""
    for name in op.split():
        sketch = GraphBuilder()
        yield Model((sketch.graph(*sketch.node(name, operands, results, **options)),))


class Typed:
    """Tensors of one type, quantized if it is an integer of 8 or 16 bits. "hybrid" is float32 with int8 weights."""

    def __init__(self, kind: str) -> None:
        self.type = "float32" if kind == "hybrid" else kind
        self._weights_type = "int8" if kind in ("hybrid", "int16") else kind
        self._is_quantized = kind in _ZERO_POINTS
        self.out = self.x()

    def x(self, *shape: int, scale: float = 0.05, **rest: Any) -> TensorSpec:
        if not self._is_quantized:
            return spec(self.type, *shape, **rest)
        return spec(self.type, *shape, scale=scale, zero=_ZERO_POINTS[self.type], **rest)

    def fixed(self, scale: float, int8_zero: int) -> TensorSpec:
        """An output whose quantization the op dictates."""
        known = {"int8": (scale, int8_zero), "uint8": (scale, int8_zero + 128), "int16": (2.0**-15, 0)}
        return spec(self.type, scale=known[self.type][0], zero=known[self.type][1]) if self._is_quantized else self.out

    def weights(self, *shape: int, axis: int | None = None) -> TensorSpec:
        values = np.arange(np.prod(shape)).reshape(shape) % 7
        if self._weights_type not in _ZERO_POINTS:
            return constant(values, self._weights_type)
        is_per_channel = axis is not None and self._weights_type == "int8"
        return constant(
            values, self._weights_type, scale=[0.02] * (shape[axis or 0] if is_per_channel else 1), axis=axis or 0
        )

    def bias(self, units: int) -> TensorSpec:
        if not self._is_quantized:
            return constant(np.ones(units), self.type)
        return constant(np.ones(units), "int64" if self.type == "int16" else "int32", scale=0.001)


def op_models() -> Iterator[Model]:
    """Some are of a type that their op refuses."""
    for kind in ("float32", "int8", "uint8", "int16", "int32", "bool", "string"):
        for family in (_elementwise, _movement, _indexing, _layers):
            yield from family(Typed(kind))
    yield from _layers(Typed("hybrid"))
    for kind in ("float32", "hybrid"):
        yield from _recurrent(Typed(kind))
    yield from _special(Typed("float32"))
    yield from _signal()


def _elementwise(t: Typed) -> Iterator[Model]:
    x, row = t.x(-1, 2, 3, 4), t.x(4, scale=0.1)
    yield from one(_UNARY, [x], t.out)
    yield from one(_BINARY, [x, row], t.out)
    yield from one("ADD MUL", [x, x], t.out, fused_activation_function="RELU6")
    yield from one(_ALIKE, [x, x], t.out)
    yield from one("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", [x, row], "bool")
    yield from one("STABLEHLO_COMPARE", [x, x], "bool")
    yield from one("STABLEHLO_CLAMP", [x, x, x], t.out)
    yield from one("SELECT SELECT_V2", [spec("bool", 1, 2, 3, 4), x, x], t.out)
    yield from one("SOFTMAX", [x], t.fixed(1 / 256, -128), beta=1.0)
    yield from one("LOG_SOFTMAX", [x], t.fixed(1 / 16, 127))
    yield from one("LOGISTIC", [x], t.fixed(1 / 256, -128))
    yield from one("TANH L2_NORMALIZATION", [x], t.fixed(1 / 128, 0))
    yield from one("CAST DEQUANTIZE", [x], "float32")
    yield from one("BITCAST", [x], "uint32")
    yield from one("QUANTIZE", [x], spec("int8", scale=0.1))
    yield from one("SUM MEAN REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL", [x, ints(1, 2)], t.out)
    yield from one("ARG_MAX ARG_MIN", [x, ints(3)], "int32", output_type="int32")
    yield from one("CUMSUM", [x, ints(2).reshape(())], t.out, reverse=True)


def _movement(t: Typed) -> Iterator[Model]:
    x, margins = t.x(-1, 4, 2, 4), ints([0, 0], [1, 1], [1, 0], [0, 2])
    yield from one("RESHAPE", [x, ints(-1, 8)], t.out)
    yield from one("EXPAND_DIMS REVERSE_V2", [x, ints(1)], t.out)
    yield from one("TRANSPOSE", [x, ints(0, 3, 1, 2)], t.out)
    yield from one("TILE", [x, ints(1, 2, 1, 2)], t.out)
    yield from one("BROADCAST_TO", [x, ints(2, 4, 2, 4)], t.out)
    yield from one("SLICE", [x, ints(0, 1, 0, 1), ints(1, 2, -1, 2)], t.out)
    yield from one("STRIDED_SLICE", [x, ints(0, 3, 0), ints(1, 0, 2), ints(1, -2, 1)], t.out, shrink_axis_mask=1)
    yield from one("PAD MIRROR_PAD", [x, margins], t.out)
    yield from one("PADV2", [x, margins, t.x(1)], t.out)
    yield from one("CONCATENATION", [x, x], t.out, axis=3)
    yield from one("PACK", [x, x], t.out, values_count=2, axis=1)
    yield from one("UNPACK", [x], t.out, t.out, num=2, axis=2)
    yield from one("SPLIT", [ints(1), x], t.out, t.out, num_splits=2)
    yield from one("SPLIT_V", [x, ints(1, -1), ints(3)], t.out, t.out, num_splits=2)
    yield from one("DEPTH_TO_SPACE SPACE_TO_DEPTH", [x], t.out, block_size=2)
    yield from one("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", [t.x(4, 2, 2, 1), ints(2, 2), ints([1, 1], [0, 0])], t.out)
    yield from one("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", [x, ints(5, 3)], t.out, half_pixel_centers=True)
    yield from one("REVERSE_SEQUENCE", [x, ints(3)], t.out, seq_dim=1)
    yield from one("SHAPE", [x], "int32", out_type="int32")
    yield from one("RANK", [x], "int32")
    yield from one("FILL", [ints(2, 3), t.x()], t.out)
    yield from one("DILATE", [t.x(2, 3), ints(2, 2), t.x()], t.out)
    yield from one("MATRIX_SET_DIAG", [t.x(2, 3, 3), t.x(2, 3)], t.out)
    edges = {"edge_padding_low": (1, 0), "edge_padding_high": (0, -1), "interior_padding": (1, 0)}
    yield from one("STABLEHLO_PAD", [t.x(2, 3), t.x()], t.out, **edges)


def _indexing(t: Typed) -> Iterator[Model]:
    x, rows = t.x(4, 3), spec("int32", 4)
    yield from one("GATHER", [x, rows], t.out, axis=1)
    yield from one("GATHER_ND", [x, spec("int32", 2, 2)], t.out)
    yield from one("EMBEDDING_LOOKUP", [rows, x], t.out)
    yield from one("SCATTER_ND", [spec("int32", 4, 1), x, ints(5, 3)], t.out)
    yield from one("SPARSE_TO_DENSE", [rows, ints(6), t.x(4), t.x()], t.out)
    yield from one("DYNAMIC_UPDATE_SLICE", [x, t.x(2, 2), spec("int32", 2)], t.out)
    yield from one("SEGMENT_SUM", [x, ints(0, 0, 1, 2)], t.out)
    for kind in ("SUM", "PROD", "MAX", "MIN"):
        yield from one(f"UNSORTED_SEGMENT_{kind}", [x, rows, ints(3)], t.out)
    yield from one("ONE_HOT", [rows, ints(3), t.x(), t.x()], t.out, axis=-1)
    yield from one("TOPK_V2", [x, ints(2)], t.out, "int32")
    yield from one("UNIQUE", [t.x(6)], t.out, "int32")
    yield from one("WHERE", [x], "int64")
    yield from one("BUCKETIZE", [x], "int32", boundaries=(0.0, 1.0))
    yield from one("HASHTABLE_LOOKUP", [rows, ints(0, 1, 5, 7), x], t.out, "uint8")
    yield from one("LSH_PROJECTION", [np.ones((2, 3), np.float32), x], "int32", type="SPARSE")


def _layers(t: Typed) -> Iterator[Model]:
    x, kernel, bias = t.x(1, -1, 6, 4), t.weights(3, 3, 2, 4, axis=0), t.bias(3)
    yield from one("CONV_2D", [x, kernel, bias], t.out, **_STRIDES, fused_activation_function="RELU")
    x = t.x(-1, 5, 6, 4)
    yield from one("CONV_2D", [x, t.weights(4, 1, 1, 2), t.bias(4)], t.out, **_STRIDES, padding="VALID")
    depthwise = [x, t.weights(1, 3, 3, 4, axis=3), t.bias(4)]
    yield from one("DEPTHWISE_CONV_2D", depthwise, t.out, **_STRIDES, depth_multiplier=1, dilation_w_factor=2)
    yield from one("TRANSPOSE_CONV", [ints(1, 10, 6, 3), kernel, x, bias], t.out, **_STRIDES)
    yield from one("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", [x], t.out, **_STRIDES, filter_height=2, filter_width=3)
    yield from one("FULLY_CONNECTED", [t.x(-1, 8), t.weights(3, 8, axis=0), bias], t.out)
    yield from one("BATCH_MATMUL", [t.x(2, 3, 4), t.weights(5, 4)], t.out, adj_y=True)
    volume, cube = t.x(1, 2, 3, 3, 2), t.weights(2, 2, 2, 2, 2)
    yield from one("CONV_3D", [volume, cube, t.bias(2)], t.out, **_STRIDES, stride_d=1)
    yield from one("CONV_3D_TRANSPOSE", [ints(1, 2, 6, 3, 2), cube, volume], t.out, **_STRIDES, stride_d=1)


def _recurrent(t: Typed) -> Iterator[Model]:
    step, sequence, state = t.x(2, 3), t.x(2, 2, 3), t.x(2, 4, is_variable=True)
    rnn, tanh = [t.weights(4, 3), t.weights(4, 4), t.bias(4), state], {"fused_activation_function": "TANH"}
    yield from one("RNN", [step, *rnn], t.out, **tanh)
    yield from one("UNIDIRECTIONAL_SEQUENCE_RNN", [sequence, *rnn], t.out, **tanh)
    yield from one("BIDIRECTIONAL_SEQUENCE_RNN", [sequence, *rnn, *rnn, None, None, None], t.out, t.out, **tanh)
    memory = t.x(2, 12, is_variable=True)
    yield from one("SVDF", [step, t.weights(4, 3), t.weights(4, 3), t.bias(2), memory], t.out, rank=2)
    cell = [*[rnn[0]] * 4, *[rnn[1]] * 4, *[t.weights(4)] * 3, *[rnn[2]] * 4, rnn[1], rnn[2]]
    yield from one("LSTM", [step, *cell, state, state, *[t.bias(4)] * 4], t.out, **tanh)
    yield from one("UNIDIRECTIONAL_SEQUENCE_LSTM", [sequence, *cell, state, state], t.out, **tanh)
    yield from one("BIDIRECTIONAL_SEQUENCE_LSTM", [sequence, *cell, *cell, *[state] * 4, *[None] * 9], t.out, t.out)


def _special(t: Typed) -> Iterator[Model]:
    eight, real = Typed("int8"), np.float32
    gates = [*[eight.weights(4, 3)] * 4, *[eight.weights(4, 4)] * 4, None, None, None, *[eight.bias(4)] * 4, None, None]
    states = [eight.x(2, 4, is_variable=True), spec("int16", 2, 4, scale=2.0**-11, is_variable=True)]
    inner = {"intermediates": [eight.x(scale=0.007)] * 5, "fused_activation_function": "TANH"}
    yield from one("UNIDIRECTIONAL_SEQUENCE_LSTM", [eight.x(2, 2, 3), *gates, *states], eight.out, **inner)
    yield from one("RANGE", [ints(value).reshape(()) for value in (1, 9, 2)], "int32")
    yield from one("BROADCAST_ARGS", [ints(2, 1), spec("int32", 1)], "int32")
    yield from one("FAKE_QUANT", [t.x(5)], t.out, min=-1.0, max=1.0, num_bits=8)
    yield from one("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", [ints(2, 3)], t.out, seed=1)
    yield from one("MULTINOMIAL", [t.x(2, 3), ints(4).reshape(())], "int32", seed=1)
    yield from one("STABLEHLO_RNG_BIT_GENERATOR", [spec("uint64", 2)], spec("uint64", 2), spec("uint32", 5))
    yield from one("REAL IMAG COMPLEX_ABS", [spec("complex64", 3)], t.out)
    yield from one("RFFT2D FlexRFFT2D", [t.x(3, 4), ints(4, 4)], "complex64")
    yield from one("FlexIRFFT", [spec("complex64", 3), ints(4)], t.out)
    yield from one("FlexFFT FlexIFFT2D", [spec("complex64", 2, 4)], "complex64")
    yield from one("SKIP_GRAM", [spec("string", 1)], "string", ngram_size=2, max_skip_size=1)
    yield from one("AudioSpectrogram", [t.x(32, 1)], t.out, window_size=8, stride=4)
    yield from one("Mfcc", [t.x(1, 2, 65), ints(16000)], t.out, filterbank_channel_count=8, dct_coefficient_count=4)
    yield from one("aeq.hadamard_rotation", [t.x(2, 8)], t.out, hadamard_size=4)
    yield from _language(t)
    sparse: list[Operand] = [ints(0, 1), ints([0, 0], [1, 0]), ints(2, 2), t.x(2), t.x(3, 2)]
    yield from one("EMBEDDING_LOOKUP_SPARSE", sparse, t.out)
    nms: list[Operand] = [t.x(4, 4), t.x(4), ints(3).reshape(()), np.array(0.5, real), np.array(0, real)]
    yield from one("NON_MAX_SUPPRESSION_V4", nms, "int32", "int32")
    yield from one("NON_MAX_SUPPRESSION_V5", [*nms, np.array(0.5, real)], "int32", t.out, "int32")
    boxes = {"max_detections": 3, "num_classes": 2, "max_classes_per_detection": 1, "nms_iou_threshold": 0.5}
    boxes |= dict.fromkeys(("x_scale", "y_scale", "w_scale", "h_scale"), 5.0)
    for regular in (False, True):
        operands = [t.x(1, 4, 4), t.x(1, 4, 3), t.weights(4, 4)]
        yield from one("TFLite_Detection_PostProcess", operands, *[t.out] * 4, **boxes, use_regular_nms=regular)
    image, pool = t.x(1, 4, 4, 2), struct.pack("<10i", 1, 2, 2, 2, 2, 0, 0, 0, 0, 0)
    yield from one("MaxPoolingWithArgmax2D", [image], t.out, t.out, struct=pool)
    yield from one("MaxUnpooling2D", [image, image], t.out, struct=pool)
    operands = [image, t.weights(3, 2, 2, 2), t.bias(3)]
    yield from one("Convolution2DTransposeBias", operands, t.out, struct=struct.pack("<3i", 1, 2, 2))
    crop: dict[str, Any] = {"op_version": 2, "output_height": 2, "output_width": 3}
    around = {"subset_idxs": [0, 2], "left_rotation_idx": 0, "right_rotation_idx": 1, "scale_x": 1.5, "scale_y": 1.5}
    yield from one("Landmarks2TransformMatrix", [t.x(1, 3, 3)], t.out, **crop, **around)
    yield from one("TransformTensorBilinear", [image, t.x(1, 4, 4)], t.out, **crop)
    yield from one("TransformLandmarks", [t.x(1, 3, 2), t.x(1, 4, 4)], t.out, op_version=2)
    yield from one("NumericVerify", [eight.x(3), t.x(3)], t.out, tolerance=5.0, log_if_failed=False)


def _language(t: Typed) -> Iterator[Model]:
    step, cache = t.x(1, 2, 2, 4), t.x(1, 5, 2, 4)
    yield from one("odml.scaled_dot_product_attention", [step, cache, cache, t.x(2, 5)], t.out, logit_cap=9.0)
    yield from one("odml.update_external_kv_cache", [cache, cache, ints(1, 2), step, step], t.out, t.out)
    yield from one("odml.update_kv_cache", [np.array([3, 4], np.int64), step, step], t.out, t.out, kv_cache_max=4)
    yield from one("gated_delta_update", [step, step, step, *[t.x(1, 2, 2)] * 2, t.x(1, 2, 4, 4)], t.out, t.out)
    sizes = {"num_experts": 3, "num_active_experts": 1, "model_dim": 4, "hidden_dim": 4}
    routed: list[Operand] = [t.x(2, 4), t.x(2, 1), ints([2], [0])]
    yield from one("moe", [*routed, *[t.weights(4, 3, 1, 4)] * 3, t.bias(3)], t.out, weight_type="fp32", **sizes)
    for weight_type, depth in (("int8", 4), ("int4", 2)):
        weights = [Typed("int8").weights(4, 3, 1, depth), t.bias(12)] * 3
        yield from one("moe", [*routed, *weights, t.bias(3)], t.out, weight_type=weight_type, **sizes)


def _signal() -> Iterator[Model]:
    sound, rows, bands = spec("int16", 8), spec("int16", 2, 8), spec("uint32", 3)
    yield from one("SignalWindow", [rows, np.arange(8, dtype=np.int16)], "int16", shift=2)
    yield from one("SignalFftAutoScale", [sound], "int16", "int32")
    for type, code in (("int16", 7), ("int32", 2), ("float32", 0)):
        yield from one("SignalRfft", [spec(type, 2, 50)], type, T=code, fft_length=60)
        yield from one("SignalIrfft", [spec(type, 2, 18)], type, T=code, fft_length=16)
        yield from one("SignalOverlapAdd", [spec(type, 2, 3, 4)], type, T=code, frame_step=2)
    yield from one("SignalEnergy", [sound], "uint32", start_index=1, end_index=3)
    tables = [np.array(table, np.int16) for table in ([4, 3, 2, 1], [0, 1, 2, 3], [0, 1, 2], [0, 1, 2], [1, 1, 1])]
    yield from one("SignalFilterBank", [bands, *tables], "uint64", num_channels=2)
    yield from one("SignalFilterBankSquareRoot", [spec("uint64", 3), ints(2).reshape(())], "uint32")
    noise = {"num_channels": 3, "smoothing_bits": 2, "spectral_subtraction_bits": 4, "min_signal_remaining": 1}
    noise |= {"smoothing": 4, "one_minus_smoothing": 12, "alternate_smoothing": 6, "alternate_one_minus_smoothing": 10}
    yield from one("SignalFilterBankSpectralSubtraction", [bands], "uint32", "uint32", **noise, clamping=True)
    yield from one("SignalPCAN", [bands, bands, np.arange(125, dtype=np.int16)], "uint32", snr_shift=6)
    yield from one("SignalFilterBankLog", [bands], "int16", input_correction_bits=3, output_scale=64)
    yield from one("SignalDelay", [rows], "int16", delay_length=3)
    yield from one("SignalFramer", [rows], "int16", "bool", frame_size=6, frame_step=4, prefill=True)
    context = {"stacker_left_context": 1, "stacker_right_context": 1, "stacker_step": 2}
    yield from one("SignalStacker", [sound], "int16", "bool", num_channels=8, **context)
