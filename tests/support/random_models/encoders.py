"""Graphs whose outputs need only some rows: text encoders with padding, and any graph that ends in a slice."""

import numpy as np

from support.random_models.attention_layers import HIDDEN, attend
from support.random_models.compute_layers import matmul
from support.random_models.graphs import RandomGraph
from support.traced_graphs import constant, integers, need

_FLOAT, _BOOL = ("float32", None), ("bool", None)


class Encoder(RandomGraph):
    """A small transformer, spelled in one of the ways that exports use. Each round has its own mask."""

    def __init__(self, seed, masks, ending, hidden=None):
        super().__init__(seed)
        self.round_count, self.shapes_vary = len(masks), False
        self.batch, self.tokens = masks[0].shape
        self.heads, self.depth_of_head = self.between(1, 3), self.pick([4, 8, 16])
        self.width = self.heads * self.depth_of_head
        x, self.mask = self.computed((self.batch, self.tokens, self.width)), self.input(masks)
        self.is_padding = self.op("EQUAL", [self.mask, integers(0)], _BOOL)
        with self.pattern():
            self.offsets = self.reshaped(self._offsets(hidden or self.pick(HIDDEN)), self.batch, 1, 1, self.tokens)
        for _ in range(2):
            x = self._block(x)
        self.returning(ending(self, x))

    def reshaped(self, x, *shape):
        return self.op("RESHAPE", [x, integers(shape)], x)

    def _offsets(self, hidden):
        return self.op("SELECT_V2", [self.is_padding, *(constant(np.float32(each)) for each in (hidden, 0))], _FLOAT)

    def _weights(self, values):
        return constant(values, dtype=np.float32)

    def _dense(self, x, units):
        weights = self._weights(self.rng.normal(0, x.shape[-1] ** -0.5, (units, x.shape[-1])))
        rows = self.reshaped(x, -1, x.shape[2]) if self.chance(0.5) else x  # one axis for the batch and the tokens
        rows = self.op("FULLY_CONNECTED", [rows, weights], x, exact=False)
        return self.reshaped(rows, *x.shape[:2], units)

    def _swapped(self, x):
        return self.op("TRANSPOSE", [x, integers([0, 2, 1, 3])], x)

    def _rotated(self, x):
        """Swaps the halves of each head, as rotary position embeddings do."""
        first, second = self.op("SPLIT", [integers(3), x], x, count=2, num_splits=2)
        return self.op("CONCATENATION", [self.op("NEG", [second], x), first], x, axis=3)

    def _block(self, x):
        if self.chance(0.5):
            parts = self.op("SPLIT", [integers(2), self._dense(x, 3 * self.width)], x, count=3, num_splits=3)
        else:
            parts = [self._dense(x, self.width) for _ in range(3)]
        by_head = (self._swapped(self.reshaped(each, self.batch, self.tokens, self.heads, -1)) for each in parts)
        by_head = [self._rotated(each) if self.chance(0.3) else each for each in by_head]
        mixed = attend(self, *by_head, lambda scores: self.op("ADD", [scores, self.offsets], scores))
        x = self.op("ADD", [x, self._dense(self.reshaped(self._swapped(mixed), *x.shape), self.width)], x)
        mean = self.op("MEAN", [x, integers([2])], x, exact=False, keep_dims=True)
        x = self.op("SUB", [x, mean], x)
        return self._dense(self.op("TANH", [self._dense(x, 2 * self.width)], x, exact=False), self.width)


def _mean(g, x):
    return g.op("MEAN", [x, integers([1])], x, exact=False)


def times_mask(g, x):
    mask = g.reshaped(g.op("CAST", [g.mask], _FLOAT), g.batch, g.tokens, 1)
    mask = g.op("BROADCAST_TO", [mask, integers(x.shape)], mask) if g.chance(0.5) else mask
    return _mean(g, g.op("MUL", [x, mask][:: g.pick([1, -1])], x))


def filled_with_zeros(g, x):
    is_padding = g.reshaped(g.is_padding, g.batch, g.tokens, 1)
    return _mean(g, g.op("SELECT_V2", [is_padding, constant(np.float32(0)), x], x))


def with_positions(g, x):
    """Some encoders number their tokens by a running sum."""
    positions = g.op("CAST", [g.op("CUMSUM", [g.mask, integers(1)], g.mask)], _FLOAT)
    fractions = g.op("MUL", [g.reshaped(positions, g.batch, g.tokens, 1), constant(np.float32(0.01))], x)
    return times_mask(g, g.op("ADD", [x, fractions], x))


def first_token(g, x):
    if g.chance(0.5):
        return g.op("GATHER", [x, integers(0)], x, axis=1)
    return g.op("SLICE", [x, integers([0, 0, 0]), integers([-1, 1, -1])], x)


def last_token(g, x):
    return g.op("SLICE", [x, integers([0, g.tokens - 1, 0]), integers([-1, 1, -1])], x)


def every_token(g, x):
    return x


def mean_with_padding(g, x):
    return _mean(g, x)


def times_mask_plus_one(g, x):
    mask = g.reshaped(g.op("CAST", [g.mask], _FLOAT), g.batch, g.tokens, 1)
    return _mean(g, g.op("ADD", [g.op("MUL", [x, mask], x), x], x))


SKIP_PADDING = [times_mask, filled_with_zeros, with_positions, first_token]
READ_PADDING = [last_token, every_token, mean_with_padding, times_mask_plus_one]


def mask_of(tokens, *lengths):
    return (np.arange(tokens) < np.array(lengths)[:, None]).astype(np.int32)


def random_encoder(seed):
    """Some masks have holes, and some have their padding at the start."""
    dice = RandomGraph(seed)
    batch, tokens = dice.pick([1, 1, 2, 3]), dice.pick([64, 128, dice.between(64, 140)])
    masks = []
    for _ in range(3):
        mask = mask_of(tokens, *dice.rng.integers(1, dice.pick([10, 50, tokens]), batch, endpoint=True))
        mask[:, 1:] &= dice.rng.random((batch, tokens - 1)) < dice.pick([1, 1, 0.5])
        masks.append(mask[:, :: dice.pick([1, 1, 1, 1, -1])].copy())
    return Encoder(seed, masks, dice.pick(3 * SKIP_PADDING + READ_PADDING))


def random_sliced_graph(seed):
    """Any ops after a matrix product, of whose last result only one or two slices are read."""
    g = RandomGraph(seed)
    type = g.pick(["float32", "float32", "int8", "int8", "int16"])
    while not g.outputs:
        with g.attempt():
            shape = [g.between(1, 4), g.between(1, 9), g.between(1, 30), g.channels()][g.between(0, 2) :]
            matmul(g, g.input([g.values(type, shape) for _ in range(g.round_count)], g.scales(type, 0.03)))
            last = g.grow(g.between(2, 7)).tensors[-1]
            need(last.rank and not last.is_inner and last.type != "complex64")
            need(len({each.shape for each in last.rounds}) == 1)
            g.returning(*[_some_rows(g, last) for _ in range(g.pick([1, 1, 2]))])
    return g


def _some_rows(g, x):
    axis, starts, sizes = g.between(0, x.rank - 1), [0] * x.rank, list(x.shape)
    sizes[axis] = g.pick([1, g.between(1, x.shape[axis])])
    starts[axis] = g.between(0, x.shape[axis] - sizes[axis])
    rows = g.op("SLICE", [x, integers(starts), integers(sizes)], x)
    # The tolerance is relative to an output's largest value, while rounding errors follow those of the whole.
    need(x.is_exact or all(np.abs(a).max() > np.abs(b).max() / 10 for a, b in zip(rows.rounds, x.rounds, strict=True)))
    return rows
