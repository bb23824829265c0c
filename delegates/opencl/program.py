"""A compiled run of nodes: one upload, its kernels in order, and one download."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from ...kernels import KernelError, Node
from ...kernels.blame import blame
from ...schema import Array
from ..ir.memory import Buffer
from ..protocol import Block
from .codegen.writer import LINE, Launch, Memory
from .compiler import Compiler
from .errors import explained
from .layout import Layout
from .uploads import DeviceMemory


class _Call(NamedTuple):
    node: Node
    kernel: cl.Kernel  # with its arguments set
    items: tuple[int]
    group: tuple[int]


class OpenCLProgram:
    def __init__(
        self,
        launches: Sequence[Launch],
        layout: Layout,
        compiler: Compiler,
        memory: DeviceMemory,
        queue: cl.CommandQueue,
    ) -> None:
        self.scratch = [Block(layout.transferred, 0, 0)]  # mirrors the start of the device's arena
        self._layout, self._queue, self._device = layout, queue, compiler.device
        used = dict.fromkeys(each for launch in launches for each in launch.memory)
        self._constants = {each: _uploaded(each, memory) for each in used if each not in layout.offsets}
        self._arena = memory.arena(layout.size)
        kernels = compiler.kernels([launch.source for launch in launches])
        self._calls = [self._call(launch, kernel) for launch, kernel in zip(launches, kernels, strict=True)]

    def bind(self, scratch: Sequence[Array]) -> Callable[[], object]:
        (self._mirror,), layout = scratch, self._layout
        self._sent, self._received = (list(map(self._pair, buffers)) for buffers in (layout.sent, layout.received))
        self._flags = [(self._mirrored(flag), failure) for flag, failure in layout.flags.items()]
        return self._run

    def profile(self) -> dict[int, float]:
        """The kernels' times by the device's clock, which leaves out transfers and the gaps between kernels."""
        seconds: defaultdict[int, float] = defaultdict(float)
        with explained(self._device.name):
            queue = cl.CommandQueue(self._queue.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            for call, event in zip(self._calls, self._execute(queue), strict=True):
                seconds[call.node.index] += (event.profile.end - event.profile.start) * 1e-9
        return dict(seconds)

    def _call(self, launch: Launch, kernel: cl.Kernel) -> _Call:
        buffers = [self._constants.get(each, self._arena) for each in launch.memory]
        lines = [self._layout.offsets.get(each, 0) // LINE if isinstance(each, Buffer) else 0 for each in launch.memory]
        arguments: list[cl.Buffer | np.int32] = [*buffers, *map(np.int32, lines + launch.numbers)]
        for position, argument in enumerate(arguments):
            kernel.set_arg(position, argument)
        # A kernel that needs many registers allows smaller groups than its device does.
        allowed = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device.handle)
        group = min(self._device.traits.group, 1 << (allowed.bit_length() - 1))
        teams = max(group // launch.team, 1)
        return _Call(launch.node, kernel, (-(-launch.items // teams) * group,), (group,))

    def _mirrored(self, buffer: Buffer) -> Array:
        start = self._layout.offsets[buffer]
        return self._mirror[start : start + buffer.nbytes]

    def _pair(self, buffer: Buffer) -> tuple[Array, Array]:
        assert buffer.tensor is not None
        return buffer.tensor.array, self._mirrored(buffer).view(buffer.tensor.dtype).reshape(buffer.shape)

    def _run(self) -> None:
        with explained(self._device.name):
            self._execute(self._queue)

    def _execute(self, queue: cl.CommandQueue) -> list[cl.Event]:
        upload, download = self._layout.upload, self._layout.download
        for values, mirrored in self._sent:
            mirrored[...] = values
        for flag, _ in self._flags:
            flag[0] = 0
        # pyopencl waits for a transfer when its event is dropped, so the event is held until the end.
        pending = []
        if upload.stop:
            pending.append(cl.enqueue_copy(queue, self._arena, self._mirror[upload], is_blocking=False))
        events = [cl.enqueue_nd_range_kernel(queue, call.kernel, call.items, call.group) for call in self._calls]
        if download.start < download.stop:
            cl.enqueue_copy(queue, self._mirror[download], self._arena, src_offset=download.start)
        self._raise_if_failed()
        for values, mirrored in self._received:
            values[...] = mirrored
        return events

    def _raise_if_failed(self) -> None:
        for flag, (node, problem) in self._flags:
            if flag[0]:
                raise blame(node, KernelError(problem))


def _uploaded(constant: Memory, memory: DeviceMemory) -> cl.Buffer:
    if isinstance(constant, Buffer):
        return memory.constant(constant.values, None, lambda: np.asarray(constant.values))
    return memory.constant(constant.filter, constant.block, constant.values)
