"""The ops that make and read a TensorList, under their Flex names and those of LiteRT's own list kernels."""

from dataclasses import replace
from functools import reduce

import numpy as np

from ...schema import Array
from ...schema.model.node_def import decode_node_def
from ..checks import require
from ..node import Node
from ..registry import custom
from ..tensor_list import ListOp, PartialShape, TensorList, merged, partial_shape, with_flex_name


@with_flex_name("TensorListReserve")
class Reserve(ListOp):
    """Makes a list with a given number of unset items."""

    takes = "shape number"

    def compute(self, node: Node, shape: PartialShape, length: int) -> TensorList:
        return TensorList(shape).resized(length)


@custom("FlexEmptyTensorList")
class Empty(ListOp):
    """Makes a list with no items."""

    takes = "shape number"

    def compute(self, node: Node, shape: PartialShape, _capacity: int) -> TensorList:
        return TensorList(shape)


@with_flex_name("TensorListFromTensor")
class FromTensor(ListOp):
    """Makes a list of a tensor's rows."""

    takes = "tensor shape"

    def compute(self, node: Node, rows: Array, shape: PartialShape) -> TensorList:
        require(rows.ndim, "a scalar has no rows to make a list of")
        return TensorList(merged(shape, rows.shape[1:])).with_items(list(range(len(rows))), rows, may_grow=True)


@custom("FlexTensorListResize")
class Resize(ListOp):
    """Cuts a list short, or extends it with unset items."""

    takes = "list number"

    def compute(self, node: Node, source: TensorList, length: int) -> TensorList:
        return source.resized(length)


@with_flex_name("TensorListSetItem")
class SetItem(ListOp):
    """Replaces one item of a list."""

    takes = "list number tensor"

    def prepare(self, node: Node) -> None:
        super().prepare(node)
        attributes = decode_node_def(node.spec.custom_options) if node.op.startswith("Flex") else None
        self.may_grow = attributes is None or bool(attributes.get("resize_if_index_out_of_bounds"))

    def compute(self, node: Node, source: TensorList, index: int, item: Array) -> TensorList:
        return source.with_items([index], item[None], self.may_grow)


@with_flex_name("TensorListPushBack")
class PushBack(ListOp):
    """Adds an item to the end of a list."""

    takes = "list tensor"

    def compute(self, node: Node, source: TensorList, item: Array) -> TensorList:
        return source.with_items([len(source.items)], item[None], may_grow=True)


@custom("FlexTensorListScatterIntoExistingList")
class ScatterInto(ListOp):
    """Puts a tensor's rows in a list, at the given indices."""

    takes = "list tensor numbers"

    def compute(self, node: Node, source: TensorList, rows: Array, indices: list[int]) -> TensorList:
        return source.with_items(indices, rows, may_grow=True)


@custom("FlexTensorListScatterV2")
class Scatter(ListOp):
    """Makes a list with a tensor's rows at the given indices."""

    takes = "tensor numbers shape number"

    def compute(self, node: Node, rows: Array, indices: list[int], shape: PartialShape, length: int) -> TensorList:
        return TensorList(shape).resized(max(length, 0)).with_items(indices, rows, may_grow=True)


@custom("VariantZerosLike")
class ZerosLike(ListOp):
    """Makes a list of zeros, shaped like another's items."""

    takes = "list"

    def compute(self, node: Node, source: TensorList) -> TensorList:
        return replace(source, items=tuple(None if item is None else np.zeros_like(item) for item in source.items))


@custom("VariantAddN")
class AddLists(ListOp):
    """Adds lists of one length, item by item."""

    def prepare(self, node: Node) -> None:
        self.takes = "list " * max(len(node.slots), 1)
        super().prepare(node)

    def compute(self, node: Node, *lists: TensorList) -> TensorList:
        require(len({len(each.items) for each in lists}) == 1, "its lists differ in length")
        sums: list[Array | None] = []
        for items in zip(*(each.items for each in lists), strict=True):
            terms = [item for item in items if item is not None]
            require(len({(term.shape, term.dtype) for term in terms}) <= 1, "its lists' items differ in shape or type")
            sums.append(np.asarray(reduce(np.add, terms)) if terms else None)
        return TensorList(reduce(merged, (each.item_shape for each in lists)), tuple(sums))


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
