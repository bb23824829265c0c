"""Removes operations that nothing reads, and merges each Map with the operations that feed only it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...schema import Shape
from .expr import Expr, load, rewrite, walk
from .memory import Buffer, View
from .operations import Map, Operation, Reduce

_LARGEST_FORMULA = 96

Absorbs = Callable[[Operation, Map], bool]
"""Whether a back end wants a convolution, product or reduction to end in this Map's formula and output."""


def fuse(operations: Sequence[Operation], absorbs: Absorbs) -> list[Operation]:
    return _Fusion(_without_dead(operations), absorbs).run()


def _without_dead(operations: Sequence[Operation]) -> list[tuple[Operation, set[Buffer]]]:
    """Those that matter, each with the buffers it reads. One with a check matters for its error."""
    needed: set[Buffer] = set()
    live = []
    for operation in reversed(operations):
        buffer = operation.out.buffer
        if buffer in needed or not buffer.is_temporary or any(part.op == "check" for part in walk(operation.expr)):
            sources = {view.buffer for view in operation.sources()}
            needed |= sources
            live.append((operation, sources))
    return live[::-1]


class _Fusion:
    """Operations are known by position. A merged one takes the position of its last part."""

    def __init__(self, live: list[tuple[Operation, set[Buffer]]], absorbs: Absorbs) -> None:
        self._absorbs = absorbs
        self._operations = {position: operation for position, (operation, _) in enumerate(live)}
        self._sources = [sources for _, sources in live]
        self._readers: defaultdict[Buffer, set[int]] = defaultdict(set)
        self._writers: defaultdict[Buffer, list[int]] = defaultdict(list)
        for position, (operation, sources) in enumerate(live):
            self._writers[operation.out.buffer].append(position)
            for buffer in sources:
                self._readers[buffer].add(position)

    def run(self) -> list[Operation]:
        for position in range(len(self._sources)):
            while isinstance(self._operations[position], Map | Reduce) and self._merge_one(position):
                pass
        return list(self._operations.values())

    def _merge_one(self, position: int) -> bool:
        consumer = self._operations[position]
        feeders = [self._writers[b][0] for b in self._sources[position] if self._feeds_only_one(b)]
        # Maps go first, as nothing merges into a convolution's formula afterwards. Then the latest feeder.
        for feeder in sorted(feeders, key=lambda k: (not isinstance(self._operations[k], Map), -k)):
            if merged := self._merged(self._operations[feeder], consumer):
                self._sources[position].remove(self._operations.pop(feeder).out.buffer)
                self._sources[position] |= self._sources[feeder]
                for buffer in self._sources[feeder]:
                    self._readers[buffer] = self._readers[buffer] - {feeder} | {position}
                self._operations[position] = merged
                return True
        return False

    def _feeds_only_one(self, buffer: Buffer) -> bool:
        writers = self._writers[buffer]
        if not buffer.is_temporary or len(writers) != 1 or len(self._readers[buffer]) != 1:
            return False
        # A variable is overwritten later on, so what reads it must stay where it is.
        reads_variable = any(b.tensor and b.tensor.spec.is_variable for b in self._sources[writers[0]])
        return self._operations[writers[0]].out.is_whole and not reads_variable

    def _merged(self, feeder: Operation, consumer: Operation) -> Operation | None:
        buffer = feeder.out.buffer
        formula = consumer.term if isinstance(consumer, Reduce) else consumer.expr
        parts = list(walk(formula))
        if any(part.args or not part.value.is_whole for part in parts if _loads(part, buffer)):
            return None
        if len(parts) + sum(1 for _ in walk(feeder.expr)) > _LARGEST_FORMULA:
            return None
        if isinstance(consumer, Reduce):
            is_in_term_only = not any(_loads(part, buffer) for part in walk(consumer.expr))
            inner = _reshaped(feeder.expr, consumer.shape) if isinstance(feeder, Map) and is_in_term_only else None
            return None if inner is None else replace(consumer, term=_substituted(formula, buffer, inner))
        out, outer = consumer.out.reshaped(feeder.out.shape), _reshaped(formula, feeder.out.shape)
        if out is not None and outer is not None:
            tail = Map(consumer.node, out, _substituted(outer, buffer, feeder.expr))
            if isinstance(feeder, Map):
                return tail
            return replace(feeder, out=out, expr=tail.expr) if self._absorbs(feeder, tail) else None
        inner = _reshaped(feeder.expr, consumer.out.shape) if isinstance(feeder, Map) else None
        return None if inner is None else replace(consumer, expr=_substituted(formula, buffer, inner))


def _loads(part: Expr, buffer: Buffer) -> bool:
    return part.op == "load" and part.value.buffer is buffer


def _substituted(formula: Expr, buffer: Buffer, value: Expr) -> Expr:
    return rewrite(formula, lambda part: value if _loads(part, buffer) else part)


def _reshaped(formula: Expr, shape: Shape) -> Expr | None:
    """The formula with its loads under another shape, if they all have one."""
    views: dict[View, View] = {}
    for part in walk(formula):
        if part.op == "load" and part.value.shape != shape:
            if (view := part.value.reshaped(shape)) is None:
                return None
            views[part.value] = view
    if not views:
        return formula
    return rewrite(formula, lambda part: load(views[part.value], *part.args) if part.op == "load" else part)
