"""Ops that turn text and ids into features."""

import numpy as np

from ...schema import encode_values
from ..arithmetic.fingerprint import fingerprint64
from ..checks import require, require_rank, require_same_type, require_shape, require_type
from ..node import Kernel, Node
from ..registry import builtin

MAX_GRAM_WORDS = 1 << 22
"""The number of skip-grams grows exponentially with their options, so their total length is bounded."""


@builtin("LSH_PROJECTION")
class LshProjection(Kernel):
    """Projects a list of items onto bits by locality-sensitive hashing, as single bits or packed into ids."""

    def prepare(self, node: Node) -> None:
        require(len(node.slots) <= 3, f"it has {len(node.slots)} inputs, and should have 2 or 3")
        seeds, items, weights = node.input(0), node.input(1), node.optional(2)
        require_type(seeds, ["float32"], "the seed tensor")
        require_rank(seeds, 2, "the seed tensor")
        require(seeds.shape[1] <= 32, f"each hash has {seeds.shape[1]} bits; the most is 32")
        require(items.type not in ("resource", "variant"), f"the input is {items.type}, which has no bytes to hash")
        require(items.rank and items.shape[0], f"the input is {items}, and should have at least one row")
        if weights is not None:
            require_type(weights, ["float32"], "the weight tensor")
            require_shape(weights, items.shape[:1], "the weight tensor")
        require_type(node.output, ["int32"], "the output")
        require(node.options.type != "UNKNOWN", "the projection's type should be SPARSE or DENSE")
        self.is_dense = node.options.type == "DENSE"
        node.output.resize([seeds.size if self.is_dense else seeds.shape[0]])

    def eval(self, node: Node) -> None:
        seeds, items, weights = node.input(0), node.input(1), node.optional(2)
        stored, count = encode_values(items.array, items.type), items.shape[0]
        width = stored.size // count
        keys = np.empty((seeds.size, count, 4 + width), np.uint8)  # each seed's bytes, then each item's
        keys[..., :4] = encode_values(seeds.array, seeds.type).reshape(-1, 1, 4)
        keys[..., 4:] = stored[: count * width].reshape(count, width)
        votes = fingerprint64(keys.reshape(-1, 4 + width)).view(np.int64).astype(np.float64).reshape(-1, count)
        bits = (votes if weights is None else votes * weights.array).sum(axis=1) > 0
        if self.is_dense:
            node.output.array[...] = bits
            return
        hashes, length = seeds.shape
        node.output.array[...] = bits.reshape(seeds.shape) @ (1 << np.arange(length)[::-1]) + (
            np.arange(hashes) << length
        )


@builtin("SKIP_GRAM")
class SkipGram(Kernel):
    """Lists a sentence's n-grams, in which each word may skip a few of the next."""

    def prepare(self, node: Node) -> None:
        (text,) = node.expect_inputs(1)
        require_type(text, ["string"])
        require_same_type(text, node.output)
        require(text.size, "the input holds no sentence")
        require(node.options.ngram_size > 0, f"ngram_size is {node.options.ngram_size}, and should be positive")
        node.output.make_dynamic()

    def eval(self, node: Node) -> None:
        words, options = node.input(0).array.flat[0].split(), node.options
        chains = _chains(len(words), options.ngram_size, options.max_skip_size)
        wanted = [chain for chain in chains if options.include_all_ngrams or len(chain) == options.ngram_size]
        wanted.sort(key=lambda chain: (*chain, len(words)))  # as in LiteRT, an n-gram follows those that extend it
        node.output.assign(np.array([b" ".join(words[k] for k in chain) for chain in wanted], object))


def _chains(words: int, longest: int, skip: int) -> list[tuple[int, ...]]:
    """Every rising chain of word positions. A sentence too short for the longest has none at all."""
    if words < longest:
        return []
    level: list[tuple[int, ...]] = [(first,) for first in range(words)]
    chains, total = list(level), 0
    for length in range(2, longest + 1):
        choices = [range(chain[-1] + 1, min(chain[-1] + 2 + skip, words)) for chain in level]
        total += length * sum(map(len, choices))
        require(
            total <= MAX_GRAM_WORDS, f"the n-grams of {words} words are too many; lower ngram_size or max_skip_size"
        )
        level = [(*chain, k) for chain, following in zip(level, choices, strict=True) for k in following]
        chains += level
    return chains
