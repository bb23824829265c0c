"""A formula as a flat list of steps, without the views and run-time numbers that it is applied to.

Operations with equal flat formulas can share generated code. A flat formula holds no text from the model.
"""

from collections.abc import Hashable
from functools import cache
from typing import Any, NamedTuple

from ...schema import Array
from .expr import RANGES, Expr, result, walk
from .float_functions import FUNCTIONS
from .memory import View

_INT16 = RANGES["int16"]


class Step(NamedTuple):
    """`value` is a literal's number, a function's name, or an index into the matching list of `Bindings`."""

    op: str
    type: str
    args: tuple[int, ...]  # earlier steps
    value: Any
    stored: str  # a load's or table's type in memory; "int16" for another integer that fits int16; else ""


FlatFormula = tuple[Step, ...]


class Bindings:
    """The views, parameters, tables and error messages that the steps of one operation refer to by index."""

    def __init__(self) -> None:
        self.views: list[View] = []
        self.gathered: set[int] = set()  # the views that are read at computed offsets
        self.parameters: list[Expr] = []
        self.tables: list[Array] = []
        self.failures: list[str] = []

    def flatten(self, formula: Expr) -> FlatFormula:
        """The last step is the formula's value."""
        steps: dict[tuple[Hashable, ...], tuple[int, Step]] = {}
        position: dict[Expr, int] = {}
        for part in walk(formula):
            args = tuple([position[arg] for arg in part.args])
            value, stored = self._bind(part)
            step = Step(part.op, part.type, args, value, stored)
            key = (repr(value), part.type) if part.op == "literal" else step  # 0.0 == -0.0, and nan != nan
            position[part] = steps.setdefault(key, (len(steps), step))[0]
        return tuple([step for _, step in steps.values()])

    def _bind(self, part: Expr) -> tuple[Any, str]:
        stored = "int16" if part.fits(*_INT16) else ""
        if part.op == "load":
            if part.value not in self.views:
                self.views.append(part.value)
            index = self.views.index(part.value)
            if part.args:
                self.gathered.add(index)
            return index, part.value.type
        if part.op == "parameter":
            self.parameters.append(part)
            return len(self.parameters) - 1, stored
        if part.op == "table":
            self.tables.append(part.value)
            return len(self.tables) - 1, part.value.dtype.name
        if part.op == "check":
            self.failures.append(part.value)
            return len(self.failures) - 1, ""
        return part.value, stored


@cache
def flat_function(name: str) -> FlatFormula:
    """The steps of a `call`. Its argument is the `result` step."""
    return Bindings().flatten(FUNCTIONS[name](result("float32")))
