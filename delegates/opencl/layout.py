"""Lays out a program's arena on the device.

| inputs | variables, failure flags | outputs | temporaries, placed by the planner |
|------------- upload --------------|
         |-------------- download ------------|
"""

from collections.abc import Iterable, Sequence, Set

from ...kernels import Tensor
from ..ir.memory import Buffer
from ..protocol import Block, Planner
from .codegen.writer import LINE, Launch


class Layout:
    def __init__(self, launches: Sequence[Launch], visible: Set[Tensor], planner: Planner) -> None:
        lifetimes = _lifetimes(launches)
        written = {launch.out for launch in launches}
        tensors = [buffer for buffer in lifetimes if buffer.tensor]
        self.flags = {flag: failure for launch in launches for flag, failure in launch.failures.items()}
        inputs = [buffer for buffer in tensors if buffer not in written]
        outputs = [buffer for buffer in tensors if buffer in written and buffer.tensor in visible]
        variables = [buffer for buffer in tensors if buffer in written and buffer.tensor not in visible]
        self.offsets: dict[Buffer, int] = {}
        self.size = 0
        after_inputs, after_flags, self.transferred = map(self._append, (inputs, [*variables, *self.flags], outputs))
        self.upload, self.download = slice(0, after_flags), slice(after_inputs, self.transferred)
        self.sent, self.received = [*inputs, *variables], [*variables, *outputs]
        temporaries = [buffer for buffer in lifetimes if buffer not in self.offsets]
        offsets, size = planner([lifetimes[buffer] for buffer in temporaries])
        self.offsets |= {buffer: self.size + offset for buffer, offset in zip(temporaries, offsets, strict=True)}
        self.size += size

    def _append(self, buffers: Iterable[Buffer]) -> int:
        for buffer in buffers:
            self.offsets[buffer] = self.size
            self.size += _whole_lines(buffer)
        return self.size


def _whole_lines(buffer: Buffer) -> int:
    return buffer.nbytes + -buffer.nbytes % LINE


def _lifetimes(launches: Sequence[Launch]) -> dict[Buffer, Block]:
    blocks: dict[Buffer, Block] = {}
    for step, launch in enumerate(launches):
        for buffer in launch.memory:
            if isinstance(buffer, Buffer) and buffer.values is None:
                blocks[buffer] = Block(_whole_lines(buffer), blocks[buffer].first if buffer in blocks else step, step)
    return blocks
