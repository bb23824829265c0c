"""Feeds and runs one signature of a language model, on state that stays where it is."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from ...interpreter import Lockstep, Runtime
from ...schema import Array, ModelError
from ...schema.bundles.language import EMBEDDERS
from .layout import FLOATS, SPAN_NUMBERS, StepLayout
from .masks import CausalMask, LocalMask


class TokenLookup:
    """A model that turns token ids into vectors. Only its shortest signature is compiled, as look-ups cost little."""

    def __init__(self, runtime: Runtime) -> None:
        graphs = [runtime.executors[signature.subgraph] for signature in runtime.model.signatures] or runtime.executors[
            :1
        ]
        usable = [
            graph
            for graph in graphs
            if [t.type for t in graph.inputs if t.size and not t.is_constant] == ["int32"] * len(graph.inputs)
            and len(graph.inputs) == len(graph.outputs) == 1
            and graph.outputs[0].type in FLOATS
        ]
        if not usable:
            raise ModelError("the bundle's embedder should take int32 token ids alone, and give float vectors")
        self._executor = min(usable, key=lambda graph: graph.inputs[0].size)
        runtime.allocate(self._executor)

    def embed(self, tokens: Sequence[int], rows: Array) -> None:
        ids = self._executor.inputs[0].array.reshape(-1)
        for start in range(0, len(tokens), ids.size):
            some = tokens[start : start + ids.size]
            ids[: len(some)] = some
            self._executor.invoke()
            vectors = self._executor.outputs[0].array
            if vectors.size != ids.size * rows.shape[1]:
                raise ModelError(
                    f"the bundle's embedder does not give the {rows.shape[1]} numbers a token that it needs"
                )
            rows[start : start + len(some)] = vectors.reshape(ids.size, -1)[: len(some)]


class Feeder:
    """Writes tokens, their positions and their masks into a signature's inputs, which are given by tensor index."""

    def __init__(self, layout: StepLayout, arrays: Mapping[int, Array], embedders: Mapping[str, TokenLookup]) -> None:
        self._layout, self.length = layout, layout.length
        flat = {role: arrays[index].reshape(-1) for role, index in layout.inputs.items()}
        self._tokens, self._positions, self._span = flat.get("tokens"), flat["positions"], flat.get("span")
        self._masks: list[CausalMask | LocalMask] = []
        if "mask" in flat:
            self._masks.append(CausalMask(flat["mask"].reshape(self.length, -1)))
        if layout.window:
            self._masks.append(LocalMask(flat["local_mask"].reshape(self.length, -1), layout.window))
        self._embedded = [(embedders[name], flat[name].reshape(self.length, -1)) for name in EMBEDDERS if name in flat]
        self._offsets = np.arange(self.length, dtype=self._positions.dtype)

    def feed(self, tokens: Sequence[int], start: int) -> None:
        """Fewer tokens than the signature takes are followed by padding, which they cannot see."""
        count = len(tokens)
        if self._tokens is not None:
            self._tokens[:count] = tokens
            self._tokens[count:] = self._layout.padding_token or 0
        for embedder, rows in self._embedded:
            embedder.embed(tokens, rows)
        np.add(self._offsets, start, out=self._positions)
        if self._layout.compares_positions:
            self._positions[count:] = 0
        if self._span is not None:
            self._span[:SPAN_NUMBERS] = start, start + count, start + count
        for mask in self._masks:
            mask.feed(start)


State = Mapping[str, Array]
"""The arrays of one cache, by the names that the signatures give them."""


class Slot(NamedTuple):
    """One token to decode, and where."""

    state: State
    token: int
    position: int


class Step:
    """One signature. Making a step compiles it."""

    def __init__(
        self, runtime: Runtime, layout: StepLayout, state: State, embedders: Mapping[str, TokenLookup]
    ) -> None:
        signature, self.length, self.layout = layout.signature, layout.length, layout
        if missing := [name for name in EMBEDDERS if name in layout.inputs and name not in embedders]:
            raise ModelError(f"this model takes {missing[0]!r}, and came without its embedder. Give the whole bundle.")
        self.runtime, self.executor = runtime, runtime.executors[signature.subgraph]
        self.executor.carry({signature.outputs[name]: signature.inputs[name] for name in state})
        self._state: State | None = None
        self.use(state)
        tensors = self.executor.tensors
        for name, array in state.items():
            if (output := tensors[signature.outputs[name]]).shape != array.shape:
                raise ModelError(
                    f"signature {signature.key!r} takes {name!r} as {list(array.shape)}, and gives {output}"
                )
        self._feeder = Feeder(layout, {index: tensors[index].array for index in layout.inputs.values()}, embedders)

    @property
    def may_match_decode(self) -> bool:
        """Whether a token's bits should not depend on the step's length. Experts sum in an order that does."""
        executor = self.executor
        return executor.is_one_lockstep_program and all(each.op != "moe" for each in executor.spec.operators)

    def use(self, state: State) -> None:
        """Later runs read and change this cache."""
        if state is not self._state:
            self._state = None
            self.executor.use_memory({self.layout.signature.inputs[name]: array for name, array in state.items()})
            self.runtime.allocate(self.executor)
            self._state = state

    def feed(self, tokens: Sequence[int], start: int) -> None:
        self._feeder.feed(tokens, start)

    @property
    def logits(self) -> Array:
        """Those of decode. The next run overwrites them."""
        return self.executor.tensors[self.layout.signature.outputs["logits"]].array.reshape(-1)

    def decode(self, slot: Slot) -> Array:
        self.use(slot.state)
        self.feed([slot.token], slot.position)
        self.executor.invoke()
        return self.logits


class WideStep:
    """Decodes several tokens in one pass over the weights."""

    def __init__(self, lockstep: Lockstep, layout: StepLayout, embedders: Mapping[str, TokenLookup]) -> None:
        self._lockstep, self._inputs = lockstep, layout.signature.inputs
        logits = lockstep.arrays[layout.signature.outputs["logits"]]
        self.width, self._logits = len(logits), logits.reshape(len(logits), -1)
        rows = ({index: lockstep.arrays[index][k, ...] for index in layout.inputs.values()} for k in range(self.width))
        self._feeders = [Feeder(layout, arrays, embedders) for arrays in rows]

    @classmethod
    def of(cls, decode: Step, width: int, embedders: Mapping[str, TokenLookup]) -> Self | None:
        lockstep = decode.executor.lockstep(width)
        return cls(lockstep, decode.layout, embedders) if lockstep else None

    def decode(self, slots: Sequence[Slot]) -> Array:
        """A row of logits for each slot. The next run overwrites them."""
        for feeder, slot in zip(self._feeders, slots, strict=True):
            feeder.feed([slot.token], slot.position)
        states = [slot.state for slot in slots]
        self._lockstep.run(states, lambda: [{self._inputs[name]: each[name] for name in each} for each in states])
        return self._logits
