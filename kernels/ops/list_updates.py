"""Kernels that replace the nodes of `concatenate(list[:i], item, list[i + 1:])`, so that every shape is fixed."""

from ..arithmetic.indexing import in_range
from ..checks import require
from ..node import Node
from ..parameters import DescribedKernel
from ..parameters.state import SetItemParameters, UnusedParameters
from ..registry import PatternKernel


class UnusedSlice(DescribedKernel, PatternKernel):
    def prepare(self, node: Node) -> None:
        node.output.resize(())

    def eval(self, node: Node) -> None:
        """Nothing reads the output."""

    def describe(self, node: Node) -> UnusedParameters:
        return UnusedParameters()


class SetItem(DescribedKernel, PatternKernel):
    """Replaces one item of a list. The inputs are the list, the item and its position."""

    def prepare(self, node: Node) -> None:
        items, item, position = node.inputs
        require(position.size == 1, f"the position in the list is {position}, and should be one value")
        fits = items.rank and item.shape == (1, *items.shape[1:])
        require(fits, f"the list is {items}, and the item to put in it is {item}")
        node.output.resize(items.shape)

    def eval(self, node: Node) -> None:
        items, item, position = (tensor.array for tensor in node.inputs)
        index = in_range(position.reshape(1), len(items), "index")
        node.output.array[...] = items
        node.output.array[index] = item

    def describe(self, node: Node) -> SetItemParameters:
        return SetItemParameters(*node.inputs)
