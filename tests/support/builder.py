"""A terse way to write small graphs, for the fuzzer's seeds, and for tests and benchmarks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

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

Operand = int | TensorSpec | Array | None
"""A tensor already in the graph, a new one, a new constant, or an absent input."""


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

    def __init__(self) -> None:
        self.tensors: list[TensorSpec] = []
        self.operators: list[Operator] = []
        self.inputs: list[int] = []

    def add(self, operand: Operand) -> int:
        if operand is None or isinstance(operand, int):
            return -1 if operand is None else operand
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

    def graph(self, *outputs: int) -> Subgraph:
        return Subgraph(tuple(self.tensors), tuple(self.operators), tuple(self.inputs), outputs)

    def to_bytes(self, *outputs: int, callees: Sequence[Subgraph] = (), signatures: Sequence[Signature] = ()) -> bytes:
        return write_model(Model((self.graph(*outputs), *callees), tuple(signatures)))

    def _append(self, tensor: TensorSpec) -> int:
        self.tensors.append(tensor if tensor.name else replace(tensor, name=f"t{len(self.tensors)}"))
        return len(self.tensors) - 1
