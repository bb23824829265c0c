"""The ops that TensorFlow Lite Micro has, with what its reference kernels take and what they keep in the arena."""

from dataclasses import dataclass

Size = int | tuple[int, int]
"""In bytes. A pair is for pointers of 64 and of 32 bits."""


@dataclass(frozen=True)
class MicroOp:
    method: str  # of MicroMutableOpResolver, after "Add"
    types: str = ""  # the types that its data may have; empty for any
    options: Size = 0  # the size of its parsed options
    state: Size = 0  # what its kernel allocates for every node
    data: int = 0  # the input that `types` and `rank` are about
    constant: tuple[int, ...] = ()  # the inputs that it reads before the first invoke
    rank: int = 6  # the most axes that its data may have
    copied: str = "all"  # the tensors whose details it copies while it prepares: inputs by number, and "out"


_F, _F8, _F16 = "float32", "float32 int8", "float32 int8 int16"
_F32, _F64 = f"{_F16} int32", f"{_F16} int32 int64"
_ORDERED = "float32 int8 int32 int64"
_CONVOLVED = "all 0 1 out"

MICRO_OPS = {
    "ABS": MicroOp("Abs", _F16, state=28),
    "ADD": MicroOp("Add", _F32, options=8, state=60),
    "ADD_N": MicroOp("AddN", _F8),
    "ARG_MAX": MicroOp("ArgMax", _F8, options=4, copied=""),
    "ARG_MIN": MicroOp("ArgMin", _F8, options=4, copied=""),
    "ASSIGN_VARIABLE": MicroOp("AssignVariable", state=(4, 0), copied="1"),
    "AVERAGE_POOL_2D": MicroOp("AveragePool2D", _F16, options=40, state=32),
    "BATCH_MATMUL": MicroOp("BatchMatMul", _F16, options=3, state=(32, 16), rank=5),
    "BATCH_TO_SPACE_ND": MicroOp("BatchToSpaceNd", _F8, rank=4, copied="0 out"),
    "BROADCAST_ARGS": MicroOp("BroadcastArgs", "int32 int64"),
    "BROADCAST_TO": MicroOp("BroadcastTo", constant=(1,), rank=5),
    "CALL_ONCE": MicroOp("CallOnce", options=4, state=8),
    "CAST": MicroOp("Cast", f"{_F32} uint32 bool", options=8),
    "CEIL": MicroOp("Ceil", _F),
    "CONCATENATION": MicroOp("Concatenation", f"{_F64} bool", options=8, state=(80, 24), copied="all 0"),
    "CONV_2D": MicroOp("Conv2D", _F16, options=28, state=(80, 56), copied=_CONVOLVED),
    "COS": MicroOp("Cos", _F),
    "CUMSUM": MicroOp("CumSum", _F8, options=2),
    "DEPTHWISE_CONV_2D": MicroOp("DepthwiseConv2D", _F16, options=28, state=(80, 56), copied=_CONVOLVED),
    "DEPTH_TO_SPACE": MicroOp("DepthToSpace", _F8, options=4),
    "DEQUANTIZE": MicroOp("Dequantize", "int8 int16 uint8", state=32),
    "DIV": MicroOp("Div", "float32 int8 int32", options=4, state=28),
    "DYNAMIC_UPDATE_SLICE": MicroOp("DynamicUpdateSlice", _F32),
    "ELU": MicroOp("Elu", _F8, state=256),
    "EMBEDDING_LOOKUP": MicroOp("EmbeddingLookup", _F8, data=1),
    "EQUAL": MicroOp("Equal", f"{_ORDERED} bool", state=32, copied="0 1"),
    "EXP": MicroOp("Exp", _F),
    "EXPAND_DIMS": MicroOp("ExpandDims", _F16, constant=(1,)),
    "FILL": MicroOp("Fill", "float32 int8 int32", data=1, constant=(0,)),
    "FLOOR": MicroOp("Floor", _F, copied=""),
    "FLOOR_DIV": MicroOp("FloorDiv", _F),
    "FLOOR_MOD": MicroOp("FloorMod", _F),
    "FULLY_CONNECTED": MicroOp("FullyConnected", _F16, options=(32, 24), state=(72, 48)),
    "GATHER": MicroOp("Gather", _F8, options=8),
    "GATHER_ND": MicroOp("GatherNd", _F8),
    "GREATER": MicroOp("Greater", _F64, state=32, copied="0 1"),
    "GREATER_EQUAL": MicroOp("GreaterEqual", _ORDERED, state=32, copied="0 1"),
    "HARD_SWISH": MicroOp("HardSwish", _F8, state=20),
    "IF": MicroOp("If", "bool", options=8, state=8, copied="0"),
    "L2_NORMALIZATION": MicroOp("L2Normalization", _F8, options=4, state=4, rank=4),
    "L2_POOL_2D": MicroOp("L2Pool2D", _F, options=40),
    "LEAKY_RELU": MicroOp("LeakyRelu", _F16, options=4, state=24),
    "LESS": MicroOp("Less", _ORDERED, state=32, copied="0 1"),
    "LESS_EQUAL": MicroOp("LessEqual", _ORDERED, state=32, copied="0 1"),
    "LOG": MicroOp("Log", _F),
    "LOGICAL_AND": MicroOp("LogicalAnd", copied=""),
    "LOGICAL_NOT": MicroOp("LogicalNot", "bool"),
    "LOGICAL_OR": MicroOp("LogicalOr", copied=""),
    "LOGISTIC": MicroOp("Logistic", _F16, state=16),
    "LOG_SOFTMAX": MicroOp("LogSoftmax", _F8),
    "MAXIMUM": MicroOp("Maximum", _F64, copied=""),
    "MAX_POOL_2D": MicroOp("MaxPool2D", _F16, options=40, state=32),
    "MEAN": MicroOp("Mean", _F16, options=1, state=44, copied="all all"),
    "MINIMUM": MicroOp("Minimum", _F64, copied=""),
    "MIRROR_PAD": MicroOp("MirrorPad", _F8, options=4, state=20),
    "MUL": MicroOp("Mul", _F32, options=4, state=36),
    "NEG": MicroOp("Neg", _F, copied=""),
    "NOT_EQUAL": MicroOp("NotEqual", f"{_ORDERED} bool", state=32, copied="0 1"),
    "PACK": MicroOp("Pack", _F64, options=8, copied=""),
    "PAD": MicroOp("Pad", _F32, state=56, constant=(1,), rank=5),
    "PADV2": MicroOp("PadV2", _F32, state=56, constant=(1,), rank=5),
    "PRELU": MicroOp("Prelu", _F16, state=28, rank=4),
    "QUANTIZE": MicroOp("Quantize", f"{_F32} uint8", state=32),
    "READ_VARIABLE": MicroOp("ReadVariable", "resource", copied="0"),
    "REDUCE_ALL": MicroOp("ReduceAll", "bool", options=1, state=44, copied="all all"),
    "REDUCE_MAX": MicroOp("ReduceMax", _F8, options=1, state=44, copied="all all"),
    "REDUCE_MIN": MicroOp("ReduceMin", _F8, options=1, state=44, copied="all all"),
    "RELU": MicroOp("Relu", _F16, state=28),
    "RELU6": MicroOp("Relu6", _F16, state=8, copied="0"),
    "RESHAPE": MicroOp("Reshape", options=36, rank=8, copied="0 out"),
    "RESIZE_BILINEAR": MicroOp("ResizeBilinear", _F8, options=2, constant=(1,)),
    "RESIZE_NEAREST_NEIGHBOR": MicroOp("ResizeNearestNeighbor", _F16, options=2, constant=(1,)),
    "REVERSE_V2": MicroOp("ReverseV2", f"{_F64} uint8 bool"),
    "ROUND": MicroOp("Round", _F),
    "RSQRT": MicroOp("Rsqrt", _F16, state=28),
    "SELECT_V2": MicroOp("SelectV2", _F16, state=1, data=1),
    "SHAPE": MicroOp("Shape", options=4, rank=8, copied=""),
    "SIN": MicroOp("Sin", _F),
    "SLICE": MicroOp("Slice", f"{_F32} bool", rank=5),
    "SOFTMAX": MicroOp("Softmax", _F16, options=4, state=(80, 56)),
    "SPACE_TO_BATCH_ND": MicroOp("SpaceToBatchNd", _F8, state=4, rank=4, copied="0 out"),
    "SPACE_TO_DEPTH": MicroOp("SpaceToDepth", _F8, options=4),
    "SPLIT": MicroOp("Split", _F32, options=4, data=1, constant=(0,), copied="0"),
    "SPLIT_V": MicroOp("SplitV", _F32, options=4, constant=(2,), copied="2"),
    "SQRT": MicroOp("Sqrt", _F),
    "SQUARE": MicroOp("Square", _F),
    "SQUARED_DIFFERENCE": MicroOp("SquaredDifference", _F32, state=112),
    "SQUEEZE": MicroOp("Squeeze", options=36, rank=8),
    "STRIDED_SLICE": MicroOp("StridedSlice", f"{_F32} bool", options=24, state=84, constant=(1, 2, 3), rank=4),
    "SUB": MicroOp("Sub", _F32, options=8, state=52),
    "SUM": MicroOp("Sum", _F16, options=1, state=44, copied="all all"),
    "SVDF": MicroOp("Svdf", _F8, options=12, state=36),
    "TANH": MicroOp("Tanh", _F16, state=16, copied="all 0"),
    "TRANSPOSE": MicroOp("Transpose", _F16, constant=(1,), rank=5),
    "TRANSPOSE_CONV": MicroOp("TransposeConv", _F16, options=20, state=(88, 72), data=2, copied="1 2 out 1 2 3 out"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": MicroOp("UnidirectionalSequenceLSTM", _F16, options=16, state=688),
    "UNPACK": MicroOp("Unpack", _F32, options=8, copied=""),
    "VAR_HANDLE": MicroOp("VarHandle", options=(16, 8), state=4, copied=""),
    "WHILE": MicroOp("While", options=8, state=8, copied=""),
    "ZEROS_LIKE": MicroOp("ZerosLike", _ORDERED),
    # Custom ops.
    "CIRCULAR_BUFFER": MicroOp("CircularBuffer", "int8", state=8),
    "SignalDelay": MicroOp("Delay", "int16", state=(32, 20)),
    "SignalEnergy": MicroOp("Energy", "int16", state=8, rank=1),
    "SignalFftAutoScale": MicroOp("FftAutoScale", "int16", rank=1),
    "SignalFilterBank": MicroOp("FilterBank", "uint32", state=(64, 36), rank=1),
    "SignalFilterBankLog": MicroOp("FilterBankLog", "uint32", state=8, rank=1),
    "SignalFilterBankSpectralSubtraction": MicroOp("FilterBankSpectralSubtraction", "uint32", state=(56, 44), rank=1),
    "SignalFilterBankSquareRoot": MicroOp("FilterBankSquareRoot", "uint64", rank=1),
    "SignalFramer": MicroOp("Framer", "int16", state=(40, 28)),
    "SignalIrfft": MicroOp("Irfft", "float32 int16 int32", state=(32, 24)),
    "SignalOverlapAdd": MicroOp("OverlapAdd", "float32 int16", state=(32, 24)),
    "SignalPCAN": MicroOp("PCAN", "uint32", state=4, rank=1),
    "SignalRfft": MicroOp("Rfft", "float32 int16 int32", state=(48, 32)),
    "SignalStacker": MicroOp("Stacker", "int16", state=(56, 36), rank=1),
    "SignalWindow": MicroOp("Window", "int16", state=8),
    "TFLite_Detection_PostProcess": MicroOp("DetectionPostprocess", _F, state=112, copied="0 1 2"),
}
