"""LiteRT's custom ops for attention and for updating a KV cache."""

from ...kernels import Node
from ...kernels.parameters.language import (
    AttentionParameters,
    ExternalCacheParameters,
    InternalCacheParameters,
    outside_cache_problem,
)
from ..ir.expr import Expr, as_index, call, check, clamp, literal, load, parameter, result, select
from ..ir.memory import View, scratch
from ..ir.operations import Softmax
from .builder import Builder, broadcast, positions
from .rules import rule
from .state import zeroed_if_unset

_HEADS_FIRST = (0, 2, 1, 3)


@rule(AttentionParameters, lambda node, _: True)
def _lower_attention(builder: Builder, node: Node, parameters: AttentionParameters) -> None:
    query, key, value = (builder.view(tensor).transposed(_HEADS_FIRST) for tensor in node.inputs[:3])
    (batch, heads, steps, depth), (_, key_heads, key_count, _) = query.shape, key.shape
    rows = (batch, key_heads, heads // key_heads * steps)  # the heads that share a key lie one below another
    scaled = builder.compute(load(query) * parameter(parameters.scale, "float32"), query.shape)
    scores = builder.product(builder.reshaped(scaled, (*rows, depth)), key.transposed((0, 1, 3, 2)))
    if parameters.cap:
        cap = parameter(parameters.cap, "float32")
        scores = builder.compute(call("tanh", load(scores) / cap) * cap, scores.shape)
    if mask := node.optional(3):
        by_head = builder.view(mask).broadcast((batch, heads, steps, key_count))
        distinct = key_heads if by_head.strides[1] else 1
        own = builder.reshaped(
            by_head.sliced(1, 0, distinct * heads // key_heads), (batch, distinct, rows[2], key_count)
        )
        scores = builder.compute(load(scores) + broadcast(own, scores.shape), scores.shape)
    shares = scratch("float32", scores.shape)
    builder.operations.append(Softmax(builder.path, shares, result("float32"), scores))
    mixed = builder.product(shares, value)
    builder.define(node.output, builder.reshaped(mixed, query.shape).transposed(_HEADS_FIRST))


def _checked(start: Expr, steps: int, entries: int) -> Expr:
    fits = (start >= 0) & (start <= parameter(entries - steps))
    return check(clamp(start, 0, entries - steps), fits, outside_cache_problem(entries))


def _used_steps(builder: Builder, given: View) -> View:
    """The number of valid steps. The first position that is lower than the one before it ends the list."""
    (steps,) = given.shape
    if steps == 1:
        return builder.compute(literal(1, "int32"), ())
    falls = load(given.sliced(0, 1, steps - 1)) < load(given.sliced(0, 0, steps - 1))
    ends = select(falls, positions(0, (steps - 1,)) + 1, parameter(steps))
    return builder.reshaped(builder.reduce("min", ends, (steps - 1,), axes=[0]), ())


@rule(ExternalCacheParameters, lambda node, _: True)
def _lower_external_cache(builder: Builder, node: Node, parameters: ExternalCacheParameters) -> None:
    key_cache, value_cache, given, keys, values = map(builder.view, node.inputs)
    used, step = broadcast(_used_steps(builder, given), given.shape), positions(0, given.shape)
    # The steps that go unused repeat the last that is used.
    steps = builder.compute(select(step < used, step, used - 1), given.shape)
    position = load(given.restrided(given.shape, (0,)), load(steps) * parameter(given.strides[0]))
    targets = builder.compute(_checked(position, 1, parameters.entries), given.shape)
    outs = list(map(builder.destination, node.outputs))
    for out, cache in zip(outs, (key_cache, value_cache), strict=True):
        builder.write(out, load(cache))
    with builder.counted_loop(given.size) as index:
        own_step, target = (builder.compute(load(view.restrided((), ()), index), ()) for view in (steps, targets))
        for out, update in zip(outs, (keys, values), strict=True):
            first = update.sliced(1, 0, 1)
            entry = load(first, broadcast(own_step, first.shape) * parameter(update.strides[1]))
            builder.update(out.sliced(1, 0, 1), load(target) * parameter(out.strides[1]), entry)


@rule(InternalCacheParameters, lambda node, _: True)
def _lower_internal_cache(builder: Builder, node: Node, parameters: InternalCacheParameters) -> None:
    (given, *updates), entries, shape = map(builder.view, node.inputs), parameters.entries, node.outputs[0].shape
    caches = [zeroed_if_unset(builder, name, "float32", shape) for name in (parameters.keys, parameters.values)]
    first_position, steps = zeroed_if_unset(builder, parameters.first_position, "int64", ()), given.size
    wanted = as_index(clamp(load(given.restrided((), ())), -1, 2**62) - load(first_position))
    excess = clamp(clamp(wanted, 0, 2 * entries) + parameter(steps - entries), 0, entries)
    dropped = builder.compute(excess, ())
    start = builder.compute(_checked(wanted - load(dropped), steps, entries), ())
    with builder.when(load(dropped) > 0):
        builder.write(first_position, load(first_position) + load(dropped).to("int64"))
        for cache in caches:
            shift = broadcast(dropped, shape)
            offset = select(positions(1, shape) + shift < parameter(entries), shift, 0) * parameter(cache.strides[1])
            builder.write(cache, load(builder.compute(load(cache, offset), shape)))
    for cache, update, output in zip(caches, updates, node.outputs, strict=True):
        builder.update(cache.sliced(1, 0, steps), load(start) * parameter(cache.strides[1]), load(update))
        builder.write(builder.destination(output), load(cache))
