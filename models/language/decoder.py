"""Computes logits for any number of token sequences at once, each with a cache of its own.

The logits depend only on the tokens, and on how many of them were the prompt. Two rules make that so.

- A prompt is always cut into the same prefill runs, and a cache is reused only as far as it was filled by those runs.
  A prefill signature is exempt once it has been seen to give the same bits as decoding.
- Decoding several tokens in one step gives the same bits as decoding each alone. That is checked before it is used.

Whichever thread needs logits runs a step for every sequence that is waiting, so the weights are read once for all.
"""

import threading
import time
import weakref
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from ...interpreter import Runtime
from ...schema import Array, ModelError
from .cache import Cache, Prefill, cheapest_lengths, plan_prefills
from .drafting import propose
from .layout import Layout
from .steps import Slot, Step, TokenLookup, WideStep

_TYPICAL_PROMPT = 128
_NARROW, _WIDE = 4, 8  # the tokens in a step that decodes several
_CACHES_WITHOUT_OVERLAP, _MOST_IDLE_CACHES = 4, 8
_TOKENS_WORTH_A_CACHE = 64  # an idle cache that would lose no more tokens than this is overwritten
# A draft is checked only if this many of the text's last tokens were found earlier, since a wider step takes longer.
_SHORTEST_MATCH = {_NARROW: 4, _WIDE: 16}  # by the step's width
_MATCH_WORTH_COMPILING = 10  # while no step for several tokens has been compiled
_SHORTEST_WAIT, _NAP = 0.002, 0.00005  # seconds


class _Computed(NamedTuple):
    """The logits after each of the last few of some tokens."""

    tokens: list[int]
    rows: Array


class TokenSequence:
    """One growing list of tokens, such as a prompt and its answer. It has a cache for as long as it is open."""

    def __init__(self, decoder: "Decoder", draft: bool, future: list[int]) -> None:
        self._decoder, self.may_draft = decoder, draft
        self.future = future  # all of its tokens, if they are known in advance
        self.prompt: list[int] = []
        self.prefills: list[Prefill] = []
        self.tokens: list[int] = []  # the logits after these are wanted
        self.computed = _Computed([], np.empty(0))
        self.cache: Cache | None = None
        self.wrong_drafts = 0  # in a row
        self.is_waiting = False
        self.thread = threading.get_ident()
        self.served_at = 0.0
        self.is_choosing = False  # it has been given logits, and will say in a moment which token it chose

    def __enter__(self) -> Self:
        self._decoder.open_sequences[id(self)] = weakref.ref(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._decoder.open_sequences.pop(id(self), None)

    def expect(self, tokens: list[int]) -> None:
        """Says which tokens `next_logits` will be given, so that another sequence's step can decode them too."""
        if not self.prompt or tokens[: len(self.prompt)] != self.prompt:
            layout, self.tokens = self._decoder.layout, []
            self.prefills = plan_prefills(layout, tokens, 0, len(tokens) - 1, list(layout.prefills))
            self.prompt, self.computed = list(tokens), _Computed([], np.empty(0))
        self.tokens, self.is_choosing = list(tokens), False

    def next_logits(self, tokens: list[int]) -> Array:
        """The logits for the token after these. The first call's tokens are the prompt. Do not change the array."""
        self.expect(tokens)
        try:
            self.thread, self.is_waiting = threading.get_ident(), True
            while (logits := self.logits()) is None:
                self._decoder.advance(self)
        finally:
            self.is_waiting = False
        self.served_at, self.is_choosing = time.perf_counter(), True
        return logits

    def logits(self) -> Array | None:
        """The logits after `tokens`, or None if they have not been computed yet."""
        (known, rows), tokens = self.computed, self.tokens
        after = len(known) - len(tokens)
        return rows[-1 - after] if 0 <= after < len(rows) and known[: len(tokens)] == tokens else None


class _Work(NamedTuple):
    """What one step decodes for one sequence."""

    sequence: TokenSequence
    cache: Cache
    tokens: list[int]
    wanted: int  # how many of them are certain; the rest are a draft


class Decoder:
    """Owns a model's caches and steps. Threads may share it. A signature is compiled when it is first needed."""

    def __init__(self, runtime: Runtime, layout: Layout, embedders: Mapping[str, TokenLookup]) -> None:
        self.runtime, self.layout, self._embedders = runtime, layout, embedders
        self.caches = [Cache(layout, runtime.context.budget)]  # the least recently used comes first
        self.open_sequences: dict[int, weakref.ref[TokenSequence]] = {}
        self.steps: dict[int, Step] = {}  # by length
        self._wide_steps: dict[int, WideStep | None] = {}  # by width
        self._padding_cache: Cache | None = None
        self._exact_lengths: set[int] = set()  # prefill signatures that give the same bits as decode
        self._inexact_lengths: set[int] = set()
        self._step_seconds = 0.0
        if (size := self.step(1).logits.size) != layout.vocabulary_size:
            raise ModelError(f"the model states {layout.vocabulary_size} logits, and computes {size}")

    def sequence(self, draft: bool = True) -> TokenSequence:
        return TokenSequence(self, draft, future=[])

    def next_logits(self, prompt: list[int]) -> Array:
        with self.sequence(draft=False) as sequence:
            return sequence.next_logits(prompt)

    def all_logits(self, tokens: list[int]) -> Array:
        """A row for each token, as decoding gives it. The last row is what these tokens give as a prompt."""
        rows = np.empty((len(tokens), self.layout.vocabulary_size), np.float32)
        with TokenSequence(self, draft=False, future=tokens) as sequence:
            for count in range(len(tokens)):
                rows[count] = sequence.next_logits(tokens[: count + 1])
        prefills = plan_prefills(self.layout, tokens, 0, len(tokens) - 1, list(self.layout.prefills))
        if any(run.length not in self._exact_lengths for run in prefills):
            rows[-1] = self.next_logits(tokens)
        return rows

    def step(self, length: int) -> Step:
        if length not in self.steps:
            layout = self.layout.prefills.get(length, self.layout.decode)
            self.steps[length] = Step(self.runtime, layout, self.caches[-1].state, self._embedders)
        return self.steps[length]

    def prepare_for_prompts(self) -> None:
        """Compiles the prefill signature that most prompts will need."""
        self.step(cheapest_lengths(_TYPICAL_PROMPT, list(self.layout.prefills), may_pad=True)[0])

    def forget(self) -> None:
        """Makes every later prompt start from nothing."""
        with self.runtime.lock:
            for cache in self.caches:
                cache.rewind(0)

    def advance(self, leader: TokenSequence) -> None:
        """Runs one prefill or one decode step towards the logits that a sequence wants."""
        self._wait_for_choices()
        with self.runtime.lock:
            if leader.logits() is not None:  # another thread's step has computed them
                return
            # A sequence that another thread closes from here on must keep its cache until this step is over.
            sequences = self._sequences()
            tokens, cache = leader.tokens, self._cache_for(leader, sequences, may_take=True)
            assert cache
            if prefill := self._next_prefill(leader, cache, tokens):
                self._prepare_step(prefill.length, cache, sequences)
                self._prefill(leader, cache, prefill, tokens)
            else:
                self._decode(self._gather(_Work(leader, cache, tokens[len(cache.tokens) :], 0), sequences))

    def _sequences(self) -> list[TokenSequence]:
        return [sequence for reference in list(self.open_sequences.values()) if (sequence := reference())]

    def _wait_for_choices(self) -> None:
        """Other threads are about to choose their next tokens. Without a short wait, each would run a step alone."""
        thread, patience = threading.get_ident(), max(_SHORTEST_WAIT, self._step_seconds / 2)
        others = [sequence for sequence in self._sequences() if sequence.thread != thread]
        while any(
            each.is_choosing and id(each) in self.open_sequences and time.perf_counter() < each.served_at + patience
            for each in others
        ):
            time.sleep(_NAP)

    def _cache_for(self, sequence: TokenSequence, sequences: list[TokenSequence], may_take: bool) -> Cache | None:
        """With `may_take`, it takes the cache of one of the open `sequences` if the memory limit allows no more."""
        if sequence.cache:
            return sequence.cache
        owners = {other.cache: other for other in sequences if other.cache}
        idle = [cache for cache in self.caches if cache not in owners]
        for cache in idle[:-_MOST_IDLE_CACHES]:
            self._drop(cache)
        idle = idle[-_MOST_IDLE_CACHES:]
        kept = {cache: cache.reusable(sequence.tokens[:-1], sequence.prefills, self._exact_lengths) for cache in idle}
        # A cache that holds another conversation is spared while there is room for a new one.
        cheap = [each for each in idle if len(each.tokens) - kept[each] <= max(kept[each], _TOKENS_WORTH_A_CACHE)]
        chosen = max(cheap, key=kept.__getitem__, default=None)
        if chosen is None and (not idle or len(self.caches) < _CACHES_WITHOUT_OVERLAP):
            chosen = self._new_cache()
        if chosen is None and (idle or may_take):
            chosen = (idle or self.caches)[0]
        if chosen:
            if chosen in owners:
                owners[chosen].cache = None
            self.caches = [*(cache for cache in self.caches if cache is not chosen), chosen]
        sequence.cache = chosen
        return chosen

    def _new_cache(self) -> Cache | None:
        try:
            return Cache(self.layout, self.runtime.context.budget)
        except RuntimeError:
            return None

    def _drop(self, cache: Cache) -> None:
        self.caches = [other for other in self.caches if other is not cache]
        self.runtime.context.budget.exchange(cache.nbytes, 0)

    def _prepare_step(self, length: int, needed: Cache, sequences: list[TokenSequence]) -> None:
        """Other caches may have taken the memory that a signature needs, so they are dropped until it fits."""
        while length not in self.steps:
            try:
                self.step(length)
            except RuntimeError:
                owners = {each.cache: each for each in sequences}
                others = [cache for cache in self.caches if cache is not needed]
                if not others:
                    raise
                self._drop(dropped := min(others, key=owners.__contains__))  # an idle one, if there is any
                if dropped in owners:
                    owners[dropped].cache = None

    def _next_prefill(self, sequence: TokenSequence, cache: Cache, tokens: list[int]) -> Prefill | None:
        """Cuts the cache back to what it can keep of all but the last token. None means that decoding comes next."""
        cache.rewind(start := cache.reusable(tokens[:-1], sequence.prefills, self._exact_lengths))
        ahead = (run for run in sequence.prefills if run.start >= start and run.length not in self._exact_lengths)
        if (fixed := next(ahead, None)) and fixed.start == start:
            return fixed
        stop = fixed.start if fixed else len(tokens) - 1
        lengths = sorted(self._exact_lengths)
        if not lengths or cheapest_lengths(stop - start, lengths, may_pad=True)[:1] <= [1]:
            return None
        latest = self.layout.context_length - lengths[0]
        if start > latest and all(run.length in lengths for run in sequence.prefills):
            cache.rewind(start := latest)  # padding has to fit in the cache too, so near its end some tokens run again
        runs = plan_prefills(self.layout, tokens, start, stop, lengths)
        return runs[0] if runs and runs[0].start == start else None

    def _prefill(self, sequence: TokenSequence, cache: Cache, run: Prefill, tokens: list[int]) -> None:
        step = self.step(run.length)
        step.use(cache.state)
        step.feed(run.tokens, run.start)
        cache.begin_run(run)
        step.executor.invoke()
        cache.end_run(tokens[run.start : run.end])
        is_last_whole_run = run.end - run.start == run.length > len(sequence.prompt) - 1 - run.end
        if is_last_whole_run:  # a longer prompt that starts the same way shares the runs up to here
            cache.checkpoint()
        has_last_token = run.end == len(tokens) - 1 and len(run.tokens) > run.end - run.start
        if has_last_token and step.may_match_decode and self.step(1).may_match_decode:
            # The run had room for the last token too. Decoding it now shows whether the two give the same bits.
            prefilled = cache.entries_at(run.end)
            self._decode([_Work(sequence, cache, tokens[-1:], wanted=1)])
            self._note_exactness(run.length, prefilled == cache.entries_at(run.end), sequence)

    def _note_exactness(self, length: int, is_exact: bool, sequence: TokenSequence) -> None:
        if not is_exact and length in self._exact_lengths:  # what it has filled can no longer be relied on
            sequence.computed = _Computed([], np.empty(0))
            self.forget()
        if not is_exact:
            self._inexact_lengths.add(length)
        self._exact_lengths = {*self._exact_lengths, length} - self._inexact_lengths

    def _gather(self, first: _Work, sequences: list[TokenSequence]) -> list[_Work]:
        """A token for each sequence that is ready to decode, and more for some while the step has room."""
        works = [first]
        for other in sorted(sequences, key=lambda sequence: sequence.served_at):
            tokens = other.tokens
            if other is first.sequence or not tokens or other.logits() is not None or len(works) == _WIDE:
                continue
            cache = self._cache_for(other, sequences, may_take=False)
            if cache and not self._next_prefill(other, cache, tokens):
                works.append(_Work(other, cache, tokens[len(cache.tokens) :], 0))
        widths = (_WIDE, _NARROW) if len(works) > _NARROW else (_NARROW,)
        room = next(filter(self._wide_step, widths), 1) if len(works) > 1 else None
        works, gathered = works[:room], []
        for position, work in enumerate(works):
            most = None if room is None else room - (len(works) - 1 - position)
            gathered.append(self._extended(work, 1 if self.layout.recurrent else most))
            room = None if room is None else room - len(gathered[-1].tokens)
        return gathered

    def _extended(self, work: _Work, most: int | None) -> _Work:
        """Adds a draft to the work, and cuts it to `most` tokens.

        If `most` is None, the sequence has the step to itself, and a longer match gets a wider step.
        """
        sequence, cache, known, _ = work
        held = len(cache.tokens)
        following, match_length = sequence.future[held + len(known) :][:_WIDE], len(sequence.future)
        if sequence.may_draft and most != 1:
            following, match_length = propose(cache.tokens + known, _WIDE)
        if most is None:
            is_compiled = any(self._wide_steps.values())
            match_length = max(match_length - sequence.wrong_drafts, _SHORTEST_MATCH[_NARROW] * (len(known) > 2))
            is_worth_it = match_length >= (_SHORTEST_MATCH[_NARROW] if is_compiled else _MATCH_WORTH_COMPILING)
            width = _WIDE if match_length >= _SHORTEST_MATCH[_WIDE] else _NARROW
            most = width if is_worth_it and len(known + following) > 1 and self._wide_step(width) else 1
        # A prefill of the prompt may come next, and it must start where it was planned to.
        starts = (run.start for run in sequence.prefills if run.start > held and run.length not in self._exact_lengths)
        most = min(most, next(starts, self.layout.context_length) - held)
        return _Work(sequence, cache, (known + following)[:most], len(known))

    def _decode(self, works: list[_Work]) -> None:
        slots = [Slot(w.cache.state, token, len(w.cache.tokens) + k) for w in works for k, token in enumerate(w.tokens)]
        wide = self._wide_step(_NARROW if len(slots) <= _NARROW else _WIDE) if len(slots) > 1 else None
        if len(slots) > 1 and not wide:
            works, slots = [works[0]._replace(tokens=works[0].tokens[:1])], slots[:1]
        for sequence, cache, _, _ in works:
            if len(cache.tokens) == len(sequence.prompt) - 1:
                cache.checkpoint()
            cache.begin_run()
        started = time.perf_counter()
        rows = self._run_wide(wide, slots) if wide else self.step(1).decode(slots[0])[None].copy()
        self._step_seconds = (now := time.perf_counter()) - started
        for sequence, cache, tokens, wanted in works:
            own, rows = rows[: len(tokens)], rows[len(tokens) :]
            cache.end_run(tokens)
            if len(tokens) >= wanted:
                if len(tokens) > wanted and sequence.may_draft:
                    is_right = tokens[wanted] == own[wanted - 1].argmax()
                    sequence.wrong_drafts = 0 if is_right else min(sequence.wrong_drafts + 1, _MATCH_WORTH_COMPILING)
                sequence.served_at, sequence.is_choosing = now, sequence.is_waiting
                sequence.computed = _Computed(list(cache.tokens), own[wanted - 1 :])

    def _run_wide(self, step: WideStep, slots: list[Slot]) -> Array:
        """Unused slots repeat the last one, which only writes the same keys again.

        Recurrent state would change twice, so with such a model they use a spare cache.
        """
        padding = Slot(self._padding_cache.state, 0, 0) if self._padding_cache else slots[-1]
        return step.decode(slots + [padding] * (step.width - len(slots)))[: len(slots)].copy()

    def _wide_step(self, width: int) -> WideStep | None:
        """None if the back end has no such step, if there is no memory for it, or if it gives other bits."""
        if width not in self._wide_steps:
            if self.layout.recurrent and not self._padding_cache:
                self._padding_cache = self._new_cache()
            step, trial = None, self._new_cache() if self._padding_cache or not self.layout.recurrent else None
            if trial:
                try:
                    step = WideStep.of(self.step(1), width, self._embedders)
                    step = step if step and self._gives_the_same_bits(step, trial) else None
                finally:
                    self._drop(trial)
            self._wide_steps[width] = step
        return self._wide_steps[width]

    def _gives_the_same_bits(self, step: WideStep, cache: Cache) -> bool:
        count = 1 if self.layout.recurrent else min(2, self.layout.context_length)
        slots = [Slot(cache.state, self.layout.vocabulary_size // (2 + k), k) for k in range(count)]
        cache.begin_run()
        together = self._run_wide(step, slots)
        cache.rewind(0)
        return all(
            self.step(1).decode(slot).tobytes() == row.tobytes() for slot, row in zip(slots, together, strict=True)
        )
