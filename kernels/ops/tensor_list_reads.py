"""The ops that read a TensorList, under their Flex names and those of LiteRT's own list kernels."""

import numpy as np

from ...schema import Array
from ..checks import require
from ..node import Node
from ..registry import custom
from ..tensor_list import ListOp, PartialShape, TensorList, partial_shape, with_flex_name


@with_flex_name("TensorListGetItem")
class GetItem(ListOp):
    """Reads one item of a list."""

    takes, gives = "list number shape", "tensor"

    def prepare(self, node: Node) -> None:
        super().prepare(node)
        hint = node.inputs[2]
        shape = partial_shape(hint.array) if hint.is_constant else None
        if shape is not None and min(shape, default=0) >= 0:  # this keeps a loop's body in one piece
            node.output.is_dynamic = False
            node.output.resize(shape)

    def compute(self, node: Node, source: TensorList, index: int, shape: PartialShape) -> Array:
        return source.read([index], shape, node.output)[0, ...]


@with_flex_name("TensorListPopBack")
class PopBack(ListOp):
    """Gives a list without its last item, and that item."""

    takes, gives = "list shape", "list tensor"

    def compute(self, node: Node, source: TensorList, shape: PartialShape) -> tuple[TensorList, Array]:
        require(source.items, "the list is empty")
        last = len(source.items) - 1
        return source.resized(last), source.read([last], shape, node.outputs[1])[0, ...]


@with_flex_name("TensorListStack")
class Stack(ListOp):
    """Stacks all the items of a list."""

    takes, gives = "list shape", "tensor"

    def compute(self, node: Node, source: TensorList, shape: PartialShape) -> Array:
        return source.read(list(range(len(source.items))), shape, node.output)


@custom("FlexTensorListGather")
class Gather(ListOp):
    """Stacks the items of a list at the given indices."""

    takes, gives = "list numbers shape", "tensor"

    def compute(self, node: Node, source: TensorList, indices: list[int], shape: PartialShape) -> Array:
        return source.read(indices, shape, node.output)


@custom("FlexTensorListConcatV2")
class Concat(ListOp):
    """Joins the items of a list along their first axis, and gives their lengths."""

    takes, gives = "list shape numbers", "tensor numbers"

    def compute(self, node: Node, source: TensorList, shape: PartialShape, lengths: list[int]) -> tuple[Array, Array]:
        rest, output, parts = shape[1:] if shape else None, node.outputs[0], []
        for index, item in enumerate(source.items):
            is_given = item is None and rest is not None and index < len(lengths)
            hint = (lengths[index] if is_given else -1, *rest) if rest is not None else None
            parts.append(source.read([index], hint, output)[0, ...])
        require(all(part.ndim for part in parts), "the list holds scalars, which have no axis to join along")
        joined = np.concatenate(parts) if parts else TensorList(None).read([], rest, output)
        return joined, np.array([len(part) for part in parts], np.int64)


@with_flex_name("TensorListLength")
class Length(ListOp):
    """Counts the items of a list."""

    takes, gives = "list", "number"

    def compute(self, node: Node, source: TensorList) -> int:
        return len(source.items)


@with_flex_name("TensorListElementShape")
class ElementShape(ListOp):
    """Gives the shape of a list's items, with -1 for what is unknown."""

    takes, gives = "list", "shape"

    def compute(self, node: Node, source: TensorList) -> Array:
        return np.array(-1 if source.item_shape is None else source.item_shape, np.int64)
