"""TensorFlow ops that pass on their inputs, or their inputs' shapes."""

import numpy as np

from ...schema import Shape
from ...schema.model.node_def import decode_node_def
from ..checks import FLOATS, INDICES, require, require_same_type, require_type
from ..node import Kernel, Node
from ..registry import custom
from ..tensor import Tensor
from .reshape import Reshaping


def _require_values(data: Tensor) -> None:
    require(data.type != "variant", "its input is a tensor list, which cannot be copied")


@custom(
    "FlexIdentity",
    "FlexDeepCopy",
    "FlexPlaceholderWithDefault",
    "FlexPreventGradient",
    "FlexSnapshot",
    "FlexStopGradient",
)
class Identity(Reshaping):
    """Gives its input as it is."""

    def new_shape(self, node: Node) -> Shape:
        (data,) = node.expect_inputs(1)
        _require_values(data)
        return data.shape


@custom("FlexEnsureShape")
class EnsureShape(Identity):
    """Returns its input unchanged. It fails if the input does not have the shape that the op states."""

    def new_shape(self, node: Node) -> Shape:
        shape = super().new_shape(node)
        stated = decode_node_def(node.spec.custom_options).get("shape", shape)
        require(isinstance(stated, tuple), f"its shape should be a list of sizes, and is {stated!r}")
        fits = len(stated) == len(shape) and all(a in (-1, b) for a, b in zip(stated, shape, strict=True))
        require(fits, f"the model requires this tensor to have the shape {list(stated)}, and it has {list(shape)}")
        return shape


@custom("FlexIdentityN")
class IdentityOfEach(Kernel):
    """Returns each of its inputs unchanged."""

    def prepare(self, node: Node) -> None:
        for data, output in zip(node.expect_inputs(len(node.outputs)), node.outputs, strict=True):
            _require_values(data)
            require_same_type(data, output)
            output.resize(data.shape)

    def eval(self, node: Node) -> None:
        for data, output in zip(node.inputs, node.outputs, strict=True):
            output.array[...] = data.array


@custom("FlexCheckNumerics", "FlexCheckNumericsV2")
class CheckNumerics(IdentityOfEach):
    """Returns its input unchanged. It fails if the input holds NaN or infinity."""

    def prepare(self, node: Node) -> None:
        require_type(node.expect_inputs(1)[0], FLOATS)
        super().prepare(node)

    def eval(self, node: Node) -> None:
        require(np.isfinite(node.input(0).array).all(), "the model checks this tensor, and it holds NaN or infinity")
        super().eval(node)


@custom("FlexShapeN")
class ShapeOfEach(Kernel):
    """Gives the shape of each of its inputs."""

    def prepare(self, node: Node) -> None:
        for data, output in zip(node.expect_inputs(len(node.outputs)), node.outputs, strict=True):
            require_type(output, INDICES, "the output")
            output.make_constant(data.shape)
