"""Puts one file through all that a user does with a model, and judges each failure."""

import dis
import os
import tempfile
import traceback
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

import featherlite
from featherlite.delegates.native.instance import NativeInstance
from featherlite.interpreter import Executor, Interpreter
from featherlite.kernels import Tensor
from featherlite.kernels.errors import UncheckedNodeError
from featherlite.models.files import File
from featherlite.models.language.model import LanguageModel
from featherlite.models.predictor import Predictor
from featherlite.models.session import Session
from featherlite.models.settings import Settings
from featherlite.schema import Array, Limits
from featherlite.schema.bundles.language import is_bundle
from featherlite.schema.metadata.standard import packed_file, packed_names
from featherlite.system.disk_cache import DIRECTORY_VARIABLE
from featherlite.tools.output.plain import plain, to_json

from .jobs import INPUT_STEM
from .mutations import integer, spoil_bytes

# Under limits this tight, nothing honest takes long or needs much memory.
LIMITS = Limits(tensor_bytes=1 << 18, memory_bytes=1 << 24)
UNCHECKED = "unchecked"
_MOST_FRAMES = 3
_GRAPH_CALLS_BEFORE_CTRL_C = 60
_PAUSES_BEFORE_CTRL_C = 2  # a native loop calls no graph, and pauses about every 50 million cycles
_PACKAGE = Path(featherlite.__file__).parent
_FOLDERS = [(_PACKAGE / name).resolve() for name in ("schema", "kernels", "delegates", "interpreter", "models")]


class Problem(NamedTuple):
    kind: str
    where: str  # problems of one kind in one place count as one
    message: str


class _CtrlC(KeyboardInterrupt):
    """What a user would press, in a loop that does not end."""


class Trial:
    """`reached` is how far it got: "refused", "loaded", "allocated", "invoked" or, with a packed input, "decoded"."""

    def __init__(self, content: bytes, backend: str) -> None:
        self.reached = "refused"
        self.problems: list[Problem] = []
        self._content, self._backend = content, backend
        self._rng = Random(zlib.crc32(content))  # so that the file alone repeats the trial
        with self._judging():
            if is_bundle(content):
                self._generate()
            interpreter = self._load()
            self.reached = "loaded"
            self._exercise(interpreter)
            model = interpreter._runtime.model
            for name in (name for name in packed_names(model) if name.startswith(INPUT_STEM)):
                self._predict(File(name, packed_file(model, name)))

    def _load(self) -> Interpreter:
        return Interpreter(model_content=self._content, backend=self._backend, limits=LIMITS)

    def _predict(self, file: File) -> None:
        """As `featherlite run` does, which takes its limits from the environment."""
        limits = f"tensor_bytes={LIMITS.tensor_bytes},memory_bytes={LIMITS.memory_bytes}"
        with patch.dict(os.environ, FEATHERLITE_LIMITS=limits), warnings.catch_warnings(action="ignore"):
            predictor = Predictor(
                Session(self._content, Settings(backend=self._backend, sample_rate=16000)), preset="unit"
            )
            for prediction in islice(predictor.predict([file]), _MOST_FRAMES):
                to_json(plain(prediction))
                self.reached = "decoded"

    def _generate(self) -> None:
        model = LanguageModel(self._content, backend=self._backend, limits=LIMITS)
        self.reached = "allocated"
        tokens = [self._rng.randrange(3) for _ in range(self._rng.randrange(1, 12))]
        prompts: list[str | list[int]] = [tokens, "h\u00e9"]
        for prompt in prompts:
            with self._judging(), warnings.catch_warnings(action="ignore"):
                list(model.generate(prompt, max_tokens=3, raw=self._rng.random() < 0.9))  # a template starts a process
                self.reached = "invoked"

    def _exercise(self, interpreter: Interpreter) -> None:
        """Each action goes on from whatever state the last one's failure left."""
        graph, rng = interpreter._main.executor, self._rng
        run = partial(self._run, interpreter)
        actions: list[Callable[[], object]] = [interpreter.get_tensor_details, interpreter._get_ops_details]
        actions += [interpreter.plan, run]
        extras: list[list[Callable[[], object]]] = [
            [run],
            [interpreter.reset_all_variables, interpreter.invoke],
            [partial(interpreter.get_tensor, rng.randrange(len(graph.tensors) or 1))],
            [partial(self._resize, interpreter), run],
            [partial(self._call_signature, interpreter, key) for key in interpreter.get_signature_list()],
        ]
        if self._backend == "native":
            extras.append([self._run_from_caches])
        for action in actions + rng.choice(extras):
            with self._judging():
                action()

    def _run(self, interpreter: Interpreter) -> None:
        interpreter.allocate_tensors()
        self.reached = "invoked" if self.reached == "invoked" else "allocated"
        for tensor in interpreter._main.executor.inputs:
            if not tensor.is_constant and tensor.type not in ("resource", "variant"):
                interpreter.set_tensor(tensor.index, self._values(tensor))
        interpreter.invoke()
        self.reached = "invoked"
        for detail in interpreter.get_output_details():
            shape = interpreter.get_tensor(detail["index"]).shape
            assert shape == tuple(detail["shape"]), f"an output is {shape}, and its details say {detail['shape']}"

    def _run_from_caches(self) -> None:
        """A stored plan gives what a new one gives, and a damaged cache changes nothing."""
        start = self._rng.getstate()

        def answers() -> list[object]:
            self._rng.setstate(start)
            self._run(interpreter := self._load())
            outputs = (interpreter.get_tensor(tensor.index) for tensor in interpreter._main.executor.outputs)
            is_random = interpreter._runtime.is_stateful(0)  # or it may be
            return [(x.shape, None if is_random or x.dtype.hasobject else x.tobytes()) for x in outputs]

        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, {DIRECTORY_VARIABLE: folder}):
            wanted = answers()
            try:
                assert answers() == wanted, "a stored plan gives another answer"
                for path in filter(Path.is_file, sorted(Path(folder).rglob("*"))):
                    path.write_bytes(spoil_bytes(path.read_bytes(), self._rng))
                assert answers() == wanted, "a damaged cache gives another answer"
            except (ValueError, RuntimeError) as error:
                raise AssertionError("the model ran only with an empty cache") from error

    def _resize(self, interpreter: Interpreter) -> None:
        for tensor in interpreter._main.executor.inputs[:1]:
            shape = [self._rng.choice((size, size, size, abs(integer(self._rng)) % 2**31)) for size in tensor.shape]
            interpreter.resize_tensor_input(tensor.index, shape)

    def _call_signature(self, interpreter: Interpreter, key: str) -> None:
        runner = interpreter.get_signature_runner(key)
        inputs = {name: runner._tensors[index] for name, index in runner._inputs.items()}
        if all(tensor.nbytes <= LIMITS.tensor_bytes for tensor in inputs.values()):
            runner(**{name: self._values(tensor) for name, tensor in inputs.items()})

    def _values(self, tensor: Tensor) -> Array:
        """Mostly numbers that are valid as indices and sizes, and sometimes one that is not."""
        if tensor.dtype.hasobject:
            return np.full(tensor.shape, b"a bc a", object)
        values = np.resize([self._rng.randrange(3) for _ in range(7)], tensor.size)
        if values.size and self._rng.random() < 0.3:
            values[self._rng.randrange(values.size)] = integer(self._rng)
        with np.errstate(all="ignore"):
            return values.astype(tensor.dtype).reshape(tensor.shape)

    @contextmanager
    def _judging(self) -> Iterator[None]:
        try:
            with (
                _ctrl_c_after(_GRAPH_CALLS_BEFORE_CTRL_C, Executor, "invoke"),
                _ctrl_c_after(_PAUSES_BEFORE_CTRL_C, NativeInstance, "resume"),
            ):
                yield
        except _CtrlC:
            pass
        except Exception as error:
            self.problems += filter(None, [judge(error)])


def _ctrl_c_after(count: int, owner: type, name: str) -> AbstractContextManager[object]:
    """Counts the calls of a method, and not seconds, so that a trial goes the same way each time."""
    calls, method = iter(range(count)), getattr(owner, name)

    def counted(*arguments: Any) -> Any:
        if next(calls, None) is None:
            raise _CtrlC
        return method(*arguments)

    return patch.object(owner, name, counted)


def judge(error: BaseException) -> Problem | None:
    """None for a refusal: a ValueError or RuntimeError that featherlite raised on purpose."""
    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)
    if any(isinstance(link, MemoryError) for link in chain):
        return Problem("memory", _place(chain[-1]), str(error))
    if any(isinstance(link, UncheckedNodeError) for link in chain):
        return Problem(UNCHECKED, _place(chain[-1]), str(error))
    if (
        _is_deliberate(error)
        and isinstance(error, ValueError | RuntimeError)
        and not isinstance(error, NotImplementedError)
    ):
        return None
    return Problem("stray", _place(error), repr(error))


def _is_deliberate(error: BaseException) -> bool:
    """Whether it comes from a raise statement of ours, and not from an operation that went wrong."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None:
        return False
    is_raise = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and _is_ours(last.tb_frame.f_code.co_filename)


@cache
def _is_ours(file: str) -> bool:
    return any(map(Path(file).resolve().is_relative_to, _FOLDERS))


def _place(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in reversed(frames) if _is_ours(frame.filename)), frames[-1])
    return f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}"
