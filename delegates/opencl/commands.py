"""What the host does in a run: it queues kernels, and reads conditions back to choose the next."""

from typing import NamedTuple

import pyopencl as cl

from ...kernels import NodePath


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
