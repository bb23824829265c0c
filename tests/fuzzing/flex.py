"""Models of TensorFlow's own ops, for the fuzzer to mutate."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from featherlite.kernels.ops.flex_aliases import ALIASES
from featherlite.schema import Model, Options, TensorSpec
from support.builder import Operand, spec

from .ops import ints, one
from .protobuf import Attribute, flex_options


def renamed(builtins: Iterable[Model]) -> Iterator[Model]:
    """Each one-op model under its op's Flex names, with its options as attributes. Many a name takes other inputs."""
    for model in builtins:
        (graph,) = model.subgraphs
        (operator,) = graph.operators
        attributes = {key: value for key, value in operator.options.items() if isinstance(value, int | float | str)}
        for name in (name for name, alias in ALIASES.items() if alias.builtin == operator.op):
            stored = flex_options(name, **attributes)
            flex = replace(operator, op=f"Flex{name}", is_custom=True, options=Options(), custom_options=stored)
            yield Model((replace(graph, operators=(flex,)),))


def flex_models() -> Iterator[Model]:
    """Those that renaming a builtin's model does not give."""
    yield from _sliding("2D", "", (1, 4, 4, 2))
    yield from _sliding("3D", "3D", (1, 2, 4, 4, 2))
    x, axis, zero = _floats(2, 3), ints(1).reshape(()), np.array(0, np.float32)
    yield from _flex("Identity IdentityN EnsureShape CheckNumerics BiasAddGrad", [x])
    yield from _flex("ShapeN", [x], "int32")
    yield from _flex("ReluGrad TanhGrad LeakyReluGrad", [x, x], alpha=0.5)
    yield from _flex("BroadcastGradientArgs", [ints(2, 1), spec("int32", 1)], "int32", "int32")
    yield from _flex("SoftmaxCrossEntropyWithLogits", [x, x], "float32", "float32")
    yield from _flex("SparseSoftmaxCrossEntropyWithLogits", [x, ints(0, 2)], "float32", "float32")
    yield from _flex("MatMul", [x, x], transpose_b=True)
    yield from _flex("BatchMatMulV2", [x, x], adj_y=True)
    yield from _flex("Concat", [axis, x, x])
    yield from _flex("ConcatV2", [x, x, axis])
    yield from _flex("GatherV2", [x, spec("int32", 2), axis], batch_dims=0)
    yield from _flex("FakeQuantWithMinMaxVars", [x, zero, np.array(3, np.float32)], num_bits=4)
    yield from _flex("MatrixDiagV3", [x, *map(np.array, ints(0, -1, -1)), zero])
    yield from _flex("MatrixSetDiagV3", [x, _floats(2), ints(0).reshape(())])
    yield from _flex("AudioSpectrogram", [_floats(32, 1)], window_size=8, stride=4)
    most, half = ints(3).reshape(()), np.array(0.5, np.float32)
    suppression: list[Operand] = [_floats(4, 4), _floats(4), most, half, zero]
    yield from _flex("NonMaxSuppressionV3", suppression, "int32")
    yield from _flex("NonMaxSuppressionV5", [*suppression, half], "int32", "float32", "int32")
    combined: list[Operand] = [_floats(1, 4, 1, 4), _floats(1, 4, 2), most, most, half, zero]
    yield from _flex("CombinedNonMaxSuppression", combined, *["float32"] * 3, "int32", clip_boxes=True)


def _sliding(convolution: str, pool: str, shape: tuple[int, ...]) -> Iterator[Model]:
    """Over an image or a volume. `convolution` and `pool` are how the ops' names say which."""
    axes, version = len(shape) - 2, "V2" if pool else ""
    steps, ones = (1, *[2] * axes, 1), (1,) * len(shape)
    window: dict[str, Any] = {"padding": "SAME", "strides": steps, "dilations": ones}
    x, y = _floats(*shape), _floats(*(size // step for size, step in zip(shape, steps, strict=True)))
    weights = np.ones((2,) * len(shape), np.float32)
    yield from _flex(f"Conv{convolution}", [x, weights], **window)
    yield from _flex(f"Conv{convolution}BackpropInput{version}", [ints(*shape), weights, y], **window)
    yield from _flex(f"Conv{convolution}BackpropFilter{version}", [x, ints(*weights.shape), y], **window)
    yield from _flex(f"MaxPool{pool} AvgPool{pool}", [x], ksize=steps, **window)
    yield from _flex(f"MaxPool{pool}Grad", [x, y, y], ksize=steps, **window)
    yield from _flex(f"AvgPool{pool}Grad", [ints(*shape), y], ksize=steps, **window)
    if not pool:
        yield from _flex("DepthwiseConv2dNative", [x, weights], **window)
        yield from _flex("MaxPoolV2", [x, ints(*steps), ints(*steps)], padding="VALID")


def _flex(names: str, operands: Sequence[Operand], /, *results: str, **attributes: Attribute) -> Iterator[Model]:
    for name in names.split():
        yield from one(f"Flex{name}", operands, *results or ["float32"], struct=flex_options(name, **attributes))


def _floats(*shape: int) -> TensorSpec:
    return spec("float32", *shape)
