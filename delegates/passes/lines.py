"""Folds the long list of rows that a transformer works on into an image, whose lines are a few dozen rows each.

The scheduler can cut an image only along its height, and [1, 1, tokens, channels] has a height of one. As
[1, lines, tokens of a line, channels], a few lines can go through normalization, products and activations while they
are in cache, and each thread can have lines of its own.
"""

import math
from dataclasses import replace

from ...kernels.arithmetic.window import WindowAxis
from ...schema import Shape
from ..ir.memory import Buffer, View
from ..ir.operations import Computation, Convolve, Function, Map, Reduce, computations, rewrite_computations

_LINE_LENGTHS = (*range(64, 31, -1), *range(65, 129))  # best first


def fold_into_lines(function: Function) -> Function:
    convolutions = [each for each in computations(function.body) if isinstance(each, Convolve)]
    counts = {each.out.shape[2] for each in convolutions if _is_on_rows(each)}
    lengths = {count: length for count in counts if (length := _line_length(count))}
    if not lengths:
        return function
    # The source of a real window keeps its buffer, as padding is laid around that buffer's rows.
    buffers = {each.source.buffer: each.source.buffer for each in convolutions if not _is_on_rows(each)}

    def on_folded_buffer(view: View) -> View:
        old = view.buffer
        if old not in buffers:
            folded = _folded(old.shape, lengths) if old.kind == "scratch" and old.type != "bool" else None
            buffers[old] = Buffer(old.type, (1, *folded[:2], math.prod(folded[2:]))) if folded else old
        return view._replace(buffer=buffers[old])

    return rewrite_computations(function, lambda each: [_in_lines(each, lengths).with_views(on_folded_buffer)])


def _line_length(count: int) -> int | None:
    return next((length for length in _LINE_LENGTHS if length < count and count % length == 0), None)


def _is_on_rows(operation: Convolve) -> bool:
    batch, height, width, _ = operation.out.shape
    return batch == height == 1 and operation.window == (WindowAxis.pointwise(1), WindowAxis.pointwise(width))


def _folded(shape: Shape, lengths: dict[int, int]) -> Shape | None:
    """[lines, rows of a line, ...], if the shape starts with one of the counts of rows."""
    count, *rest = shape[next((k for k, size in enumerate(shape) if size > 1), 0) :] or (1,)
    return (count // lengths[count], lengths[count], *(rest or [1])) if count in lengths else None


def _in_lines(operation: Computation, lengths: dict[int, int]) -> Computation:
    folded = _folded(operation.out.shape, lengths)
    if folded is None or len(folded) > 3:
        return operation

    def fold(view: View) -> View:
        lines = view.reshaped((1, *folded[:2], view.size // math.prod(folded[:2])))
        assert lines is not None
        return lines

    if isinstance(operation, Convolve) and _is_on_rows(operation) and math.prod(folded[:2]) == operation.out.shape[2]:
        window = WindowAxis.pointwise(folded[0]), WindowAxis.pointwise(folded[1])
        return replace(operation.with_views(fold), window=window)
    if isinstance(operation, Reduce) and (*operation.shape[:-1], 1) == operation.out.shape and folded[2] == 1:
        return replace(operation.with_views(fold), shape=(1, *folded[:2], operation.shape[-1]))
    return operation.with_views(fold) if isinstance(operation, Map) else operation
