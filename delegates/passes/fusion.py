"""Merges each elementwise computation with those that feed only it, so that the values between never reach memory."""

from collections.abc import Callable
from dataclasses import replace

from ...schema import Shape
from ..ir.expr import Expr, rewrite, walk, with_views
from ..ir.memory import Buffer, View
from ..ir.operations import (
    Body,
    Computation,
    Function,
    Fusion,
    Map,
    Operation,
    Reduce,
    Update,
    changes_state,
    rewrite_bodies,
)
from .uses import Scopes, Uses, has_position_in

_LARGEST_FORMULA = 96

WantsEpilogue = Callable[[Computation, Map], bool]
"""Whether a back end wants a convolution, product or reduction to end in this Map's formula and output."""


def fuse(function: Function, wants_epilogue: WantsEpilogue) -> Function:
    scopes, fusions = Scopes(function), list(function.fusions)
    function = rewrite_bodies(function, lambda body: _Fuser(body, scopes, wants_epilogue, fusions).run())
    return function._replace(fusions=tuple(fusions))


class _Fuser:
    """Fuses within one body, naming operations by position. A producer merges into its consumer and runs there."""

    def __init__(self, body: Body, scopes: Scopes, wants_epilogue: WantsEpilogue, fusions: list[Fusion]) -> None:
        self._scopes, self._wants_epilogue, self._fusions = scopes, wants_epilogue, fusions
        self._operations = dict(enumerate(body))
        uses = Uses(body)
        self._sources, self._writers = uses.sources, uses.writes
        self._readers = {buffer: set(positions) for buffer, positions in uses.reads.items()}
        self._effects = [position for position, operation in enumerate(body) if _has_lasting_effect(operation)]

    def run(self) -> list[Operation]:
        for position in range(len(self._sources)):
            while self._merge_one(position):
                pass
        return list(self._operations.values())

    def _merge_one(self, position: int) -> bool:
        consumer = self._operations[position]
        if not isinstance(consumer, Map | Update | Reduce):
            return False
        producers = {self._writers[b][0]: found for b in self._sources[position] if (found := self._only_producer(b))}
        # Maps go first, as nothing merges into a convolution's formula afterwards. Then the latest producer.
        for origin, producer in sorted(producers.items(), key=lambda item: (not isinstance(item[1], Map), -item[0])):
            if self._can_move(producer, origin, position) and (merged := self._merged(producer, consumer)):
                failing = {part.node for part in (producer, consumer) if part.can_fail()}
                if len(failing) > 1:  # an operation can name only one node in its errors
                    continue
                merged = replace(merged, node=failing.pop()) if failing else merged
                self._fusions += [(each.node, merged.node) for each in (producer, consumer) if each.node != merged.node]
                del self._operations[origin]
                self._sources[position].remove(producer.out.buffer)
                self._sources[position] |= self._sources[origin]
                for buffer in self._sources[origin]:
                    self._readers[buffer].remove(origin)
                    self._readers[buffer].add(position)
                self._operations[position] = merged
                return True
        return False

    def _only_producer(self, buffer: Buffer) -> Computation | None:
        """The computation that writes all of a local buffer, if the buffer has just one reader."""
        if not self._scopes.is_local(buffer) or len(self._writers[buffer]) != 1 or len(self._readers[buffer]) != 1:
            return None
        writer = self._operations[self._writers[buffer][0]]
        return writer if isinstance(writer, Computation) and writer.out.is_whole else None

    def _can_move(self, producer: Computation, origin: int, destination: int) -> bool:
        """Whether it can run later: what it reads must not change, and its error must come before any store."""
        for buffer in self._sources[origin]:
            # A Map may read the one element that it writes, as a loop's counter does.
            last = destination - 1 if buffer.size == 1 and isinstance(producer, Map) else destination
            if has_position_in(self._writers[buffer], origin + 1, last):
                return False
        return not (has_position_in(self._effects, origin, destination) and producer.can_fail())

    def _merged(self, producer: Computation, consumer: Computation) -> Computation | None:
        buffer = producer.out.buffer
        if isinstance(consumer, Map) and not isinstance(producer, Map):
            consumer = _reading_in_order(consumer, buffer)
        formula = consumer.term if isinstance(consumer, Reduce) else consumer.expr
        parts = list(walk(formula))
        if any(part.args or not part.value.is_whole for part in parts if _is_load_of(part, buffer)):
            return None
        if len(parts) + sum(1 for _ in walk(producer.expr)) > _LARGEST_FORMULA:
            return None
        if any(
            _is_load_of(part, buffer) for other in consumer.formulas() if other is not formula for part in walk(other)
        ):
            return None
        if isinstance(consumer, Map):
            out, outer = consumer.out.reshaped(producer.out.shape), _reshaped(formula, producer.out.shape)
            if out is not None and outer is not None:
                epilogue = Map(consumer.node, out, _substituted(outer, buffer, producer.expr))
                if isinstance(producer, Map):
                    return epilogue
                is_wanted = not isinstance(producer, Update) and self._wants_epilogue(producer, epilogue)
                return replace(producer, out=out, expr=epilogue.expr) if is_wanted else None
        shape = consumer.shape if isinstance(consumer, Reduce) else consumer.out.shape
        if not isinstance(producer, Map) or (inner := _reshaped(producer.expr, shape)) is None:
            return None
        merged = _substituted(formula, buffer, inner)
        return replace(consumer, term=merged) if isinstance(consumer, Reduce) else replace(consumer, expr=merged)


def _has_lasting_effect(operation: Operation) -> bool:
    return not isinstance(operation, Computation) or changes_state([operation])


def _is_load_of(part: Expr, buffer: Buffer) -> bool:
    return part.op == "load" and part.value.buffer is buffer


def _reading_in_order(operation: Map, buffer: Buffer) -> Map:
    """A Map that transposes the buffer as it reads can do so as it writes instead."""
    view = next(part.value for part in walk(operation.expr) if _is_load_of(part, buffer))
    order = view.memory_order()
    return operation if order is None else operation.with_views(lambda each: each.transposed(order))


def _substituted(formula: Expr, buffer: Buffer, value: Expr) -> Expr:
    return rewrite(formula, lambda part: value if _is_load_of(part, buffer) else part)


def _reshaped(formula: Expr, shape: Shape) -> Expr | None:
    """The formula with its loads under another shape, if they all have one."""
    views: dict[View, View] = {}
    for part in walk(formula):
        if part.op == "load" and part.value.shape != shape:
            if (view := part.value.reshaped(shape)) is None:
                return None
            views[part.value] = view
    return with_views(formula, views.__getitem__) if views else formula
