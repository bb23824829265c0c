"""The base classes of recurrent ops, which run a cell over a sequence in one direction or in both."""

from ...schema import Array
from ..arithmetic.recurrent import Cell
from ..checks import require, require_rank, require_same_type
from ..node import Kernel, Node
from ..tensor import Tensor


class Recurrent(Kernel):
    """Runs one cell over input 0, which is a sequence or a single step."""

    stateful = True
    cell: Cell
    time_major = True

    def batch_of(self, data: Tensor, rank: int) -> int:
        require_rank(data, rank)
        return data.shape[1 if rank == 3 and self.time_major else 0]

    def steps(self, tensor: Tensor) -> Array:
        """A [time, batch, depth] view."""
        if tensor.rank == 2:
            return tensor.array[None]
        return tensor.array if self.time_major else tensor.array.swapaxes(0, 1)

    @staticmethod
    def declare(output: Tensor, data: Tensor, depth: int) -> None:
        require_same_type(data, output)
        output.resize((*data.shape[:-1], depth))

    def eval(self, node: Node) -> None:
        self.cell.run(self.steps(node.input(0)), None, self.steps(node.output))


class Bidirectional(Recurrent):
    """Runs one cell forward and another backward. Their outputs are two tensors, or one along the last axis."""

    def route(self, node: Node, second: Tensor | None, has_aux_weights: bool) -> int:
        """Returns the batch size.

        A second input feeds both cells if it has its own weights, and otherwise the backward cell.
        """
        data, self.time_major = node.input(0), node.options.time_major
        batch = self.batch_of(data, 3)
        require(second or not has_aux_weights, "it has auxiliary weights and no auxiliary input")
        if second:
            require_same_type(data, second)
            require(second.shape[:-1] == data.shape[:-1], f"its inputs {data} and {second} differ in time or batch")
        self.aux = second if has_aux_weights else None
        self.backward_input = data if has_aux_weights else second or data
        return batch

    def connect(self, node: Node, cells: tuple[Cell, Cell], depths: tuple[int, int]) -> None:
        self.cell, self.backward_cell = cells
        self.depths = depths
        sizes = [sum(depths)] if node.options.merge_outputs else depths
        for output, depth in zip(node.expect_outputs(len(sizes)), sizes, strict=True):
            self.declare(output, node.input(0), depth)

    def eval(self, node: Node) -> None:
        first, last = self.steps(node.outputs[0]), self.steps(node.outputs[-1])
        aux = self.steps(self.aux) if self.aux else None
        self.cell.run(self.steps(node.input(0)), aux, first[..., : self.depths[0]])
        backward_out = last[::-1, :, last.shape[-1] - self.depths[1] :]
        self.backward_cell.run(self.steps(self.backward_input)[::-1], None if aux is None else aux[::-1], backward_out)
