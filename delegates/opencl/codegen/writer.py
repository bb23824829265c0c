"""Collects one kernel's statements and arguments."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ....kernels import KernelError, Node
from ....kernels.blame import blame
from ...ir.expr import INT32_RANGE, Failure
from ...ir.memory import Buffer
from ...ir.operations import Operation
from ..traits import Traits
from .filters import Packed
from .values import STORED, Value

LINE = 64
"""Buffers start on a line of this many bytes, and their offsets count lines, so an arena can exceed 2 GiB."""

Memory = Buffer | Packed
_POINTER_BYTES = 12  # with its offset


class Launch(NamedTuple):
    """The kernel's arguments are a device buffer for each of `memory`, an offset in each, and `numbers`."""

    node: Node
    source: str
    memory: list[Memory]
    numbers: list[int]
    out: Buffer
    items: int
    team: int  # how many work items would like to share each item
    failures: dict[Buffer, Failure]  # by the byte that reports each


class Writer:
    def __init__(self, operation: Operation, traits: Traits, work: int, is_specialized: bool) -> None:
        self.traits, self.work, self.is_specialized = traits, work, is_specialized
        self.items = self.team = 1
        self._node, self._out = operation.node, operation.out.buffer
        self._pointers: dict[tuple[Memory, bool], str] = {}
        self._numbers: list[int] = []
        self._sizes: dict[Hashable, str] = {}
        self._failures: dict[Buffer, Failure] = {}
        self._lines: list[str] = []
        self._depth, self._names = 1, 0

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header + " {")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def loop(self, stop: str, start: str = "0", step: str = "1", unroll: int = 1) -> Iterator[str]:
        """Loops stay rolled unless asked, as compile time grows with the size of the code."""
        index = self.name()
        self.line(f"#pragma unroll {unroll}")
        with self.block(f"for (int {index} = {start}; {index} < {stop}; {index} += {step})"):
            yield index

    def name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def let(self, code: str | Value, type: str = "int", lanes: int = 1) -> Value:
        """Declares a variable. A Value brings its own type."""
        value = code if isinstance(code, Value) else Value(code, type, lanes)
        self.line(f"{value.c_type} {(name := self.name())} = {value};")
        return value._replace(code=name)

    def number(self, value: int) -> str:
        """An int that is given at run time, so kernels that differ only in it are one."""
        if not INT32_RANGE[0] <= value <= INT32_RANGE[1]:
            raise blame(self._node, KernelError("it has more elements than OpenCL kernels index; use a smaller batch"))
        self._numbers.append(value)
        return f"n{len(self._numbers) - 1}"

    def size(self, value: int, key: Hashable = None) -> str:
        """A size or stride: a literal if the kernel is specialized. Those with the same key are given once."""
        if self.is_specialized and abs(value) <= INT32_RANGE[1]:
            return f"({value})" if value < 0 else str(value)
        if key is None or key not in self._sizes:
            self._sizes[key] = self.number(value)
        return self._sizes[key]

    def pointer(self, memory: Memory, writes: bool = False) -> str:
        return self._pointers.setdefault((memory, writes), f"p{len(self._pointers)}")

    def flag(self, failure: Failure) -> str:
        """The byte that reports this failure."""
        self._failures[flag := Buffer("uint8", ())] = failure
        return f"*{self.pointer(flag, writes=True)}"

    def launch(self) -> Launch:
        parameters, start = [], []
        for (memory, writes), name in self._pointers.items():
            # No operation reads an element that it writes, so pointers into the one arena do not alias.
            parameters.append(f"__global {'' if writes else 'const '}{STORED[memory.type]}* restrict {name}")
            start.append(f"  {name} += (size_t){name}_line * ({LINE} / sizeof *{name});")
        parameters += [f"int {name}_line" for name in self._pointers.values()]
        # Numbers that the device has no room for become literals.
        room = max(self.traits.argument_bytes - _POINTER_BYTES * len(self._pointers), 0) // 4
        parameters += [f"int n{k}" for k in range(len(self._numbers[:room]))]
        start += [f"  const int n{k} = (int){value}L;" for k, value in enumerate(self._numbers) if k >= room]
        source = "\n".join([f"({', '.join(parameters)}) {{", *start, *self._lines, "}\n"])
        memories, numbers = [memory for memory, _ in self._pointers], self._numbers[:room]
        return Launch(self._node, source, memories, numbers, self._out, self.items, self.team, self._failures)
