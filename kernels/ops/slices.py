"""SLICE and STRIDED_SLICE."""

from collections.abc import Sequence

from ...schema import Array, Options, Shape
from ..arithmetic.indexing import part_of
from ..bases.movement import Rearrangement
from ..checks import known_ints, require, require_same_type, require_shape
from ..node import Node
from ..registry import builtin


class Slicing(Rearrangement):
    """An op that takes one Python slice along each axis of its input."""

    slices: tuple[slice, ...]

    def views(self, data: Array) -> Sequence[Array]:
        return [part_of(data, self.slices)]


@builtin("SLICE")
class Slice(Slicing):
    """Takes a slice, given its start and its size along each axis. A size of -1 runs to the end."""

    def prepare(self, node: Node) -> None:
        data, begin, size = node.expect_inputs(3)
        require_same_type(data, node.output)
        require_shape(begin, (data.rank,), "begin")
        require_shape(size, (data.rank,), "size")
        starts, sizes = known_ints(begin, "begin"), known_ints(size, "size")
        axes = zip(starts, sizes, data.shape, strict=True)
        self.slices = tuple(slice(start, whole if count == -1 else start + count) for start, count, whole in axes)
        require(
            all(0 <= cut.start <= cut.stop <= whole for cut, whole in zip(self.slices, data.shape, strict=True)),
            f"a box of size {list(sizes)} at {list(starts)} does not fit in {list(data.shape)}",
        )
        node.output.resize(cut.stop - cut.start for cut in self.slices)


@builtin("STRIDED_SLICE")
class StridedSlice(Slicing):
    """Indexes a tensor as Python does, with steps, single positions, new axes and an ellipsis."""

    def prepare(self, node: Node) -> None:
        data, begin, end, strides = node.expect_inputs(4)
        require_same_type(data, node.output)
        require_shape(end, begin.shape, "end")
        require_shape(strides, begin.shape, "strides")
        bounds = known_ints(begin, "begin"), known_ints(end, "end"), known_ints(strides, "strides")
        entries = list(zip(*bounds, strict=True))
        self.slices, shape = _resolve(entries, node.options, data.shape)
        node.output.resize(shape)


def _resolve(entries: list[tuple[int, int, int]], options: Options, shape: Shape) -> tuple[tuple[slice, ...], Shape]:
    """One slice for each axis of the input, and the shape of the result."""
    ellipses = [k for k in range(len(entries)) if options.ellipsis_mask >> k & 1]
    require(len(ellipses) <= 1, "it has more than one ellipsis")
    new_axes = [k for k in range(len(entries)) if options.new_axis_mask >> k & 1 and k not in ellipses]
    indexed = len(entries) - len(ellipses) - len(new_axes)
    require(indexed <= len(shape), f"it indexes {indexed} axes, and the input has shape {list(shape)}")
    slices: list[slice] = []
    sizes: list[int] = []
    for k, entry in enumerate(entries):
        if k in ellipses:
            skipped = shape[len(slices) :][: len(shape) - indexed]
            slices += [slice(None)] * len(skipped)
            sizes += skipped
        elif k in new_axes:
            sizes.append(1)
        else:
            size = shape[len(slices)]
            slices.append(_one_axis(entry, size, options, 1 << k))
            if not options.shrink_axis_mask >> k & 1:
                sizes.append(len(range(size)[slices[-1]]))
    rest = shape[len(slices) :]
    return (*slices, *[slice(None)] * len(rest)), (*sizes, *rest)


def _one_axis(entry: tuple[int, int, int], size: int, options: Options, bit: int) -> slice:
    begin, end, step = entry
    require(step != 0, "a stride is 0")
    start = slice(None if options.begin_mask & bit else begin, None, step).indices(size)[0]
    if options.shrink_axis_mask & bit:
        require(0 <= start < size, f"index {begin} is out of range for an axis of size {size}")
        return slice(start, start + 1)
    if start < 0:  # a backward walk that begins before the first cell
        return slice(0, 0)
    return slice(start, None if options.end_mask & bit else end + start if options.offset else end, step)
