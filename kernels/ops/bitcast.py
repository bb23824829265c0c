"""BITCAST."""

import numpy as np

from ...schema.types import PACKED_BITS
from ..checks import require
from ..node import Kernel, Node
from ..registry import builtin


@builtin("BITCAST")
class Bitcast(Kernel):
    """Reads a tensor's bytes as another type. A narrower type adds a last axis, and a wider type removes one."""

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        for tensor in (data, node.output):
            require(not tensor.dtype.hasobject and tensor.type not in PACKED_BITS, f"cannot bitcast {tensor.type}")
        old, new = data.dtype.itemsize, node.output.dtype.itemsize
        if old >= new:
            node.output.resize(data.shape if old == new else (*data.shape, old // new))
            return
        require(
            data.shape[-1:] == (new // old,), f"to become {node.output.type}, {data} needs a last axis of {new // old}"
        )
        node.output.resize(data.shape[:-1])

    def eval(self, node: Node) -> None:
        node.output.array.reshape(-1).view(np.uint8)[...] = node.input(0).array.reshape(-1).view(np.uint8)
