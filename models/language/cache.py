"""A language model's cache, which knows what tokens it holds and how each of them was computed."""

import math
import mmap
from collections.abc import Sequence, Set
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ...kernels.budget import Budget
from ...schema import Array, TensorSpec, dtype_of
from .layout import Layout

# A run costs about as much as one decode, which reads the weights, and as much again for this many tokens.
_TOKENS_PER_DECODE = 8
_MOST_CHECKPOINTS = 2


class Prefill(NamedTuple):
    """One run of a prefill signature. It fills the positions from `start` to `end`."""

    length: int  # the signature's
    start: int
    end: int
    tokens: tuple[int, ...]  # there is one more than it fills if it has room for the token that is decoded next


class Cache:
    """Statements are ordered so that, wherever Ctrl-C strikes, the cache never claims more than its arrays hold."""

    def __init__(self, layout: Layout, budget: Budget) -> None:
        for spec in layout.state.values():
            budget.check_shape(spec.shape, dtype_of(spec.type).itemsize)
        self.nbytes = sum(math.prod(spec.shape) * dtype_of(spec.type).itemsize for spec in layout.state.values())
        budget.exchange(0, self.nbytes)
        self.state = {name: _untouched_zeros(spec) for name, spec in layout.state.items()}
        self.tokens: list[int] = []
        self._layout, self._recurrent = layout, [self.state[name] for name in layout.recurrent]
        self._prefills: list[Prefill] = []  # every other position was decoded
        self._is_settled = True  # whether the recurrent state stands for exactly `tokens`
        self._checkpoints: dict[int, list[Array]] = {}  # copies of the recurrent state, by their number of tokens

    def reusable(self, tokens: list[int], prefills: Sequence[Prefill], exact_lengths: Set[int]) -> int:
        """How many of these tokens it holds, with the very bits that these prefills and then decoding would give.

        The prefill signatures in `exact_lengths` give the same bits as decoding, so their runs need not match.
        """
        kept = common_length(self.tokens, tokens)
        ours, theirs = ([run for run in runs if run.length not in exact_lengths] for runs in (self._prefills, prefills))
        for done, wanted in zip_longest(ours, theirs):
            if done != wanted or done.end > kept:
                kept = min(kept, *(run.start for run in (done, wanted) if run))
                break
        if self._recurrent and not (self._is_settled and kept == len(self.tokens)):
            return max((count for count in self._checkpoints if count <= kept), default=0)
        return kept

    def rewind(self, count: int) -> None:
        """Keeps this many tokens, which `reusable` must have allowed."""
        if count == len(self.tokens) and self._is_settled:
            return
        self._is_settled = False
        self._checkpoints = {at: copies for at, copies in self._checkpoints.items() if at <= count}
        del self.tokens[count:]
        self._prefills = [run for run in self._prefills if run.end <= count]
        for position, array in enumerate(self._recurrent):
            array[...] = self._checkpoints[count][position] if count else 0
        self._is_settled = True

    def begin_run(self, prefill: Prefill | None = None) -> None:
        self._is_settled = False
        self._prefills += [prefill] if prefill else []

    def end_run(self, tokens: Sequence[int]) -> None:
        self.tokens += tokens
        self._is_settled = True

    def checkpoint(self) -> None:
        """Recurrent state cannot be cut back, so a later prompt can only start from a copy of it."""
        if self._recurrent and self.tokens:
            earlier = list(self._checkpoints.items())[1 - _MOST_CHECKPOINTS :]
            self._checkpoints = {**dict(earlier), len(self.tokens): [array.copy() for array in self._recurrent]}

    def entries_at(self, position: int) -> bytes:
        """The keys and values of one position."""
        return b"".join(self.state[name].take(position, axis).tobytes() for name, axis in self._layout.axes.items())


def common_length(first: list[int], second: list[int]) -> int:
    shorter = min(len(first), len(second))
    if first[:shorter] == second[:shorter]:
        return shorter
    return next(k for k in range(shorter) if first[k] != second[k])


def plan_prefills(layout: Layout, tokens: list[int], start: int, stop: int, lengths: Sequence[int]) -> list[Prefill]:
    """The runs of these signatures that should take the least time for some positions. The others are decoded.

    Padding would enter recurrent state, unless the graph leaves it out. A real padding token is decoded.
    """
    padding = {layout.prefills[length].padding_token for length in lengths}
    may_pad = not layout.recurrent or all(layout.prefills[length].skips_padding for length in lengths)
    runs = []
    while start < stop:
        end = next((k for k in range(start, stop) if tokens[k] in padding), stop) if layout.recurrent else stop
        fitting = [length for length in lengths if start + length <= layout.context_length]
        length = cheapest_lengths(max(end - start, 1), fitting, may_pad)[0]
        end = max(min(end, start + length), start + 1)
        if length > 1:
            runs.append(Prefill(length, start, end, tuple(tokens[start : end if layout.recurrent else start + length])))
        start = end
    return runs


def cheapest_lengths(count: int, prefills: Sequence[int], may_pad: bool) -> list[int]:
    """The lengths of the runs that take this many tokens in the least time, longest first. Decode has length 1."""
    longest = max(prefills, default=1)
    whole_runs, rest = divmod(count, longest)
    if not rest:
        return [longest] * whole_runs
    choices = [cheapest_lengths(rest, [length for length in prefills if length < longest], may_pad)]
    if may_pad:
        choices.append([longest])
    return [longest] * whole_runs + min(choices, key=lambda runs: len(runs) + sum(runs) / _TOKENS_PER_DECODE)


def _untouched_zeros(spec: TensorSpec) -> Array:
    """Its pages cost nothing until they are written. NumPy would ask for huge pages, which one position commits."""
    dtype = dtype_of(spec.type)
    size = math.prod(spec.shape) * dtype.itemsize
    try:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise RuntimeError(f"the machine cannot spare {size} bytes for the model's cache") from error
    with suppress(AttributeError, OSError):  # only Linux has them
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.ndarray(spec.shape, dtype, pages)
