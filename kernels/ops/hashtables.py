"""HASHTABLE and the ops on it. The entries live in the context's resources."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ..checks import require, require_same_type, require_type
from ..errors import KernelError
from ..node import Kernel, Node
from ..registry import builtin, custom
from ..tensor import Tensor

_KEY_TYPES = ("string", "int64", "int32")


@dataclass(frozen=True)
class _Table:
    number: Hashable  # a Flex table goes by its name
    key_type: str
    value_type: str

    @property
    def key(self) -> Hashable:
        """The table's key in `context.resources`. It is made of plain values, so that it can be pickled."""
        return "table", self.number, self.key_type, self.value_type


def _require_handle(handle: Tensor) -> None:
    require_type(handle, ["resource"], "the table")
    require(handle.size == 1, f"the table's handle has shape {list(handle.shape)}, and should be one value")


def _key_of(handle: Tensor, *keys_and_values: Tensor) -> Hashable:
    table = handle.array.item()
    if not isinstance(table, _Table):
        raise KernelError("its first input does not come from a HASHTABLE op")
    for tensor, wanted in zip(keys_and_values, (table.key_type, table.value_type), strict=False):
        require(tensor.type == wanted, f"the table maps {table.key_type} to {table.value_type}, not {tensor.type}")
    return table.key


@builtin("HASHTABLE")
class Hashtable(Kernel):
    """Names a lookup table that every graph of the model shares."""

    def prepare(self, node: Node) -> None:
        node.expect_inputs(0)
        require_type(node.output, ["resource"], "the output")
        table = _Table(node.options.table_id, node.options.key_dtype, node.options.value_dtype)
        require(table.key_type in _KEY_TYPES, f"its keys are {table.key_type}, and should be strings or integers")
        node.output.make_constant(np.full(1, table))


@builtin("HASHTABLE_IMPORT")
class HashtableImport(Kernel):
    """Fills a table from keys and values. Later imports are ignored, and a repeated key keeps its first value."""

    stateful = True

    def prepare(self, node: Node) -> None:
        handle, keys, values = node.expect_inputs(3)
        node.expect_outputs(0)
        _require_handle(handle)
        require(keys.shape == values.shape, f"the keys are {keys} and the values {values}; they need one shape")

    def eval(self, node: Node) -> None:
        handle, keys, values = node.inputs
        table = _key_of(handle, keys, values)
        if table not in node.context.resources:
            last_first = (tensor.array.ravel()[::-1].tolist() for tensor in (keys, values))
            node.context.resources[table] = dict(zip(*last_first, strict=True))


@builtin("HASHTABLE_FIND")
class HashtableFind(Kernel):
    """Looks up each key in a table, with a default for those that it lacks."""

    stateful = True

    def prepare(self, node: Node) -> None:
        handle, keys, default = node.expect_inputs(3)
        _require_handle(handle)
        require_same_type(default, node.output)
        require(default.size, "the default value is empty")
        node.output.resize(keys.shape)

    def eval(self, node: Node) -> None:
        handle, keys, default = node.inputs
        entries = node.context.resources.get(_key_of(handle, keys, default))
        if entries is None:
            raise KernelError("the table is searched before a HASHTABLE_IMPORT has filled it")
        missing = default.array.item(0)
        node.output.array.reshape(-1)[:] = [entries.get(key, missing) for key in keys.array.ravel().tolist()]


@builtin("HASHTABLE_SIZE")
class HashtableSize(Kernel):
    """Counts the entries of a table."""

    stateful = True

    def prepare(self, node: Node) -> None:
        _require_handle(*node.expect_inputs(1))
        require_type(node.output, ["int64"], "the output")
        node.output.resize([1])

    def eval(self, node: Node) -> None:
        node.output.array[...] = len(node.context.resources.get(_key_of(node.inputs[0]), ()))


@custom("FlexLookupTableSizeV2")
class ScalarHashtableSize(HashtableSize):
    """Counts the entries of a table, as a scalar."""

    def prepare(self, node: Node) -> None:
        super().prepare(node)
        node.output.resize(())
