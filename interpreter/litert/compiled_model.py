"""`CompiledModel`: LiteRT's newer Python interface, over an `Interpreter`."""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from ...kernels import Tensor
from ...schema import Array, ModelError, Signature
from ...schema.types import PACKED_BITS
from ..api import Interpreter
from ..details import outward_dtype
from ..evaluate import REFERENCE
from ..feeding import fits_signature
from ..handles import GraphHandle
from ..runner import Runner
from .options import CpuKernelMode, Environment, HardwareAccelerator, Options
from .tensor_buffer import TensorBuffer

_T = TypeVar("_T")
_NO_SIGNATURE = "<placeholder signature>"  # LiteRT's key for the main graph of a model that has no signatures
_HOST_MEMORY = 1  # LiteRT's number for that kind of buffer


class _Port(NamedTuple):
    name: str
    handle: GraphHandle
    tensor_index: int

    @property
    def tensor(self) -> Tensor:
        return self.handle.executor.tensors[self.tensor_index]


class _Entry:
    """One signature. As in LiteRT, its inputs and outputs are in the order of its graph, not of their names."""

    def __init__(self, interpreter: Interpreter, signature: Signature | None) -> None:
        self.key = signature.key if signature else _NO_SIGNATURE
        self.handle = interpreter._handle_of(signature.subgraph if signature else 0)
        self.runner = Runner(self.handle, signature)
        self.inputs = self._ports(self.handle.executor.graph.inputs, signature.inputs if signature else None)
        self.outputs = self._ports(self.handle.executor.graph.outputs, signature.outputs if signature else None)
        self.last_inputs: dict[str, TensorBuffer] = {}

    def sized_outputs(self) -> list[_Port]:
        """The outputs, with the shapes that follow from those of the inputs."""
        with self.handle.runtime.lock:
            self.handle.allocate()
        return self.outputs

    def names(self) -> dict[str, list[str]]:
        return {"inputs": [port.name for port in self.inputs], "outputs": [port.name for port in self.outputs]}

    def _ports(self, indices: Sequence[int], names: Mapping[str, int] | None) -> list[_Port]:
        if names is None:
            return [_Port(self.handle.tensor(index).name, self.handle, index) for index in indices]
        positions = {index: position for position, index in enumerate(indices)}
        ports = (_Port(name, self.handle, index) for name, index in names.items())
        return sorted(ports, key=lambda port: positions.get(port.tensor_index, len(indices)))


class CompiledModel:
    """Takes the place of `ai_edge_litert.compiled_model.CompiledModel`. Make one with `from_file` or `from_buffer`.

    Those also take the keywords `backend`, `rounding`, `registry` and `limits` of `Interpreter`.
    """

    def __init__(self, interpreter: Interpreter, environment: Environment | None = None) -> None:
        signatures: Sequence[Signature | None] = interpreter._runtime.model.signatures or [None]
        self._open_entries: list[_Entry] | None = [_Entry(interpreter, signature) for signature in signatures]
        self.environment = environment or Environment.create()

    @classmethod
    def from_file(
        cls,
        model_path: str | os.PathLike[str],
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
        **settings: Any,
    ) -> Self:
        return cls(_load(hardware_accel, options, model_path=model_path, **settings), environment)

    @classmethod
    def from_buffer(
        cls,
        model_data: bytes,
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
        **settings: Any,
    ) -> Self:
        return cls(_load(hardware_accel, options, model_content=model_data, **settings), environment)

    def close(self) -> None:
        """Lets go of the model. Its buffers stay usable."""
        self._open_entries = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {entry.key: entry.names() for entry in self._entries}

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        entry = self._entry_at(index)
        return {"key": entry.key, **entry.names()}

    def get_num_signatures(self) -> int:
        return len(self._entries)

    def get_signature_index(self, key: str) -> int:
        """-1 if there is no such signature. An empty key means the first."""
        return next((index for index, entry in enumerate(self._entries) if key in (entry.key, "")), -1)

    def get_input_tensor_details(self, signature_key: str) -> dict[str, Any]:
        return _details(self._entry_named(signature_key).inputs)

    def get_output_tensor_details(self, signature_key: str) -> dict[str, Any]:
        entry = self._entry_named(signature_key)
        with suppress(RuntimeError):  # a model may be described before it is resized to shapes that it can run
            entry.sized_outputs()
        return _details(entry.outputs)

    def get_input_buffer_requirements(self, input_index: int, signature_index: int = 0) -> dict[str, Any]:
        return _requirements(_at(self._entry_at(signature_index).inputs, input_index, "input"))

    def get_output_buffer_requirements(self, output_index: int, signature_index: int = 0) -> dict[str, Any]:
        return _requirements(_at(self._entry_at(signature_index).sized_outputs(), output_index, "output"))

    def is_fully_accelerated(self) -> bool:
        """Whether every signature runs with no node on NumPy."""
        try:
            return all(node.backend != REFERENCE for entry in self._entries for node in entry.handle.plan())
        except RuntimeError:
            return False

    def create_input_buffer_by_name(self, signature_key: str, input_name: str) -> TensorBuffer:
        return _buffer_for(_named(self._entry_named(signature_key).inputs, input_name, "input"))

    def create_output_buffer_by_name(self, signature_key: str, output_name: str) -> TensorBuffer:
        return _buffer_for(_named(self._entry_named(signature_key).sized_outputs(), output_name, "output"))

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        return [_buffer_for(port) for port in self._entry_at(signature_index).inputs]

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        return [_buffer_for(port) for port in self._entry_at(signature_index).sized_outputs()]

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        """With `strict`, only the axes marked -1 may change. Make new buffers afterwards."""
        entry = self._entry_at(signature_index)
        _resize(entry, _at(entry.inputs, input_index, "input"), dims, strict)

    def resize_input_tensor_by_name(
        self, signature_key: str, input_name: str, dims: Sequence[int], strict: bool = True
    ) -> None:
        entry = self._entry_named(signature_key, ValueError)
        _resize(entry, _named(entry.inputs, input_name, "input", ValueError), dims, strict)

    def run_by_name(
        self, signature_key: str, input_map: Mapping[str, TensorBuffer], output_map: Mapping[str, TensorBuffer]
    ) -> None:
        """As in LiteRT, an input that is left out keeps the buffer that it had, and other names are passed over.

        Both at once are refused, since a misspelled name would give the answer for the previous input.
        """
        entry = self._entry_named(signature_key)
        earlier = entry.last_inputs if input_map.keys() <= entry.last_inputs.keys() else {}
        inputs = _in_order(entry.inputs, {**earlier, **input_map}, "input")
        _run(entry, inputs, _in_order(entry.outputs, output_map, "output"))

    def run_by_index(
        self, signature_index: int, input_buffers: Sequence[TensorBuffer], output_buffers: Sequence[TensorBuffer]
    ) -> None:
        _run(self._entry_at(signature_index), input_buffers, output_buffers)

    def reset_all_variables(self) -> None:
        """As `Interpreter.reset_all_variables`. LiteRT's class has neither this nor the next method."""
        self._entries[0].handle.runtime.reset_variables()

    def keep_partial_state(self) -> None:
        """As `Interpreter.keep_partial_state`."""
        self._entries[0].handle.runtime.keep_partial_state()

    @property
    def _entries(self) -> list[_Entry]:
        if self._open_entries is None:
            raise ValueError("the CompiledModel has been closed")
        return self._open_entries

    def _entry_at(self, index: int) -> _Entry:
        return _at(self._entries, index, "signature")

    def _entry_named(self, key: str, error: type[Exception] = RuntimeError) -> _Entry:
        if (index := self.get_signature_index(key)) < 0:
            raise error(f"there is no signature {key!r}; the model has {list(self.get_signature_list())}")
        return self._entries[index]


def _load(accelerators: HardwareAccelerator | None, options: Options | None, **settings: Any) -> Interpreter:
    if options and accelerators is not None:
        raise ValueError("give either options or hardware_accel, not both")
    options = options or Options(accelerators or HardwareAccelerator.CPU)
    wanted, cpu = options.hardware_accelerators, options.cpu_options
    load: Callable[..., Interpreter] = partial(Interpreter, num_threads=cpu.num_threads or None)
    try:
        if wanted & HardwareAccelerator.GPU:
            try:
                return load(**{"backend": "opencl", **settings})
            except RuntimeError:
                if not wanted & HardwareAccelerator.CPU:
                    raise
        if not wanted & HardwareAccelerator.CPU:
            raise RuntimeError("featherlite has no back end for an NPU. Add HardwareAccelerator.CPU.")
        if cpu.kernel_mode == CpuKernelMode.REFERENCE:
            return load(**{"backend": REFERENCE, "rounding": "litert", **settings})
        return load(**settings)
    except ModelError as error:
        raise RuntimeError(str(error)) from error  # as LiteRT does here


def _at(items: Sequence[_T], index: int, role: str) -> _T:
    if not 0 <= index < len(items):
        raise RuntimeError(f"there is no {role} {index}: there are {len(items)}")
    return items[index]


def _named(ports: Sequence[_Port], name: str, role: str, error: type[Exception] = RuntimeError) -> _Port:
    for port in ports:
        if port.name == name:
            return port
    raise error(f"there is no {role} {name!r}; the signature has {[port.name for port in ports]}")


def _in_order(ports: Sequence[_Port], buffers: Mapping[str, TensorBuffer], role: str) -> list[TensorBuffer]:
    if missing := [port.name for port in ports if port.name not in buffers]:
        raise RuntimeError(f"{role}_map has no buffer for {missing}; it has {list(buffers)}")
    return [buffers[port.name] for port in ports]


def _details(ports: Sequence[_Port]) -> dict[str, Any]:
    named = ((port.name, port.tensor) for port in ports)
    return {name: {"name": t.name, "index": t.index, "dtype": t.type, "shape": list(t.shape)} for name, t in named}


def _requirements(port: _Port) -> dict[str, Any]:
    return {"buffer_size": port.tensor.nbytes, "supported_types": [_HOST_MEMORY]}


def _buffer_for(port: _Port) -> TensorBuffer:
    _require_plain(port)
    return TensorBuffer(np.zeros(port.tensor.shape, port.tensor.dtype))


def _require_plain(port: _Port) -> None:
    if port.tensor.dtype.hasobject or port.tensor.type in PACKED_BITS:
        raise RuntimeError(f"{port.name!r} is {port.tensor.type}, which a TensorBuffer cannot hold. Use Interpreter.")


def _resize(entry: _Entry, port: _Port, dims: Sequence[int], strict: bool) -> None:
    with entry.handle.runtime.lock:
        entry.handle.resize(port.tensor.index, tuple(map(operator.index, dims)), strict)


def _run(entry: _Entry, inputs: Sequence[TensorBuffer], outputs: Sequence[TensorBuffer]) -> None:
    for role, ports, buffers in (("inputs", entry.inputs, inputs), ("outputs", entry.outputs, outputs)):
        if len(buffers) != len(ports):
            raise RuntimeError(f"signature {entry.key!r} has {len(ports)} {role}, and got {len(buffers)} buffers")
        for port in ports:
            _require_plain(port)
    with entry.handle.runtime.lock:
        feed = {
            port.tensor_index: _input_values(port, buffer) for port, buffer in zip(entry.inputs, inputs, strict=True)
        }
        entry.last_inputs = {port.name: buffer for port, buffer in zip(entry.inputs, inputs, strict=True)}
        results = entry.runner.exchange(feed, (port.tensor_index for port in entry.outputs))
        for port, buffer, values in zip(entry.outputs, outputs, results, strict=True):
            buffer._store(values, f"output {port.name!r}, {port.tensor},")


def _input_values(port: _Port, buffer: TensorBuffer) -> Array:
    """Axes marked -1 follow the buffer. A flat buffer, as from host memory, takes the tensor's shape."""
    tensor, values = port.tensor, buffer._values
    if values.ndim == 1 and values.size == tensor.size:
        values = values.reshape(tensor.shape)
    if values.dtype != tensor.dtype or not (values.shape == tensor.shape or fits_signature(tensor, values.shape)):
        raise RuntimeError(f"input {port.name!r} is {tensor}, and its buffer is {values.dtype}{list(values.shape)}")
    return values.view(outward_dtype(tensor))
