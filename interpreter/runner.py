"""Implements `run` and `run_many`: sets the inputs, invokes, and reads the outputs, all in one call."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from ..delegates.protocol import naming_sample
from ..kernels import Tensor
from ..kernels.arithmetic.quantization import dequantize
from ..schema import Array, Shape, Signature, TensorSpec
from .details import outward_dtype
from .feeding import converted_values, fits_signature, label, quantization_of, shape_mismatch
from .handles import GraphHandle, is_plain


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
                if values.shape != tensors[index].shape and not _may_resize(tensors[index], values.shape):
                    raise shape_mismatch(tensors[index], values)
            results = self.exchange(feed, self._outputs)
        if not raw:
            results = [_real(tensors[index], values) for index, values in zip(self._outputs, results, strict=True)]
        return results[0] if len(results) == 1 else Outputs(results, self._output_positions)

    def run_many(self, arrays: Sequence[ArrayLike], named: Mapping[str, ArrayLike], raw: bool) -> Any:
        tensors, feed = self._tensors, {}
        with self.handle.runtime.lock:
            for index, value in zip(self._inputs, self._in_order(arrays, named), strict=True):
                tensor = tensors[index]
                samples = np.asarray(value, object if tensor.dtype.hasobject else None)
                if not samples.ndim or (
                    samples.shape[1:] != tensor.shape and not _may_resize(tensor, samples.shape[1:])
                ):
                    raise ValueError(
                        f"run_many takes samples along an extra first axis. {label(tensor)} is {tensor}, so it needs "
                        f"an array of shape [N{''.join(f', {size}' for size in tensor.shape)}], "
                        f"and was given {list(samples.shape)}."
                    )
                feed[index] = converted_values(_stacked(tensor, samples.shape), samples)
            results = self.exchange_many(feed, self._outputs)
            if not raw:
                pairs = zip(self._outputs, results, strict=True)
                results = [_real(_stacked(tensors[index], values.shape), values) for index, values in pairs]
        return results[0] if len(results) == 1 else Outputs(results, self._output_positions)

    def exchange_many(self, feed: Mapping[int, Array], outputs: Iterable[int]) -> list[Array]:
        """As `exchange` for each sample in turn. Inputs and results have an extra first axis."""
        counts, wanted, handle = {len(samples) for samples in feed.values()}, list(outputs), self.handle
        if len(counts) != 1:
            problem = f"the inputs have {sorted(counts)} samples" if counts else "the model has no inputs"
            raise ValueError(f"run_many needs the same number of samples for each input, and {problem}")
        (count,) = counts
        with handle.runtime.lock:
            for index, samples in feed.items():
                handle.resize(index, samples.shape[1:])
            handle.allocate()
            given, taken = ([self._tensors[index] for index in side] for side in (feed, wanted))
            is_exact = all(tensor.dtype == feed[tensor.index].dtype for tensor in given)
            loop = handle.executor.sample_loop if is_exact and all(map(is_plain, given + taken)) else None
            if count and not loop:
                return self._one_by_one(feed, wanted, count)
            results = [np.empty((count, *tensor.shape), outward_dtype(tensor)) for tensor in taken]
            if count and loop:
                inputs = [(tensor.array, np.ascontiguousarray(feed[tensor.index])) for tensor in given]
                stores = [(tensor.array, values) for tensor, values in zip(taken, results, strict=True)]
                has_state = handle.runtime.is_stateful(handle.executor.index)
                handle.invoke(partial(loop.run_many, inputs, stores, count, has_state))
            return results

    def _one_by_one(self, feed: Mapping[int, Array], outputs: Sequence[int], count: int) -> list[Array]:
        results: list[Array] = []
        for number in range(count):
            with naming_sample(number):
                found = self.exchange({index: samples[number, ...] for index, samples in feed.items()}, outputs)
                results = results or [np.empty((count, *values.shape), values.dtype) for values in found]
                for index, stacked, values in zip(outputs, results, found, strict=True):
                    if values.shape != stacked.shape[1:]:
                        raise ValueError(
                            f"{label(self._tensors[index])} has the shape {list(values.shape)}, and the first sample "
                            f"gave it {list(stacked.shape[1:])}. Outputs whose shapes vary need run() for each sample."
                        )
                    stacked[number, ...] = values
        return results

    def exchange(self, feed: Mapping[int, Array], outputs: Iterable[int]) -> list[Array]:
        """Resizes the inputs to these values, invokes, and returns copies of the outputs. The keys are indices."""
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


def _may_resize(tensor: Tensor, shape: Shape) -> bool:
    has_any_rank = not (tensor.spec.shape or tensor.spec.has_rank)
    return has_any_rank or fits_signature(tensor, shape)


def _stacked(tensor: Tensor, shape: Shape) -> Tensor:
    """The tensor with an extra first axis, for converting the values of many samples at once."""
    quantization = tensor.quantization and replace(tensor.quantization, axis=tensor.quantization.axis + 1)
    return Tensor(tensor.index, TensorSpec(tensor.name, tensor.type, shape, quantization=quantization))


def _positions(tensors: Sequence[Tensor], signature_names: Mapping[str, int]) -> dict[str, int]:
    """Each tensor's position, by its own name and by its name in the signature. The signature wins a clash."""
    by_index = {tensor.index: position for position, tensor in enumerate(tensors)}
    own = {tensor.name: position for position, tensor in enumerate(tensors) if tensor.name}
    return own | {name: by_index[index] for name, index in signature_names.items() if index in by_index}


def _real(tensor: Tensor, values: Array) -> Array:
    if quantization := quantization_of(tensor):
        return dequantize(values, quantization)
    return values.view(tensor.dtype) if values.dtype != tensor.dtype else values
