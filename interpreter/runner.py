"""One call from arrays to arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, SupportsIndex

from numpy.typing import ArrayLike

from ..kernels import Tensor
from ..kernels.arithmetic.quantization import dequantize
from ..schema import Array, Signature
from .feeding import converted_values, fits_signature, quantization_of, shape_mismatch
from .handles import GraphHandle


class Outputs(tuple[Array, ...]):
    """A model's outputs, in the file's order. Index them by position or by name."""

    _positions: Mapping[str, int]

    def __new__(cls, arrays: Iterable[Array], positions: Mapping[str, int] | None = None) -> Self:
        outputs = super().__new__(cls, arrays)
        outputs._positions = positions or {}
        return outputs

    def __getitem__(self, key: SupportsIndex | slice | str) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self._positions:
            raise KeyError(f"there is no output {key!r}; the names are {', '.join(map(repr, self._positions))}")
        return super().__getitem__(self._positions[key])


class Runner:
    """Feeds, invokes and reads one graph, under its runtime's lock."""

    def __init__(self, handle: GraphHandle, signature: Signature | None) -> None:
        self.handle, self._tensors, graph = handle, handle.executor.tensors, handle.executor.graph
        input_names, output_names = (signature.inputs, signature.outputs) if signature else ({}, {})
        self._inputs = [
            k for k in dict.fromkeys(graph.inputs) if not (graph.tensors[k].is_constant or k in graph.writer)
        ]
        self._outputs = [*graph.outputs, *(k for k in dict.fromkeys(output_names.values()) if k not in graph.outputs)]
        self._input_positions = _positions([graph.tensors[k] for k in self._inputs], input_names)
        self._output_positions = _positions([graph.tensors[k] for k in self._outputs], output_names)

    def run(self, arrays: Sequence[ArrayLike], named: Mapping[str, ArrayLike], raw: bool) -> Any:
        tensors, feed = self._tensors, {}
        for index, value in zip(self._inputs, self._in_order(arrays, named), strict=True):
            feed[index] = converted_values(tensors[index], value)
        with self.handle.runtime.lock:
            for index, values in feed.items():
                tensor = tensors[index]
                has_any_rank = not (tensor.spec.shape or tensor.spec.has_rank)
                if not (values.shape == tensor.shape or has_any_rank or fits_signature(tensor, values.shape)):
                    raise shape_mismatch(tensor, values)
            results = self.exchange(feed, self._outputs)
        if not raw:
            results = [_real(tensors[index], values) for index, values in zip(self._outputs, results, strict=True)]
        return results[0] if len(results) == 1 else Outputs(results, self._output_positions)

    def exchange(self, feed: Mapping[int, Array], outputs: Iterable[int]) -> list[Array]:
        """Resizes the inputs to these values, invokes, and returns copies of the outputs. Tensors go by index."""
        handle = self.handle
        with handle.runtime.lock:
            self.set_inputs(feed)
            handle.invoke()
            return [handle.get(index) for index in outputs]

    def set_inputs(self, feed: Mapping[int, Array]) -> None:
        """The first half of `exchange`, for a caller that invokes many times on the same values."""
        self.allocate_for(feed)
        for index, values in feed.items():
            self.handle.set(index, values)

    def allocate_for(self, feed: Mapping[int, Array]) -> None:
        for index, values in feed.items():
            if values.shape != self._tensors[index].shape:
                self.handle.resize(index, values.shape)
        if not self.handle.executor.is_allocated:
            self.handle.allocate()

    def _in_order(self, arrays: Sequence[ArrayLike], named: Mapping[str, ArrayLike]) -> Sequence[ArrayLike]:
        given = dict(enumerate(arrays))
        for name, value in named.items():
            if name not in self._input_positions:
                raise ValueError(f"there is no input {name!r}. {self._usage()}")
            if self._input_positions[name] in given:
                raise ValueError(f"input {name!r} was given twice. {self._usage()}")
            given[self._input_positions[name]] = value
        if len(given) != len(self._inputs):
            raise ValueError(f"the number of inputs given is {len(given)}. {self._usage()}")
        return [given[position] for position in range(len(given))]

    def _usage(self) -> str:
        names = {position: name for name, position in self._input_positions.items()}
        listed = ", ".join(f"{names.get(k, '')!r} {self._tensors[index]}" for k, index in enumerate(self._inputs))
        return f"The model takes {len(self._inputs)}: {listed or 'none'}."


def _positions(tensors: Sequence[Tensor], signature_names: Mapping[str, int]) -> dict[str, int]:
    """A tensor answers to its own name and to its name in the signature, which wins if they clash."""
    by_index = {tensor.index: position for position, tensor in enumerate(tensors)}
    own = {tensor.name: position for position, tensor in enumerate(tensors) if tensor.name}
    return own | {name: by_index[index] for name, index in signature_names.items() if index in by_index}


def _real(tensor: Tensor, values: Array) -> Array:
    if quantization := quantization_of(tensor):
        return dequantize(values, quantization)
    return values.view(tensor.dtype) if values.dtype != tensor.dtype else values
