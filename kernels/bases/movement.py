"""The base class of ops that only move values. Back ends turn such ops into views, and copy nothing."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...schema import Array
from ..node import Node
from ..parameters import DescribedKernel, Parameters
from ..parameters.movement import StridedView, ViewParameters

_MAX_AXES = 32  # a view may have twice the input's, and NumPy allows 64


class Rearrangement(DescribedKernel):
    """An op whose every output is a strided view of one input: reshapes, slices, transposes, splits, tiles."""

    data_slot: ClassVar[int] = 0

    def views(self, data: Array) -> Sequence[Array]:
        """One view for each output, holding its values in C order; the shape may differ from the output's.

        `data` is C-contiguous. This must not read or copy it: `describe` passes an array with no memory behind it,
        to learn the strides. Whatever else it needs, prepare keeps on `self`.
        """
        raise NotImplementedError

    def eval(self, node: Node) -> None:
        for view, output in zip(self.views(node.input(self.data_slot).array), node.outputs, strict=True):
            output.array.reshape(view.shape)[...] = view

    def describe(self, node: Node) -> Parameters | None:
        shape = node.input(self.data_slot).shape
        if not all(tensor.size and tensor.rank <= _MAX_AXES for tensor in (node.input(self.data_slot), *node.outputs)):
            return None
        strides = [math.prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape)]
        # Bytes that are never read stand in for the input, so NumPy's strides count elements.
        placeholder = as_strided(np.empty(1, np.uint8), shape, strides, writeable=False)
        views = (
            StridedView(view.shape, view.strides, _address(view) - _address(placeholder))
            for view in self.views(placeholder)
        )
        return ViewParameters(self.data_slot, tuple(views))


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])
