"""Ops that look up rows of a table."""

import math

import numpy as np

from ...schema import Array
from ..arithmetic.blocks import BlockGrid, block_parameters
from ..arithmetic.indexing import blank, flat_positions, in_range
from ..checks import (
    EIGHT_BIT,
    FLOATS,
    INTEGERS,
    known_ints,
    require,
    require_rank,
    require_rank_at_least,
    require_same_type,
    require_shape,
    require_type,
)
from ..errors import KernelError
from ..node import Kernel, Node
from ..parameters import ParameterizedKernel
from ..parameters.movement import EmbeddingParameters
from ..registry import builtin
from ..tensor import Tensor

_QUANTIZED_TABLES = ("int8", "uint8", "int4", "uint4", "int2", "int16")


def _require_ids(ids: Tensor, role: str = "the id tensor") -> None:
    require_type(ids, INTEGERS, role)
    require_rank(ids, 1, role)


@builtin("EMBEDDING_LOOKUP")
class EmbeddingLookup(ParameterizedKernel[EmbeddingParameters]):
    """Picks rows of a table by id, and dequantizes them. The table may have one scale, or one for each row or block."""

    index_slot = 0  # the input that holds the indices, which eval checks first
    grid: BlockGrid | None = None  # if set, eval uses this instead of `parameters`

    def prepare(self, node: Node) -> None:
        ids, table = node.expect_inputs(2)
        _require_ids(ids)
        require_rank_at_least(table, 2, "the table")
        if table.type == node.output.type or {table.type, node.output.type} == set(EIGHT_BIT):
            self.parameters = EmbeddingParameters()
        else:
            require_type(table, _QUANTIZED_TABLES, f"the table for a {node.output.type} output")
            require_type(node.output, FLOATS, f"the output for a {table.type} table")
            self.grid = BlockGrid.of(node, table)
            self.parameters = EmbeddingParameters() if self.grid else _dequantizing(node, table)
        node.output.resize((ids.size, *table.shape[1:]))

    def describe(self, node: Node) -> EmbeddingParameters | None:
        return None if self.grid else self.parameters

    def eval(self, node: Node) -> None:
        table, output = node.input(1), node.output
        ids = in_range(node.input(0).array, table.shape[0], "id")
        scales, zero_points, is_signed = self.parameters
        if self.grid:
            self.grid.store_rows(table.array, ids, output.array)
        elif scales is None:
            table.array.view(output.dtype).take(ids, 0, output.array, mode="clip")
        elif output.size:
            rows = table.array.take(ids, 0).reshape(len(ids), scales.shape[1], -1)
            steps = (rows.view(np.int8) if is_signed else rows).astype(np.float32)
            if zero_points is not None:
                steps -= zero_points[ids, :, None]
            steps *= scales[ids, :, None]
            output.array[...] = steps.reshape(output.shape)


def _dequantizing(node: Node, table: Tensor) -> EmbeddingParameters:
    blocks = table.spec.block_quantization
    scales, zero_points = block_parameters(node, table, blocks) if blocks else _by_row(table)
    # Early converters stored symmetric int8 weights under the type uint8.
    is_signed = table.type == "uint8" and not blocks and zero_points is None
    return EmbeddingParameters(scales, zero_points, is_signed)


def _by_row(table: Tensor) -> tuple[Array, Array | None]:
    """The table's scales, and its zero points unless they are all 0, as [rows, 1]."""
    quantization, rows = table.quantization, table.shape[0]
    if quantization is None:
        raise KernelError(f"the table is {table.type} and has no scale, so it cannot give real numbers")
    require(
        quantization.scales.size == 1 or (quantization.axis == 0 and quantization.scales.size == rows),
        "the table should have one scale, or one for each row",
    )
    scales, zero_points = quantization.scales[:, None], quantization.zero_points[:, None]
    return np.broadcast_to(scales, (rows, 1)), np.broadcast_to(zero_points, (rows, 1)) if zero_points.any() else None


@builtin("EMBEDDING_LOOKUP_SPARSE")
class EmbeddingLookupSparse(Kernel):
    """Looks up groups of rows, and gives each group's weighted sum, mean, or sum divided by the weights' norm."""

    def prepare(self, node: Node) -> None:
        ids, places, sizes, weights, table = node.expect_inputs(5)
        _require_ids(ids)
        require_type(places, INTEGERS, "the index tensor")
        require_shape(places, (ids.size, sizes.size), "the index tensor")
        require_shape(weights, ids.shape, "the weight tensor")
        require_type(table, ["float32"], "the table")
        require_same_type(table, weights, node.output)
        require_rank_at_least(table, 2, "the table")
        require(sizes.size, "the dense shape is empty")
        self.bags = known_ints(sizes, "the dense shape")[:-1]
        node.output.resize(self.bags + table.shape[1:])

    def eval(self, node: Node) -> None:
        ids, places, _, weights, table = (tensor.array for tensor in node.inputs)
        width, bags = math.prod(table.shape[1:]), flat_positions(places, self.bags)
        sums = node.output.array.reshape(math.prod(self.bags), width)
        sums[...] = 0
        np.add.at(sums, bags, table[in_range(ids, len(table), "id")].reshape(len(ids), width) * weights[:, None])
        if (combiner := node.options.combiner) != "SUM":
            filled, members = np.unique(bags, return_inverse=True)
            totals = np.bincount(members, weights if combiner == "MEAN" else weights**2)
            sums[filled] /= (totals if combiner == "MEAN" else np.sqrt(totals))[:, None]


@builtin("HASHTABLE_LOOKUP")
class HashtableLookup(Kernel):
    """Picks rows of a table by key, with zeros for a missing key, and tells which keys were found."""

    def prepare(self, node: Node) -> None:
        wanted, keys, table = node.expect_inputs(3)
        rows, hits = node.expect_outputs(2)
        _require_ids(wanted, "the lookup tensor")
        _require_ids(keys, "the key tensor")
        require(
            table.shape[:1] == keys.shape, f"the table is {table}, and should have a row for each of {keys.size} keys"
        )
        require_same_type(table, rows)
        require_type(hits, ["uint8", "bool"], "the second output")
        rows.resize((wanted.size, *table.shape[1:]))
        hits.resize(wanted.shape)

    def eval(self, node: Node) -> None:
        wanted, keys, table = (tensor.array for tensor in node.inputs)
        rows, hits = node.outputs
        require((keys[:-1] <= keys[1:]).all(), "the keys should be in rising order")
        places = np.searchsorted(keys, wanted)
        found = np.searchsorted(keys, wanted, side="right") > places
        rows.array[...] = blank(rows)
        rows.array[found] = table[places[found]]
        hits.array[...] = found
