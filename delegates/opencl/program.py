"""A plan with its kernels built and its constants uploaded."""

from collections.abc import Mapping

import numpy as np
import pyopencl as cl

from ...kernels import NodePath
from ...schema import Array
from ..ir.constants import Constant
from ..ir.memory import View
from ..ir.operations import Body, Computation, If, Operation
from ..protocol import Block, Memory
from ..sizes import power_of_two_at_most
from ..weights import Weights
from .codegen.writer import LINE, Launch
from .commands import Branch, Commands, Enqueue, Loop
from .compiler import Compiler
from .errors import require_room
from .instance import OpenCLInstance
from .pipeline import OpenCLPlan
from .uploads import Upload, upload
from .workspace import Workspace


class OpenCLProgram:
    """It has no arena of its own, and keeps neither the plan nor any constant's values on the host."""

    def __init__(self, plan: OpenCLPlan, weights: Weights, compiler: Compiler, workspace: Workspace) -> None:
        self.layout, self.failures, self.device, self.workspace = plan.layout, plan.failures, compiler.device, workspace
        self.scratch_bytes = plan.layout.download.stop  # on the host, where transfers are staged
        launches = plan.launches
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
        self.commands = self._commands(plan.body, enqueues)

    def scratch_blocks(self) -> list[tuple[int, Block]]:
        return [(0, Block(size=self.scratch_bytes, first=0, last=0))]

    def bind(self, scratch: Array, memory: Memory) -> OpenCLInstance:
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
