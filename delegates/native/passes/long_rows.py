"""Writes out the padding of a convolution along one long row, as models of sound have.

Padding is otherwise laid around whole rows. Without it, a row can be cut into pieces, for threads and for the cache.
"""

from collections.abc import Iterator
from dataclasses import replace

from ...ir.expr import literal, load
from ...ir.function import Function, rewrite_computations
from ...ir.memory import scratch
from ...ir.operations import Computation, Convolve, Map

_FEWEST_PIXELS = 256
_FEWEST_PRODUCTS = 2**21


def pad_long_rows(function: Function) -> Function:
    return rewrite_computations(
        function, lambda each: _with_padding_written(each) if isinstance(each, Convolve) and _is_long(each) else [each]
    )


def _is_long(operation: Convolve) -> bool:
    (down, across), (batch, height, width, _) = operation.window, operation.out.shape
    is_one_row = batch == height == down.size == 1 and not down.is_padded
    is_large = width >= _FEWEST_PIXELS and width * operation.filter.weights.size >= _FEWEST_PRODUCTS
    return is_one_row and is_large and across.is_padded and across.before >= 0


def _with_padding_written(operation: Convolve) -> Iterator[Computation]:
    node, source, (down, across) = operation.node, operation.source, operation.window
    width = across.before + across.size + across.after
    padded = scratch(source.type, (1, 1, width, source.shape[3]))
    fill = literal(operation.zero_point, "float32" if source.type == "float32" else "int32")
    for start, count in ((0, across.before), (width - across.after, across.after)):
        if count:
            yield Map(node, padded.sliced(2, start, count), fill)
    yield Map(node, padded.sliced(2, across.before, across.size), load(source))
    yield replace(operation, source=padded, window=(down, replace(across, size=width, before=0)))
