"""One subgraph, ready to run.

Allocate prepares nodes in order, up to the first whose output shapes depend on data. Those before it form a segment,
which is compiled and laid out once. What follows is planned during invoke, and again whenever that node's shapes
change. Most models are a single segment.

Whatever changes a shape first drops the segments, and a new one is added only when it is whole. So an interrupt can
leave a graph unallocated, but never half planned.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from operator import is_
from typing import NamedTuple

import numpy as np

from .. import schema
from ..kernels import Node, Tensor
from ..kernels.node import InlinedGraph
from ..schema import Array, Shape, called_subgraphs
from ..schema.forks import fork_delayed
from .arena import Arena
from .context import Context
from .evaluation import REFERENCE
from .folding import Folding
from .partitioning import Liveness
from .planning import Compilation, Plans, Shapes
from .preparation import LateNode, Prepared, prepare, prepare_segment, run_late
from .segments import Segment, SegmentPlan

_LARGEST_CONSTANT_IN_A_KEY = 64


class _Planned(NamedTuple):
    segment: Segment
    shapes: Shapes | None  # what its plan is kept under
    late_memory: Sequence[Array]  # the outputs of the late node before it, as it was bound to them


class Graph:
    def __init__(self, index: int, context: Context, compilation: Compilation) -> None:
        self.index, self.context, self._compilation = index, context, compilation
        self.spec = spec = context.model.subgraphs[index]
        self.tensors = [Tensor(k, tensor, context.budget, index) for k, tensor in enumerate(spec.tensors)]
        self.inputs = [self.tensors[k] for k in spec.inputs if k >= 0]
        self.outputs = [self.tensors[k] for k in spec.outputs if k >= 0]
        self.nodes = [
            Node(k, operator, self.tensors, context.kernel_for(operator), context, index)
            for k, operator in enumerate(spec.operators)
        ]
        if index in compilation.loop_bodies:
            from .idioms import steady_list_updates

            steady_list_updates(spec, self.nodes)
        last_reader = {tensor: node.index for node in self.nodes for tensor in node.inputs}
        self.written = written = {tensor for node in self.nodes for tensor in node.outputs}
        for tensor in written.difference(last_reader, self.outputs):
            tensor.is_read = False
        used = {*last_reader, *self.inputs, *self.outputs}
        self.sources = [t for t in self.tensors if t in used and t not in written and not t.is_constant]
        self.variables = [tensor for tensor in self.sources if tensor.spec.is_variable]
        self.kept = {*(written if context.preserve_all else self.outputs), *self.sources}
        self.shapes_vary = any(-1 in (tensor.spec.shape_signature or ())[1:] for tensor in self.inputs)
        self._plans, self._last_reader = Plans(index, compilation, self.shapes_vary), last_reader
        self._carried: Mapping[Tensor, Tensor] = {}
        self._arenas: defaultdict[int, Arena] = defaultdict(partial(Arena, context.budget))  # by segment
        self._first: Prepared | None = None  # a called graph is often prepared, and never allocated
        self._planned: list[_Planned] = []
        self._was_resized = False
        self.only_call: Callable[[], object] | None = None  # does all that `invoke` does untimed, if one call can

    @property
    def is_allocated(self) -> bool:
        return bool(self._planned)

    @property
    def runs_in_one_step(self) -> bool:
        """Whether Ctrl-C can only come before an invoke or after it."""
        return self.only_call is not None and self._planned[0].segment.runs_in_one_step

    @property
    def segments(self) -> list[Segment]:
        return [planned.segment for planned in self._planned]

    @property
    def state(self) -> list[Tensor]:
        """The tensors that an invoke both reads and changes."""
        return [*self.variables, *self._carried.values()]

    @property
    def _liveness(self) -> Liveness:
        return Liveness(self._last_reader, self.kept, self._carried)

    def resize(self, tensor: Tensor, shape: Shape) -> None:
        if shape != tensor.shape:
            self.context.budget.check_shape(shape, tensor.dtype.itemsize)
            self.invalidate()
            self._was_resized = True
            tensor.drop_memory()
            tensor.resize(shape)

    def invalidate(self) -> None:
        """Drops the segments. Inputs, outputs and variables keep their memory."""
        self.only_call, self._planned, self._first = None, [], None
        for arena in self._arenas.values():
            arena.release()

    def forget_plans(self) -> None:
        """For when something other than a shape is about to change."""
        self.invalidate()
        self._plans.clear()

    def keep(self, tensors: Set[Tensor]) -> None:
        """Plans again, so that these hold their values after every later invoke."""
        self.forget_plans()
        before, self.kept = self.kept, self.kept | tensors
        try:
            self.allocate()
        except RuntimeError:  # they do not fit in memory, which must not cost the user a working plan
            self.forget_plans()
            self.kept = before
            self.allocate()
            raise

    def carry(self, inputs: Mapping[Tensor, Tensor], memory: Mapping[Tensor, Array]) -> None:
        """Makes state of some inputs, such as a KV cache: each invoke leaves in them the values of an output.

        `inputs` goes by output, and `memory` by input. Other graphs may be given the same memory. The outputs
        themselves are not to be read: where it can, a back end changes the input in place and never writes them.
        """
        if any(
            output not in self.written or output.type != given.type
            for output, given in inputs.items()
            if output is not given
        ):
            raise ValueError("each state's output should be computed by the graph, and have the type of its input")
        self.forget_plans()
        for tensor, array in memory.items():
            tensor.adopt_memory(array)
        self._carried = {output: given for output, given in inputs.items() if output is not given}

    def replace_constant(self, tensor: Tensor, values: Array) -> None:
        self.forget_plans()
        self._compilation.has_replaced_constants = True
        for changed in (*self.written, tensor):
            changed.origin = None
        tensor.make_constant(values.copy())

    def constant_values(self, index: int) -> Array:
        """Of a tensor that follows from the file alone. A stored plan may ask before its nodes have been folded."""
        wanted, nodes = {self.tensors[index]}, []
        if not self.tensors[index].origin:
            for node in reversed(self.nodes):
                if not wanted.isdisjoint(node.outputs):
                    nodes.append(node)
                    wanted.update(node.inputs)
            prepare_segment(reversed(nodes), Folding.unlimited())
        return self.tensors[index].array

    def allocate(self, during_invoke: bool = False) -> None:
        if not self._planned:
            with fork_delayed():
                self._allocate(during_invoke)

    def _allocate(self, during_invoke: bool) -> None:
        self.allocate_sources()
        shapes = tuple((tensor.shape, tensor.is_constant) for tensor in (*self.sources, *self.inputs))
        plan = self._plans.for_shapes(shapes, self._prepare_first, self._liveness, is_replan=during_invoke)
        segment = self._bind(plan, position=0)
        self._first, self._planned = plan.prepared, [_Planned(segment, shapes, late_memory=())]
        if segment.late is None and len(segment.runners) == 1 and not self._carried_by_copying():
            self.only_call = segment.runners[0]

    def allocate_sources(self) -> None:
        """Gives memory to inputs and variables. As in LiteRT, variables start afresh after a resize."""
        for tensor in self.inputs:
            if not (tensor.is_constant or tensor in self.written or tensor.spec.is_variable):
                tensor.own_memory()  # it is not among the sources if the file gave it a value that a caller replaces
        for tensor in self.sources:
            is_fresh = self._was_resized or not tensor.has_memory
            tensor.own_memory()
            if tensor.spec.is_variable and is_fresh:
                _reset(tensor)
        self._was_resized = False

    def invoke(self) -> None:
        profile = self.context.profile
        if not self._planned:
            raise RuntimeError("the tensors are not allocated: call allocate_tensors() first, and again after a resize")
        for position, (segment, _, _) in enumerate(self._planned):  # the list grows as segments are planned
            if profile:
                segment.run_timed(profile)
            else:
                for run in segment.runners:
                    run()
            if segment.late and profile:
                profile.time_node(segment.late.node, partial(self._finish_segment, position, segment.late))
            elif segment.late:
                self._finish_segment(position, segment.late)
        if self._carried:
            for output in self._carried_by_copying():
                self._carried[output].array[...] = output.array

    def reset_variables(self) -> None:
        for tensor in self.variables:
            tensor.own_memory()
            _reset(tensor)

    def prepared_nodes(self) -> list[Node]:
        """Those that will run without being prepared again, unless a shape changes."""
        parts = [segment.plan.prepared for segment in self.segments] or filter(None, [self._first])
        return [node for part in parts for node in (*part.static, *([part.late.node] if part.late else []))]

    @np.errstate(all="ignore")
    def restart_users_kernels(self) -> None:
        """Those that have state get a new instance. The plans stay, as they hold nodes and not kernels."""
        from .users_kernels import stateful_nodes

        try:
            for node in stateful_nodes(self):
                node.kernel = type(node.kernel)()
                if node in self.prepared_nodes():
                    prepare(node)
        except BaseException:
            self.invalidate()
            raise

    def backends(self) -> list[tuple[Node, str]]:
        """The nodes that run, in order, each with its back end. Those that no invoke has reached are foreseen."""
        backend, found = self._compilation.backend, []
        name = backend.name if backend else REFERENCE
        for segment in self.segments:
            for nodes, _, program in segment.plan.partitions:
                found += [(node, name if program else REFERENCE) for node in nodes]
            found += [(segment.late.node, REFERENCE)] if segment.late else []
        if self._planned and (late := self._planned[-1].segment.late):
            from .copies import foreseen

            for copy, is_static in foreseen(self, late.node):
                is_compiled = backend and is_static and backend.supported([copy], key=None)[0]
                found.append((self.nodes[copy.index], name if is_compiled else REFERENCE))
        return found

    # What control-flow kernels use.

    def output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape] | None:
        self._fit(input_shapes)
        return None if self._prepare_first().late else [tensor.shape for tensor in self.outputs]

    def call(self, inputs: Sequence[Array | None]) -> list[Array]:
        self._fit([t.shape if values is None else values.shape for t, values in zip(self.inputs, inputs, strict=True)])
        self.allocate(during_invoke=True)
        for tensor, values in zip(self.inputs, inputs, strict=True):
            if values is not None and values is not tensor.array:
                tensor.array[...] = values
        self.invoke()
        return [tensor.array for tensor in self.outputs]

    def inlined(self, arguments: Sequence[Tensor], changing: Set[int]) -> InlinedGraph | None:
        from .copies import inlined

        return inlined(self, arguments, changing) if self._compilation.may_inline(self.index) else None

    def _carried_by_copying(self) -> list[Tensor]:
        return [output for output in self._carried if output.has_memory]

    def _fit(self, shapes: Sequence[Shape]) -> None:
        for tensor, shape in zip(self.inputs, shapes, strict=True):
            if shape != tensor.shape:
                self.resize(tensor, shape)

    def _prepare_first(self) -> Prepared:
        if self._first is None:
            self._first = prepare_segment(self.nodes, self.context.folding)
        return self._first

    def _bind(self, plan: SegmentPlan, position: int) -> Segment:
        segment = Segment(plan, self._arenas[position], self.context)
        for node in plan.numpy_nodes():
            for callee in map(self.context.subgraph, called_subgraphs(node.spec)):
                if callee._first:  # so that allocate compiles it, and not the first invoke
                    callee.allocate()
        return segment

    def _finish_segment(self, position: int, late: LateNode) -> None:
        """Runs the node that ends it, and plans the next one if that has other memory to read now."""
        run_late(*late)
        memory, is_replan = [output.array for output in late.node.outputs], position + 1 < len(self._planned)
        if is_replan and all(map(is_, memory, self._planned[position + 1].late_memory)):
            return
        del self._planned[position + 1 :]
        shapes = _with_outputs(self._planned[position].shapes, late.node)
        prepare_rest = partial(prepare_segment, self.nodes[late.node.index + 1 :], self.context.folding)
        plan = self._plans.for_shapes(shapes, prepare_rest, self._liveness, is_replan)
        self._planned.append(_Planned(self._bind(plan, position + 1), shapes, memory))


def _with_outputs(shapes: Shapes | None, late: Node) -> Shapes | None:
    """What the next segment's plan depends on. None if that is too much to keep it under."""
    constants = [output for output in late.outputs if output.is_constant]
    if shapes is None or any(t.size > _LARGEST_CONSTANT_IN_A_KEY or t.dtype.hasobject for t in constants):
        return None
    return *shapes, (late.index, *(t.shape for t in late.outputs), *(t.array.tobytes() for t in constants))


def _reset(variable: Tensor) -> None:
    """Variables start at raw zero, except int8 ones, which start at their zero point."""
    if variable.spec.data is not None and variable.shape == variable.spec.shape:
        variable.array[...] = schema.decode_values(variable.spec)
    elif not variable.dtype.hasobject:
        variable.array[...] = min(max(variable.zero_point, -128), 127) if variable.type == "int8" else 0
