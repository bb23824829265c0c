"""Lays out a function's buffers in an arena on the device.

| inputs, state that is only read | first failure, state that changes | outputs | scratch, placed by the planner |
|------------------------------ upload -------------------------------|
                                  |----------------- download ------------------|
"""

from collections.abc import Iterable

from ..ir.function import Function, computations
from ..ir.memory import Buffer
from ..protocol import Planner
from .codegen.writer import FIRST_FAILURE, LINE
from .lifetimes import lifetimes_in


class ArenaLayout:
    def __init__(self, function: Function, planner: Planner) -> None:
        blocks = {buffer: block._replace(size=_whole_lines(buffer)) for buffer, block in lifetimes_in(function).items()}
        written = {operation.out.buffer for operation in computations(function.body)}
        self.read_only = [buffer for buffer in blocks if buffer.place and buffer not in written]
        self.changing_state = [buffer for buffer in blocks if buffer.kind == "state" and buffer in written]
        self.outputs = [buffer for buffer in blocks if buffer.kind == "output" and buffer in written]
        self.offsets: dict[Buffer, int] = {}
        self.size = 0
        download_start = self._append(self.read_only)
        self.upload = slice(0, self._append([FIRST_FAILURE, *self.changing_state]))
        self.download = slice(download_start, self._append(self.outputs))
        scratch = [buffer for buffer in blocks if buffer.kind == "scratch"]
        offsets, size = planner([blocks[buffer] for buffer in scratch])
        self.offsets |= {buffer: self.size + offset for buffer, offset in zip(scratch, offsets, strict=True)}
        self.size += size

    def _append(self, buffers: Iterable[Buffer]) -> int:
        """Returns where they end."""
        for buffer in buffers:
            self.offsets[buffer] = self.size
            self.size += _whole_lines(buffer)
        return self.size


def _whole_lines(buffer: Buffer) -> int:
    return buffer.nbytes + -buffer.nbytes % LINE
