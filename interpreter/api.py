"""`Interpreter`: LiteRT's Python interface, over our runtime."""

import os
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..kernels import Registry, Rounding, Tensor
from ..schema import Array, load_model
from .runtime import Runtime


class OpResolverType(Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class PlannedNode(NamedTuple):
    node: int
    op: str
    backend: str


class Interpreter:
    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: list[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        *,
        backend: str | None = None,
        rounding: Rounding = "litert",
        registry: Registry | None = None,
    ) -> None:
        source = model_content if model_path is None else model_path
        if source is None:
            raise ValueError("give either `model_path` or `model_content`")
        if experimental_op_resolver_type is OpResolverType.BUILTIN_REF:
            backend = backend or "reference"
        backend = backend or os.environ.get("FEATHERLITE_BACKEND") or "auto"
        self._runtime = Runtime(
            load_model(source), backend, num_threads or 1, rounding, registry, experimental_preserve_all_tensors
        )
        self._graph = self._runtime.graphs[0]

    def allocate_tensors(self) -> None:
        self._runtime.allocate(self._graph)

    def invoke(self) -> None:
        self._graph.invoke()

    def plan(self) -> list[PlannedNode]:
        self.allocate_tensors()
        return [PlannedNode(node.index, node.op, backend) for node, backend in self._graph.backends()]

    def reset_all_variables(self) -> None:
        self._runtime.reset_variables()

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        self._graph.resize(self._graph.tensors[input_index], tuple(np.asarray(tensor_size, np.int32).tolist()))

    def get_input_details(self) -> list[dict[str, Any]]:
        return [_details(tensor) for tensor in self._graph.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [_details(tensor) for tensor in self._graph.outputs]

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        tensor, values = self._graph.tensors[tensor_index], np.asarray(value)
        if tensor.type == "string":
            items = [item.encode() if isinstance(item, str) else bytes(item) for item in values.flat]
            values = np.array(items, object).reshape(values.shape)
        elif tensor.type.startswith("float8") and values.dtype == np.int8:
            values = values.view(tensor.dtype)
        if values.dtype != tensor.dtype or values.shape != tensor.shape:
            raise ValueError(f"tensor {tensor_index} is {tensor}, and the value is {values.dtype}{list(values.shape)}")
        if tensor.is_constant:
            self._graph.replace_constant(tensor, values)
            self.allocate_tensors()
        else:
            tensor.array[...] = values

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        tensor = self._runtime.graphs[subgraph_index].tensors[tensor_index]
        values = tensor.array.copy()
        return values.view(np.int8) if tensor.type.startswith("float8") else values


def _details(tensor: Tensor) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "index": tensor.index,
        "shape": np.array(tensor.shape, np.int32),
        "dtype": tensor.dtype.type,
        "quantization": (tensor.scale, tensor.zero_point),
    }
