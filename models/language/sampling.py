"""Picks the next token from a row of logits."""

import math
import sys
from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from ...schema import Array

_FIRST_CANDIDATES = 256
_LARGEST_PENALTY = 1e6  # so that no logit overflows


class Sampler:
    """Takes the likeliest token, unless a temperature above 0, `top_k` or `top_p` is given. They apply in order."""

    def __init__(
        self,
        temperature: float | None,
        top_k: int | None,
        top_p: float | None,
        seed: int | None,
        repetition_penalty: float | None = None,
    ) -> None:
        penalty = 1.0 if repetition_penalty is None else repetition_penalty
        if not (_is_number(penalty) and 1 / _LARGEST_PENALTY <= penalty <= _LARGEST_PENALTY):
            raise ValueError(f"repetition_penalty should be a positive number, such as 1.1, and is {penalty!r}")
        if temperature is not None and not (_is_number(temperature) and 0 <= temperature <= sys.float_info.max):
            raise ValueError(f"temperature should be a number of at least 0, and is {temperature!r}")
        if top_p is not None and not (_is_number(top_p) and 0 < top_p <= 1):
            raise ValueError(f"top_p should be above 0 and at most 1, and is {top_p!r}")
        require_count("top_k", top_k, least=1)
        require_count("seed", seed, least=0)
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        self._temperature, self._penalty = temperature, float(penalty)
        self._top_k, self._top_p = top_k, top_p or 1.0
        self._random = np.random.default_rng(seed) if self._temperature else None

    def penalized(self, logits: Array, made: Sequence[int]) -> Array:
        """The logits after the repetition penalty. `made` has the answer's tokens so far."""
        if self._penalty == 1 or not made:
            return logits
        logits, repeated = logits.copy(), logits[made]
        logits[made] = np.where(repeated > 0, repeated / self._penalty, repeated * self._penalty)
        return logits

    def pick(self, logits: Array) -> int:
        best = int(logits.argmax())  # a NaN, if there is one
        if not math.isfinite(logits[best]):
            raise RuntimeError(f"the model's logits hold {logits[best]}. Its weights may be damaged: export it again.")
        if self._random is None:
            return best
        tokens = largest(logits, self._top_k) if self._top_k else np.arange(logits.size)
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits[best]) / self._temperature)
        if self._top_p < 1:
            nucleus = _nucleus(weights, self._top_p * weights.sum())
            tokens, weights = tokens[nucleus], weights[nucleus]
        totals = weights.cumsum()
        return int(tokens[totals.searchsorted((1 - self._random.random()) * totals[-1])])


def _is_number(value: object) -> bool:
    return isinstance(value, Real)


def require_count(name: str, value: object, least: int) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise ValueError(f"{name} should be an int of at least {least}, and is {value!r}")


def log_probabilities(logits: Array) -> Array:
    shifted: Array = logits.astype(np.float64) - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted


def largest(values: Array, count: int) -> Array:
    """The indices of the largest values, in order. Of equal values the first wins, so every CPU picks the same."""
    least = np.partition(values, -count)[-count] if count < values.size else -math.inf
    indices = np.flatnonzero(values >= least)
    return indices[np.argsort(-values[indices], kind="stable")[:count]]


def _nucleus(weights: Array, share: float) -> Array:
    """The fewest indices whose weights reach this sum. Sorting them all would take as long as the model does."""
    count = _FIRST_CANDIDATES
    while True:
        indices = largest(weights, count)
        totals = weights[indices].cumsum()
        if totals[-1] >= share or count >= weights.size:
            return indices[: totals.searchsorted(share) + 1]
        count *= 16
