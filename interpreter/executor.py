"""Allocating and invoking one graph.

    prepare(graph, shapes) -> PreparedGraph     plan(prepared, steps) -> Plan     Instance(plan, arena)

The first two steps return values that do not change. The executor holds everything that does change: the current
shapes, the memory, and an instance for each segment. A change of shape first drops the instances, and a new instance is
added only when it is complete. So Ctrl-C can leave a graph unallocated, but never half planned.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial
from operator import is_
from typing import NamedTuple

import numpy as np

from .. import schema
from ..delegates.dump import is_dumping
from ..delegates.protocol import RunsMany
from ..kernels import KernelError, Node, Tensor
from ..kernels.memory import Storage
from ..kernels.node import InlinedGraph
from ..kernels.registry import is_stock
from ..schema import Array, Shape, called_subgraphs
from ..system.forks import fork_delayed
from ..system.garbage import collector_paused
from .arena import Arena
from .compiling import Compiler, Lockstep
from .context import Context
from .evaluate import REFERENCE
from .graph import Graph
from .instance import Instance
from .plan import Liveness, Plan, RecentPlans, Shapes, on_numpy, plan
from .prepare import DynamicNode, PreparedGraph, prepare, prepare_next, prepare_node

_LARGEST_CONSTANT_IN_A_KEY = 64


class _Segment(NamedTuple):
    instance: Instance
    shapes: Shapes | None  # the key of its plan among the recent plans
    dynamic_memory: Sequence[Array]  # the previous dynamic node's output arrays, which the instance reads


class Executor:
    """Without a compiler, every node runs on NumPy. With `preserve_all`, every tensor holds its values after a run."""

    def __init__(self, graph: Graph, compiler: Compiler | None, preserve_all: bool, keeps_plans: bool) -> None:
        self.graph, self.index, self.spec = graph, graph.index, graph.spec
        self.context: Context = graph.context
        self.storage = Storage(graph.context.budget)
        self.tensors = list(graph.tensors)
        """The latest preparation's tensors. A resize replaces them with new objects, so hold their indices instead."""
        for k in graph.sources:
            self.tensors[k] = graph.tensors[k].with_shape(graph.tensors[k].shape, self.storage)
        self.kept = {*(graph.writer if preserve_all else graph.outputs), *graph.sources}
        self.only_call: Callable[[], object] | None = None  # a shortcut for `invoke`, if that is just one call
        self._compiler, self._keeps_plans, self._plans = compiler, keeps_plans, RecentPlans()
        self._carried: Mapping[int, int] = {}
        self._arenas: defaultdict[int, Arena] = defaultdict(partial(Arena, graph.context.budget))  # by segment
        self._segments: list[_Segment] = []
        self._first: PreparedGraph | None = None  # a called graph is often prepared, and never allocated
        self._nodes: list[Node] | None = None
        self._was_resized = False

    def resize(self, index: int, shape: Shape) -> None:
        if shape != self.tensors[index].shape:
            self.context.budget.check_shape(shape, self.tensors[index].dtype.itemsize)
            self._deallocate()
            self._was_resized = True
            self._use([self.tensors[index].with_shape(shape, self.storage)])

    def allocate(self, during_invoke: bool = False) -> None:
        if self._segments:
            return
        with fork_delayed():
            self.allocate_sources()
            shapes = tuple(self.tensors[k].shape for k in self.graph.sources)
            first = self._plan(shapes, None, self._prepare_first, is_replan=during_invoke)
            self._use(first.prepared.tensors)
            self.allocate_sources()  # a plan that was kept has its own tensors for them
            instance = self._bind(first)
            self._first, self._segments = first.prepared, [_Segment(instance, shapes, dynamic_memory=())]
            if instance.dynamic is None and len(instance.calls) == 1 and not self._carried_by_copying():
                self.only_call = instance.calls[0]

    def allocate_sources(self) -> None:
        """Gives memory to inputs and variables. As in LiteRT, variables start afresh after a resize."""
        fresh = [k for k in self.graph.variables if self._was_resized or k not in self.storage.arrays]
        for k in self.graph.sources:
            self.tensors[k].own_memory()
        for k in fresh:
            _reset(self.tensors[k])
        self._was_resized = False

    def invoke(self) -> None:
        profile = self.context.profile
        if not self._segments:
            raise RuntimeError("the tensors are not allocated: call allocate_tensors() first, and again after a resize")
        for position, (instance, _, _) in enumerate(self._segments):  # the list grows as segments are planned
            if profile:
                instance.run_timed(profile)
            else:
                for call in instance.calls:
                    call()
            if instance.dynamic and profile:
                profile.time_node(instance.dynamic.node, partial(self._finish_segment, position, instance.dynamic))
            elif instance.dynamic:
                self._finish_segment(position, instance.dynamic)
        if self._carried:
            for output in self._carried_by_copying():
                self.tensors[self._carried[output]].array[...] = self.tensors[output].array

    def reset_variables(self) -> None:
        for k in self.graph.variables:
            self.tensors[k].own_memory()
            _reset(self.tensors[k])

    def restart_users_kernels(self) -> None:
        """Replaces each of the user's stateful kernels with a new instance, which is prepared if the old one was."""
        kernels, self._nodes = self.context.users_kernels, None
        for key in [key for key, kernel in kernels.items() if key[0] == self.index and kernel.stateful]:
            del kernels[key]
        try:
            for node in self.prepared_nodes:
                if node.kernel.stateful and not is_stock(node.spec, type(node.kernel)):
                    node.kernel = self.graph.node(node.index, self.tensors).kernel
                    with np.errstate(all="ignore"):
                        prepare_node(node)
        except BaseException:
            self._deallocate()
            raise

    def _prepare_first(self) -> PreparedGraph:
        if self._first is None:
            prepared = prepare(self.graph, [self.tensors[k] for k in self.graph.sources], self.storage)
            self._use(prepared.tensors)
            self._first = prepared
        return self._first

    def _plan(
        self, shapes: Shapes | None, before: Plan | None, prepare_it: Callable[[], PreparedGraph], is_replan: bool
    ) -> Plan:
        """Finds a recent plan, or makes a new one. `is_replan` is true if shapes changed during an invoke."""
        if shapes is not None and (found := self._plans.get(shapes, before)):
            return found
        with fork_delayed(), collector_paused():
            compiler, liveness = self._compiler, Liveness(self.graph.last_reader, self.kept, self._carried)
            outlined = compiler and compiler.plan_from_outline(self.graph, self.tensors, self.storage, liveness, shapes)
            new = outlined or self._new_plan(prepare_it(), liveness, shapes, is_replan)
        if shapes is not None and self._keeps_plans and not is_dumping():
            self._plans.add(shapes, self.plans, new, self.context.budget.spare_bytes)
        return new

    def _new_plan(self, prepared: PreparedGraph, liveness: Liveness, shapes: Shapes | None, is_replan: bool) -> Plan:
        if not self._compiler:
            return plan(prepared, on_numpy(prepared.nodes), liveness)
        compile_it = partial(self._compiler.steps, self.graph, prepared, self.tensors, liveness, shapes, is_replan)
        try:
            steps = compile_it()
        except KernelError:  # the weights of other plans may have left no room
            if not self._plans:
                raise
            self._plans = RecentPlans()
            steps = compile_it()
        return plan(prepared, steps, liveness)

    def _bind(self, new: Plan) -> Instance:
        state = {*self.graph.variables, *self._carried.values()}
        places = self._compiler.places(self.graph, self.tensors, state) if self._compiler else None
        instance = Instance(new, self._arenas[len(self._segments)], places)
        for node in new.numpy_nodes():
            for callee in map(self.context.subgraph, called_subgraphs(node.spec)):
                callee.allocate_if_prepared()  # so that allocating compiles it, and not the first invoke
        return instance

    def _finish_segment(self, position: int, dynamic: DynamicNode) -> None:
        """Runs the segment's dynamic node. If its outputs have moved, the next segment is planned and bound again."""
        dynamic.run()
        outputs, is_replan = dynamic.node.outputs, position + 1 < len(self._segments)
        memory = [output.array for output in outputs]
        if is_replan and all(map(is_, memory, self._segments[position + 1].dynamic_memory)):
            return
        self._drop_segments(start=position + 1)
        before = self._segments[position].instance.plan
        shapes = _with_outputs(self._segments[position].shapes, dynamic.node)
        prepare_it = partial(prepare_next, self.graph, before.prepared, self.tensors, self.storage)
        following = self._plan(shapes, before, prepare_it, is_replan)
        self._use(following.prepared.tensors)
        for output, array in zip(outputs, memory, strict=True):
            self.tensors[output.index].array = array
        self._segments.append(_Segment(self._bind(following), shapes, memory))

    def _use(self, tensors: Iterable[Tensor]) -> None:
        """Makes these tensors current. The old ones release their memory, because a recent plan may still hold them."""
        self._nodes = None
        for new in tensors:
            old, self.tensors[new.index] = self.tensors[new.index], new
            if old is not new and not old.is_constant:
                old.drop_memory()

    def _drop_segments(self, start: int) -> None:
        dropped = self._segments[start:]
        del self._segments[start:]
        for instance, _, _ in dropped:
            instance.unbind()
            for output in instance.dynamic.node.outputs if instance.dynamic else ():
                output.drop_memory()

    def _deallocate(self) -> None:
        """Inputs, outputs and variables keep their memory."""
        self.only_call = self._first = self._nodes = None
        self._drop_segments(start=0)
        for arena in self._arenas.values():
            arena.release()

    def _carried_by_copying(self) -> list[int]:
        return [output for output in self._carried if self.tensors[output].has_memory]

    # Other changes that need new plans.

    def forget_plans(self) -> None:
        self._deallocate()
        self._plans = RecentPlans()

    def keep(self, tensors: Iterable[int]) -> None:
        """Plans again, so that these tensors hold their values after every later invoke."""
        self.forget_plans()
        before, self.kept = self.kept, self.kept.union(tensors)
        try:
            self.allocate()
        except RuntimeError:  # they do not fit in memory, so go back to the plan that worked
            self.forget_plans()
            self.kept = before
            self.allocate()
            raise

    def carry(self, inputs: Mapping[int, int]) -> None:
        """Makes some inputs into state, such as a KV cache: each invoke leaves the values of an output in them.

        `inputs` gives each such output's input. Do not read those outputs: where it can, a back end changes the input
        in place and never writes them.
        """
        carried = {output: given for output, given in inputs.items() if output != given}
        if any(k not in self.graph.writer or self.tensors[k].type != self.tensors[carried[k]].type for k in carried):
            raise ValueError("each state's output should be computed by the graph, and have the type of its input")
        self.forget_plans()
        self._carried = carried

    def use_memory(self, arrays: Mapping[int, Array]) -> None:
        """Gives some inputs these arrays, which other graphs may share. Allocating again then needs no new plan."""
        self._deallocate()
        for index, array in arrays.items():
            self.tensors[index].adopt_memory(array)

    @property
    def is_one_lockstep_program(self) -> bool:
        """Whether the allocated graph is one program, of a back end that can compile several steps at once."""
        compiler = self._compiler
        return bool(compiler and compiler.backend.has_lockstep and self.only_call and self.plans[0].steps[0].program)

    def lockstep(self, count: int) -> Lockstep | None:
        """For an allocated graph whose only state is carried."""
        if not (self._compiler and self.is_one_lockstep_program):
            return None
        liveness, shapes = Liveness(self.graph.last_reader, self.kept, self._carried), self._segments[0].shapes
        with fork_delayed(), collector_paused():
            return self._compiler.lockstep(self.graph, self.plans[0].steps[0], self.tensors, liveness, shapes, count)

    def replace_constant(self, index: int, values: Array) -> None:
        self.forget_plans()
        self.context.has_replaced_constants = True
        self.graph = self.graph.with_constant(index, values)
        self._use([self.graph.tensors[index]])

    def restore_result(self, index: int, values: Array) -> None:
        """Gives a computed tensor the values that were saved in a pickle."""
        if index in self.kept and not self.tensors[index].is_constant:
            if not self.tensors[index].has_memory:  # its shape depends on data, or the graph is not allocated
                self._use([self.tensors[index].with_shape(values.shape, self.storage)])
            self.tensors[index].assign(values)

    # What control-flow kernels use.

    def output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape] | None:
        for index, shape in zip(self.graph.inputs, input_shapes, strict=True):
            self.resize(index, shape)
        return None if self._prepare_first().dynamic else [tensor.shape for tensor in self.outputs]

    def allocate_if_prepared(self) -> None:
        if self._first:
            self.allocate()

    def call(self, inputs: Sequence[Array | None]) -> list[Array]:
        given = [(k, values) for k, values in zip(self.graph.inputs, inputs, strict=True) if values is not None]
        for index, values in given:
            self.resize(index, values.shape)
        self.allocate(during_invoke=True)
        for index, values in given:
            if values is not self.tensors[index].array:
                self.tensors[index].array[...] = values
        self.invoke()
        return [tensor.array for tensor in self.outputs]

    def inlined(self, arguments: Sequence[Tensor], changing: Set[int]) -> InlinedGraph | None:
        return self._compiler.inlined(self.graph, arguments, changing) if self._compiler else None

    # For looking inside.

    @property
    def inputs(self) -> list[Tensor]:
        return [self.tensors[k] for k in self.graph.inputs]

    @property
    def outputs(self) -> list[Tensor]:
        return [self.tensors[k] for k in self.graph.outputs]

    @property
    def is_allocated(self) -> bool:
        return bool(self._segments)

    @property
    def runs_in_one_step(self) -> bool:
        """Whether Ctrl-C can only come before an invoke or after it."""
        return self.only_call is not None and self._segments[0].instance.runs_in_one_step

    @property
    def sample_loop(self) -> RunsMany | None:
        return self._segments[0].instance.sample_loop if self.only_call else None

    @property
    def plans(self) -> list[Plan]:
        """The plans of the bound segments. A segment after a dynamic node is bound only once that node has run."""
        return [segment.instance.plan for segment in self._segments]

    @property
    def arena_size(self) -> int:
        """Where shapes depend on data, this is complete only after a run."""
        return sum(each.arena_size for each in self.plans)

    @property
    def prepared_nodes(self) -> list[Node]:
        """The nodes that will run without being prepared again, unless a shape changes."""
        parts = self._prepared_parts
        return [node for part in parts for node in (*part.nodes, *([part.dynamic.node] if part.dynamic else []))]

    @property
    def _prepared_parts(self) -> list[PreparedGraph]:
        return [each.prepared for each in self.plans] or ([self._first] if self._first else [])

    @property
    def nodes(self) -> list[Node]:
        """The whole op list, on the current tensors. It includes nodes that are folded, or are not yet prepared."""
        if self._nodes is None:
            prepared = {node.index: node for part in self._prepared_parts for node in part.nodes}
            self._nodes = [prepared.get(k) or self.graph.node(k, self.tensors) for k in range(len(self.graph.kernels))]
        return self._nodes

    def backends(self) -> list[tuple[Node, str]]:
        """The nodes that run, in order, each with its back end. After a dynamic node that has not run, it guesses."""
        name, found = self._compiler.backend.name if self._compiler else REFERENCE, []
        for each in self.plans:
            found += [(node, name if step.program else REFERENCE) for step in each.steps for node in step.nodes]
            found += [(self.nodes[each.prepared.dynamic.node.index], REFERENCE)] if each.prepared.dynamic else []
        if self._segments and (dynamic := self._segments[-1].instance.dynamic):
            from .compiling.inlining import forecast

            for node, is_static in forecast(self.graph, self.tensors, dynamic.node.index):
                is_compiled = self._compiler and is_static and self._compiler.backend.supported([node], key=None)[0]
                found.append((self.nodes[node.index], name if is_compiled else REFERENCE))
        return found


def _with_outputs(shapes: Shapes | None, dynamic: Node) -> Shapes | None:
    """The key of the next segment's plan. It is None if the node made a constant that is too large for a key."""
    constants = [output for output in dynamic.outputs if output.is_constant]
    if shapes is None or any(t.size > _LARGEST_CONSTANT_IN_A_KEY or t.dtype.hasobject for t in constants):
        return None
    return *shapes, (dynamic.index, *(t.shape for t in dynamic.outputs), *(t.array.tobytes() for t in constants))


def _reset(variable: Tensor) -> None:
    """Variables start at raw zero, except int8 ones, which start at their zero point."""
    if variable.spec.data is not None and variable.shape == variable.spec.shape:
        variable.array[...] = schema.decode_values(variable.spec)
    elif not variable.dtype.hasobject:
        variable.array[...] = min(max(variable.zero_point, -128), 127) if variable.type == "int8" else 0
