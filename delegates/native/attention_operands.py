"""Converts the operands of attention to the forms that its kernels read, and quantizes them where that is faster."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np

from ...kernels import NodePath
from ..ir.expr import Expr, check, clamp, fma, load, maximum, minimum, result, rewrite, select, with_views
from ..ir.memory import Buffer, View, scratch
from ..ir.operations import Attend, Function, Map, Operation, Reduce, buffers_read, changes_state, computations
from ..protocol import OtherPlan
from .microkernels.int16_attention import LARGEST_STEP, ROUNDER
from .passes import SharedCopies
from .select.attention import (
    can_use_int16,
    has_attention_kernel,
    has_many_queries,
    is_faster_in_int16,
    most_queries_in_a_line,
)
from .targets import Target

_MOST_LINES_TO_SPLIT = 8  # with more, a last line that is mostly repeats counts for little
_READERS_THAT_QUANTIZE = 3  # they find a row's least and its largest, and round it
_LARGEST_COMMON_KEY = 64.0  # rounding such keys moves the result about half as far as the next 8-bit step does
_SMALLEST, _LARGEST = 2.0**-100, float(np.finfo(np.float32).max)  # of the magnitudes that a row's factor can suit
_ROUNDER_BITS = int(np.float32(ROUNDER).view(np.int32))


def convert_attention_operands(function: Function, target: Target, takes_shortcuts: bool) -> Function:
    """int16 products are a shortcut, as in `passes/winograd.py`: if a check on the keys fails, the run starts again."""
    quantized_rows = cache(lambda: _quantized_rows(function))
    may_start_again = cache(lambda: takes_shortcuts and not changes_state(function.body))

    def converted(operation: Operation, copies: SharedCopies) -> list[Operation]:
        if not isinstance(operation, Attend):
            return [operation]
        first, *rest = (_converted_attention(part, target, copies) for part in _in_whole_lines(operation, target))
        suits_int16 = can_use_int16(first, target) and is_faster_in_int16(first, target)
        if suits_int16 and may_start_again() and _is_quantized_next(operation.out, quantized_rows()):
            first = _in_int16(first, copies.pending)
        return [first, *rest]

    return SharedCopies.rewrite(function, converted)


def _converted_attention(operation: Attend, target: Target, copies: SharedCopies) -> Attend:
    is_by_query = has_many_queries(operation, target)
    order = (0, 1, 3, 2) if is_by_query else (0, 1, 2, 3)  # the axis that lanes run along comes last

    def copied(view: View) -> View:
        """A copy whose last axis is contiguous. Other axes that are broadcast stay broadcast."""
        return copies.of(operation.node, view.without_repeats(axes=3)).broadcast(view.shape)

    def along_lanes(view: View) -> View:
        turned = view.transposed(order)
        return view if turned.strides[3] in (0, 1) else copied(turned).transposed(order)

    keys, values = (
        view if is_by_query or 1 in view.strides[2:] else copied(view) for view in (operation.keys, operation.values)
    )
    queries = operation.queries
    if queries.shape[3] > 1 and queries.strides[3] != 1:
        queries = copied(queries)
    score = with_views(operation.score, along_lanes)
    return replace(operation, queries=queries, keys=keys, values=values, score=score)


def _in_whole_lines(operation: Attend, target: Target) -> list[Attend]:
    """Splits the queries into those that fill the widest lines, those that fill whole registers, and the rest."""
    rows, line = operation.out.shape[2], most_queries_in_a_line(target)
    if rows < line and rows % target.lanes <= target.lanes // 2:
        line = target.lanes
    whole = rows - rows % line
    if not operation.is_repeatable and 0 < whole < min(rows, _MOST_LINES_TO_SPLIT * line):
        rest = _for_queries(operation, whole, rows - whole)
        if has_attention_kernel(rest):
            return [_for_queries(operation, 0, whole), *_in_whole_lines(rest, target)]
    return [operation]


def _for_queries(operation: Attend, first: int, count: int) -> Attend:
    part = operation.with_views(lambda view: view.sliced(2, first, count))
    return replace(part, keys=operation.keys, values=operation.values)


def _quantized_rows(function: Function) -> dict[Buffer, int]:
    """The scratch buffers that are read only to be quantized to 8 bits, each with the length of its rows."""
    operations = list(computations(function.body))
    ranges = (each for each in operations if isinstance(each, Reduce) and each.finds_range)
    lengths = {view.buffer: each.shape[-1] for each in ranges for view in each.sources() if view.is_whole}
    readers = Counter(buffer for each in operations for buffer in buffers_read(each)) if lengths else Counter()
    return {b: n for b, n in lengths.items() if b.kind == "scratch" and readers[b] == _READERS_THAT_QUANTIZE}


def _is_quantized_next(out: View, lengths: dict[Buffer, int]) -> bool:
    """Whether each query's results share an 8-bit scale. Their errors then follow the largest of them in any case."""
    length, channels = lengths.get(out.buffer), out.shape[3]
    if length is None or out.strides[3] != 1:
        return False
    return all(size % channels == 0 for size in (length, out.offset, *out.strides[:3]))


def _in_int16(operation: Attend, before: list[Operation]) -> Attend:
    """Quantizes the keys and values, with a scale for each key, so that no key can affect another."""
    node, (a, b, count, depth), channels = operation.node, operation.keys.shape, operation.values.shape[3]
    scores = (*operation.out.shape[:3], count)
    keys, values = (view.without_repeats(axes=2) for view in (operation.keys, operation.values))
    (key_scales, key_factors), (value_scales, value_factors) = (_scales(node, view, before) for view in (keys, values))
    before.append(_guard(node, key_scales))

    steps = scratch("int16", keys.shape)
    before.append(Map(node, steps, clamp(_rounded(keys, key_factors) - _ROUNDER_BITS, -LARGEST_STEP, LARGEST_STEP)))

    def of_keys(first: int, pairs: int) -> Expr:
        return _rounded(*(view.sliced(2, first, pairs, 2) for view in (values, value_factors)))

    pairs, whole = scratch("int32", (*values.shape[:2], -(-count // 2), channels)), count // 2
    if whole:
        before.append(Map(node, pairs.sliced(2, 0, whole), (of_keys(0, whole) & 0xFFFF) | (of_keys(1, whole) << 16)))
    if count % 2:
        before.append(Map(node, pairs.sliced(2, whole, 1), of_keys(count - 1, 1) & 0xFFFF))

    key_scales, value_scales = (view.transposed((0, 1, 3, 2)).broadcast(scores) for view in (key_scales, value_scales))
    return replace(
        operation,
        keys=steps.broadcast((a, b, count, depth)),
        values=pairs.broadcast((a, b, *pairs.shape[2:])),
        score=rewrite(operation.score, lambda part: part * load(key_scales) if part.op == "result" else part),
        value_scales=value_scales,
    )


def _guard(node: NodePath, key_scales: View) -> Reduce:
    """Fails if all of a head's keys are large, as a large bias makes them. Rounding would lose their differences.

    Keys of zero, such as those of an unused part of a cache, are left out.
    """
    size, least = load(key_scales) * float(LARGEST_STEP), result("float32")
    is_fine = (least <= _LARGEST_COMMON_KEY) | least.equals(np.inf)
    out, term = scratch("float32", (*key_scales.shape[:2], 1, 1)), select(size > 2 * _SMALLEST, size, np.inf)
    checked = check(least, is_fine, OtherPlan().message)
    return Reduce(node, out, checked, combine="min", shape=key_scales.shape, term=term, is_minor=True)


def _scales(node: NodePath, rows: View, before: list[Operation]) -> tuple[View, View]:
    """Each row's scale, and the factor that quantizes it. A row's NaN or infinity becomes its scale."""
    largest, scales, factors = (scratch(type, (*rows.shape[:3], 1)) for type in ("int32", "float32", "float32"))
    magnitude = load(rows).bits_as("int32") & 0x7FFFFFFF  # as an integer, NaN is the largest
    before.append(Reduce(node, largest, result("int32"), combine="max", shape=rows.shape, term=magnitude))
    size = maximum(load(largest).bits_as("float32"), _SMALLEST)
    before.append(Map(node, scales, size * (1 / LARGEST_STEP)))
    before.append(Map(node, factors, float(LARGEST_STEP) / minimum(size, _LARGEST)))
    return scales, factors


def _rounded(rows: View, factors: View) -> Expr:
    """An int32 that is `_ROUNDER_BITS` more than the nearest step. Its low half is therefore that step."""
    return fma(load(rows), load(factors.broadcast(rows.shape)), ROUNDER).bits_as("int32")
