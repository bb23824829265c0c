"""Attention as exports spell it out in plain ops, with each kind of mask and each layout of its operands."""

import numpy as np

from support.traced_graphs import constant, integers, need

HIDDEN = [-np.inf, float(np.finfo(np.float32).min), -1e30, -1e9]
_BOOL = ("bool", None)


def _number(value):
    return constant(np.float32(value))


def laid_out(g, shape):
    """A computed tensor of this shape: stored as it is, with other axes adjacent, or as part of a larger one."""
    order, rank = list(range(len(shape))), len(shape)
    if g.chance(0.15):
        starts = [g.between(0, 2) for _ in shape]
        whole = g.computed([size + start + g.between(0, 2) for size, start in zip(shape, starts, strict=True)])
        return g.op("SLICE", [whole, integers(starts), integers(shape)], whole)
    if g.chance(0.4):
        a, b = g.pick([(rank - 1, rank - 2), (max(rank - 3, 0), rank - 2), (0, rank - 1)])
        order[a], order[b] = b, a
        stored = g.computed([shape[axis] for axis in order])
        return g.op("TRANSPOSE", [stored, integers(order)], stored)
    return g.computed(shape)


def _visible(g, shape, has_blind_rows):
    """Which keys each query sees: those up to its own place, a window of those, a filled stretch, or any."""
    *leading, queries, keys = shape
    last = g.rng.integers(0, keys, (*leading, 1, 1)) + np.arange(queries)[:, None] * g.pick([1, 1, 0])
    distance = np.minimum(last, keys - 1) - np.arange(keys)
    visible = (distance >= 0) & (distance < g.pick([keys, g.between(1, keys), g.between(1, 9)]))
    if g.chance(0.2):
        visible = (distance == 0) | (g.rng.random(shape) < g.pick([0.02, 0.5]))
    return visible & (g.rng.random((*leading, queries, 1)) < 0.7) if has_blind_rows else visible


def _converted_attention(g, rounds):
    return constant(rounds[0]) if g.chance(0.25) else g.input(rounds)


def _masked(g, scores):
    shape = [size if g.chance(0.5 if k < scores.rank - 2 else 0.8) else 1 for k, size in enumerate(scores.shape[:-1])]
    shape, hidden = (*shape[g.between(0, scores.rank - 2) :], scores.shape[-1]), g.pick(HIDDEN)
    # With -inf, a row that sees nothing is NaN. With -1e9, it hangs on how each score rounds.
    rounds = [_visible(g, shape, -np.inf < hidden < -1e9 and g.chance(0.3)) for _ in range(g.round_count)]
    if g.chance(0.4):
        if g.chance(0.5):
            return g.op("SELECT_V2", [_converted_attention(g, rounds), scores, _number(hidden)], scores)
        return g.op("SELECT_V2", [_converted_attention(g, [~each for each in rounds]), _number(hidden), scores], scores)
    biases = g.rng.uniform(-3, 0, shape) * g.chance(0.3)
    mask = _converted_attention(g, [np.where(each, biases, hidden).astype(np.float32) for each in rounds])
    return g.op("ADD", [scores, mask][:: g.pick([1, 1, -1])], scores)


def _capped(g, scores):
    cap = _number(g.pick([0.5, 30]))
    return g.op("MUL", [g.op("TANH", [g.op("DIV", [scores, cap], scores)], scores, exact=False), cap], scores)


def _biased(g, scores):
    """By an operand of any shape that broadcasts."""
    bias = laid_out(g, [g.pick([1, size]) for size in scores.shape])
    return g.op(g.pick(["ADD", "SUB", "MUL"]), [scores, bias], scores)


def attend(g, queries, keys, values, mask, *, are_keys_turned=False, are_values_turned=False):
    """`mask` takes the scores and returns them. A matrix that is turned has a column for each key."""
    with g.pattern():
        scores = g.op("BATCH_MATMUL", [queries, keys], queries, exact=False, adj_y=not are_keys_turned)
        shares = g.op("SOFTMAX", [mask(scores)], scores, exact=False, beta=1.0)
    return g.op("BATCH_MATMUL", [shares, values], queries, exact=False, adj_y=are_values_turned)


def attention(g, x, keys=None, channels=None, is_masked=None):
    """`x` has the queries. With 3 or 4 axes, heads may share their keys and values."""
    need(x.type == "float32" and 2 <= x.rank <= 4 and not g.shapes_vary and not g.has_all_inputs)
    need(all(np.abs(values).max() < 5 for values in x.rounds))
    keys, channels = keys or g.pick([g.channels(), g.between(64, 200)]), channels or g.channels()
    heads, depth = [size if g.chance(0.8) else 1 for size in x.shape[:-2]], x.shape[-1]
    is_masked = g.chance(0.7) if is_masked is None else is_masked

    def mask(scores):
        scores = g.op("MUL", [scores, _number(depth**-0.5)], scores) if g.chance(0.7) else scores
        scores = _capped(g, scores) if g.chance(0.2) else scores
        scores = _biased(g, scores) if not is_masked and g.chance(0.4) else scores
        return _masked(g, scores) if is_masked else scores

    turned = {"are_keys_turned": g.chance(0.5), "are_values_turned": g.chance(0.5)}
    matrices = (
        laid_out(g, (*heads, *(keys, size)[:: -1 if is_turned else 1]))
        for size, is_turned in zip((depth, channels), turned.values(), strict=True)
    )
    return attend(g, x, *matrices, mask, **turned)


def decoding_loop(g, heads, rows, keys, depth, scales_queries):
    """Each turn writes a key and a value into caches, and attends to the places filled so far."""
    first, stop = g.input([np.int32([g.between(0, keys - 4)]) for _ in range(g.round_count)]), g.between(1, keys)
    turns = g.input([np.int32([g.between(0, 3)]) for _ in range(g.round_count)])
    arguments = [turns, first, *(g.computed((1, heads, size, depth)) for size in (rows, keys, keys))]
    test, body = g.callee(arguments), g.callee(arguments)
    test.returning(test.op("GREATER", [test.inputs[0], integers([0])], _BOOL))
    left, place, x, *caches = body.inputs
    entry = body.op("SLICE", [x, integers([0] * 4), integers([1, heads, 1, depth])], x)
    start = body.op("MUL", [place, integers([0, 0, 1, 0])], place)
    caches = [body.op("DYNAMIC_UPDATE_SLICE", [cache, entry, start], x) for cache in caches]
    distance = body.op("SUB", [place, integers(np.arange(keys))], place)
    ends = [body.op(op, [distance, integers([end])], _BOOL) for op, end in (("GREATER_EQUAL", 0), ("LESS", stop))]
    visible = body.op("LOGICAL_AND", ends, _BOOL)
    hidden = _number(g.pick(HIDDEN))
    x = body.op("MUL", [x, _number(depth**-0.5)], x) if scales_queries else x
    mixed = attend(body, x, *caches, lambda scores: body.op("SELECT_V2", [visible, scores, hidden], scores))
    counters = (body.op(op, [counter, integers([1])], left) for op, counter in (("SUB", left), ("ADD", place)))
    body.returning(*counters, mixed, *caches)
    graphs = {"cond_subgraph_index": test, "body_subgraph_index": body}
    return g.op("WHILE", arguments, body.outputs, exact=False, **graphs)[2]


LAYERS = {attention: 3}
