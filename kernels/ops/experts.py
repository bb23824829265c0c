"""The mixture of experts that litert-torch exports, and LiteRT runs through XNNPACK."""

import numpy as np

from ...schema import Array
from ...schema.model.values import unpack_bits
from ..checks import integer_option, require, require_type
from ..errors import KernelError
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.language import ExpertMatrices, ExpertsParameters
from ..registry import custom
from ..tensor import Tensor
from .curves import gelu

_STORED_TYPES = {"fp32": ("float32",), "int8": ("int8",), "int4": ("int4", "int8")}
_SIZES = ("num_experts", "num_active_experts", "model_dim", "hidden_dim")


@custom("moe")
class MixtureOfExperts(ParameterizedKernel[ExpertsParameters]):
    """Sends each token through the gated feed-forward layers of its chosen experts, and adds the weighted results."""

    def prepare(self, node: Node) -> None:
        weight_type, activation = node.options.get("weight_type"), node.options.get("activation", "gelu")
        require(
            weight_type in tuple(_STORED_TYPES), f"weight_type is {weight_type!r}, and should be fp32, int8 or int4"
        )
        require(activation in ("gelu", "gelu_tanh"), f"activation is {activation!r}, and should be gelu or gelu_tanh")
        experts, active, width, hidden = sizes = [integer_option(node.options, name) for name in _SIZES]
        require(min(sizes) > 0, f"{', '.join(_SIZES)} are {sizes}, and should all be positive")
        require(active <= experts, f"num_active_experts is {active}, and there are only {experts} experts")
        data, shares, choices, *stored, expert_scales = node.expect_inputs(7 if weight_type == "fp32" else 10)
        for tensor in (data, shares, expert_scales, node.output):
            require_type(tensor, ["float32"], f"tensor {tensor.index}")
        require_type(choices, ["int32"], "the tensor of chosen experts")
        require(data.size % width == 0, f"the input {data} does not divide into tokens of {width} values")
        for tensor in (shares, choices):
            _require_size(tensor, data.size // width * active, f"{active} for each token")
        _require_size(expert_scales, experts, "one for each expert")
        weights, scales = (stored, [None] * 3) if weight_type == "fp32" else (stored[::2], stored[1::2])
        gate, up, down = (
            _matrices(weights[k], scales[k], str(weight_type), experts, units, depth)
            for k, (units, depth) in enumerate([(hidden, width), (hidden, width), (width, hidden)])
        )
        self.parameters = ExpertsParameters(experts, active, gate, up, down, expert_scales, activation == "gelu_tanh")
        node.output.resize(data.shape)

    def eval(self, node: Node) -> None:
        experts, active, gate, up, down, expert_scales, approximates_gelu = self.parameters
        tokens, out = (tensor.array.reshape(-1, gate.depth) for tensor in (node.input(0), node.output))
        shares, choices = (tensor.array.reshape(-1) for tensor in node.inputs[1:3])
        if (strays := choices[(choices < -experts) | (choices >= experts)]).size:
            raise KernelError(f"index {strays[0]} is out of range for {experts} experts")
        choices, out[...] = choices % experts, 0
        for expert in np.unique(choices).tolist():
            routes = np.flatnonzero(choices == expert)
            gates, values = (tokens[routes // active] @ _matrix_of(each, expert, experts).T for each in (gate, up))
            results = (gelu(gates, approximates_gelu) * values) @ _matrix_of(down, expert, experts).T
            factors = shares[routes, None] * expert_scales.array.flat[expert]
            np.add.at(out, routes // active, results * factors)  # a token may choose an expert twice


def _require_size(tensor: Tensor, size: int, reason: str) -> None:
    require(tensor.size == size, f"tensor {tensor.index} is {tensor}, and should have {size} values: {reason}")


def _matrices(
    weights: Tensor, scales: Tensor | None, weight_type: str, experts: int, units: int, depth: int
) -> ExpertMatrices:
    require_type(weights, _STORED_TYPES[weight_type], f"with weight_type {weight_type}, tensor {weights.index}")
    rows, blocks, is_paired = units * experts, 1, (weight_type, weights.type) == ("int4", "int8")
    require(weight_type != "int4" or depth % 2 == 0, f"rows of {depth} int4 weights do not fill whole bytes")
    _require_size(weights, rows * depth // (1 + is_paired), f"{experts} matrices of {units} x {depth}")
    if scales:
        require_type(scales, ["float32"], f"tensor {scales.index}")
        blocks = max(scales.size // rows, 1) if weight_type == "int4" else 1
        _require_size(scales, rows * blocks, f"{blocks} for each row of weights")
        require(depth % blocks == 0, f"rows of {depth} weights do not divide into {blocks} blocks")
    return ExpertMatrices(weights, scales, units, depth, blocks, is_paired)


def _matrix_of(matrices: ExpertMatrices, expert: int, experts: int) -> Array:
    """One expert's [units, depth] weights, as real numbers."""
    weights, scales, units, depth, blocks, is_paired = matrices
    own = weights.array.reshape(units, experts, -1)[:, expert]
    if scales is None:
        return own
    steps = unpack_bits(own.ravel().view(np.uint8), "int4", units * depth) if is_paired else own
    real = steps.reshape(units, blocks, -1) * scales.array.reshape(units, experts, blocks, 1)[:, expert]
    return np.asarray(real.reshape(units, depth))
