"""Runs a model on LiteRT, for comparison. LiteRT gets a process of its own, since it aborts on some models."""

import importlib.metadata
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import Any

from ...models.session import Session
from ...schema import Array
from ..profiling.timing import Latency, measure

KERNELS = {
    "litert-reference": "BUILTIN_REF",
    "litert-optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "litert-xnnpack": "AUTO",
}


@dataclass(frozen=True)
class _Request:
    content: bytes
    kernels: str
    threads: int
    inputs: dict[int, Array]  # by tensor index


def litert_version() -> str | None:
    try:
        return importlib.metadata.version("ai-edge-litert")
    except importlib.metadata.PackageNotFoundError:
        return None


def litert_tensors(session: Session, inputs: list[Array], kernels: str) -> dict[int, Array]:
    """Stored values by tensor index. XNNPACK shows only the outputs."""
    written = [tensor.index for node in session.executor.nodes for tensor in node.outputs]
    wanted = [port.tensor.index for port in session.outputs] if KERNELS[kernels] == "AUTO" else written
    tensors: dict[int, Array] = _call_in_child(_read_tensors, session, inputs, kernels, wanted)
    return tensors


def litert_timing(session: Session, inputs: list[Array], runs: int, warmups: int) -> tuple[float, Latency]:
    """The load time in milliseconds, and the latency, with LiteRT's default kernels."""
    timing: tuple[float, Latency] = _call_in_child(_time, session, inputs, "litert-xnnpack", runs, warmups)
    return timing


def _call_in_child(
    function: Callable[..., Any], session: Session, inputs: list[Array], kernels: str, *arguments: object
) -> Any:
    if litert_version() is None:
        raise RuntimeError("LiteRT is not installed: pip install ai-edge-litert")
    if session.signature.subgraph != 0:
        raise RuntimeError("LiteRT can only be run here on the model's first signature")
    by_index = {port.tensor.index: values for port, values in zip(session.inputs, inputs, strict=True)}
    request = _Request(bytes(session.model.content or b""), KERNELS[kernels], session.settings.threads, by_index)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "message")
        path.write_bytes(pickle.dumps((function, request, *arguments)))
        program = f"import sys, {__name__} as peer; peer._child_main(sys.argv[1])"
        child = subprocess.run([sys.executable, "-P", "-c", program, str(path)], capture_output=True, check=False)
        if child.returncode:
            messages = [
                line for line in child.stderr.decode(errors="replace").splitlines() if line and line[:5] != "INFO:"
            ]
            raise RuntimeError(
                f"LiteRT could not run this model: {shorten(messages[-1], 200) if messages else 'it crashed'}"
            )
        return pickle.loads(path.read_bytes())


def _child_main(path: str) -> None:
    function, *arguments = pickle.loads(Path(path).read_bytes())
    Path(path).write_bytes(pickle.dumps(function(*arguments)))


def _load(request: _Request, keep_all: bool) -> tuple[Any, float]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    started = time.perf_counter()
    interpreter = Interpreter(
        model_content=request.content,
        num_threads=request.threads,
        experimental_op_resolver_type=OpResolverType[request.kernels],
        experimental_preserve_all_tensors=keep_all,
    )
    for index, values in request.inputs.items():
        interpreter.resize_tensor_input(index, values.shape)
    interpreter.allocate_tensors()
    load_ms = (time.perf_counter() - started) * 1000
    for index, values in request.inputs.items():
        interpreter.set_tensor(index, values.astype(bytes) if values.dtype.hasobject else values)
    return interpreter, load_ms


def _read_tensors(request: _Request, wanted: list[int]) -> dict[int, Array]:
    interpreter, _ = _load(request, keep_all=request.kernels != "AUTO")
    interpreter.invoke()
    tensors = {}
    for index in wanted:
        try:
            tensors[index] = interpreter.get_tensor(index)
        except ValueError:  # it has no memory, or a type that NumPy lacks
            continue
    return tensors


def _time(request: _Request, runs: int, warmups: int) -> tuple[float, Latency]:
    interpreter, load_ms = _load(request, keep_all=False)
    return load_ms, measure(interpreter.invoke, runs, warmups)
