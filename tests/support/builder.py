"""The graph builder for all tests, the fuzzer and the benchmarks.

    g = GraphBuilder()
    total = g.op("ADD", spec("float32", 1, 4), np.float32([1, 2, 3, 4]))  # an input and a constant
    content = g.to_bytes(g.op("CAST", total, out="int32"))

Tensors are known by their index. An output needs only a type, because the interpreter works out its shape.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from featherlite.schema import (
    BUILTIN_OPS,
    Array,
    Model,
    Operator,
    Quantization,
    Shape,
    Signature,
    Subgraph,
    TensorSpec,
    encode_flexbuffer,
    encode_values,
    make_options,
    type_of,
    write_model,
)

Operand = int | TensorSpec | str | Array | None
"""The index of a tensor in the graph, a new tensor, the type of a new scalar, a new constant, or an absent input."""


def spec(
    type: str, *shape: int, scale: ArrayLike | None = None, zero: int = 0, axis: int = 0, **rest: Any
) -> TensorSpec:
    """A size of -1 is a dynamic axis, which starts at 1."""
    quantization = None
    if scale is not None:
        scales = np.array(scale, np.float32).reshape(-1)
        quantization = Quantization(scales, np.full(scales.shape, zero, np.int64), axis)
    sizes: Shape = tuple(map(abs, shape))
    return TensorSpec(rest.pop("name", ""), type, sizes, shape if -1 in shape else None, quantization, **rest)


def constant(values: ArrayLike, type: str | None = None, **rest: Any) -> TensorSpec:
    array = np.asarray(values)
    type = type or type_of(array.dtype)
    return spec(type, *array.shape, data=encode_values(array, type), **rest)


class GraphBuilder:
    """One graph. A new operand with no data that is not a variable becomes an input."""

    def __init__(self, *inputs: TensorSpec | str) -> None:
        self.tensors: list[TensorSpec] = []
        self.operators: list[Operator] = []
        self.inputs: list[int] = []
        self.outputs: tuple[int, ...] = ()
        for tensor in inputs:
            self.add(tensor)

    def add(self, operand: Operand) -> int:
        """Returns the operand's tensor index."""
        if operand is None or isinstance(operand, int):
            return -1 if operand is None else operand
        if isinstance(operand, str):
            operand = spec(operand)
        tensor = operand if isinstance(operand, TensorSpec) else constant(operand)
        if tensor.data is None and not tensor.is_variable:
            self.inputs.append(len(self.tensors))
        return self._append(tensor)

    def node(
        self,
        op: str,
        operands: Sequence[Operand],
        results: Sequence[TensorSpec | str],
        /,
        intermediates: Sequence[TensorSpec] = (),
        struct: bytes = b"",
        op_version: int = 1,
        **options: Any,
    ) -> tuple[int, ...]:
        """Adds an operator. `struct` is for a custom op whose options are not a FlexBuffer."""
        inputs = tuple(map(self.add, operands))
        outputs = tuple(self._append(spec(result) if isinstance(result, str) else result) for result in results)
        if op in BUILTIN_OPS:
            operator = Operator(op, inputs, outputs, make_options(op, **options))
        else:
            stored = struct or (encode_flexbuffer(options) if options else b"")
            operator = Operator(op, inputs, outputs, is_custom=True, custom_options=stored)
        inner = tuple(map(self._append, intermediates))
        self.operators.append(replace(operator, intermediates=inner, version=op_version))
        return outputs

    def op(self, op: str, /, *operands: Operand, out: TensorSpec | str = "float32", **options: Any) -> int:
        """As `node`, for one output."""
        return self.node(op, operands, [out], **options)[0]

    def returning(self, *outputs: int) -> Self:
        """Sets the outputs that `graph` and `to_bytes` use when they are given none."""
        self.outputs = outputs
        return self

    def graph(self, *outputs: int) -> Subgraph:
        return Subgraph(tuple(self.tensors), tuple(self.operators), tuple(self.inputs), outputs or self.outputs)

    def to_bytes(
        self,
        *outputs: int,
        callees: Sequence["Subgraph | GraphBuilder"] = (),
        signatures: Sequence[Signature] = (),
        keys: Sequence[str] = (),
    ) -> bytes:
        """The model's file, with this graph first. `keys` gives the first graphs signatures with numbered names."""
        graphs = (self.graph(*outputs), *(each if isinstance(each, Subgraph) else each.graph() for each in callees))
        return write_model(Model(graphs, (*signatures, *numbered_signatures(keys, graphs))))

    def _append(self, tensor: TensorSpec) -> int:
        self.tensors.append(tensor if tensor.name else replace(tensor, name=f"t{len(self.tensors)}"))
        return len(self.tensors) - 1


def numbered_signatures(keys: Iterable[str], graphs: Sequence[Subgraph]) -> Iterator[Signature]:
    """A signature for each of the first graphs. Its inputs are x0, x1 and so on, and its outputs are y0, y1."""
    for index, key in enumerate(keys):
        inputs = {f"x{k}": tensor for k, tensor in enumerate(graphs[index].inputs)}
        outputs = {f"y{k}": tensor for k, tensor in enumerate(graphs[index].outputs)}
        yield Signature(key, index, inputs, outputs)


def one_op(op: str, arrays: Iterable[Array], /, *results: TensorSpec | str, **options: Any) -> GraphBuilder:
    """A graph of one op, whose inputs have the types and shapes of these arrays."""
    g = GraphBuilder(*(spec(type_of(array.dtype), *array.shape) for array in arrays))
    return g.returning(*g.node(op, g.inputs, results, **options))
