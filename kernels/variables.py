"""Resource variables, and flags for the initializers that have run. Generated code and NumPy share this memory."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ..schema import Array, Shape, dtype_of
from .memory import aligned_bytes

TYPE, SIZE, RANK, SHAPE = range(4)
"""Positions in a variable's header."""
HEADER_SIZE = SHAPE + 64
UNSET, _UNPINNED = 0, 1
"""Two special type codes: the variable has no value, or its value is in memory that generated code cannot use."""
_CODED_TYPES = ("float32", "int32", "int16", "int8", "uint8", "bool", "int64")
TYPE_CODES = {name: code for code, name in enumerate(_CODED_TYPES, start=2)}
_TYPES = {code: name for name, code in TYPE_CODES.items()}


@dataclass(frozen=True)
class VariableName:
    container: str
    name: str

    def __str__(self) -> str:
        return repr(self.name)


def header_for(type: str, shape: Shape) -> list[int]:
    return [TYPE_CODES[type], int(np.prod(shape)), len(shape), *shape]


def unset_problem(name: Hashable) -> str:
    return (
        f"variable {name} is read before anything is stored in it. "
        "If the model has a signature that initializes it, run that first."
    )


def mismatch_problem(name: Hashable, wanted: object) -> str:
    """The message has a placeholder for the variable's type and shape.

    `Variables.filled_in` replaces it at run time.
    """
    return f"variable {name} holds {_placeholder_for(name)}, and is read as {wanted}"


def _placeholder_for(name: Hashable) -> str:
    return f"<the value of {name!r}>"


class Variable:
    """One resource variable. Each write may change its type and shape, which `header` records.

    Generated code needs a fixed address, so memory is pinned for each type and size that a plan has asked for.
    A value of any other type or size is kept as an ordinary array.
    """

    def __init__(self) -> None:
        self.header = np.zeros(HEADER_SIZE, np.int32)
        self._pinned: dict[tuple[str, int], Array] = {}
        self._unpinned: tuple[str, Array] | None = None

    def pinned(self, type: str, size: int) -> Array:
        if (type, size) not in self._pinned:
            dtype = dtype_of(type)
            self._pinned[type, size] = aligned_bytes(size * dtype.itemsize).view(dtype)
        if self.header[TYPE] == _UNPINNED and (held := self._unpinned) and (held[0], held[1].size) == (type, size):
            self.write(*held)
        return self._pinned[type, size]

    def write(self, type: str, values: Array) -> None:
        if (memory := self._pinned.get((type, values.size))) is None:
            self._unpinned = type, values.copy()
            self.header[TYPE] = _UNPINNED
        else:
            memory[...] = values.reshape(-1)
            self.header[: SHAPE + values.ndim] = header_for(type, values.shape)
            self._unpinned = None

    def read(self) -> tuple[str, Array] | None:
        """Returns the type and the values, or None if unset. The values are valid until the next write."""
        code, size, rank = self.header[:SHAPE].tolist()
        if code not in _TYPES:
            return None if code == UNSET else self._unpinned
        return _TYPES[code], self._pinned[_TYPES[code], size].reshape(self.header[SHAPE : SHAPE + rank])

    def reset(self) -> None:
        self.header[TYPE], self._unpinned = UNSET, None


class Variables:
    """All the variables of one interpreter. A name is a VariableName, or a number in models from early converters."""

    def __init__(self) -> None:
        self.by_name: dict[Hashable, Variable] = {}
        self.flags: dict[int, Array] = {}

    def named(self, name: Hashable) -> Variable:
        return self.by_name.get(name) or self.by_name.setdefault(name, Variable())

    def is_initialized(self, subgraph: int) -> Array:
        """Returns an array of one bool, which CALL_ONCE sets after it has run this subgraph."""
        return self.flags[subgraph] if subgraph in self.flags else self.flags.setdefault(subgraph, np.zeros(1, bool))

    def filled_in(self, problem: str) -> str:
        for name, variable in self.by_name.items():
            if _placeholder_for(name) in problem and (stored := variable.read()):
                return problem.replace(_placeholder_for(name), f"{stored[0]}{list(stored[1].shape)}")
        return problem

    def reset(self) -> None:
        for flag in self.flags.values():
            flag[0] = False
        for variable in self.by_name.values():
            variable.reset()
