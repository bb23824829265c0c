"""WHILE, IF, STABLEHLO_CASE, STABLEHLO_COMPOSITE and CALL_ONCE: the ops that run other graphs."""

from collections.abc import Sequence

from ...schema import Array, Shape
from ...schema.model.records import reachable_subgraphs
from ..callee import Callee
from ..checks import require, require_type
from ..node import Node
from ..parameters import DescribedKernel
from ..parameters.state import BranchParameters, CallOnceParameters, WhileParameters
from ..registry import builtin


class _Caller(DescribedKernel):
    stateful = True  # The called graph may have side effects or never end, so it must not run during allocation.

    @staticmethod
    def declare(node: Node, shapes: Sequence[Shape] | None) -> None:
        for position, output in enumerate(node.outputs):
            if shapes is None:
                output.make_dynamic()
            else:
                output.resize(shapes[position])

    @staticmethod
    def deliver(node: Node, results: Sequence[Array]) -> None:
        for output, values in zip(node.outputs, results, strict=True):
            if output.is_dynamic:
                output.assign(values)
            else:
                output.array[...] = values


@builtin("WHILE", "STABLEHLO_WHILE")
class While(_Caller):
    """Runs a body graph on its own results for as long as a condition graph returns true."""

    def prepare(self, node: Node) -> None:
        carried = node.expect_inputs(len(node.outputs))
        condition, body = node.options.cond_subgraph_index, node.options.body_subgraph_index
        self.condition, self.body = Callee(node, condition, carried), Callee(node, body, carried)
        require(
            body not in reachable_subgraphs(node.context.model, condition),
            f"the condition runs the body, subgraph {body}",
        )
        self.condition.require_results(["bool"])
        for tensors in (carried, node.outputs):
            self.body.require_results([tensor.type for tensor in tensors])
        # An input that comes back at another position could be overwritten before it is read.
        self.swapped = [position for position, slot in self.body.passed_through().items() if position != slot]
        shapes = [tensor.shape for tensor in carried]
        answers = self.condition.result_shapes(shapes)
        for shape in answers or ():
            _require_one_value(shape, "the condition")
        keeps_shapes = self.body.result_shapes(shapes) == shapes
        self.declare(node, shapes if keeps_shapes else None)
        # Then nothing can resize either graph while the loop runs, so their memory stays where it is.
        self.has_fixed_memory = (
            keeps_shapes and answers is not None and condition not in reachable_subgraphs(node.context.model, body)
        )

    def describe(self, node: Node) -> WhileParameters:
        return WhileParameters(self.condition, self.body)

    def eval(self, node: Node) -> None:
        values = [tensor.array for tensor in node.inputs]
        run_body, goes_on = self.body.call, self.condition.call(values)[0]
        if self.has_fixed_memory and not self.swapped and goes_on.item(0):
            values = self.body.call(values)
            self._finish_in_place(values, goes_on)
        while _is_true(goes_on):
            values, run_body = run_body(values), self.body.call_again
            for position in self.swapped:
                values[position] = values[position].copy()
            goes_on = self.condition.call_again(values)[0]
        self.deliver(node, values)

    def _finish_in_place(self, results: Sequence[Array], goes_on: Array) -> None:
        """Runs the remaining iterations. The arguments are the body's and the condition's own memory."""
        run_condition, run_body = self.condition.bound_to(results), self.body.bound_to(results)
        run_condition()
        while goes_on.item(0):
            run_body()
            run_condition()


class _Branching(_Caller):
    def prepare_branches(self, node: Node, indices: Sequence[int], first_argument: int) -> None:
        self.arguments = node.expect_inputs(len(node.slots))[first_argument:]
        self.branches = [Callee(node, index, self.arguments) for index in indices]
        for branch in self.branches:
            branch.require_results([output.type for output in node.outputs])
        first, *others = (branch.result_shapes([t.shape for t in self.arguments]) for branch in self.branches)
        self.declare(node, first if all(other == first for other in others) else None)

    def describe(self, node: Node) -> BranchParameters:
        selector = node.input(0) if len(self.branches) > 1 else None
        return BranchParameters(selector, self.branches, self.arguments)

    def run_branch(self, node: Node, position: int) -> None:
        self.deliver(node, self.branches[position].call([tensor.array for tensor in self.arguments]))


@builtin("IF")
class If(_Branching):
    """Runs one of two graphs, chosen by its first input."""

    def prepare(self, node: Node) -> None:
        require_type(node.input(0), ["bool"], "the condition")
        _require_one_value(node.input(0).shape, "the condition")
        self.prepare_branches(node, [node.options.then_subgraph_index, node.options.else_subgraph_index], 1)

    def eval(self, node: Node) -> None:
        self.run_branch(node, 0 if node.inputs[0].array.item() else 1)


@builtin("STABLEHLO_CASE")
class Case(_Branching):
    """Runs one of several graphs, chosen by the index in its first input. An index out of range runs the last graph."""

    def prepare(self, node: Node) -> None:
        require_type(node.input(0), ["int32"], "the index")
        _require_one_value(node.input(0).shape, "the index")
        require(node.options.branch_subgraph_indices, "it has no branches")
        self.prepare_branches(node, node.options.branch_subgraph_indices, 1)

    def eval(self, node: Node) -> None:
        index = node.inputs[0].array.item()
        self.run_branch(node, index if 0 <= index < len(self.branches) else -1)


@builtin("STABLEHLO_COMPOSITE")
class Composite(_Branching):
    """Runs a composite op by running the subgraph that defines it."""

    def prepare(self, node: Node) -> None:
        self.prepare_branches(node, [node.options.decomposition_subgraph_index], 0)

    def eval(self, node: Node) -> None:
        self.run_branch(node, 0)


@builtin("CALL_ONCE")
class CallOnce(_Caller):
    """Runs an initializing graph at the first invoke, and again after `reset_all_variables`."""

    def prepare(self, node: Node) -> None:
        node.expect_outputs(0)
        index = node.options.init_subgraph_index
        self.initializer = Callee(node, index, node.expect_inputs(0))
        self.initializer.require_results([])
        self.initializer.result_shapes([])
        self.is_done = node.context.variables.is_initialized(index)  # several signatures may share one initializer

    def describe(self, node: Node) -> CallOnceParameters:
        return CallOnceParameters(self.initializer)

    def eval(self, node: Node) -> None:
        if not self.is_done[0]:
            self.initializer.call([])
            self.is_done[0] = True


def _is_true(condition: Array) -> bool:
    """Reads a condition whose shape may depend on data. As in LiteRT, its first value decides."""
    require(condition.size, "the condition is empty, and should be one value")
    return bool(condition.item(0))


def _require_one_value(shape: Shape, role: str) -> None:
    require(set(shape) <= {1}, f"{role} has shape {list(shape)}, and should be one value")
