"""The kernel for Map, Update and Reduce: a nest of loops, vectorized along the innermost.

A last vector that would run past the end is moved back to end there instead, so no lane ever leaves the data.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from ...ir.flat import FlatFormula
from ...ir.memory import ITEM_SIZE
from ..llvm import Function, Value, across_lanes, interleaved, transposed
from ..targets import Target
from .emitter import STORED_KIND, Emitter, Formula, slot

Spacing = Literal["same", "adjacent", "strided"]


class LoopOperand(NamedTuple):
    type: str
    spacing: Spacing  # of the elements along the innermost loop


class Reduction(NamedTuple):
    combine: Literal["add", "min", "max"]
    term: FlatFormula
    loops: int  # besides the innermost
    across_lanes: bool  # whether the innermost loop is reduced too


@dataclass(frozen=True)
class LoopsSpec:
    """Slot 0 is the output; the formulas' views follow.

    The sizes are, for each loop, its count and then each slot's step in bytes: the innermost loop first, then the
    kept ones from the outside in, then the reduced ones.
    """

    operands: tuple[LoopOperand, ...]
    lanes: int
    inner_count: int | None  # None to take it at run time; it is never below `lanes`
    kept_loops: int
    formula: FlatFormula
    reduction: Reduction | None = None
    offset: FlatFormula = ()  # of an Update

    def generate(self, target: Target) -> Function:
        return Nest(self, Emitter(target)).generate()


class Nest:
    def __init__(self, spec: LoopsSpec, emitter: Emitter) -> None:
        self.spec, self.emitter, self.f = spec, emitter, emitter.f
        self.slots = len(spec.operands)
        self.count = spec.inner_count or emitter.size(0)
        self.inner_steps = self.steps(0)
        self.uniform = [k for k, operand in enumerate(spec.operands[1:]) if operand.spacing == "same"]
        self.moving = [k for k in range(self.slots - 1) if k not in self.uniform]

    def generate(self) -> Function:
        with self.outer_loops(self.spec.kept_loops, is_moved=bool(self.spec.offset)) as pointers:
            if self.spec.reduction and self.spec.reduction.across_lanes:
                self._reduce_across_lanes(self.spec.reduction, pointers)
            else:
                self._map(pointers)
        return self.f

    @contextmanager
    def outer_loops(self, count: int, is_moved: bool = False) -> Iterator[list[Value]]:
        """Yields the operands' addresses, inside the loop over rows and the first `count` kept loops."""
        with self.emitter.each_row(self.slots) as line, ExitStack() as loops:
            pointers = [slot(line, k) for k in range(self.slots)]
            if is_moved:
                pointers[0] = self.updated(pointers)
            for level in range(1, count + 1):
                pointers, _ = loops.enter_context(self.outer_loop(level, pointers))
            yield pointers

    def updated(self, pointers: list[Value]) -> Value:
        """Where an Update writes."""
        formula = Formula(self.emitter, self.spec.offset, 1, self.uniform)
        offset = formula.evaluate(partial(self.read, pointers, 1), "int32").lane(0).resized("i64")
        return pointers[0].at(offset * ITEM_SIZE[self.spec.operands[0].type])

    def _map(self, pointers: list[Value]) -> None:
        spec = self.spec
        formula = Formula(self.emitter, spec.formula, spec.lanes, self.uniform, self.moving)
        formula.hoist(partial(self.read, pointers, spec.lanes))
        with self.f.loop(self.count, step=spec.lanes) as loop:
            here = self.moved(pointers, self.start(loop.index))
            total = self._reduce(spec.reduction, here) if spec.reduction else None
            self.write(here[0], formula.evaluate(partial(self.read, here, spec.lanes), spec.operands[0].type, total))

    def _reduce_across_lanes(self, reduction: Reduction, pointers: list[Value]) -> None:
        total = across_lanes(self._reduce(reduction, pointers), partial(_combine, reduction))
        formula = Formula(self.emitter, self.spec.formula, 1, self.uniform)
        pointers[0].store(formula.evaluate(partial(self.read, pointers, 1), self.spec.operands[0].type, total))

    def _reduce(self, reduction: Reduction, pointers: list[Value]) -> Value:
        lanes, type = self.spec.lanes, reduction.term[-1].type
        neutral = self.f.constant(_neutral(reduction, type), STORED_KIND[type], lanes)
        term = Formula(self.emitter, reduction.term, lanes, self.uniform, self.moving)

        def over(level: int, pointers: list[Value], total: Value) -> Value:
            if level <= self.spec.kept_loops + reduction.loops:
                with self.outer_loop(level, pointers, [total]) as (inner, totals):
                    totals[0] = over(level + 1, inner, totals[0])
                return totals[0]
            term.hoist(partial(self.read, pointers, lanes))
            if not reduction.across_lanes:
                return _combine(reduction, total, term.evaluate(partial(self.read, pointers, lanes), type))
            with self.f.loop(self.count, [total], lanes) as loop:
                start = self.start(loop.index)
                value = term.evaluate(partial(self.read, self.moved(pointers, start), lanes), type)
                if start is not loop.index and reduction.combine == "add":
                    repeated = (loop.index - start).resized("i32").splat(lanes)
                    value = self.f.counting(lanes).compare("sge", repeated).select(value, 0)
                loop.carried = [_combine(reduction, loop.carried[0], value)]
            return loop.carried[0]

        return over(self.spec.kept_loops + 1, pointers, neutral)

    @contextmanager
    def outer_loop(
        self, level: int, pointers: list[Value], totals: Sequence[Value] = ()
    ) -> Iterator[tuple[list[Value], list[Value]]]:
        """Yields this iteration's pointers, and the totals, which the body updates in place."""
        steps = self.steps(level)
        with self.f.loop(self.emitter.size(level * (self.slots + 1)), [*pointers, *totals]) as loop:
            here, running = loop.carried[: self.slots], loop.carried[self.slots :]
            yield here, running
            loop.carried = [*(pointer.at(step) for pointer, step in zip(here, steps, strict=True)), *running]

    def steps(self, level: int) -> list[Value]:
        return [self.emitter.size(level * (self.slots + 1) + 1 + k) for k in range(self.slots)]

    def start(self, index: Value) -> Value:
        if isinstance(self.count, int) and self.count % self.spec.lanes == 0:
            return index
        return index.min(self.count - self.spec.lanes)

    def moved(self, pointers: list[Value], start: Value) -> list[Value]:
        return [
            pointer if spacing == "same" else pointer.at(start * (ITEM_SIZE[type] if spacing == "adjacent" else step))
            for pointer, step, (type, spacing) in zip(pointers, self.inner_steps, self.spec.operands, strict=True)
        ]

    def read(self, pointers: list[Value], lanes: int, view: int, offsets: Value | None) -> Value:
        (type, spacing), pointer = self.spec.operands[view + 1], pointers[view + 1]
        kind = STORED_KIND[type]

        def shifted(address: Value, lane: int) -> Value:
            return address if offsets is None else address.at(offsets.lane(lane).resized("i64") * ITEM_SIZE[type])

        if offsets is not None and offsets.lanes > 1:
            return self.f.vector([shifted(at, k).load(kind) for k, at in enumerate(self.lanes_at(view + 1, pointer))])
        pointer = shifted(pointer, 0)
        if spacing == "strided" and lanes > 1:
            return self.f.vector([address.load(kind) for address in self.lanes_at(view + 1, pointer)])
        return pointer.load(kind, 1 if spacing == "same" else lanes)

    def write(self, pointer: Value, value: Value) -> None:
        if self.spec.operands[0].spacing != "strided":
            return pointer.store(value)
        for lane, address in enumerate(self.lanes_at(0, pointer)):
            address.store(value.lane(lane))

    def lanes_at(self, operand: int, pointer: Value) -> list[Value]:
        type, spacing = self.spec.operands[operand]
        step = self.inner_steps[operand] if spacing == "strided" else ITEM_SIZE[type] * (spacing == "adjacent")
        addresses = [pointer]
        while len(addresses) < self.spec.lanes:
            addresses.append(addresses[-1].at(step))
        return addresses


def _neutral(reduction: Reduction, type: str) -> float:
    limit = {"int32": 2**31, "int64": 2**63}.get(type, float("inf"))
    lowest, highest = -limit, limit - 1
    return {"add": 0, "min": highest, "max": lowest}[reduction.combine]


def _combine(reduction: Reduction, total: Value, value: Value) -> Value:
    return {"add": Value.__add__, "min": Value.min, "max": Value.max}[reduction.combine](total, value)


@dataclass(frozen=True)
class TransposingSpec(LoopsSpec):
    """The kernel for a Map that transposes. The innermost loop is contiguous in the inputs, and the last kept loop in
    the output.

    A tile is a square, or else all of a short axis, such as a picture's three colours, whose values are interleaved.
    """

    tile_height: int = 0

    def generate(self, target: Target) -> Function:
        return _TiledNest(self, Emitter(target)).generate()


class _TiledNest(Nest):
    spec: TransposingSpec

    def generate(self) -> Function:
        spec, level = self.spec, self.spec.kept_loops
        with self.outer_loops(level - 1, is_moved=bool(spec.offset)) as pointers:
            height, steps = self.emitter.size(level * (self.slots + 1)), self.steps(level)
            with self.f.loop(height, step=spec.tile_height) as down, self.f.loop(self.count, step=spec.lanes) as across:
                top = down.index.min(height - spec.tile_height)
                corner = [pointer.at(top * step) for pointer, step in zip(pointers, steps, strict=True)]
                self._tile(self.moved(corner, self.start(across.index)), steps)
        return self.f

    def _tile(self, corner: list[Value], steps: list[Value]) -> None:
        spec, type = self.spec, self.spec.operands[0].type
        formula = Formula(self.emitter, spec.formula, spec.lanes, self.uniform, changing=range(self.slots))

        def row(index: Value | int) -> Value:
            here = [pointer.at(step * index) for pointer, step in zip(corner, steps, strict=True)]
            return formula.evaluate(partial(self.read, here, spec.lanes), type)

        if len(spec.formula) == 1 or spec.tile_height < spec.lanes:
            rows = [row(index) for index in range(spec.tile_height)]
        else:  # a loop, so that the formula's code is there only once
            size = spec.lanes * ITEM_SIZE[type]
            memory = self.f.stack_memory(spec.tile_height * size)
            with self.f.loop(spec.tile_height) as loop:
                memory.at(loop.index * size).store(row(loop.index))
            rows = [memory.load(STORED_KIND[type], spec.lanes, index * size) for index in range(spec.tile_height)]
        if spec.tile_height < spec.lanes:
            return corner[0].store(interleaved(rows))
        for address, column in zip(self.lanes_at(0, corner[0]), transposed(rows), strict=True):
            address.store(column)
