"""A program bound to memory. A run is one upload, the program's commands, and one download."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyopencl as cl

from ...kernels import NodePath
from ...schema import Array
from ..ir.memory import Buffer
from ..protocol import Memory
from .codegen.writer import FIRST_FAILURE
from .commands import Branch, Commands, Enqueue
from .errors import explained

if TYPE_CHECKING:
    from .program import OpenCLProgram

_LEAST_SECONDS = 1e-8  # a kernel can be quicker than the device's clock ticks


class _Mirrored(NamedTuple):
    """One buffer's bytes: in the interpreter's memory, and where they wait for a transfer."""

    own: Array
    mirror: Array


class _CheckFailed(Exception):
    pass


class OpenCLInstance:
    """State is uploaded and downloaded in every run, as others read and write it on the host in between."""

    runs_in_one_step = False

    def __init__(self, program: "OpenCLProgram", scratch: Array, memory: Memory) -> None:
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
        """Yields each kernel that is to run, for the caller to queue. Python sees a Ctrl-C at every turn of a loop."""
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
