"""The OpenCL delegate: lower, fuse, write kernels, lay out the arena, build."""

from collections.abc import Sequence, Set

import pyopencl as cl

from ...kernels import Node, Tensor
from ..ir.fusion import fuse
from ..lowering import Memo, can_lower, lower
from ..protocol import Planner
from .codegen import absorbs, launch_for, with_adjacent_channels
from .compiler import compiler_for
from .devices import Device
from .errors import explained
from .exactness import is_exact_on
from .layout import Layout
from .program import OpenCLProgram
from .uploads import DeviceMemory


class OpenCLDelegate:
    name = "opencl"

    def __init__(self, device: Device, planner: Planner) -> None:
        self._device, self._planner, self._memo = device, planner, Memo()
        self._compiler = compiler_for(device)
        self._memory = DeviceMemory(self._compiler)
        with explained(device.name):
            self._queue = cl.CommandQueue(self._compiler.context)

    def supports(self, node: Node) -> bool:
        return can_lower(node) and is_exact_on(self._device.traits, node, self._memo)

    def compile(self, nodes: Sequence[Node], visible: Set[Tensor], shapes_vary: bool) -> OpenCLProgram:
        operations = fuse(with_adjacent_channels(lower(nodes, visible, self._memo)), absorbs)
        launches = [launch_for(operation, self._device.traits, shapes_vary) for operation in operations]
        layout = Layout(launches, visible, self._planner)
        with explained(self._device.name):
            return OpenCLProgram(launches, layout, self._compiler, self._memory, self._queue)
