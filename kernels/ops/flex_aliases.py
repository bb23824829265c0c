"""Flex aliases: TensorFlow ops that are a builtin under another name. Each one runs that builtin's kernel."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...schema import BUILTIN_OPS, Array, Operator, Options, encode_flexbuffer, make_options
from ...schema.model.node_def import decode_node_def
from ..arithmetic.products import Derived
from ..bases.flex_windows import padding_of, require_channels_last, spatial_attribute
from ..checks import known_int, known_ints, number_option, require, require_rank, require_single, require_type
from ..errors import KernelError
from ..node import Node
from ..parameters import DescribedKernel
from ..parameters.state import FlexAliasParameters, Rearranged
from ..registry import STOCK, custom
from ..tensor import Tensor

Adapter = Callable[[Options, Node], Mapping[str, Any]]
_KINDS: dict[type, tuple[type | tuple[type, ...], str]] = {
    bool: (int, "true or false"),
    int: (int, "a whole number"),
    float: ((int, float), "a number"),
    str: (str, "text"),
    tuple: (tuple, "a list of numbers"),
}

_STATEFUL = (
    *("RandomUniform", "RandomStandardNormal", "Multinomial"),
    *("ReadVariableOp", "AssignVariableOp", "LookupTableImportV2", "LookupTableFindV2"),
)


class Alias(NamedTuple):
    builtin: str  # or one of LiteRT's custom ops
    options: Adapter = lambda attributes, node: {}
    inputs: slice | tuple[int, ...] = slice(None)  # the ones that the builtin takes, in its order
    weights: Callable[[Array], Array] | None = None  # rearranges the second input


def _attribute(attributes: Options, name: str, default: Any) -> Any:
    """Reads an attribute. It must have the same type as its default, because a builtin's kernel trusts its options."""
    value, (types, kind) = attributes.get(name, default), _KINDS[type(default)]
    has_text = isinstance(value, tuple) and any(isinstance(each, str) for each in value)
    require(isinstance(value, types) and not has_text, f"its {name} should be {kind}, and is {value!r}")
    return value


def _copied(**defaults: Any) -> Adapter:
    """Copies attributes to options of the same names. A file may leave out those that have TensorFlow's default."""
    return lambda attributes, node: {name: _attribute(attributes, name, value) for name, value in defaults.items()}


def _renamed(**sources: tuple[str, Any]) -> Adapter:
    return lambda attributes, node: {name: _attribute(attributes, *source) for name, source in sources.items()}


def _window(axes: str, **patterns: str) -> Adapter:
    """`patterns` names the option that each per-axis attribute becomes, for these spatial axes."""

    def adapt(attributes: Options, node: Node) -> Mapping[str, Any]:
        options: dict[str, Any] = {"padding": padding_of(attributes)}
        for name in ("strides", "dilations", "ksize"):
            values = spatial_attribute(attributes, name, len(axes))
            require(name in patterns or set(values) == {1}, f"its {name} cannot be {[1, *values, 1]}")
            if name in patterns:
                for axis, value in zip(axes, values, strict=True):
                    options[patterns[name].format(axis, {"h": "height", "w": "width"}.get(axis))] = value
        return options

    return adapt


def _pool_of_inputs(attributes: Options, node: Node) -> Mapping[str, Any]:
    given = {name: known_ints(node.input(slot), name) for name, slot in (("ksize", 1), ("strides", 2))}
    return _POOL(Options({**attributes, **given}), node)


def _fake_quant_of_inputs(attributes: Options, node: Node) -> Mapping[str, Any]:
    _, low, high = node.expect_inputs(3)
    for end in (low, high):
        require_type(end, ["float32"], "an end of the range")
        require_single(end, "an end of the range")
    return {**_FAKE_QUANT(attributes, node), "min": low.known().item(), "max": high.known().item()}


def _main_diagonal(first_setting: int, *usual: int) -> Adapter:
    """The later versions of the diagonal ops take more inputs. The builtins cover their usual values."""

    def adapt(attributes: Options, node: Node) -> Mapping[str, Any]:
        settings = node.expect_inputs(first_setting + len(usual))[first_setting:]
        is_usual = all((setting.known() == value).all() for setting, value in zip(settings, usual, strict=True))
        require(is_usual, "only the main diagonal is supported, with no sizes or padding of its own")
        return {}

    return adapt


def _whole_numbers(*names: str) -> Adapter:
    """Options for the audio ops. LiteRT's kernels drop fractions of a hertz, but TensorFlow's keep them."""

    def adapt(attributes: Options, node: Node) -> Mapping[str, Any]:
        options = {name: number_option(attributes, name) for name in names if name in attributes}
        for name, value in options.items():
            require(value % 1 == 0, f"its {name} is {value}, and only whole numbers are supported")
        return options

    return adapt


def _hashtable(attributes: Options, node: Node) -> Mapping[str, Any]:
    types = {name: _TABLE_TYPES.get(attributes.get(name, 0)) for name in ("key_dtype", "value_dtype")}
    require(all(types.values()), f"its keys and values should each be {' or '.join(_TABLE_TYPES.values())}")
    return {"table_id": attributes.get("shared_name") or (node.subgraph, node.index), **types}


def _bias_add(attributes: Options, node: Node) -> Mapping[str, Any]:
    data, bias = node.expect_inputs(2)
    require(bias.shape == data.shape[-1:], f"the bias is {bias}, for an input of {data}")
    require_channels_last(attributes)
    return {}


def _blocks(attributes: Options, node: Node) -> Mapping[str, Any]:
    require_channels_last(attributes)
    return {"block_size": _attribute(attributes, "block_size", 0)}


def _last_input_is_axis(node: Node) -> int:
    return known_int(node.input(len(node.slots) - 1), "the axis")


def _output_type(option: str, position: int = 0) -> Adapter:
    return lambda attributes, node: {option: node.expect_outputs(position + 1)[position].type}


_CONVOLUTION = {"strides": "stride_{0}", "dilations": "dilation_{0}_factor"}
_POOL = _window("hw", strides="stride_{0}", ksize="filter_{1}")
_RESIZE = _copied(align_corners=False, half_pixel_centers=False)
_FAKE_QUANT = _copied(min=-6.0, max=6.0, num_bits=8, narrow_range=False)
_TABLE_TYPES = {1: "float32", 2: "float64", 3: "int32", 7: "string", 9: "int64", 10: "bool"}  # by TensorFlow's code
_BATCH_MATMUL = Alias("BATCH_MATMUL", _copied(adj_x=False, adj_y=False))
_MASKS = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)

_SAME_WORDS = """
    Abs Add AddN Atan2 BroadcastArgs BroadcastTo BitwiseXor Bitcast Cast Ceil ComplexAbs Cos Div Elu Equal Exp
    ExpandDims Fill Floor FloorDiv FloorMod GatherNd Greater GreaterEqual Imag Less LessEqual Log LogSoftmax LogicalAnd
    LogicalNot LogicalOr MatrixDiag MatrixSetDiag Maximum Minimum Mul Neg NotEqual Pad Pow Range Rank Real Relu Relu6
    Reshape ReverseV2 RightShift Round Rsqrt ScatterNd SegmentSum Select SelectV2 Sign Sin Slice SparseToDense Sqrt
    Square SquaredDifference Sub Tanh Tile Transpose UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd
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
    "BitwiseAnd": "STABLEHLO_AND",
    "BitwiseOr": "STABLEHLO_OR",
    "LeftShift": "STABLEHLO_SHIFT_LEFT",
    "Mod": "STABLEHLO_REMAINDER",
    "TruncateMod": "STABLEHLO_REMAINDER",
    "Gather": "GATHER",
    "ReadVariableOp": "READ_VARIABLE",
    "AssignVariableOp": "ASSIGN_VARIABLE",
    "LookupTableImportV2": "HASHTABLE_IMPORT",
    "LookupTableFindV2": "HASHTABLE_FIND",
}
_REDUCTIONS = {"Sum": "SUM", "Mean": "MEAN"} | {n: f"REDUCE_{n.upper()}" for n in ("Prod", "Max", "Min", "Any", "All")}

ALIASES: dict[str, Alias] = {
    **{name: Alias(re.sub(r"(?<=.)(?=[A-Z])", "_", name).upper()) for name in _SAME_WORDS.split()},
    **{name: Alias(builtin) for name, builtin in _OTHER_WORDS.items()},
    **{name: Alias(builtin, _copied(keep_dims=False)) for name, builtin in _REDUCTIONS.items()},
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), _BATCH_MATMUL),
    "MatMul": Alias("BATCH_MATMUL", _renamed(adj_x=("transpose_a", False), adj_y=("transpose_b", False))),
    **dict.fromkeys(("BiasAdd", "BiasAddV1"), Alias("ADD", _bias_add)),
    **dict.fromkeys(("MatrixDiagV2", "MatrixDiagV3"), Alias("MATRIX_DIAG", _main_diagonal(1, 0, -1, -1, 0), slice(1))),
    **dict.fromkeys(("MatrixSetDiagV2", "MatrixSetDiagV3"), Alias("MATRIX_SET_DIAG", _main_diagonal(2, 0), slice(2))),
    "ClipByValue": Alias("STABLEHLO_CLAMP", inputs=(1, 0, 2)),
    "Conv2D": Alias("CONV_2D", _window("hw", **_CONVOLUTION), weights=lambda w: w.transpose(3, 0, 1, 2)),
    "Conv3D": Alias("CONV_3D", _window("dhw", **_CONVOLUTION)),
    "DepthwiseConv2dNative": Alias(
        "DEPTHWISE_CONV_2D", _window("hw", **_CONVOLUTION), weights=lambda w: w.reshape(1, *w.shape[:2], -1)
    ),
    "Conv2DBackpropInput": Alias(
        "TRANSPOSE_CONV", _window("hw", strides="stride_{0}"), weights=lambda w: w.transpose(2, 0, 1, 3)
    ),
    "Conv3DBackpropInputV2": Alias("CONV_3D_TRANSPOSE", _window("dhw", **_CONVOLUTION)),
    "MaxPool": Alias("MAX_POOL_2D", _POOL),
    "MaxPoolV2": Alias("MAX_POOL_2D", _pool_of_inputs, slice(1)),
    "LRN": Alias(
        "LOCAL_RESPONSE_NORMALIZATION",
        _renamed(radius=("depth_radius", 5), bias=("bias", 1.0), alpha=("alpha", 1.0), beta=("beta", 0.5)),
    ),
    "FakeQuantWithMinMaxArgs": Alias("FAKE_QUANT", _FAKE_QUANT),
    "FakeQuantWithMinMaxVars": Alias("FAKE_QUANT", _fake_quant_of_inputs, slice(1)),
    "AudioSpectrogram": Alias("AudioSpectrogram", _whole_numbers("window_size", "stride", "magnitude_squared")),
    "Mfcc": Alias(
        "Mfcc",
        _whole_numbers(
            "lower_frequency_limit", "upper_frequency_limit", "filterbank_channel_count", "dct_coefficient_count"
        ),
    ),
    "VarHandleOp": Alias("VAR_HANDLE", _copied(container="", shared_name="")),
    "HashTableV2": Alias("HASHTABLE", _hashtable),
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
    "Pack": Alias("PACK", lambda a, node: {"values_count": len(node.slots), "axis": _attribute(a, "axis", 0)}),
    "Unpack": Alias("UNPACK", lambda a, node: {"num": len(node.outputs), "axis": _attribute(a, "axis", 0)}),
    "Concat": Alias("CONCATENATION", lambda a, node: {"axis": known_int(node.input(0), "the axis")}, slice(1, None)),
    "ConcatV2": Alias("CONCATENATION", lambda a, node: {"axis": _last_input_is_axis(node)}, slice(-1)),
    "GatherV2": Alias(
        "GATHER",
        lambda a, node: {"axis": _last_input_is_axis(node), "batch_dims": _attribute(a, "batch_dims", 0)},
        slice(-1),
    ),
}
"""The aliases, by their names in TensorFlow. In a file, each name starts with "Flex"."""


class _Weights:
    """Weights in TensorFlow's layout, as a tensor in the builtin's."""

    def __init__(self, source: Tensor, rearrange: Callable[[Array], Array]) -> None:
        require_rank(source, 4, "the filter")
        layout = rearrange(np.empty(source.shape, np.uint8))
        self.tensor = Tensor(source.index, replace(source.spec, shape=layout.shape, data=None, sparsity=None))
        self.tensor.is_constant = source.is_constant
        self.description = Rearranged(self.tensor, source, layout.strides)
        self._rearrange = rearrange
        self._values: Derived[Array] = Derived(source)

    def refresh(self) -> None:
        self.tensor.array = self._values.get(lambda values: np.ascontiguousarray(self._rearrange(values)))


@custom(*(f"Flex{name}" for name in ALIASES if name not in _STATEFUL))
class FlexAlias(DescribedKernel):
    """A TensorFlow op that runs as the builtin with the same meaning."""

    def prepare(self, node: Node) -> None:
        alias = ALIASES[node.op.removeprefix("Flex")]
        options = alias.options(node.reuse("attributes", lambda: decode_node_def(node.spec.custom_options)), node)
        if isinstance(alias.inputs, slice):
            inputs = list(node.expect_inputs(len(node.slots))[alias.inputs])
        else:
            inputs = [node.input(slot) for slot in alias.inputs]
        self.weights = _Weights(node.input(1), alias.weights) if alias.weights else None
        if self.weights:
            inputs[1] = self.weights.tensor
        tensors = [*inputs, *node.outputs]
        slots = tuple(range(len(tensors)))
        spec = Operator(alias.builtin, slots[: len(inputs)], slots[len(inputs) :])
        if alias.builtin in BUILTIN_OPS:
            try:
                spec = replace(spec, options=make_options(alias.builtin, **options))
            except ValueError as error:  # an attribute is not one of the option's choices
                raise KernelError(f"its {error}") from None
        else:
            spec = replace(spec, is_custom=True, custom_options=encode_flexbuffer(options))
        self.inner = Node(node.index, spec, tensors, STOCK[spec.op, spec.is_custom](), node.context, node.subgraph)
        self.inner.kernel.prepare(self.inner)

    def describe(self, node: Node) -> FlexAliasParameters | None:
        return (
            None
            if self.stateful
            else FlexAliasParameters(self.inner, self.weights.description if self.weights else None)
        )

    def eval(self, node: Node) -> None:
        if self.weights:
            self.weights.refresh()
        self.inner.kernel.eval(self.inner)


@custom(*(f"Flex{name}" for name in _STATEFUL))
class StatefulFlexAlias(FlexAlias):
    """A TensorFlow op with state or randomness that runs as the builtin with the same meaning."""

    stateful = True
