"""Runs tokens through a language model, and keeps track of which ones its cache holds."""

import math
import mmap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np

from ...interpreter import Runtime
from ...kernels import Tensor
from ...kernels.budget import Budget
from ...schema import Array, ModelError, TensorSpec, dtype_of
from .layout import Layout, StepLayout
from .steps import Embedder, Step

# A run costs about as much as one decode, which reads the weights, and as much again for this many tokens.
_TOKENS_PER_DECODE = 8
_TYPICAL_PROMPT = 128


class Decoder:
    """Computes the logits that follow any list of tokens, and runs only those that the cache does not hold.

    A signature is compiled when it is first needed. Statements are ordered so that, wherever Ctrl-C strikes, `_held`
    and `_summed` never claim more than the state has.
    """

    def __init__(self, runtime: Runtime, layout: Layout, embedders: Mapping[str, Embedder]) -> None:
        self.runtime, self.layout, self._embedders = runtime, layout, embedders
        self.state = {name: _untouched_zeros(spec, runtime.context.budget) for name, spec in layout.state.items()}
        self._recurrent = [self.state[name] for name in layout.recurrent]
        self.steps: dict[int, Step] = {}  # by length
        self._held: list[int] = []  # the tokens whose keys and values are in the cache
        self._summed: int | None = 0  # how many of them the recurrent state stands for, if that is known
        self._checkpoint: tuple[list[int], list[Array]] = [], []  # a prompt, and the recurrent state after it
        self._decode = self.step(1)
        if self._logits.size != layout.vocabulary_size:
            raise ModelError(f"the model states {layout.vocabulary_size} logits, and computes {self._logits}")

    @property
    def _logits(self) -> Tensor:
        return self._decode.executor.tensors[self.layout.decode.signature.outputs["logits"]]

    def step(self, length: int) -> Step:
        if length not in self.steps:
            layout = self.layout.prefills.get(length, self.layout.decode)
            self.steps[length] = Step(self.runtime, layout, self.state, self._embedders)
        return self.steps[length]

    def prepare_for_prompts(self) -> None:
        """Compiles the prefill signature that most prompts will need."""
        self.step(cheapest_lengths(_TYPICAL_PROMPT, list(self.layout.prefills), may_pad=True)[0])

    def next_logits(self, tokens: list[int]) -> Array:
        """For the token after these, as a view that the next run overwrites. What the cache holds of them is reused."""
        before = tokens[:-1]
        if before != self._held or self._summed != len(before):
            self._hold(before)
        self._run(self._decode, tokens[-1:], start=len(before))
        return self._logits.array.reshape(-1)

    @contextmanager
    def sequence(self, draft: bool = True) -> Iterator[SimpleNamespace]:
        """Gives one answer its `next_logits`. All answers share the one cache, and take turns."""

        def next_logits(tokens: list[int]) -> Array:
            with self.runtime.lock:
                return self.next_logits(tokens).copy()

        yield SimpleNamespace(next_logits=next_logits)

    def forget(self) -> None:
        """Makes the next prompt start from nothing."""
        self._summed = None
        self._held, self._checkpoint = [], ([], [])

    def _hold(self, tokens: list[int]) -> None:
        self._rewind(tokens)
        while (start := len(self._held)) < len(tokens):
            if self._recurrent:
                step, end = self._next_recurrent_step(tokens, start)
            else:
                step = self.step(cheapest_lengths(len(tokens) - start, list(self.layout.prefills), may_pad=True)[0])
                # Padding has to fit in the cache too, so near its end some tokens are run again.
                start = min(start, self.layout.context_length - step.length)
                end = start + step.length
            self._run(step, tokens[start:end], start)
        if self._recurrent:
            self._checkpoint = tokens, [array.copy() for array in self._recurrent]

    def _rewind(self, tokens: list[int]) -> None:
        """Keeps the longest start of these that can be kept. Recurrent state only goes back to a copy, or to zero."""
        pairs = enumerate(zip(self._held, tokens, strict=False))
        kept = next((k for k, (old, new) in pairs if old != new), min(len(self._held), len(tokens)))
        if self._recurrent and kept != self._summed:
            self._summed = None
            prompt, copies = self._checkpoint
            kept = len(prompt) if len(prompt) <= kept and prompt == tokens[: len(prompt)] else 0
            for position, array in enumerate(self._recurrent):
                array[...] = copies[position] if kept else 0
        del self._held[kept:]
        self._summed = kept

    def _next_recurrent_step(self, tokens: list[int], start: int) -> tuple[Step, int]:
        """Padding would enter the state, unless the graph knows a padding token. A real one of those is decoded."""
        prefills, room = self.layout.prefills.values(), self.layout.context_length - start
        padding = {step.padding_token for step in prefills}
        end = next((k for k in range(start, len(tokens)) if tokens[k] in padding), len(tokens))
        lengths = [step.length for step in prefills if step.length <= room]
        length = cheapest_lengths(max(end - start, 1), lengths, may_pad=all(map(self._knows_padding, prefills)))[0]
        return self.step(length), max(min(end, start + length), start + 1)

    def _knows_padding(self, step: StepLayout) -> bool:
        return step.padding_token is not None and 0 <= step.padding_token < self.layout.vocabulary_size

    def _run(self, step: Step, tokens: list[int], start: int) -> None:
        step.feed(tokens, start)
        self._summed = None
        del self._held[start:]
        step.executor.invoke()
        self._held += tokens
        self._summed = len(self._held)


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


def _untouched_zeros(spec: TensorSpec, budget: Budget) -> Array:
    """Its pages cost nothing until they are written. NumPy would ask for huge pages, which one position commits."""
    dtype = dtype_of(spec.type)
    size = math.prod(spec.shape) * dtype.itemsize
    budget.check_shape(spec.shape, dtype.itemsize)
    budget.exchange(0, size)
    try:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise RuntimeError(f"the machine cannot spare {size} bytes for the model's cache") from error
    with suppress(AttributeError, OSError):  # only Linux has them
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.ndarray(spec.shape, dtype, pages)
