"""Collects one kernel's statements and arguments."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ....kernels import NodePath
from ...ir.expr import INT32_RANGE
from ...ir.memory import Buffer
from ...ir.operations import Computation
from ...ir.printing import path_text
from ...rendering.statements import STORED, Statements
from ..traits import Traits
from .values import Value

LINE = 64
"""Buffers start on a line of this many bytes, and their offsets count lines, so an arena can exceed 2 GiB."""

FIRST_FAILURE = Buffer("int32", ())
"""Zero as a run starts. The first check that fails leaves its number here, counted from 1."""

_POINTER_BYTES = 12  # with its offset


class Failure(NamedTuple):
    node: NodePath
    message: str


class Launch(NamedTuple):
    """The kernel's arguments are device memory for each of `buffers`, an offset in each, and `numbers`."""

    source: str
    buffers: list[Buffer]
    numbers: list[int]
    items: int  # independent pieces of work
    team: int  # how many work items should share each piece


class Writer(Statements):
    """`work` is roughly the kernel's number of multiply-adds. If `is_specialized`, sizes are written as literals.

    The kernel's checks are added to `failures`, which all kernels of a function share.
    """

    def __init__(
        self, operation: Computation, traits: Traits, failures: list[Failure], work: int, is_specialized: bool
    ) -> None:
        super().__init__()
        self.traits, self.work, self.is_specialized = traits, work, is_specialized
        self.items = self.team = 1
        self._node, self._out, self._failures = operation.node, operation.out.buffer, failures
        self._pointers: dict[Buffer, str] = {}
        self._numbers: list[int] = []
        self._sizes: dict[Hashable, str] = {}

    @contextmanager
    def loop(self, stop: str, start: str = "0", step: str = "1", unroll: int = 1) -> Iterator[str]:
        """Loops stay rolled unless asked, as compile time grows with the size of the code."""
        index = self.name()
        self.line(f"#pragma unroll {unroll}")
        with self.block(f"for (int {index} = {start}; {index} < {stop}; {index} += {step})"):
            yield index

    def let(self, code: str | Value, type: str = "int", lanes: int = 1) -> Value:
        """Declares a variable. A Value brings its own type."""
        return self.declare(code if isinstance(code, Value) else Value(code, type, lanes))

    def number(self, value: int) -> str:
        """An int that is given at run time, so kernels that differ only in it are one."""
        if not INT32_RANGE[0] <= value <= INT32_RANGE[1]:
            problem = "has more elements than OpenCL kernels index; use a smaller batch"
            raise RuntimeError(f"{path_text(self._node)} {problem}")
        self._numbers.append(value)
        return f"n{len(self._numbers) - 1}"

    def size(self, value: int, key: Hashable = None) -> str:
        """A size or stride: a literal if the kernel is specialized. Those with the same key are given once."""
        if self.is_specialized and abs(value) <= INT32_RANGE[1]:
            return super().size(value)
        if key is None or key not in self._sizes:
            self._sizes[key] = self.number(value)
        return self._sizes[key]

    def pointer(self, buffer: Buffer) -> str:
        return self._pointers.setdefault(buffer, f"p{len(self._pointers)}")

    def fail_unless(self, condition: str, message: str) -> None:
        """Work items may race here, but then each has a true failure to report."""
        self._failures.append(Failure(self._node, message))
        first = self.pointer(FIRST_FAILURE)
        self.line(f"if (!{condition} && !*{first}) *{first} = {self.number(len(self._failures))};")

    def return_if_failed(self) -> None:
        self.line(f"if (*{self.pointer(FIRST_FAILURE)}) return;")

    def launch(self) -> Launch:
        parameters, start = [], []
        for buffer, name in self._pointers.items():
            # Each buffer has one pointer, and buffers that are in use together lie apart, so no pointers alias.
            qualifier = "" if buffer in (self._out, FIRST_FAILURE) else "const "
            parameters.append(f"__global {qualifier}{STORED[buffer.type]}* restrict {name}")
            start.append(f"  {name} += (size_t){name}_line * ({LINE} / sizeof *{name});")
        parameters += [f"int {name}_line" for name in self._pointers.values()]
        # Numbers that the device has no room for become literals.
        room = max(self.traits.argument_bytes - _POINTER_BYTES * len(self._pointers), 0) // 4
        parameters += [f"int n{k}" for k in range(len(self._numbers[:room]))]
        start += [f"  const int n{k} = (int){value}L;" for k, value in enumerate(self._numbers) if k >= room]
        source = "\n".join([f"({', '.join(parameters)}) {{", *start, *self.lines, "}\n"])
        return Launch(
            source=source, buffers=list(self._pointers), numbers=self._numbers[:room], items=self.items, team=self.team
        )
