"""Ops that combine the rows of a tensor which share an id."""

from typing import ClassVar

import numpy as np

from ..arithmetic.indexing import in_range
from ..arithmetic.quantization import integer_range
from ..checks import (
    INTEGERS,
    known_int,
    known_ints,
    require,
    require_rank_at_least,
    require_same_type,
    require_shape,
    require_type,
)
from ..node import Kernel, Node
from ..registry import builtin
from ..tensor import Tensor

_TYPES = ("float32", "float16", "float64", *INTEGERS)


class Segments(Kernel):
    """Combines the rows of each segment in order. An empty segment gets the initial value. Negative ids are skipped."""

    combine: ClassVar[np.ufunc]

    def start(self, output: Tensor) -> float:
        return float(self.combine.identity)

    def prepare(self, node: Node) -> None:
        data, ids = node.input(0), node.input(1)
        require_type(data, _TYPES)
        require_same_type(data, node.output)
        require_type(ids, INTEGERS, "the id tensor")
        require_shape(ids, data.shape[: ids.rank], "the id tensor")
        node.output.resize((self.count(node), *data.shape[ids.rank :]))

    def count(self, node: Node) -> int:
        return known_int(node.expect_inputs(3)[2], "the number of segments")

    def eval(self, node: Node) -> None:
        data, ids, output = node.input(0).array, node.input(1).array, node.output
        used = ids >= 0
        output.array[...] = self.start(output)
        self.combine.at(output.array, in_range(ids[used], output.shape[0], "segment"), data[used])


def _finite_range(tensor: Tensor) -> tuple[float, float]:
    if tensor.type in INTEGERS:
        return integer_range(tensor.type)
    largest = float(np.finfo(tensor.dtype).max)
    return -largest, largest


@builtin("UNSORTED_SEGMENT_SUM")
class UnsortedSegmentSum(Segments):
    """Adds up the rows that share an id."""

    combine = np.add


@builtin("UNSORTED_SEGMENT_PROD")
class UnsortedSegmentProd(Segments):
    """Multiplies the rows that share an id."""

    combine = np.multiply


@builtin("UNSORTED_SEGMENT_MAX")
class UnsortedSegmentMax(Segments):
    """Takes the largest values among the rows that share an id."""

    combine = np.fmax

    def start(self, output: Tensor) -> float:
        return _finite_range(output)[0]


@builtin("UNSORTED_SEGMENT_MIN")
class UnsortedSegmentMin(Segments):
    """Takes the smallest values among the rows that share an id."""

    combine = np.fmin

    def start(self, output: Tensor) -> float:
        return _finite_range(output)[1]


@builtin("SEGMENT_SUM")
class SegmentSum(Segments):
    """Adds up each run of rows that share an id; the ids count up from 0."""

    combine = np.add

    def count(self, node: Node) -> int:
        data, id_tensor = node.expect_inputs(2)
        require_rank_at_least(data, 1)
        ids = known_ints(id_tensor, "the id tensor")
        rises = np.diff(ids)
        require(
            ids[:1] in ((), (0,)) and ((rises == 0) | (rises == 1)).all(),
            "the ids should start at 0 and rise by 0 or 1",
        )
        return ids[-1] + 1 if ids else 0
