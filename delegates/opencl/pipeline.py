"""From a function to a plan: the passes, a kernel for each computation, and the arena's layout, in that order."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..dump import Dump
from ..ir.memory import Buffer, View
from ..ir.operations import Body, Computation, Function, If, computations
from ..passes import Pass, run_passes
from ..passes.cleanup import remove_copies, remove_dead_code
from ..passes.expansion import expand_softmax, make_channels_adjacent, widen_blocks
from ..passes.fusion import fuse
from ..protocol import Block, Planner
from .codegen import launch_for, wants_epilogue
from .codegen.writer import FIRST_FAILURE, LINE, Failure, Launch
from .compiler import program_text
from .traits import Traits

PASSES: Mapping[str, Pass] = {
    "dead_code": remove_dead_code,
    "copies": remove_copies,
    "softmax": expand_softmax,
    "blockwise_weights": widen_blocks,
    "adjacent_channels": make_channels_adjacent,
    "fusion": partial(fuse, wants_epilogue=wants_epilogue),
}


class OpenCLPlan(NamedTuple):
    function: Function
    launches: Mapping[Computation, Launch]
    layout: "ArenaLayout"
    failures: Sequence[Failure]


def make_plan(function: Function, traits: Traits, planner: Planner, shapes_vary: bool) -> OpenCLPlan:
    dump = Dump(function.name)
    function = run_passes(function, PASSES, dump)
    failures: list[Failure] = []
    launches = {
        operation: launch_for(operation, traits, failures, shapes_vary=shapes_vary)
        for operation in computations(function.body)
    }
    dump.write("kernels.cl", lambda: program_text((launch.source for launch in launches.values()), traits))
    return OpenCLPlan(function, launches, ArenaLayout(function, planner), failures)


class ArenaLayout:
    """Where a function's buffers lie in the arena on the device.

    | inputs, state that is only read | first failure, state that changes | outputs | scratch, placed by the planner |
    |------------------------------ upload -------------------------------|
                                      |----------------- download ------------------|
    """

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


def lifetimes_in(function: Function) -> dict[Buffer, Block]:
    timeline = _Timeline()
    timeline.add(function.body)
    blocks: dict[Buffer, Block] = {}
    for buffer, (first, last) in timeline.uses.items():
        # A buffer that crosses a loop's boundary must live through all iterations. Others are rewritten in each.
        for start, end in timeline.loops:
            if first < start <= last or first <= end < last:
                first, last = min(first, start), max(last, end)
        blocks[buffer] = Block(size=buffer.nbytes, first=first, last=last)
    return blocks


class _Timeline:
    def __init__(self) -> None:
        self.uses: dict[Buffer, tuple[int, int]] = {}  # the first tick and the last
        self.loops: list[tuple[int, int]] = []  # likewise
        self._clock = 0

    def add(self, body: Body) -> None:
        for operation in body:
            if isinstance(operation, Computation):
                self._tick([*operation.sources(), operation.out])
            elif isinstance(operation, If):
                self._tick([operation.condition])
                self.add(operation.then)
                self.add(operation.otherwise)
            else:
                start = self._clock
                self.add(operation.test)
                self._tick([operation.condition])
                self.add(operation.body)
                self.loops.append((start, self._clock - 1))

    def _tick(self, views: Iterable[View]) -> None:
        for view in views:
            first = self.uses[view.buffer][0] if view.buffer in self.uses else self._clock
            self.uses[view.buffer] = first, self._clock
        self._clock += 1
