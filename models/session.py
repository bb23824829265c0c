"""One signature of one model, with its inputs and outputs under the names that a person knows them by."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ..delegates.timing import seconds_for
from ..interpreter import Executor, GraphHandle, Runner, Runtime, quantization_of
from ..kernels import Node, Tensor
from ..kernels.arithmetic.quantization import dequantize
from ..schema import Array, ModelError, Quantization, Shape, Signature
from ..schema.metadata.standard import Metadata, TensorMetadata, read_metadata
from ..schema.metadata.ultralytics import UltralyticsExport, read_export
from ..system.caching import cached_property
from .settings import FilePath, Notes, Settings

_TRIAL_SIZE = 64
_KEEPS_MEANING = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST")


@dataclass(frozen=True, eq=False)
class Port:
    """An input or an output."""

    name: str
    executor: Executor
    index: int  # of its tensor
    metadata: TensorMetadata
    found_shape: Shape = ()  # for an output whose shape the file leaves out

    def __str__(self) -> str:
        return f"{self.name!r} ({self.tensor.type}{list(self.signature)})"

    @property
    def tensor(self) -> Tensor:
        return self.executor.tensors[self.index]

    @property
    def shape(self) -> Shape:
        """Before any resizing."""
        return self.tensor.spec.shape or self.found_shape

    @property
    def signature(self) -> Shape:
        """The shape, with -1 for each axis that may be resized."""
        signature = self.tensor.spec.shape_signature
        return signature if signature and len(signature) == len(self.shape) else self.shape

    @property
    def trial_shape(self) -> Shape:
        """For when no input says. Files store free axes as 1, which is too small for a network that halves them."""
        axes = enumerate(zip(self.shape, self.signature, strict=True))
        return tuple(_TRIAL_SIZE if axis and (stored, free) == (1, -1) else stored for axis, (stored, free) in axes)

    @property
    def quantization(self) -> Quantization | None:
        return quantization_of(self.tensor)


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
        self.progress: Callable[[int, int], None] = lambda done, total: None
        """Is told how many frames of the inputs have been read, and of how many."""
        self.model = self.runtime.model
        self.signature = self._choose_signature(self.model.signatures)
        self._runner = Runner(GraphHandle(self.runtime, self.signature.subgraph), self.signature)
        self.executor = self._runner.handle.executor
        self.metadata = self._read_metadata()
        described = self.metadata if self.signature.subgraph == 0 else Metadata()
        inputs = _ports(self.executor, self.executor.inputs, self.signature.inputs, described.inputs)
        self.inputs = [port for port in inputs if not port.tensor.is_constant]
        self.outputs = _ports(self.executor, self.executor.outputs, self.signature.outputs, described.outputs)
        for port in self.inputs:
            self._runner.handle.resize(port.index, port.trial_shape)
        self.load_ms = (time.perf_counter() - started) * 1000
        """Reading the model, and then preparing and compiling it for each shape so far."""

    @cached_property
    def export(self) -> UltralyticsExport | None:
        return read_export(self.model)

    @property
    def is_stateful(self) -> bool:
        """Whether one run leaves something behind for the next."""
        return self.runtime.is_stateful(self.executor.index)

    def backends(self) -> dict[int, str]:
        """By node index, without the nodes that became constants. Those that no run has reached are prepared anew."""
        return {node.index: backend for node, backend in self.executor.backends()}

    def require_supported(self) -> None:
        """For refusing a model before its inputs are read. Allocating has to wait for their shapes."""
        self.runtime.require_supported(self.executor.index)

    def allocate(self) -> None:
        if not self.executor.is_allocated:
            self.load_ms += seconds_for(self._runner.handle.allocate) * 1000

    def find_output_shapes(self) -> None:
        """Older converters leave them out of the file. They follow from the inputs' shapes, where those are fixed."""
        if all(port.shape for port in self.outputs) or any(-1 in port.signature[1:] for port in self.inputs):
            return
        with suppress(RuntimeError):  # it may run on the shapes that the user gives
            self.allocate()
            self.outputs = [replace(port, found_shape=port.tensor.shape) for port in self.outputs]

    def feed(self, inputs: Sequence[Array]) -> None:
        self._runner.set_inputs(self._allocated_for(inputs))

    def invoke(self) -> None:
        """Runs on what was fed last."""
        self._runner.handle.invoke()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """From stored values to stored values."""
        results = self._runner.exchange(self._allocated_for(inputs), [port.index for port in self.outputs])
        # The interpreter hands out float8 as raw bytes.
        return [values.view(port.tensor.dtype) for port, values in zip(self.outputs, results, strict=True)]

    def origin(self, port: Port) -> tuple[Node | None, Tensor]:
        """The node that computed an output, and what it wrote, looking through changes of type and shape."""
        return self.origin_of(port.tensor)

    def origin_of(self, tensor: Tensor) -> tuple[Node | None, Tensor]:
        nodes, writer = self.executor.nodes, self.executor.graph.writer
        for _ in nodes:
            node = nodes[writer[tensor.index]] if tensor.index in writer else None
            if node is None or node.op not in _KEEPS_MEANING or not node.inputs:
                return node, tensor
            tensor = node.inputs[0]
        return None, tensor

    def last_op(self, port: Port) -> str:
        node, _ = self.origin(port)
        return node.op if node else ""

    def _allocated_for(self, inputs: Sequence[Array]) -> dict[int, Array]:
        """The values by tensor index. The runner would allocate by itself, but that time belongs in `load_ms`."""
        pairs = zip(self.inputs, inputs, strict=True)
        feed = {port.index: values for port, values in pairs if port.index not in self.executor.graph.writer}
        tensors = self.executor.tensors
        if not self.executor.is_allocated or any(values.shape != tensors[k].shape for k, values in feed.items()):
            self.load_ms += seconds_for(lambda: self._runner.allocate_for(feed)) * 1000
        return feed

    def _read_metadata(self) -> Metadata:
        try:
            return read_metadata(self.model)
        except ModelError:
            self.notes.warn("the model's metadata is damaged, and was left out")
            return Metadata()

    def _choose_signature(self, offered: Sequence[Signature]) -> Signature:
        key, signatures = self.settings.signature, {signature.key: signature for signature in offered}
        listed = ", ".join(map(repr, signatures)) or "none"
        if key is not None:
            if key not in signatures:
                raise ValueError(f"the model has no signature {key!r}; it has {listed}")
            return signatures[key]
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
        ports[name] = Port(
            name, executor, tensor.index, described[position] if position < len(described) else TensorMetadata()
        )
    return list(ports.values())
