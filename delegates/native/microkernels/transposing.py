"""The kernel for a Map whose inputs are adjacent along one axis, and whose output is along another."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from ...ir.constants import ITEM_SIZE
from ..emit.emitter import Emitter, slot
from ..emit.formula import STORED_KIND, Formula
from ..emit.llvm import Function, Value
from ..emit.shuffles import interleaved, transposed
from ..targets import Target
from .loops import LoopsSpec, Nest


@dataclass(frozen=True)
class TransposingSpec(LoopsSpec):
    """The innermost loop runs along the inputs, and the last kept one along the output, a tile's height at a time.

    A tile is a square, or else all of a short axis, such as a picture's three colours, whose values are interleaved.
    """

    tile_height: int = 0

    def generate(self, target: Target) -> Function:
        return _TiledNest(self, Emitter(target)).generate()


class _TiledNest(Nest):
    spec: TransposingSpec

    def generate(self) -> Function:
        spec, level = self.spec, self.spec.kept_loops
        with self.emitter.each_row(self.slots) as line, ExitStack() as loops:
            pointers = [slot(line, k) for k in range(self.slots)]
            if spec.offset:
                pointers[0] = self.updated(pointers)
            for outer in range(1, level):
                pointers, _ = loops.enter_context(self.outer_loop(outer, pointers))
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
