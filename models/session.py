"""One signature of one model, with its inputs and outputs under the names that a person knows them by."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..delegates.timing import seconds_for
from ..interpreter import Interpreter
from ..interpreter.feeding import quantization_of
from ..kernels import Node, Tensor
from ..kernels.arithmetic.quantization import dequantize
from ..schema import Array, ModelError, Quantization, Shape, Signature
from ..schema.metadata import Metadata, TensorMetadata, read_metadata
from ..schema.ultralytics import UltralyticsExport, read_export
from .settings import FilePath, Notes, Settings

_TRIAL_SIZE = 64
_KEEPS_MEANING = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST")


@dataclass(frozen=True, eq=False)
class Port:
    """An input or an output."""

    name: str
    tensor: Tensor
    metadata: TensorMetadata
    found_shape: Shape = ()  # for an output whose shape the file leaves out

    def __str__(self) -> str:
        return f"{self.name!r} ({self.tensor.type}{list(self.signature)})"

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
        path, content = (None, source) if isinstance(source, bytes) else (source, None)
        interpreter = Interpreter(
            path,
            content,
            num_threads=settings.threads,
            experimental_preserve_all_tensors=keep_all,
            backend=settings.backend,
            rounding=settings.rounding,
            registry=settings.registry,
        )
        self.settings, self.notes = settings, Notes()
        self.progress: Callable[[int, int], None] = lambda done, total: None
        """Is told how many frames of the inputs have been read, and of how many."""
        self.signature, self._runner = interpreter._open_signature(self._choose_signature)
        self.runtime, self.graph = self._runner.handle.runtime, self._runner.handle.graph
        self.model = self.runtime.model
        self.metadata = self._read_metadata()
        described = self.metadata if self.signature.subgraph == 0 else Metadata()
        inputs = _ports(self.graph.inputs, self.signature.inputs, described.inputs)
        self.inputs = [port for port in inputs if not port.tensor.is_constant]
        self.outputs = _ports(self.graph.outputs, self.signature.outputs, described.outputs)
        self._writers = {tensor: node for node in self.graph.nodes for tensor in node.outputs}
        for port in self.inputs:
            self._runner.handle.resize(port.tensor.index, port.trial_shape)
        self.load_ms = (time.perf_counter() - started) * 1000
        """Reading the model, and then preparing and compiling it for each shape so far."""

    @cached_property
    def export(self) -> UltralyticsExport | None:
        return read_export(self.model)

    @property
    def is_stateful(self) -> bool:
        """Whether one run leaves something behind for the next."""
        return self.runtime.is_stateful(self.graph)

    def backends(self) -> dict[int, str]:
        """By node index, without the nodes that became constants. Those that no run has reached are prepared anew."""
        return {node.index: backend for node, backend in self.graph.backends()}

    @property
    def arena_size(self) -> int:
        return sum(segment.plan.arena_size for segment in self.graph.segments)

    def require_supported(self) -> None:
        """For refusing a model before its inputs are read. Allocating has to wait for their shapes."""
        self.runtime.require_supported(self.graph)

    def allocate(self) -> None:
        if not self.graph.is_allocated:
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
        outputs = [port.tensor for port in self.outputs]
        results = self._runner.exchange(self._allocated_for(inputs), outputs)
        # The interpreter hands out float8 as raw bytes.
        return [values.view(tensor.dtype) for tensor, values in zip(outputs, results, strict=True)]

    def origin(self, port: Port) -> tuple[Node | None, Tensor]:
        """The node that computed an output, and what it wrote, looking through changes of type and shape."""
        return self.origin_of(port.tensor)

    def origin_of(self, tensor: Tensor) -> tuple[Node | None, Tensor]:
        for _ in self.graph.nodes:
            node = self._writers.get(tensor)
            if node is None or node.op not in _KEEPS_MEANING or not node.inputs:
                return node, tensor
            tensor = node.inputs[0]
        return None, tensor

    def last_op(self, port: Port) -> str:
        node, _ = self.origin(port)
        return node.op if node else ""

    def _allocated_for(self, inputs: Sequence[Array]) -> dict[Tensor, Array]:
        """The values by tensor. The runner would allocate by itself, but that time belongs in `load_ms`."""
        pairs = zip(self.inputs, inputs, strict=True)
        feed = {port.tensor: values for port, values in pairs if port.tensor not in self.graph.written}
        if not self.graph.is_allocated or any(values.shape != tensor.shape for tensor, values in feed.items()):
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


def _ports(tensors: Sequence[Tensor], names: Mapping[str, int], described: Sequence[TensorMetadata]) -> list[Port]:
    short_names = {index: name for name, index in names.items()}
    ports: dict[str, Port] = {}
    for position, tensor in enumerate(tensors):
        name = short_names.get(tensor.index) or tensor.name or str(position)
        while name in ports:
            name += f"_{position}"
        ports[name] = Port(name, tensor, described[position] if position < len(described) else TensorMetadata())
    return list(ports.values())
