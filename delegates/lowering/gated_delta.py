"""The gated delta rule. It works on a chunk of steps at a time, so that the state is updated by matrix products.

With S the state before a chunk, and decay[i, j] the product of the decays of the steps after j up to i:

    corrections = (I + A)^-1 (rate * (V - decay[i, start] * K S)),   A = rate * decay * K K^T, below the diagonal
    answers     = decay[i, start] * Q S + (decay * Q K^T, up to the diagonal) corrections
    next S      = decay[last, start] * S + (decay[last, j] * K)^T corrections

The zeros above the diagonals would carry a NaN or infinity back to earlier steps. So a chunk whose answers are not all
finite is done again, one step at a time.
"""

import numpy as np

from ...kernels import Node
from ...kernels.parameters.language import GatedDeltaParameters
from ...schema import Array, Shape
from ..ir.expr import Expr, call, literal, load, parameter, select
from ..ir.memory import View, constant, scratch
from .builder import Builder, broadcast, broadcast_scalar
from .movement import pad
from .rules import rule

_LONGEST_CHUNK = 32


@rule(GatedDeltaParameters, lambda node, _: True)
def _lower_gated_delta(builder: Builder, node: Node, parameters: GatedDeltaParameters) -> None:
    batch, key_heads, steps, _ = node.input(0).shape

    def by_key_head(view: View) -> View:
        """As [batch * key heads, heads that share each, rows, columns]."""
        return builder.reshaped(view, (batch * key_heads, view.shape[1] // key_heads, *(*view.shape, 1)[2:4]))

    *sequences, state = (by_key_head(builder.view(tensor)) for tensor in node.inputs)
    chunks = -(-steps // _LONGEST_CHUNK)
    if chunks == 1:
        answers, state = _chunk(builder, state, *sequences)
    else:
        length = -(-steps // chunks)
        sequences, state = [_padded(builder, view, chunks * length) for view in sequences], builder.copy(state)
        answers = scratch("float32", sequences[2].shape)
        with builder.counted_loop(chunks) as chunk:
            start = chunk * parameter(length)
            own, following = _chunk(builder, state, *(_rows(builder, view, start, length) for view in sequences))
            builder.update(answers.sliced(2, 0, length), start * parameter(answers.strides[2]), load(own))
            builder.write(state, load(following))
    builder.define(node.outputs[0], answers.sliced(2, 0, steps))
    builder.define(node.outputs[1], state)


def _padded(builder: Builder, sequence: View, steps: int) -> View:
    """Pads a sequence with steps of zeros, which leave the state unchanged."""
    if sequence.shape[2] == steps:
        return sequence
    out = scratch("float32", (*sequence.shape[:2], steps, sequence.shape[3]))
    pad(builder, sequence, out, (0, 0, 0, 0), literal(0, "float32"))
    return out


def _rows(builder: Builder, sequence: View, start: Expr, length: int) -> View:
    first = sequence.sliced(2, 0, length)
    offset = broadcast_scalar(start, first.shape) * parameter(sequence.strides[2])
    return builder.compute(load(first, offset), first.shape)


def _where(mask: Array, value: Expr, shape: Shape) -> Expr:
    return select(broadcast(constant(mask), shape), value, 0)


def _decays(builder: Builder, log_decay: View) -> View:
    """The decay from step j to step i, as [..., i, j]. Each has its own sum, as subtracting sums loses precision."""
    *heads, length, _ = log_decay.shape
    shape = (*heads, length, length, length + 1)
    last, step, first = np.ogrid[:length, :length, : length + 1]
    terms = _where((first <= step) & (step <= last), broadcast(log_decay.with_axis(2), shape), shape)
    sums = builder.reshaped(builder.reduce("add", terms, shape, axes=[3]), (*heads, length, length + 1))
    return builder.compute(call("exp", load(sums)), sums.shape)


def _inverse(builder: Builder, matrix: View) -> View:
    """Inverts I plus the strictly lower triangle of `matrix`, by doubling the size of inverted diagonal blocks."""
    shape, size = matrix.shape, 2
    row, column = np.ogrid[: shape[2], : shape[3]]

    def lower_left_blocks(size: int) -> Expr:
        return _where((row // size == column // size + 1) & (row // size % 2 == 1), load(matrix), shape)

    inverse = builder.compute(
        broadcast(constant(np.eye(shape[2], dtype=np.float32)), shape) - lower_left_blocks(1), shape
    )
    while size < shape[2]:
        change = builder.product(inverse, builder.product(builder.compute(lower_left_blocks(size), shape), inverse))
        inverse, size = builder.compute(load(inverse) - load(change), shape), 2 * size
    return inverse


def _chunk(
    builder: Builder, state: View, query: View, key: View, value: View, rate: View, log_decay: View
) -> tuple[View, View]:
    """The answers, and the next state."""
    *heads, length, _ = rows = value.shape
    square, decays = (*heads, length, length), _decays(builder, log_decay)
    since_start, between = decays.sliced(3, 0, 1), decays.sliced(3, 1, length)
    stacked = scratch("float32", (*key.shape[:2], 2 * length, key.shape[3]))  # so that the state is read just once
    for first, part in ((0, key), (length, query)):
        builder.write(stacked.sliced(2, first, length), load(part))
    key_columns = builder.dense(key.transposed((0, 1, 3, 2)))
    (key_recall, query_recall), (key_likeness, query_likeness) = (
        (product.sliced(2, 0, length), product.sliced(2, length, length))
        for product in (builder.product(stacked, state), builder.product(stacked, key_columns))
    )
    errors = load(value) - broadcast(since_start, rows) * load(key_recall)
    corrections = builder.compute(broadcast(rate, rows) * errors, rows)
    if length > 1:
        influence = builder.compute(broadcast(rate, square) * load(between) * broadcast(key_likeness, square), square)
        corrections = builder.product(_inverse(builder, influence), corrections)
    weights = _where(np.tri(length, dtype=bool), load(between) * broadcast(query_likeness, square), square)
    recent = builder.product(builder.compute(weights, square), corrections)
    answers = builder.compute(broadcast(since_start, rows) * load(query_recall) + load(recent), rows)
    until_end = between.sliced(2, length - 1, 1).transposed((0, 1, 3, 2))
    learnt = builder.product(key_columns, builder.compute(broadcast(until_end, rows) * load(corrections), rows))
    remembered = broadcast(since_start.sliced(2, length - 1, 1), state.shape) * load(state)
    following = builder.compute(remembered + load(learnt), state.shape)
    if length > 1:
        zero_if_finite = builder.reduce("add", load(answers) * 0.0, rows, axes=range(4))
        with builder.when(~load(builder.reshaped(zero_if_finite, ())).equals(0.0)):
            _answer_step_by_step(builder, answers, state, query, key, value, rate, log_decay)
    return answers, following


def _answer_step_by_step(builder: Builder, answers: View, state: View, *sequences: View) -> None:
    state, shape, row = builder.copy(state), state.shape, answers.sliced(2, 0, 1)
    with builder.counted_loop(answers.shape[2]) as step:

        def now(sequence: View, shape: Shape, is_column: bool = False) -> Expr:
            first = sequence.sliced(2, 0, 1)
            first = first.transposed((0, 1, 3, 2)) if is_column else first
            return load(first.broadcast(shape), broadcast_scalar(step, shape) * parameter(sequence.strides[2]))

        query, key, value, rate, log_decay = sequences
        decayed = load(state) * call("exp", now(log_decay, shape))
        recall = builder.reduce("add", now(key, shape, is_column=True) * decayed, shape, axes=[2])
        correction = builder.compute((now(value, row.shape) - load(recall)) * now(rate, row.shape), row.shape)
        following = builder.compute(decayed + now(key, shape, is_column=True) * broadcast(correction, shape), shape)
        builder.write(state, load(following))
        answer = builder.reduce("add", now(query, shape, is_column=True) * load(state), shape, axes=[2])
        builder.update(row, step * parameter(answers.strides[2]), load(answer))
