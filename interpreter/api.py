"""`Interpreter` and `SignatureRunner`: LiteRT's Python interface, over our runtime. Pickles name this module."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy import ndarray
from numpy.typing import ArrayLike

from ..kernels import Registry, Rounding
from ..kernels.tensor import NO_MEMORY
from ..schema import Array, Limits
from ..system.caching import cached_property
from ..system.forks import fork_delayed
from .details import Details, op_details, signature_details, tensor_details
from .feeding import exact_values, shape_from
from .handles import GraphHandle, PlannedNode
from .runner import Runner
from .runtime import Runtime
from .settings import Delegate, OpResolverType, backend_name, rounding_name
from .unsupported import supported_signatures

if TYPE_CHECKING:
    from .pickling import SavedInterpreter


class Interpreter:
    """Runs a .tflite model. It takes the place of `ai_edge_litert.interpreter.Interpreter`, and adds `run`.

    `backend` is "auto", "reference", "native" or "opencl"; `rounding` is "auto", "litert", "micro" or "legacy".
    The experimental arguments that tune LiteRT's delegates are accepted, and have no effect.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | bytearray | memoryview | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        backend: str | None = None,
        rounding: Rounding = "auto",
        registry: Registry | None = None,
        limits: Limits | None = None,
    ) -> None:
        self._compress_zero_points = experimental_compress_quantization_zero_points
        runtime = Runtime.load(
            _source(model_path, model_content),
            limits,
            backend=backend_name(backend, experimental_delegates, experimental_op_resolver_type),
            threads=num_threads,
            rounding=rounding_name(rounding, experimental_op_resolver_type),
            registry=registry,
            preserve_all=experimental_preserve_all_tensors,
        )
        self._start(runtime)

    def run(self, /, *arrays: ArrayLike, **named: ArrayLike) -> Any:
        """Runs the model on inputs given by position or name. It is safe to call from several threads.

        Floats are quantized for a quantized input, dynamic axes are resized, and quantized outputs come back as
        float32. One output is returned as an array; several as a tuple that can also be indexed by name.
        """
        return self._runner.run(arrays, named, raw=False)

    def run_raw(self, /, *arrays: ArrayLike, **named: ArrayLike) -> Any:
        """As `run`, but quantized outputs stay the model's own integers."""
        return self._runner.run(arrays, named, raw=True)

    def run_many(self, /, *samples: ArrayLike, **named: ArrayLike) -> Any:
        """As `run` for each sample in turn, with the same bits. Inputs and outputs have an extra first axis.

        The loop runs in native code where the whole model does. State carries over from each sample to the next, and a
        model with no state shares the samples among its threads.
        """
        return self._runner.run_many(samples, named, raw=False)

    def run_many_raw(self, /, *samples: ArrayLike, **named: ArrayLike) -> Any:
        """As `run_many`, but quantized outputs stay the model's own integers."""
        return self._runner.run_many(samples, named, raw=True)

    def plan(self) -> list[PlannedNode]:
        """The nodes that run, in order, each with its back end. Nodes that became constants are left out."""
        return self._main.plan()

    def allocate_tensors(self) -> None:
        """Checks every node and gives the tensors memory. Call it before `invoke`, and again after a resize.

        Scripts call this even if they use only one signature. So if the main graph has an op with no kernel, but some
        signature can run, the error is put off until `invoke`.
        """
        try:
            self._runtime.require_supported(0)
        except RuntimeError:
            if not supported_signatures(self._runtime.model, self._runtime.registry):
                raise
            self._main.executor.allocate_sources()
        else:
            self._main.allocate()

    def invoke(self) -> None:
        """Runs the model on the inputs that were set."""
        try:
            self._main.invoke()
        except RuntimeError:
            self._runtime.require_supported(0)  # raises the error that allocate_tensors put off, if there is one
            raise

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copies in a value, which must have exactly the tensor's type and shape."""
        main = self._main  # the quick paths of `set` and `get` are repeated here, as one more call shows on tiny models
        if tensor_index in main.plain_inputs and type(value) is ndarray:
            tensor = main.tensors[tensor_index]
            if value.dtype is (memory := tensor.array).dtype and value.shape == tensor.shape:
                memory[...], main.is_current = value, False
                return
        main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy of a tensor's values. The first read of an intermediate runs the model again, to keep it."""
        if not subgraph_index:
            main = self._main
            memory = main.tensors[tensor_index].array if tensor_index in main.plain_outputs else NO_MEMORY
            return memory.copy() if main.has_run and memory is not NO_MEMORY else main.get(tensor_index)
        handle = self._handle_of(subgraph_index)
        if self._runtime.may_be_inlined(subgraph_index) and not (tensor := handle.tensor(tensor_index)).is_constant:
            self._main.run_without_inlining(tensor)
        if handle.executor.graph.is_entry:
            return handle.get(tensor_index)
        return handle.read(handle.tensor(tensor_index), has_run=any(each.has_run for each in self._handles.values()))

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that returns a view on the tensor. A view stays live until the tensor's shape changes."""
        return partial(self._main.view, tensor_index)

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        """Gives an input a new shape. With `strict`, only the axes marked -1 in its signature may change."""
        self._main.resize(input_index, shape_from(tensor_size), strict)

    def reset_all_variables(self) -> None:
        """Returns variable tensors and resource variables to their starting values."""
        self._runtime.reset_variables()

    def keep_partial_state(self) -> None:
        """Goes on with the variables as a failed or interrupted run left them, instead of resetting them."""
        self._runtime.keep_partial_state()

    def get_input_details(self) -> list[Details]:
        return [self._get_tensor_details(index, 0) for index in self._main.executor.graph.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._get_tensor_details(index, 0) for index in self._main.executor.graph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        tensors = self._handle_of(subgraph_index).executor.tensors
        return [self._get_tensor_details(tensor.index, subgraph_index) for tensor in tensors]

    def num_subgraphs(self) -> int:
        return len(self._runtime.graphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """Each signature's key, with the names of its inputs and outputs."""
        signatures = self._get_full_signature_list()
        return {key: {role: list(names) for role, names in roles.items()} for key, roles in signatures.items()}

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        """The entry point of this name, which may be left out if the model has just one."""
        keys = [signature.key for signature in self._runtime.model.signatures]
        if signature_key is None and len(keys) != 1:
            advice = f"name one of {keys}" if keys else "use run(), or set_tensor() and invoke()"
            raise ValueError(f"signature_key is None, and the model has {len(keys)} signatures: {advice}")
        return SignatureRunner(self, keys[0] if signature_key is None else signature_key)

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self._compress_zero_points

    # Private in LiteRT too, but libraries call these four.

    def _get_ops_details(self) -> list[Details]:
        return [op_details(node) for node in self._main.executor.nodes]

    def _get_op_details(self, op_index: int) -> Details:
        nodes = self._main.executor.nodes
        if not 0 <= op_index < len(nodes):
            raise ValueError(f"Invalid node index {op_index}: the graph has {len(nodes)} nodes.")
        return op_details(nodes[op_index])

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int) -> Details:
        handle = self._handle_of(subgraph_index)
        return tensor_details(handle.tensor(tensor_index), handle.executor.tensors, self._compress_zero_points)

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {signature.key: signature_details(signature) for signature in self._runtime.model.signatures}

    def __getstate__(self) -> "SavedInterpreter":
        from .pickling import save

        with self._runtime.lock:
            indices = [graph.index for graph in self._runtime.graphs if graph.variables or graph.index in self._handles]
            return save(self._runtime, map(self._handle_of, indices), self._compress_zero_points)

    def __setstate__(self, state: "SavedInterpreter") -> None:
        with fork_delayed():
            from .pickling import new_runtime, restore, upgraded

            saved = upgraded(state)
            self._compress_zero_points = saved["compress_zero_points"]
            self._start(new_runtime(saved))
        restore(saved, self._runtime, self._handle_of)

    def _start(self, runtime: Runtime) -> None:
        self._runtime, self._main = runtime, GraphHandle(runtime, 0)
        self._handles = {0: self._main}

    def _handle_of(self, index: int) -> GraphHandle:
        if index not in self._handles:
            if not 0 <= index < self.num_subgraphs():
                raise ValueError(f"Invalid subgraph index {index}: the model has {self.num_subgraphs()} subgraphs.")
            self._handles.setdefault(index, GraphHandle(self._runtime, index))
        return self._handles[index]

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self._main, next((s for s in self._runtime.model.signatures if s.subgraph == 0), None))


class SignatureRunner:
    """Comes from `Interpreter.get_signature_runner`. It shares that interpreter's tensors and state."""

    def __init__(self, interpreter: Interpreter | None = None, signature_key: str | None = None) -> None:
        if interpreter is None or signature_key is None:
            raise ValueError("a SignatureRunner needs an interpreter and a signature_key; use get_signature_runner()")
        signatures = {signature.key: signature for signature in interpreter._runtime.model.signatures}
        if signature_key not in signatures:
            raise ValueError(f"Invalid signature_key {signature_key!r}: the model has {list(signatures)}.")
        self._interpreter, self._signature = interpreter, signatures[signature_key]
        handle = interpreter._handle_of(self._signature.subgraph)
        names = signature_details(self._signature)
        self._inputs, self._outputs, self._tensors = names["inputs"], names["outputs"], handle.executor.tensors
        self._handle, self._runner = handle, Runner(handle, self._signature)

    def __call__(self, /, **kwargs: ArrayLike) -> dict[str, Array]:
        """Runs on inputs given by name, each of its tensor's own type. Returns the outputs by name, as stored."""
        handle = self._handle
        with handle.runtime.lock:
            is_ready = len(kwargs) == len(self._inputs) and handle.executor.is_allocated
            for name, index in self._inputs.items():
                is_ready = is_ready and handle.set_if_exact(index, kwargs.get(name))
            if not is_ready:
                self._check_and_set(kwargs)
            handle.invoke()
            return {name: handle.get(index) for name, index in self._outputs.items()}

    def _check_and_set(self, kwargs: dict[str, ArrayLike]) -> None:
        if kwargs.keys() != self._inputs.keys():
            raise ValueError(
                f"signature {self._signature.key!r} takes the inputs {list(self._inputs)}, and was given {list(kwargs)}"
            )
        feed = {index: exact_values(self._tensors[index], kwargs[name]) for name, index in self._inputs.items()}
        self._runner.set_inputs(feed)

    def run(self, /, *arrays: ArrayLike, **named: ArrayLike) -> Any:
        """As `Interpreter.run`, for this signature."""
        return self._runner.run(arrays, named, raw=False)

    def run_raw(self, /, *arrays: ArrayLike, **named: ArrayLike) -> Any:
        """As `Interpreter.run_raw`, for this signature."""
        return self._runner.run(arrays, named, raw=True)

    def run_many(self, /, *samples: ArrayLike, **named: ArrayLike) -> Any:
        """As `Interpreter.run_many`, for this signature."""
        return self._runner.run_many(samples, named, raw=False)

    def run_many_raw(self, /, *samples: ArrayLike, **named: ArrayLike) -> Any:
        """As `Interpreter.run_many_raw`, for this signature."""
        return self._runner.run_many(samples, named, raw=True)

    def plan(self) -> list[PlannedNode]:
        """As `Interpreter.plan`, for this signature."""
        return self._handle.plan()

    def reset_all_variables(self) -> None:
        """As `Interpreter.reset_all_variables`, for the whole model."""
        self._interpreter.reset_all_variables()

    def keep_partial_state(self) -> None:
        """As `Interpreter.keep_partial_state`."""
        self._interpreter.keep_partial_state()

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._details(index) for name, index in self._outputs.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return SignatureRunner, (self._interpreter, self._signature.key)

    def _details(self, index: int) -> Details:
        return self._interpreter._get_tensor_details(index, self._signature.subgraph)


def _source(
    path: str | os.PathLike[str] | None, content: bytes | bytearray | memoryview | None
) -> str | os.PathLike[str] | bytes | bytearray | memoryview:
    if content is not None and not isinstance(content, bytes | bytearray | memoryview):
        raise TypeError(f"model_content should be bytes, not {type(content).__name__}; pass a path as model_path")
    if path and content:
        raise ValueError("give `model_path` or `model_content`, not both")
    if isinstance(path, bytes) and b"\0" in path:
        raise ValueError("model_path holds a file's bytes; pass them as model_content")
    if path:
        return os.fsdecode(path)
    if content is None:
        raise ValueError("`model_path` or `model_content` must be specified")
    return content
