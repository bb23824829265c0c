"""The native delegate: lower, fuse, choose kernels, schedule, compile."""

from collections.abc import Sequence, Set
from functools import partial

from ...kernels import Node, Tensor
from ..ir.fusion import fuse
from ..ir.operations import Convolve, MatMul, Operation
from ..lowering import Memo, can_lower, lower
from .jit import compiler_for
from .planning import Schedule
from .program import NativeProgram
from .stages import Stage, TiledStages, Winograd, absorbs, loops_stage, with_feeds
from .targets import Target
from .workers import Workers


class NativeDelegate:
    name = "native"

    def __init__(self, target: Target, threads: int) -> None:
        self._target, self._threads = target, threads
        self._compiler = compiler_for(target)
        self._workers = Workers(threads - 1, self._compiler)
        self._memo, self._tiled, self._winograd = Memo(), TiledStages(target), Winograd()

    def supports(self, node: Node) -> bool:
        return can_lower(node)

    def compile(self, nodes: Sequence[Node], visible: Set[Tensor], shapes_vary: bool) -> NativeProgram:
        operations = fuse(with_feeds(lower(nodes, visible, self._memo), self._target), absorbs)
        if not shapes_vary:  # its many operations would make each new size slow to plan
            operations = list(self._winograd.rewrite(operations))
        stages = [self._stage(operation, shapes_vary) for operation in operations]
        copy_stage = partial(loops_stage, target=self._target, shapes_vary=shapes_vary, by_rows=True)
        return NativeProgram(Schedule(stages, self._threads, copy_stage), self._compiler, self._workers)

    def _stage(self, operation: Operation, shapes_vary: bool) -> Stage:
        if isinstance(operation, Convolve):
            return self._tiled.convolution(operation, shapes_vary)
        if isinstance(operation, MatMul):
            return self._tiled.product(operation)
        return loops_stage(operation, self._target, shapes_vary)
