"""One subgraph, ready to run.

Allocate prepares nodes in order, up to the first whose output shapes depend on data. Those before it form a stage,
which is compiled and laid out once. What follows is planned during invoke, and again whenever that node's shapes
change. Most models are a single stage.
"""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from .. import schema
from ..delegates import Delegate
from ..kernels import Node, Tensor
from ..schema import Array, Shape
from .context import Context, OwningNode
from .preparation import Outcome, prepare_or_fold, run_late
from .stage import Stage
from .steps import REFERENCE, seconds_for

# Shapes that change during invoke can change every time, and compiling costs far more than a small NumPy call.
_FREE_REPLANS = 4
_BYTES_WORTH_COMPILING = 1 << 18


@dataclass
class _Leg:
    """A stage, and the node that ends it."""

    stage: Stage
    late: tuple[Node, Outcome] | None
    late_memory: list[Array] = field(default_factory=list)  # what the next leg was planned on


class Graph:
    def __init__(self, spec: schema.Subgraph, context: Context, delegate: Delegate | None) -> None:
        self.spec = spec
        self.tensors = [Tensor(index, tensor, context.budget) for index, tensor in enumerate(spec.tensors)]
        self.inputs = [self.tensors[index] for index in spec.inputs if index >= 0]
        self.outputs = [self.tensors[index] for index in spec.outputs if index >= 0]
        self.nodes: list[Node] = [
            OwningNode(index, operator, self.tensors, context.kernel_for(operator), context)
            for index, operator in enumerate(spec.operators)
        ]
        self._context, self._delegate = context, delegate
        self._last_reader = {tensor: node.index for node in self.nodes for tensor in node.inputs}
        self.written = written = {tensor for node in self.nodes for tensor in node.outputs}
        used = {*self._last_reader, *self.inputs, *self.outputs}
        self.sources = [t for t in self.tensors if t in used and t not in written and not t.is_constant]
        self.variables = [tensor for tensor in self.sources if tensor.spec.is_variable]
        self.kept = {*(written if context.preserve_all else self.outputs), *self.sources}
        self._fixed = {tensor for tensor in self.tensors if tensor.is_constant and tensor not in written}
        self._folded_for_good: set[Node] = set()
        self._legs: list[_Leg] = []
        self._replans = 0
        self._shapes_vary = any(-1 in (tensor.spec.shape_signature or ())[1:] for tensor in self.inputs)
        self._was_resized = False
        self._only_call: Callable[[], object] | None = None  # set when the whole graph is one step

    @property
    def is_allocated(self) -> bool:
        return bool(self._legs)

    @property
    def stages(self) -> list[Stage]:
        return [leg.stage for leg in self._legs]

    def resize(self, tensor: Tensor, shape: Shape) -> None:
        if shape != tensor.shape:
            tensor.resize(shape)
            tensor.drop_memory()
            self._was_resized = True
            self.invalidate()

    def invalidate(self) -> None:
        """Drops the plan. Inputs, outputs and variables keep their memory."""
        self._legs, self._only_call = [], None

    def keep(self, tensors: Set[Tensor]) -> None:
        """Plans again, so that these hold their values after every later invoke."""
        before, self.kept = self.kept, self.kept | tensors
        self.invalidate()
        try:
            self.allocate()
        except RuntimeError:  # they do not fit in memory, which must not cost the user a working plan
            self.kept = before
            self.allocate()
            raise

    def replace_constant(self, tensor: Tensor, values: Array) -> None:
        tensor.make_constant(values.copy())
        self._fixed -= {output for node in self._folded_for_good for output in node.outputs}
        self._folded_for_good.clear()
        self.invalidate()

    def allocate(self, during_invoke: bool = False) -> None:
        if self._legs:
            return
        self.allocate_sources()
        leg = self._plan_leg(0, during_invoke)
        self._legs = [leg]
        if leg.late is None and len(leg.stage.steps) == 1:
            self._only_call = leg.stage.steps[0].run

    def allocate_sources(self) -> None:
        """Gives memory to inputs and variables. As in LiteRT, variables start afresh after a resize."""
        for tensor in self.sources:
            is_fresh = self._was_resized or not tensor.has_memory
            tensor.own_memory()
            if tensor.spec.is_variable and is_fresh:
                _reset(tensor)
        self._was_resized = False

    def invoke(self) -> None:
        if self._only_call is not None:
            self._only_call()
            return
        if not self._legs:
            raise RuntimeError("the tensors are not allocated: call allocate_tensors() first, and again after a resize")
        for position, leg in enumerate(self._legs):  # the list grows as legs are planned
            for step in leg.stage.steps:
                step.run()
            if leg.late:
                self._finish_leg(position, *leg.late)

    def reset_variables(self) -> None:
        for tensor in self.variables:
            tensor.own_memory()
            _reset(tensor)

    def backends(self) -> list[tuple[Node, str]]:
        """The nodes that run, in order, each with its back end. Those not yet planned count as NumPy's."""
        found = []
        for leg in self._legs:
            found += [(node, step.backend) for step in leg.stage.steps for node in step.nodes]
            found += [(leg.late[0], REFERENCE)] if leg.late else []
        if self._legs and (late := self._legs[-1].late):
            found += [(node, REFERENCE) for node in self.nodes[late[0].index + 1 :]]
        return found

    def profile(self) -> dict[int, float]:
        """Invokes once, and returns the seconds spent by node index."""
        seconds: dict[int, float] = {}
        for position, leg in enumerate(self._legs):
            for step in leg.stage.steps:
                seconds |= step.profile()
            if leg.late:
                seconds[leg.late[0].index] = seconds_for(self._finish_leg, position, *leg.late)
        return seconds

    def output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape] | None:
        self._fit(input_shapes, during_invoke=False)
        return None if self._legs[0].late else [tensor.shape for tensor in self.outputs]

    def call(self, inputs: Sequence[Array]) -> list[Array]:
        self._fit([values.shape for values in inputs], during_invoke=True)
        for tensor, values in zip(self.inputs, inputs, strict=True):
            if values is not tensor.array:
                tensor.array[...] = values
        self.invoke()
        return [tensor.array for tensor in self.outputs]

    def _fit(self, shapes: Sequence[Shape], during_invoke: bool) -> None:
        for tensor, shape in zip(self.inputs, shapes, strict=True):
            if shape != tensor.shape:
                self.resize(tensor, shape)
                tensor.own_memory()  # it is not among the sources if the file gave it a value
        self.allocate(during_invoke)

    def _finish_leg(self, position: int, node: Node, outcome: Outcome) -> None:
        leg = self._legs[position]
        run_late(node, outcome)
        memory = [output.array for output in node.outputs]
        has_next = position + 1 < len(self._legs)
        if not has_next or any(now is not before for now, before in zip(memory, leg.late_memory, strict=True)):
            del self._legs[position + 1 :]
            leg.late_memory = memory
            self._legs.append(self._plan_leg(node.index + 1, during_invoke=True, is_repeat=has_next))

    def _prepare_from(self, start: int) -> tuple[list[Node], tuple[Node, Outcome] | None]:
        """The nodes that will run with known shapes, and the first whose shapes depend on data."""
        static = []
        for index in range(start, len(self.nodes)):
            node = self.nodes[index]
            outcome = Outcome.FOLDED if node in self._folded_for_good else prepare_or_fold(node, self._context.folding)
            if outcome is Outcome.STATIC:
                static.append(node)
            elif outcome is not Outcome.FOLDED:
                return static, (node, outcome)
            elif all(tensor in self._fixed for tensor in node.inputs):
                self._folded_for_good.add(node)
                self._fixed.update(node.outputs)
        return static, None

    @np.errstate(all="ignore")  # prepare and compile do arithmetic on whatever the file holds
    def _plan_leg(self, start: int, during_invoke: bool, is_repeat: bool = True) -> _Leg:
        static, late = self._prepare_from(start)
        self._replans += during_invoke and is_repeat
        is_restless = during_invoke and self._replans > _FREE_REPLANS
        delegate, shapes_vary = self._delegate, self._shapes_vary or is_restless
        if is_restless and sum(tensor.nbytes for node in static for tensor in node.outputs) < _BYTES_WORTH_COMPILING:
            delegate = None
        return _Leg(Stage(static, self._last_reader, self.kept, delegate, shapes_vary, self._context.budget), late)


def _reset(variable: Tensor) -> None:
    """Variables start at raw zero, except int8 ones, which start at their zero point."""
    if variable.spec.data is not None and variable.shape == variable.spec.shape:
        variable.array[...] = schema.decode_values(variable.spec)
    elif not variable.dtype.hasobject:
        variable.array[...] = min(max(variable.zero_point, -128), 127) if variable.type == "int8" else 0
