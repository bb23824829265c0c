"""The kernel for Scan: loops over its lines, its steps and its width, with vectors along the width.

A last vector cannot move back here, as that would take some steps twice. So the rest is done one element at a time.
"""

from dataclasses import dataclass, replace
from functools import partial

from ..llvm import Function, Value
from ..targets import Target
from .emitter import Emitter, Formula
from .loops import LoopsSpec, Nest


@dataclass(frozen=True)
class ScanSpec(LoopsSpec):
    """The innermost count is a multiple of `lanes`. The two kept loops are the lines and the steps."""

    rest: int = 0  # the elements after the last whole vector
    # The view that reads what the step before wrote, if one vector holds that. It then stays in a register.
    carried: int | None = None

    def generate(self, target: Target) -> Function:
        return _ScanNest(self, Emitter(target)).generate()


class _ScanNest(Nest):
    spec: ScanSpec

    def generate(self) -> Function:
        spec = self.spec
        singly = _ScanNest(replace(spec, lanes=1, inner_count=spec.rest), self.emitter)
        with self.outer_loops(1) as starts:
            first = [] if spec.carried is None else [self.read(starts, spec.lanes, spec.carried, None)]
            with self.outer_loop(2, starts, first) as (pointers, latest):
                pointers = [self.updated(pointers) if spec.offset else pointers[0], *pointers[1:]]
                self._step(pointers, latest)
                if spec.rest:
                    singly._step(self.moved(pointers, self.f.constant(0, "i64") + self.count), [])
        return self.f

    def _step(self, pointers: list[Value], latest: list[Value]) -> None:
        """`latest` has the carried value, if there is one, and is updated in place."""
        spec = self.spec

        def read(at: list[Value], view: int, offsets: Value | None) -> Value:
            return latest[0] if view == spec.carried else self.read(at, spec.lanes, view, offsets)

        formula = Formula(self.emitter, spec.formula, spec.lanes, self.uniform, self.moving)
        formula.hoist(partial(read, pointers))
        with self.f.loop(self.count, step=spec.lanes) as loop:
            here = self.moved(pointers, loop.index)
            self.write(here[0], value := formula.evaluate(partial(read, here), spec.operands[0].type))
        latest[:] = [value] * len(latest)
