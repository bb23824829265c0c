"""L2_NORMALIZATION and LOCAL_RESPONSE_NORMALIZATION, both along the last axis."""

from functools import partial

import numpy as np

from ...schema import Array
from ..arithmetic.quantization import clamp, shifted, type_bounds
from ..arithmetic.transcendental import inverse_sqrt
from ..bases.elementwise import widened
from ..checks import EIGHT_BIT, FLOATS, require, require_same_type, require_type
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.reduce import L2NormalizationParameters, LocalResponseParameters
from ..registry import builtin
from ..tensor import Tensor


def _prepare_rows(node: Node, types: tuple[str, ...]) -> None:
    (data,) = node.expect_inputs(1)
    require_type(data, types)
    require_same_type(data, node.output)
    require(data.rank >= 1, "the input is a scalar, and needs an axis to normalize along")
    node.output.resize(data.shape)


def _unit_rows(data: Tensor, output: Tensor, raw: Array) -> Array:
    steps = raw - data.zero_point
    inverse = inverse_sqrt(np.square(steps).sum(-1, keepdims=True))
    # int8 and uint8 multiply by the output's 128 steps at different points, so they round differently.
    unit = inverse.apply(steps << 7) if data.type == "uint8" else shifted(inverse, 7).apply(steps)
    return clamp(unit + output.zero_point, type_bounds(output))


@builtin("L2_NORMALIZATION")
class L2Normalization(ParameterizedKernel[L2NormalizationParameters]):
    """Scales each vector along the last axis to length 1. A vector of zeros stays as it is."""

    def prepare(self, node: Node) -> None:
        _prepare_rows(node, FLOATS + EIGHT_BIT)
        require(node.options.fused_activation_function == "NONE", "it takes no fused activation")
        output = node.output
        if output.type in EIGHT_BIT:
            middle = 128 if output.type == "uint8" else 0
            is_unit_range = (output.scale, output.zero_point) == (1 / 128, middle)
            require(is_unit_range, f"the output needs scale 1/128 and zero point {middle}")
        rule = partial(_unit_rows, node.input(0), output) if output.type in EIGHT_BIT else None
        self.parameters = L2NormalizationParameters(rule)

    def eval(self, node: Node) -> None:
        data, output = node.input(0), node.output
        if self.parameters.quantized:
            output.array[...] = self.parameters.quantized(data.array.astype(np.int64))
        else:
            x = widened(data.array)
            output.array[...] = x / np.maximum(
                np.sqrt(np.square(x).sum(-1, keepdims=True)), self.parameters.smallest_norm
            )


@builtin("LOCAL_RESPONSE_NORMALIZATION")
class LocalResponseNormalization(ParameterizedKernel[LocalResponseParameters]):
    """Divides each value by (bias + alpha * s) ** beta, where s sums the squares of the channels within `radius`."""

    def prepare(self, node: Node) -> None:
        _prepare_rows(node, FLOATS)
        options = node.options
        require(options.radius >= 0, f"the radius is {options.radius}, and should not be negative")
        radius = min(options.radius, node.output.shape[-1])
        self.parameters = LocalResponseParameters(radius, options.bias, options.alpha, options.beta)

    def eval(self, node: Node) -> None:
        x, (_, bias, alpha, beta) = widened(node.input(0).array), self.parameters
        node.output.array[...] = x * (bias + alpha * self._window_sums(np.square(x))) ** -beta

    def _window_sums(self, squares: Array) -> Array:
        """Adds runs of 1, 2, 4, ... channels. A cumulative sum would lose small channels after a large one."""
        radius = self.parameters.radius
        channels, width = squares.shape[-1], 2 * radius + 1
        runs = np.pad(squares, [(0, 0)] * (squares.ndim - 1) + [(radius, radius)])
        sums, start = np.zeros_like(squares), 0
        for length in (1 << bit for bit in range(width.bit_length())):
            if width & length:
                sums += runs[..., start : start + channels]
                start += length
            runs = runs[..., :-length] + runs[..., length:]
        return sums
