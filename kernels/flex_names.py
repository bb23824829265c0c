"""The TensorFlow ops that are a builtin under another name, and how their attributes become its options."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..schema import Array, Options
from .arithmetic.indexing import known_int
from .checks import require
from .node import Node

Adapter = Callable[[Options, Node], Mapping[str, Any]]


class Alias(NamedTuple):
    builtin: str
    options: Adapter = lambda attributes, node: {}
    inputs: slice = slice(None)  # the ones that the builtin takes
    weights: Callable[[Array], Array] | None = None  # rearranges the second input


def _copied(**defaults: Any) -> Adapter:
    """Attributes that keep their names. A file may leave out those at TensorFlow's default."""
    return lambda attributes, node: {name: attributes.get(name, value) for name, value in defaults.items()}


def _renamed(**sources: tuple[str, Any]) -> Adapter:
    return lambda attributes, node: {name: attributes.get(*source) for name, source in sources.items()}


def _channels_last(attributes: Options, node: Node) -> Mapping[str, Any]:
    layout = attributes.get("data_format", "NHWC")
    require(layout in ("NHWC", "NDHWC"), f"its data_format is {layout}; convert the model with channels last")
    return {}


def _window(axes: str, **patterns: str) -> Adapter:
    """`patterns` names the option that each per-axis attribute becomes, for these spatial axes."""

    def adapt(attributes: Options, node: Node) -> Mapping[str, Any]:
        _channels_last(attributes, node)
        options = {"padding": attributes.padding}
        require(attributes.padding in ("SAME", "VALID"), f"its padding is {attributes.padding}, not SAME or VALID")
        for name in ("strides", "dilations", "ksize"):
            values = attributes.get(name) or (1,) * (len(axes) + 2)
            is_spatial = len(values) == len(axes) + 2 and values[0] == values[-1] == 1
            require(is_spatial and (name in patterns or set(values) == {1}), f"its {name} cannot be {list(values)}")
            if name in patterns:
                for axis, value in zip(axes, values[1:-1], strict=True):
                    options[patterns[name].format(axis, {"h": "height", "w": "width"}.get(axis))] = value
        return options

    return adapt


def _bias_add(attributes: Options, node: Node) -> Mapping[str, Any]:
    data, bias = node.expect_inputs(2)
    require(bias.shape == data.shape[-1:], f"the bias is {bias}, for an input of {data}")
    return _channels_last(attributes, node)


def _blocks(attributes: Options, node: Node) -> Mapping[str, Any]:
    return {**_channels_last(attributes, node), "block_size": attributes.block_size}


def _last_input_is_axis(node: Node) -> int:
    return known_int(node.input(len(node.slots) - 1), "the axis")


def _output_type(option: str, position: int = 0) -> Adapter:
    return lambda attributes, node: {option: node.expect_outputs(position + 1)[position].type}


_CONVOLUTION = {"strides": "stride_{0}", "dilations": "dilation_{0}_factor"}
_POOL = _window("hw", strides="stride_{0}", ksize="filter_{1}")
_RESIZE = _copied(align_corners=False, half_pixel_centers=False)
_BATCH_MATMUL = Alias("BATCH_MATMUL", _copied(adj_x=False, adj_y=False))
_MASKS = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)

_SAME_WORDS = """
    Abs Add AddN Atan2 BroadcastArgs BroadcastTo BitwiseXor Bitcast Cast Ceil ComplexAbs Cos Div Elu Equal Exp
    ExpandDims Fill Floor FloorDiv FloorMod GatherNd Greater GreaterEqual Imag Less LessEqual Log LogSoftmax LogicalAnd
    LogicalNot LogicalOr MatrixDiag MatrixSetDiag Maximum Minimum Mul Neg NotEqual Pad Pow Range Rank Real Relu Relu6
    Reshape ReverseV2 RightShift Round Rsqrt ScatterNd SegmentSum Select SelectV2 Sign Sin Slice Sqrt Square
    SquaredDifference Sub Tanh Tile Transpose UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd
    UnsortedSegmentSum Where ZerosLike
"""
_OTHER_WORDS = {
    "AddV2": "ADD",
    "RealDiv": "DIV",
    "Sigmoid": "LOGISTIC",
    "PadV2": "PADV2",
    "TopKV2": "TOPK_V2",
    "SpaceToBatchND": "SPACE_TO_BATCH_ND",
    "BatchToSpaceND": "BATCH_TO_SPACE_ND",
}
_REDUCTIONS = {"Sum": "SUM", "Mean": "MEAN"} | {n: f"REDUCE_{n.upper()}" for n in ("Prod", "Max", "Min", "Any", "All")}

ALIASES: dict[str, Alias] = {
    **{name: Alias(re.sub(r"(?<=.)(?=[A-Z])", "_", name).upper()) for name in _SAME_WORDS.split()},
    **{name: Alias(builtin) for name, builtin in _OTHER_WORDS.items()},
    **{name: Alias(builtin, _copied(keep_dims=False)) for name, builtin in _REDUCTIONS.items()},
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), _BATCH_MATMUL),
    "MatMul": Alias("BATCH_MATMUL", _renamed(adj_x=("transpose_a", False), adj_y=("transpose_b", False))),
    "BiasAdd": Alias("ADD", _bias_add),
    "Conv2D": Alias("CONV_2D", _window("hw", **_CONVOLUTION), weights=lambda w: w.transpose(3, 0, 1, 2)),
    "Conv3D": Alias("CONV_3D", _window("dhw", **_CONVOLUTION)),
    "DepthwiseConv2dNative": Alias(
        "DEPTHWISE_CONV_2D", _window("hw", **_CONVOLUTION), weights=lambda w: w.reshape(1, *w.shape[:2], -1)
    ),
    "Conv2DBackpropInput": Alias(
        "TRANSPOSE_CONV", _window("hw", strides="stride_{0}"), weights=lambda w: w.transpose(2, 0, 1, 3)
    ),
    "MaxPool": Alias("MAX_POOL_2D", _POOL),
    "AvgPool": Alias("AVERAGE_POOL_2D", _POOL),
    "ResizeBilinear": Alias("RESIZE_BILINEAR", _RESIZE),
    "ResizeNearestNeighbor": Alias("RESIZE_NEAREST_NEIGHBOR", _RESIZE),
    "DepthToSpace": Alias("DEPTH_TO_SPACE", _blocks),
    "SpaceToDepth": Alias("SPACE_TO_DEPTH", _blocks),
    "Softmax": Alias("SOFTMAX", lambda attributes, node: {"beta": 1.0}),
    "LeakyRelu": Alias("LEAKY_RELU", _copied(alpha=0.2)),
    "StridedSlice": Alias("STRIDED_SLICE", _copied(**_MASKS)),
    "Squeeze": Alias("SQUEEZE", _copied(squeeze_dims=())),
    "MirrorPad": Alias("MIRROR_PAD", _copied(mode="REFLECT")),
    "Cumsum": Alias("CUMSUM", _copied(exclusive=False, reverse=False)),
    "OneHot": Alias("ONE_HOT", _copied(axis=-1)),
    "Bucketize": Alias("BUCKETIZE", _copied(boundaries=())),
    "ReverseSequence": Alias("REVERSE_SEQUENCE", _copied(seq_dim=0, batch_dim=0)),
    "RandomUniform": Alias("RANDOM_UNIFORM", _copied(seed=0, seed2=0)),
    "RandomStandardNormal": Alias("RANDOM_STANDARD_NORMAL", _copied(seed=0, seed2=0)),
    "Multinomial": Alias("MULTINOMIAL", _copied(seed=0, seed2=0)),
    "Shape": Alias("SHAPE", _output_type("out_type")),
    "ArgMax": Alias("ARG_MAX", _output_type("output_type")),
    "ArgMin": Alias("ARG_MIN", _output_type("output_type")),
    "Unique": Alias("UNIQUE", _output_type("idx_out_type", 1)),
    "Split": Alias("SPLIT", lambda a, node: {"num_splits": len(node.outputs)}),
    "SplitV": Alias("SPLIT_V", lambda a, node: {"num_splits": len(node.outputs)}),
    "Pack": Alias("PACK", lambda a, node: {"values_count": len(node.slots), "axis": a.get("axis", 0)}),
    "Unpack": Alias("UNPACK", lambda a, node: {"num": len(node.outputs), "axis": a.get("axis", 0)}),
    "ConcatV2": Alias("CONCATENATION", lambda a, node: {"axis": _last_input_is_axis(node)}, slice(-1)),
    "GatherV2": Alias(
        "GATHER", lambda a, node: {"axis": _last_input_is_axis(node), "batch_dims": a.get("batch_dims", 0)}, slice(-1)
    ),
}
"""By TensorFlow's name. A file puts "Flex" before it."""
