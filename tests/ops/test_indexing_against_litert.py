"""Each function draws one valid use of an op, which must give LiteRT's answer."""

import numpy as np
import pytest

from support.op_cases import (
    Case,
    check_against_litert,
    const,
    quantized,
    some_ints,
    some_shape,
    some_values,
    strings,
)


def gather(rng):
    shape = some_shape(rng)
    axis = int(rng.integers(len(shape)))
    batch_dims = int(rng.integers(axis + 1))
    indices = rng.integers(0, shape[axis], shape[:batch_dims] + some_shape(rng, 0, 2))
    return Case("GATHER", some_values(rng, shape), indices, axis=axis, batch_dims=batch_dims)


def coordinates(rng, shape):
    depth = rng.integers(1, len(shape) + 1)
    return rng.integers(0, shape[:depth], (*some_shape(rng, 1, 2), depth), np.int32)


def gather_nd(rng):
    shape = some_shape(rng)
    return Case("GATHER_ND", some_values(rng, shape), coordinates(rng, shape))


def scatter_nd(rng):
    shape = some_shape(rng)
    indices = coordinates(rng, shape)
    updates = some_values(rng, (*indices.shape[:-1], *shape[indices.shape[-1] :]), ["float32", "int8", "bool"])
    return Case("SCATTER_ND", indices, updates, some_ints(rng, shape), out=[updates.dtype.name])


def sparse_to_dense(rng):
    shape, values = some_shape(rng), some_values(rng, [6])
    indices = rng.integers(0, shape, (5, len(shape)))
    return Case("SPARSE_TO_DENSE", indices, some_ints(rng, shape), values[1:], values[0], out=[values.dtype.name])


def update_slice(rng):
    data = some_values(rng, some_shape(rng), ["float32", "int8", "int64"])
    update = some_values(rng, rng.integers(1, np.add(data.shape, 1)), [data.dtype.name])
    return Case("DYNAMIC_UPDATE_SLICE", data, update, rng.integers(-2, 5, data.ndim))


def one_hot(rng):
    shape, (on, off) = some_shape(rng), some_values(rng, [2])
    inputs = rng.integers(-1, 5, shape), some_ints(rng, 4), on, off
    return Case("ONE_HOT", *inputs, out=[on.dtype.name], axis=int(rng.integers(-1, len(shape) + 1)))


def float_range(rng):
    start, limit = rng.integers(-99, 99, 2) / 10
    step = np.copysign(rng.integers(1, 40) / 100, limit - start)
    return Case("RANGE", *np.float32([start, limit, step]))


def top_k(rng):
    data = rng.integers(0, 6, [*some_shape(rng, 0, 2), 20]).astype(rng.choice(["float32", "uint8", "int64"]))
    return Case("TOPK_V2", data, some_ints(rng, rng.integers(1, 21)), out=[data.dtype.name, "int32"])


def unique(rng):
    return Case("UNIQUE", rng.integers(-4, 4, 12).astype(np.float32), out=["float32", "int32"], idx_out_type="int32")


def unsorted_segments(rng):
    shape = some_shape(rng)
    ids = some_ints(rng, rng.integers(-1, 4, shape[: rng.integers(1, len(shape) + 1)]))
    op = f"UNSORTED_SEGMENT_{rng.choice(['SUM', 'PROD', 'MAX', 'MIN'])}"
    return Case(op, some_values(rng, shape, ["float32", "int32"]), ids, some_ints(rng, 4))


def embedding(rng):
    shape = some_shape(rng, 2)
    scales = (rng.integers(1, 99, rng.choice([1, shape[0]])) / 1000).tolist()
    table = quantized(some_values(rng, shape, ["int8", "uint8"]), scales, is_constant=True)
    return Case("EMBEDDING_LOOKUP", rng.integers(0, shape[0], 5, np.int32), table, out=["float32"])


def sparse_embedding(rng):
    places = np.argwhere(rng.random((2, 3, 4)) < 0.5).astype(np.int32)
    ids, weights = rng.integers(0, 4, len(places), np.int32), rng.uniform(0.5, 2, len(places)).astype(np.float32)
    inputs = ids, places, const([2, 3, 4]), weights, some_values(rng, [4, *some_shape(rng, 1, 2)], ["float32"])
    return Case("EMBEDDING_LOOKUP_SPARSE", *inputs, out=["float32"], combiner=str(rng.choice(["SUM", "MEAN", "SQRTN"])))


def lsh_projection(rng, width=None):
    items = some_values(rng, [3, width or rng.integers(1, 200)], ["uint8"])
    seeds, weights = some_values(rng, [4, 6], ["float32"]), [some_values(rng, [3], ["float32"])] * rng.integers(2)
    return Case("LSH_PROJECTION", seeds, items, *weights, out=["int32"], type=str(rng.choice(["SPARSE", "DENSE"])))


def skip_gram(rng):
    size, skip, is_all = rng.integers([1, 0, 0], [4, 3, 2]).tolist()
    sentence = strings(" ".join("abcdefg"[: rng.integers(3, 8)]))
    return Case("SKIP_GRAM", sentence, ngram_size=size, max_skip_size=skip, include_all_ngrams=bool(is_all))


DRAWS = [
    *(gather, gather_nd, scatter_nd, sparse_to_dense, update_slice, one_hot, float_range, top_k, unique),
    *(unsorted_segments, embedding, sparse_embedding, lsh_projection, skip_gram),
]


@pytest.mark.parametrize("draw", DRAWS)
def test_matches_litert(draw):
    check_against_litert(draw)


@pytest.mark.parametrize("key_length", [7, 8, 16, 17, 32, 33, 64, 65, 128, 129])
def test_the_hash_is_right_on_both_sides_of_each_change_of_method(key_length):
    lsh_projection(np.random.default_rng(0), width=key_length - 4).assert_matches_litert()
