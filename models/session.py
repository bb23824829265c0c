"""One signature of one model, with its inputs and outputs under the names that a person knows them by."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..delegates.timing import seconds_for
from ..interpreter import Executor, GraphHandle, Runner, Runtime, quantization_of
from ..kernels import Node, Tensor
from ..kernels.arithmetic.quantization import dequantize
from ..schema import Array, ModelError, Quantization, Shape, Signature
from ..schema.metadata.standard import Metadata, TensorMetadata, read_metadata
from ..schema.metadata.ultralytics import UltralyticsExport, read_export
from ..system.caching import cached_property
from ..system.records import record
from .settings import FilePath, Notes, Settings

_TRIAL_SIZE = 64
_MOVES_VALUES = ("CONCATENATION", "TRANSPOSE")
_KEEPS_MEANING = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST")


@record
class Port:
    """An input or an output."""

    name: str
    executor: Executor
    index: int  # of its tensor
    metadata: TensorMetadata
    found_shape: Shape = ()  # of an output, where the file leaves it out or it depends on the size of the input

    def __str__(self) -> str:
        return f"{self.name!r} ({self.tensor.type}{list(self.signature)})"

    @property
    def tensor(self) -> Tensor:
        return self.executor.tensors[self.index]

    @property
    def shape(self) -> Shape:
        """The shape before any input was resized."""
        return self.found_shape or self.tensor.spec.shape

    @property
    def signature(self) -> Shape:
        """The shape, with -1 for each axis that may be resized."""
        signature = self.tensor.spec.shape_signature
        return signature if signature and len(signature) == len(self.shape) else self.shape

    @property
    def trial_shape(self) -> Shape:
        """A shape to use until an input gives one. Files store a free axis as 1, which a network cannot halve."""
        axes = enumerate(zip(self.shape, self.signature, strict=True))
        return tuple(_TRIAL_SIZE if axis and (stored, free) == (1, -1) else stored for axis, (stored, free) in axes)

    @property
    def quantization(self) -> Quantization | None:
        return quantization_of(self.tensor)

    def stores_like(self, other: "Port") -> bool:
        """Whether the same stored values mean the same real numbers in both."""
        return all(getattr(self.tensor, k) == getattr(other.tensor, k) for k in ("type", "scale", "zero_point"))


def find_port(name: str, ports: Sequence[Port]) -> Port | None:
    """Finds an input or output by its name in the signature, its tensor's name, or its position."""
    by_position = {str(position): port for position, port in enumerate(ports)}
    return (by_position | {port.tensor.name: port for port in ports} | {port.name: port for port in ports}).get(name)


def real_values(tensor: Tensor, stored: Array) -> Array:
    """What stored values stand for, in a type that NumPy can compute with."""
    if quantization := quantization_of(tensor):
        return dequantize(stored, quantization)
    return stored.astype(np.float32) if "float" in tensor.type and tensor.dtype.itemsize < 4 else stored


class Session:
    def __init__(self, source: FilePath | bytes, settings: Settings, keep_all: bool = False) -> None:
        started = time.perf_counter()
        self.runtime = Runtime.load(
            source,
            threads=settings.threads,
            preserve_all=keep_all,
            backend=settings.backend,
            rounding=settings.rounding,
            registry=settings.registry,
        )
        self.settings, self.notes = settings, Notes()
        self.metadata_is_damaged = self._has_output_shapes = False
        self.last_frame: tuple[list[Array], list[Array]] = [], []
        """The inputs and outputs of the last frame that `run_many` ran."""
        self.model = self.runtime.model
        self.signature = self._choose_signature(self.model.signatures)
        self._runner = Runner(GraphHandle(self.runtime, self.signature.subgraph), self.signature)
        self.executor = self._runner.handle.executor
        try:
            self.metadata = Metadata() if settings.ignore_metadata else read_metadata(self.model)
        except ModelError:
            self.metadata, self.metadata_is_damaged = Metadata(), True
        described = self.metadata if self.signature.subgraph == 0 else Metadata()
        inputs = _ports(self.executor, self.executor.inputs, self.signature.inputs, described.inputs)
        self.inputs = [port for port in inputs if not port.tensor.is_constant]
        self.outputs = _ports(self.executor, self.executor.outputs, self.signature.outputs, described.outputs)
        for port in self.inputs:
            self._runner.handle.resize(port.index, port.trial_shape)
        self.load_ms = (time.perf_counter() - started) * 1000
        """The time spent on reading the model, and on preparing and compiling it for each shape so far."""

    @cached_property
    def export(self) -> UltralyticsExport | None:
        return None if self.settings.ignore_metadata else read_export(self.model)

    @cached_property
    def is_stateful(self) -> bool:
        """Whether one run leaves something behind for the next."""
        return self.runtime.is_stateful(self.executor.index)

    def backends(self) -> dict[int, str]:
        """The back end of each node, by its index. Nodes that became constants are left out."""
        return {node.index: backend for node, backend in self.executor.backends()}

    def require_supported(self) -> None:
        """Refuses a model that cannot run, without waiting for the shapes of its inputs."""
        self.runtime.require_supported(self.executor.index)

    def allocate(self) -> None:
        if not self.executor.is_allocated:
            self.load_ms += seconds_for(self._runner.handle.allocate) * 1000

    def find_output_shapes(self) -> None:
        """Older converters leave the shapes out of the file. Others store 1 for a side that follows the input's."""
        if self._has_output_shapes or all(port.shape and -1 not in port.signature[1:] for port in self.outputs):
            return
        self._has_output_shapes = True
        if shapes := self.output_shapes({port: port.trial_shape for port in self.inputs}):
            self.outputs = [replace(port, found_shape=shape) for port, shape in zip(self.outputs, shapes, strict=True)]

    def output_shapes(self, input_shapes: Mapping[Port, Shape]) -> list[Shape] | None:
        """Prepares the graph without compiling it. None if it refuses these shapes, and empty if data decides."""
        resized = {port.index: shape for port, shape in input_shapes.items()}
        with suppress(RuntimeError, ValueError):
            return self.executor.output_shapes([resized.get(t.index, t.shape) for t in self.executor.inputs]) or []
        return None

    def feed(self, inputs: Sequence[Array]) -> None:
        self._runner.set_inputs(self._allocated_for(inputs))

    def invoke(self) -> None:
        """Runs on what was fed last."""
        self._runner.handle.invoke()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Runs one frame. The values on both sides are as the tensors store them."""
        results = self._runner.exchange(self._allocated_for(inputs), [port.index for port in self.outputs])
        # The interpreter hands out float8 as raw bytes.
        return [values.view(port.tensor.dtype) for port, values in zip(self.outputs, results, strict=True)]

    def run_many(self, inputs: Sequence[Array]) -> list[Array]:
        """Runs several frames, which lie along an extra first axis. The outputs must keep their shapes."""
        last = [values[-1, ...] for values in inputs]
        if not inputs or len(inputs[0]) == 1:
            results = [values[None] for values in self.run(last)]
        else:
            fed = self._allocated_for(last)
            feed = {port.index: values for port, values in zip(self.inputs, inputs, strict=True) if port.index in fed}
            stacked = self._runner.exchange_many(feed, [port.index for port in self.outputs])
            results = [values.view(port.tensor.dtype) for port, values in zip(self.outputs, stacked, strict=True)]
        self.last_frame = last, [values[-1, ...] for values in results]
        return results

    @property
    def shapes_depend_on_data(self) -> bool:
        """This is known only once the model is allocated."""
        return any(plan.prepared.dynamic for plan in self.executor.plans)

    def origin(self, tensor: Tensor) -> tuple[Node | None, Tensor]:
        """The node that computed a tensor, and what it wrote, looking through changes of type and shape."""
        nodes, writer = self.executor.nodes, self.executor.graph.writer
        for _ in nodes:
            node = nodes[writer[tensor.index]] if tensor.index in writer else None
            if node is None or node.op not in _KEEPS_MEANING or not node.inputs:
                return node, tensor
            tensor = node.inputs[0]
        return None, tensor

    def unchanged(self, port: Port, ops: Collection[str]) -> list[Tensor]:
        """An input's tensor, and those that it becomes while only `ops` are applied to it."""
        tensors = [port.tensor]
        for node in self.executor.nodes:
            if node.op in ops and node.outputs and node.inputs[:1] == (tensors[-1],):
                tensors.append(node.outputs[0])
        return tensors

    def joined_parts(self, port: Port) -> Iterator[Node]:
        """The nodes that computed the parts of an output, looking through the ops that only join or move values."""
        waiting, seen = [port.tensor], set[int]()
        while waiting:
            node, _ = self.origin(waiting.pop())
            if node and node.index not in seen:
                seen.add(node.index)
                if node.op in _MOVES_VALUES:
                    waiting += node.inputs if node.op == "CONCATENATION" else node.inputs[:1]
                else:
                    yield node

    def constant_operands(self, node: Node) -> list[Array]:
        """The real values of a node's constant inputs, including those that are stored in a narrower type."""
        tensors = (self.origin(tensor)[1] for tensor in node.inputs if tensor)
        return [real_values(tensor, tensor.array) for tensor in tensors if tensor.is_constant and tensor.size]

    def last_op(self, port: Port) -> str:
        node, _ = self.origin(port.tensor)
        return node.op if node else ""

    def _allocated_for(self, inputs: Sequence[Array]) -> dict[int, Array]:
        """The values by tensor index. The runner would allocate by itself, but that time belongs in `load_ms`."""
        pairs = zip(self.inputs, inputs, strict=True)
        feed = {port.index: values for port, values in pairs if port.index not in self.executor.graph.writer}
        tensors = self.executor.tensors
        if not self.executor.is_allocated or any(values.shape != tensors[k].shape for k, values in feed.items()):
            self.load_ms += seconds_for(lambda: self._runner.allocate_for(feed)) * 1000
        return feed

    def _choose_signature(self, offered: Sequence[Signature]) -> Signature:
        key, signatures = self.settings.signature, {signature.key: signature for signature in offered}
        listed = ", ".join(map(repr, signatures)) or "none"
        if key in signatures:
            return signatures[key]
        if key is not None:
            raise ValueError(f"the model has no signature {key!r}; it has {listed}")
        main = next((s for s in signatures.values() if s.subgraph == 0), Signature("", 0, {}, {}))
        chosen = signatures.get("serving_default", main)
        if len(signatures) > 1:
            self.notes.assume(f"signature {chosen.key!r}, out of {listed} (--signature)")
        return chosen


def _ports(
    executor: Executor, tensors: Sequence[Tensor], names: Mapping[str, int], described: Sequence[TensorMetadata]
) -> list[Port]:
    short_names = {index: name for name, index in names.items()}
    ports: dict[str, Port] = {}
    for position, tensor in enumerate(tensors):
        name = short_names.get(tensor.index) or tensor.name or str(position)
        while name in ports:
            name += f"_{position}"
        metadata = described[position] if position < len(described) else TensorMetadata()
        ports[name] = Port(name, executor, tensor.index, metadata)
    return list(ports.values())
