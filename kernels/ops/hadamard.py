"""The rotation that AI Edge Quantizer puts before quantized weights, to spread outliers."""

import numpy as np

from ..checks import integer_option, require, require_same_type, require_type
from ..node import Node
from ..parameters import DescribedKernel
from ..parameters.spectra import HadamardParameters
from ..registry import custom


@custom("aeq.hadamard_rotation")
class HadamardRotation(DescribedKernel):
    """Applies the orthonormal Walsh-Hadamard transform to each block of the last axis."""

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        require_type(data, ["float32"])
        require_same_type(data, node.output)
        # Like LiteRT, this ignores the option random_binary_vector.
        self.size = integer_option(node.options, "hadamard_size")
        require(
            self.size > 0 and self.size.bit_count() == 1, f"hadamard_size is {self.size}, and should be a power of 2"
        )
        require(data.rank and data.shape[-1] % self.size == 0, f"{data} does not divide into blocks of {self.size}")
        node.output.resize(data.shape)

    def describe(self, node: Node) -> HadamardParameters:
        return HadamardParameters(self.size)

    def eval(self, node: Node) -> None:
        values = node.input(0).array.reshape(-1, self.size)
        for _ in range(self.size.bit_length() - 1):  # each round combines neighbours, and moves them half a block apart
            even, odd = values[:, ::2], values[:, 1::2]
            values = np.concatenate([even + odd, even - odd], axis=1)
        node.output.array[...] = values.reshape(node.output.shape) * np.float32(self.size**-0.5)
