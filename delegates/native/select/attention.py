"""Chooses the attention kernel, and cuts the queries into lines."""

import math

import numpy as np

from ....schema import Array
from ...ir.flat import Bindings
from ...ir.memory import Buffer, View, constant, power_of_two_at_most
from ...ir.operations import Attend
from ..launch import Launch, Operand
from ..microkernels.attention import FLOAT, AttentionSpec, Matrix
from ..microkernels.few_queries import FewQueriesSpec
from ..microkernels.int16_attention import MOST_TERMS, Int16AttentionSpec
from ..microkernels.many_queries import ManyQueriesSpec
from ..targets import Target

_WIDEST_REGISTER = 16  # in lanes
_MOST_FEW_QUERIES = 4  # in a line
_MOST_LINES = 2**12
_MOST_TILE = 12
_FEWEST_INT16_QUERIES, _SHORTEST_INT16_AXIS = 64, 32  # at these sizes, the gain on Zen 3 is about a tenth
_KEYS_AND_VALUES = 2, 3  # among a launch's views; all queries share them


def has_attention_kernel(operation: Attend) -> bool:
    """Whether to use an attention kernel. With few queries and odd sizes, plain products are faster."""
    a, b, rows, _ = operation.out.shape
    if operation.is_repeatable:
        return a * b * rows <= _MOST_LINES * _WIDEST_REGISTER and _lanes_for_few(operation, _WIDEST_REGISTER) >= 4
    if rows >= _WIDEST_REGISTER:
        return a * b * rows <= _MOST_LINES * _WIDEST_REGISTER
    return a * b * rows <= _MOST_LINES and _lanes_for_few(operation, _WIDEST_REGISTER) >= 4


def has_many_queries(operation: Attend, target: Target) -> bool:
    return operation.out.shape[2] >= target.lanes and not operation.is_repeatable


def can_use_int16(operation: Attend, target: Target) -> bool:
    """Whether the int16 kernel can run it, and may."""
    depth = operation.keys.shape[3]
    return not operation.needs_floats and has_many_queries(operation, target) and depth % 2 == 0 and depth <= MOST_TERMS


def is_faster_in_int16(operation: Attend, target: Target) -> bool:
    """Every key and value must first be quantized, even a hidden one, and enough products must repay that."""
    (queries, channels), (keys, depth) = operation.out.shape[2:], operation.keys.shape[2:]
    is_large = queries >= _FEWEST_INT16_QUERIES and min(keys, depth + channels) >= _SHORTEST_INT16_AXIS
    may_be_mostly_hidden = operation.first_visible is not None and keys > 2 * queries  # as in a cache
    lies_in_rows = operation.keys.strides[3] == operation.values.strides[3] == 1
    return target.has_fast_pairs and is_large and lies_in_rows and not may_be_mostly_hidden


def most_queries_in_a_line(target: Target) -> int:
    return target.registers // 8 * target.lanes


def _lanes_for_few(operation: Attend, most: int) -> int:
    keys, depth = operation.keys.shape[2:]
    return math.gcd(most, depth, operation.out.shape[3], power_of_two_at_most(keys))


def attention_launch(operation: Attend, target: Target) -> Launch:
    bindings, (a, b, rows, channels), (keys, depth) = Bindings(), operation.out.shape, operation.keys.shape[2:]
    score, visible = bindings.flatten(operation.score), operation.first_visible
    scales = [operation.value_scales] if operation.value_scales else []
    out, queries, key_matrix, values = map(_matrix, (operation.out, *operation.operands()[:3]))
    is_many = has_many_queries(operation, target)
    layout = AttentionSpec(
        out=out,
        queries=queries,
        keys=key_matrix,
        values=values,
        score_views=tuple(map(_matrix, (*bindings.views, *scales))),
        score=score,
        visible_step=_matrix(visible).row_step if visible else None,
        depth=depth,
        channels=channels,
        rows=_rows_for_many(rows, target) if is_many else _balanced_size(rows, most=_MOST_FEW_QUERIES),
        lanes=target.lanes if is_many else _lanes_for_few(operation, target.lanes),
    )
    spec: ManyQueriesSpec | FewQueriesSpec
    if is_many:
        registers = layout.rows // target.lanes
        most_keys = min((target.registers - 2 - registers) // registers, _MOST_TILE)
        many = (Int16AttentionSpec if scales else ManyQueriesSpec)(
            **vars(layout), tile=_balanced_size(keys, most=most_keys)
        )
        spec, workspace_bytes = many, many.workspace_bytes
    else:
        spec = FewQueriesSpec(**vars(layout), repeats_keys=keys % layout.lanes > 0, zero_points=operation.zero_points)
        workspace_bytes = (keys + layout.lanes) * layout.rows * FLOAT
    views = [operation.out, *operation.operands()[: 5 if visible else 3], *bindings.views, *scales]
    offsets = _line_offsets(views, spec.rows)
    lines, workspace = len(offsets), Buffer("uint8", (workspace_bytes,))
    out_operand, *inputs = (Operand.of_whole(view, lines) for view in (*views, workspace.view()))
    return Launch(
        node=operation.node,
        spec=spec,
        sizes=[keys],
        bindings=bindings,
        out=out_operand,
        inputs=[*inputs, Operand.of_image(constant(offsets.reshape(1, lines, 1, -1)))],
        height=lines,
        cycles=a * b * keys * (depth + channels) * max(rows / target.lanes / 2, 0.25),
        workspace=workspace,
    )


def _rows_for_many(rows: int, target: Target) -> int:
    """The queries per line. Wide lines repeat more work in the last line, and narrow ones load more per product."""
    choices = range(target.lanes, min(rows, most_queries_in_a_line(target)) + 1, target.lanes)
    return min(choices, key=lambda line: -(-rows // line) * (line + target.lanes / 4))


def _balanced_size(count: int, most: int) -> int:
    """The smallest part size that needs no more parts than `most` does. It keeps the last part's overlap small."""
    return -(-count // -(-count // most))


def _matrix(view: View) -> Matrix:
    return Matrix(view.type, *(stride * view.buffer.item_size for stride in view.strides[2:]))


def _line_offsets(views: list[View], rows_in_line: int) -> Array:
    """In bytes, as [line, view]."""
    a, b, rows, _ = views[0].shape
    starts = np.minimum(np.arange(0, rows, rows_in_line), rows - rows_in_line)
    positions = np.stack(np.meshgrid(np.arange(a), np.arange(b), starts, indexing="ij"), axis=-1).reshape(-1, 3)
    steps = [
        np.array([*view.strides[:2], 0 if k in _KEYS_AND_VALUES else view.strides[2]]) * view.buffer.item_size
        for k, view in enumerate(views)
    ]
    return np.asarray(positions @ np.array(steps).T, np.int64)
