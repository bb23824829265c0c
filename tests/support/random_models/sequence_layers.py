"""The layers of random graphs that work on sounds and tokens."""

import numpy as np

from support.traced_graphs import constant, integers, need

_FLOAT = ("float32", None)


def _need_steady_floats(g, x, rank=None):
    need(x.type == "float32" and x.rank and rank in (None, x.rank) and not g.shapes_vary)


def spectrum(g, x):
    need(x.type == "float32" and x.rank >= 2)
    lengths = [g.pick([1, 1, x.shape[-2], g.between(1, 6)]), g.pick([x.shape[-1], 64, g.between(1, 300)])]
    z = g.op("RFFT2D", [x, integers(lengths)], ("complex64", None), exact=False)
    return g.op(g.pick(["COMPLEX_ABS", "REAL", "IMAG", "CAST"]), [z], _FLOAT, exact=False)


def rotation(g, x):
    need(x.type == "float32" and x.rank)
    return g.op("aeq.hadamard_rotation", [x], x, exact=False, hadamard_size=x.shape[-1] & -x.shape[-1])


def attention(g, x):
    _need_steady_floats(g, x, rank=4)
    batch, steps, heads, depth = x.shape
    places, key_heads = g.channels(), g.pick([n for n in range(1, heads + 1) if heads % n == 0])
    reads = [x, *(g.computed((batch, places, key_heads, depth)) for _ in "kv")]
    if g.chance(0.7):
        reads.append(g.computed([g.pick([1, n]) for n in (batch, heads, steps, places)][g.between(0, 2) :], -9, 0))
    return g.op("odml.scaled_dot_product_attention", reads, x, exact=False, logit_cap=g.pick([0.0, 2.0]))


def experts(g, x):
    _need_steady_floats(g, x)
    width, hidden, count = x.shape[-1], 2 * g.channels(), g.between(1, 6)
    weight_type, active = g.pick(["fp32", "int8", "int4"]), g.between(1, count)
    routes = (*x.shape[:-1], active)
    need(np.prod(routes) < 500)
    reads = [x, g.computed(routes), g.input([g.rng.integers(-count, count, routes, np.int32) for _ in x.rounds])]
    for units, depth in ((hidden, width), (hidden, width), (width, hidden)):
        if weight_type == "fp32":
            reads.append(constant(g.rng.normal(0, depth**-0.5, (units, count, 1, depth)), dtype=np.float32))
            continue
        stored, largest = (depth // 2, 8) if weight_type == "int4" else (depth, 128)
        blocks = g.pick([n for n in (1, 2, 3) if stored % n == 0]) if weight_type == "int4" else 1
        reads.append(constant(g.rng.integers(-128, 128, (units, count, 1, stored), np.int8)))
        scales = g.rng.uniform(1, 2, (units, count, 1, blocks)) / (largest * depth**0.5)
        reads.append(constant(scales, dtype=np.float32))
    reads.append(constant(g.rng.uniform(0.5, 1.5, count), dtype=np.float32))
    sizes = {"num_experts": count, "num_active_experts": active, "model_dim": width, "hidden_dim": hidden}
    return g.op(
        "moe", reads, x, exact=False, weight_type=weight_type, activation=g.pick(["gelu", "gelu_tanh"]), **sizes
    )


def gated_delta(g, x):
    _need_steady_floats(g, x, rank=4)
    (batch, heads, steps, depth), key_depth = x.shape, g.channels()
    key_heads, size = g.pick([n for n in range(1, heads + 1) if heads % n == 0]), key_depth**-0.5
    query, key = (g.computed((batch, key_heads, steps, key_depth), -size, size) for _ in "qk")
    rate, log_decay = g.computed(x.shape[:3], 0, 1), g.computed(x.shape[:3], g.pick([-0.1, -30]), 0)
    reads = [query, key, x, rate, log_decay, g.computed((batch, heads, key_depth, depth))]
    return g.pick(g.op("gated_delta_update", reads, x, exact=False, count=2, mode=0))


def cache_update(g, x):
    _need_steady_floats(g, x, rank=4)
    steps, values = x.shape[1], g.computed(x.shape)
    entries = steps + g.between(0, 9)
    if g.chance(0.5):
        caches = [g.computed((1, entries, *x.shape[2:])) for _ in "kv"]
        places = [np.sort(g.rng.integers(0, entries, steps, np.int32)) * (g.rng.random(steps) < 0.9) for _ in x.rounds]
        return g.pick(g.op("odml.update_external_kv_cache", [*caches, g.input(places), x, values], x, count=2))
    places = g.input([np.arange(steps) + k * steps for k in range(g.round_count)])
    layer = {"kv_cache_max": entries, "num_layers": 100, "layer_index": len(g.steps)}
    return g.pick(g.op("odml.update_kv_cache", [places, x, values], x, count=2, **layer))


LAYERS = {spectrum: 2, rotation: 1, attention: 2, experts: 2, gated_delta: 2, cache_update: 2}
