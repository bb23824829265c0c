"""Ops that walk along the one axis that their second input names: ARG_MAX, ARG_MIN and CUMSUM."""

import numpy as np

from ..bases.elementwise import REALS, is_quantized, widened
from ..checks import COMPLEX, INDICES, require, require_same_type, require_type, resolve_axis
from ..node import Kernel, Node
from ..parameters import ParameterizedKernel
from ..parameters.reduce import ArgExtremeParameters
from ..registry import builtin
from ..tensor import Tensor


def _the_axis(axis: Tensor, data: Tensor) -> int:
    require_type(axis, INDICES, "the axis")
    require(axis.size == 1, f"the axis should be one number, and has shape {list(axis.shape)}")
    return resolve_axis(axis.known().item(), data.rank)


@builtin("ARG_MAX", "ARG_MIN")
class ArgExtreme(ParameterizedKernel[ArgExtremeParameters]):
    """The index of the first largest (ARG_MAX) or smallest (ARG_MIN) value along an axis. NaN is ignored."""

    def prepare(self, node: Node) -> None:
        data, position = node.expect_inputs(2)
        require_type(data, (*REALS, "bool"))
        require_type(node.output, INDICES, "the output")
        axis = _the_axis(position, data)
        self.parameters = ArgExtremeParameters(axis, finds_largest=node.op == "ARG_MAX")
        node.output.resize(data.shape[:axis] + data.shape[axis + 1 :])
        require(data.size or not node.output.size, f"axis {axis} is empty, so it has no position to give")

    @property
    def axes(self) -> tuple[int]:
        return (self.parameters.axis,)

    def eval(self, node: Node) -> None:
        if not node.output.size:
            return
        data, (axis, finds_largest) = widened(node.input(0).array), self.parameters
        if data.dtype.kind == "f" and np.isnan(data).any():
            extreme = (np.fmax if finds_largest else np.fmin).reduce(data, axis, keepdims=True)
            node.output.array[...] = (data == extreme).argmax(axis)
        else:
            node.output.array[...] = data.argmax(axis) if finds_largest else data.argmin(axis)


@builtin("CUMSUM")
class Cumsum(Kernel):
    """Running totals along an axis. `exclusive` leaves out each value itself, and `reverse` runs from the end."""

    def prepare(self, node: Node) -> None:
        data, axis = node.expect_inputs(2)
        require_type(data, REALS + COMPLEX)
        require_same_type(data, node.output)
        require(not is_quantized(data), "it has no quantized form; dequantize the input first")
        node.output.resize(data.shape)
        self.exclusive: bool = node.options.exclusive
        self.reverse: bool = node.options.reverse
        self.axis = _the_axis(axis, data)

    def eval(self, node: Node) -> None:
        data, totals = (np.moveaxis(array, self.axis, 0) for array in (node.input(0).array, node.output.array))
        if self.reverse:
            data, totals = data[::-1], totals[::-1]
        if self.exclusive:
            totals[:1] = 0
            data, totals = data[:-1], totals[1:]
        totals[...] = np.cumsum(widened(data), 0)
