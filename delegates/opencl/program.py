"""Loads a plan onto the device and runs it. A run is one upload, a list of commands, and one download."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from ...kernels import NodePath
from ...schema import Array
from ..ir.memory import Buffer, Constant, View, power_of_two_at_most
from ..ir.operations import Body, Computation, If, Operation
from ..protocol import Block, Memory
from ..weights import Weights
from .codegen.writer import FIRST_FAILURE, LINE, Launch
from .compiler import Compiler
from .devices import explained, require_room
from .memory import Upload, Workspace, upload
from .pipeline import OpenCLPlan

_LEAST_SECONDS = 1e-8  # a kernel can be quicker than the device's clock ticks


class Enqueue(NamedTuple):
    node: NodePath
    kernel: cl.Kernel  # with its arguments set
    items: tuple[int]
    group: tuple[int]


class Branch(NamedTuple):
    condition: int  # the offset of a bool in the arena
    then: "Commands"
    otherwise: "Commands"


class Loop(NamedTuple):
    condition: int
    test: "Commands"
    body: "Commands"


Commands = tuple[Enqueue | Branch | Loop, ...]


class OpenCLProgram:
    """A plan with its kernels built and its constants uploaded. It keeps neither the plan nor the constants' values."""

    def __init__(self, plan: OpenCLPlan, weights: Weights, compiler: Compiler, workspace: Workspace) -> None:
        self.layout, self.failures, self.device, self.workspace = plan.layout, plan.failures, compiler.device, workspace
        self.scratch_bytes = plan.layout.download.stop  # on the host, where transfers are staged
        launches, self.fusions = plan.launches, plan.function.fusions
        constants = dict.fromkeys(b.constant for launch in launches.values() for b in launch.buffers if b.constant)
        uploads = {constant: upload(constant, weights, compiler) for constant in constants}
        require_room(self.device, "the arena", plan.layout.size, beside=sum(constant.nbytes for constant in constants))
        self._uploads = list(uploads.values())
        self._arena_arguments: list[tuple[cl.Kernel, int]] = []
        self._arena_generation: int | None = None
        kernels = compiler.kernels([launch.source for launch in launches.values()])
        enqueues: dict[Computation, Enqueue] = {}
        for (operation, launch), kernel in zip(launches.items(), kernels, strict=True):
            self._set_arguments(kernel, launch, uploads)
            enqueues[operation] = self._enqueue(operation.node, kernel, launch)
        self.commands = self._commands(plan.function.body, enqueues)

    def scratch_blocks(self) -> list[tuple[int, Block]]:
        return [(0, Block(size=self.scratch_bytes, first=0, last=0))]

    def bind(self, scratch: Array, memory: Memory) -> "OpenCLInstance":
        return OpenCLInstance(self, scratch, memory)

    def attach_arena(self) -> cl.Buffer:
        """Returns the workspace's arena, with the kernels pointed at it."""
        arena = self.workspace.arena()
        if self._arena_generation != self.workspace.generation:
            for kernel, position in self._arena_arguments:
                kernel.set_arg(position, arena)
            self._arena_generation = self.workspace.generation
        return arena

    def _set_arguments(self, kernel: cl.Kernel, launch: Launch, uploads: Mapping[Constant, Upload]) -> None:
        for position, buffer in enumerate(launch.buffers):
            if buffer.constant:
                kernel.set_arg(position, uploads[buffer.constant].memory)
            else:
                self._arena_arguments.append((kernel, position))
        lines = [0 if buffer.constant else self.layout.offsets[buffer] // LINE for buffer in launch.buffers]
        for position, number in enumerate(lines + launch.numbers, start=len(launch.buffers)):
            kernel.set_arg(position, np.int32(number))

    def _enqueue(self, node: NodePath, kernel: cl.Kernel, launch: Launch) -> Enqueue:
        # A kernel that needs many registers allows smaller groups than its device does.
        allowed = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device.handle)
        group = min(self.device.traits.group, power_of_two_at_most(allowed))
        teams = max(group // launch.team, 1)
        return Enqueue(node=node, kernel=kernel, items=(-(-launch.items // teams) * group,), group=(group,))

    def _commands(self, body: Body, enqueues: Mapping[Computation, Enqueue]) -> Commands:
        def command_for(operation: Operation) -> Enqueue | Branch | Loop:
            if isinstance(operation, Computation):
                return enqueues[operation]
            condition = self._offset_of(operation.condition)
            first, second = (self._commands(inner, enqueues) for inner in operation.bodies())
            if isinstance(operation, If):
                return Branch(condition, then=first, otherwise=second)
            return Loop(condition, test=first, body=second)

        return tuple(map(command_for, body))

    def _offset_of(self, view: View) -> int:
        return self.layout.offsets[view.buffer] + view.offset * view.buffer.item_size


class _Mirrored(NamedTuple):
    """One buffer's bytes in the interpreter's memory, and their copy in the staging area for transfers."""

    own: Array
    mirror: Array


class _CheckFailed(Exception):
    pass


class OpenCLInstance:
    """A program bound to memory. Each run uploads and downloads state, since the host may use it between runs."""

    runs_in_one_step = False

    def __init__(self, program: OpenCLProgram, scratch: Array, memory: Memory) -> None:
        self._program, self._scratch, self._memory = program, scratch, memory
        layout = program.layout
        self._state = list(map(self._mirrored, layout.changing_state))
        self._sent = [*map(self._mirrored, layout.read_only), *self._state]
        self._outputs = list(map(self._mirrored, layout.outputs))
        self._first_failure = self._mirror_of(FIRST_FAILURE).view(np.int32)
        self._condition = np.zeros(1, np.uint8)
        program.workspace.reserve(self, layout.size)

    def runner(self) -> Callable[[], object]:
        return self._run

    def profile(self) -> dict[NodePath, float]:
        """The kernels' times by the device's clock, which leaves out transfers and the gaps between kernels."""
        seconds: defaultdict[NodePath, float] = defaultdict(float)

        def add_time(node: NodePath, event: cl.Event) -> None:
            event.wait()
            seconds[node] += max((event.profile.end - event.profile.start) * 1e-9, _LEAST_SECONDS)

        with explained(self._program.device.name):
            timed = cl.command_queue_properties.PROFILING_ENABLE
            self._execute(cl.CommandQueue(self._program.workspace.context, properties=timed), on_launch=add_time)
        return dict(seconds)

    def _mirror_of(self, buffer: Buffer) -> Array:
        start = self._program.layout.offsets[buffer]
        return self._scratch[start : start + buffer.nbytes]

    def _mirrored(self, buffer: Buffer) -> _Mirrored:
        array = self._memory.array_at(buffer.place)
        if array.nbytes != buffer.nbytes or not array.flags.c_contiguous:
            raise AssertionError(f"{buffer.place} does not have the memory that it was compiled for")
        return _Mirrored(own=array.reshape(-1).view(np.uint8), mirror=self._mirror_of(buffer))

    def _run(self) -> None:
        with explained(self._program.device.name):
            self._execute(self._program.workspace.queue)

    def _execute(self, queue: cl.CommandQueue, on_launch: Callable[[NodePath, cl.Event], None] | None = None) -> None:
        layout, arena = self._program.layout, self._program.attach_arena()
        for own, mirror in self._sent:
            mirror[...] = own
        self._first_failure[0] = 0
        # pyopencl waits for a transfer when its event is dropped, so the event is held until the end.
        _uploading = cl.enqueue_copy(queue, arena, self._scratch[layout.upload], is_blocking=False)
        try:
            for node, kernel, items, group in self._until_failure(queue, arena):
                event = cl.enqueue_nd_range_kernel(queue, kernel, items, group)
                if on_launch:
                    on_launch(node, event)
            cl.enqueue_copy(queue, self._scratch[layout.download], arena, src_offset=layout.download.start)
        finally:
            queue.finish()  # after a Ctrl-C, no kernel may still be at work in the arena
        for own, mirror in self._state:  # with the changes that came before a failed check
            own[...] = mirror
        if number := int(self._first_failure[0]):
            raise self._memory.error_at(*self._program.failures[number - 1])
        for own, mirror in self._outputs:
            own[...] = mirror

    def _until_failure(self, queue: cl.CommandQueue, arena: cl.Buffer) -> Iterator[Enqueue]:
        with suppress(_CheckFailed):
            yield from self._follow(self._program.commands, queue, arena)

    def _follow(self, commands: Commands, queue: cl.CommandQueue, arena: cl.Buffer) -> Iterator[Enqueue]:
        """Yields each kernel that is to run, for the caller to queue. Ctrl-C can stop a loop at any iteration."""
        for command in commands:
            if isinstance(command, Enqueue):
                yield command
            elif isinstance(command, Branch):
                is_true = self._read_condition(command.condition, queue, arena)
                yield from self._follow(command.then if is_true else command.otherwise, queue, arena)
            else:
                yield from self._follow(command.test, queue, arena)
                while self._read_condition(command.condition, queue, arena):
                    yield from self._follow(command.body + command.test, queue, arena)

    def _read_condition(self, offset: int, queue: cl.CommandQueue, arena: cl.Buffer) -> bool:
        """Raises after a failed check, as the condition then means nothing, and its loop might never end."""
        if self._program.failures:
            at = self._program.layout.offsets[FIRST_FAILURE]
            _reading = cl.enqueue_copy(queue, self._first_failure, arena, src_offset=at, is_blocking=False)
        cl.enqueue_copy(queue, self._condition, arena, src_offset=offset)
        if self._first_failure[0]:
            raise _CheckFailed
        return bool(self._condition[0])
