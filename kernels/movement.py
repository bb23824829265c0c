"""Bases for ops that only move values. Delegates read these to move nothing at all."""

from collections.abc import Sequence
from typing import ClassVar

from ..schema import Array
from .node import Kernel, Node


class Rearrangement(Kernel):
    """An op whose every output is a strided view of one input: reshapes, slices, transposes, splits, tiles."""

    data_slot: ClassVar[int] = 0

    def views(self, data: Array) -> Sequence[Array]:
        """One view for each output, holding its values in C order; the shape may differ from the output's.

        `data` is C-contiguous. This must not read or copy it: delegates pass an array with no memory behind it,
        to learn the strides. Whatever else it needs, prepare keeps on `self`.
        """
        raise NotImplementedError

    def eval(self, node: Node) -> None:
        for view, output in zip(self.views(node.input(self.data_slot).array), node.outputs, strict=True):
            output.array.reshape(view.shape)[...] = view
