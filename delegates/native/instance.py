"""Loads a plan's code and constants, binds them to memory, and runs them in one native call."""

import ctypes
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from weakref import WeakValueDictionary

import numpy as np

from ...kernels import NodePath
from ...kernels.memory import address_of, aligned_bytes
from ...schema import Array
from ..ir.memory import Place
from ..protocol import Block, Memory, OtherPlan, Stacked
from ..timing import seconds_for
from ..weights import Weights
from . import packing  # noqa: F401  # importing it registers the functions that a plan's recipes name
from .executable import Executable
from .plan import (
    CLEAR,
    CODE,
    DONE,
    END,
    FAILED,
    FIRST_PLACE,
    FLAGS,
    INSTRUCTION_BYTES,
    INSTRUCTION_WORDS,
    JUMP,
    JUMP_IF,
    PARALLEL,
    SCRATCH,
    WORD,
    WORDS,
    Plan,
)
from .workers import Workers

_LEAST_SECONDS = 1e-8
_Run = ctypes.CFUNCTYPE(ctypes.c_int64)  # it declares no argument, since checking one takes longer than the call
_RunWithoutStatus = ctypes.CFUNCTYPE(None)
_Job = ctypes.c_int64 * 3
_executables: WeakValueDictionary[bytes, Executable] = WeakValueDictionary()

OtherPrograms = Callable[[OtherPlan], "NativeProgram"]
"""Gives another program for the same partition, for the runs in which a check asks for it."""


class NativeProgram:
    """A plan with its code and constants loaded. It never changes, and holds no memory that a run writes."""

    def __init__(self, plan: Plan, weights: Weights, workers: Workers, others: OtherPrograms | None = None) -> None:
        self.others, self.fusions = others, plan.fusions
        self.plan, self.workers, self.scratch_bytes = plan, workers, plan.scratch_bytes
        self.code = _executables.get(plan.code) or _executables.setdefault(plan.code, Executable(plan.code))
        self._constants = weights.arrays(plan.constants)
        self.addresses = np.array([0] * (FIRST_PLACE + len(plan.places)) + list(map(address_of, self._constants)))
        self.addresses[CODE] = self.code.address

    def scratch_blocks(self) -> list[tuple[int, Block]]:
        return [(offset, Block(*block)) for offset, *block in self.plan.scratch.tolist()]

    def bind(self, scratch: Array, memory: Memory) -> "NativeInstance":
        return NativeInstance(self, scratch, memory)


class _CopiedMemory:
    def __init__(self, memory: Memory, copies: dict[int, Array]) -> None:
        self._memory, self._copies = memory, copies

    def error_at(self, node: NodePath, message: str) -> Exception:
        return self._memory.error_at(node, message)

    def array_at(self, place: Place) -> Array:
        array = self._memory.array_at(place)
        return self._copies[id(array)] if id(array) in self._copies else array.copy()


class NativeInstance:
    """A program bound to memory. It keeps alive every array that its words point into."""

    def __init__(self, program: NativeProgram, scratch: Array, memory: Memory, is_private: bool = False) -> None:
        plan, self._program, self._memory = program.plan, program, memory
        self._workers = program.workers.absent() if is_private else program.workers
        self._words, self._flags = np.empty_like(plan.words), bytearray(len(plan.failures))
        arrays = {WORDS: self._words, SCRATCH: scratch, FLAGS: np.frombuffer(self._flags, np.uint8)}
        for base, (place, size) in enumerate(plan.places, FIRST_PLACE):
            array = arrays[base] = memory.array_at(place)
            if array.nbytes != size or not array.flags.c_contiguous:
                raise AssertionError(f"{place} does not have the memory that it was compiled for")
        addresses = program.addresses.copy()
        addresses[list(arrays)] = [address_of(array) if array.size else 0 for array in arrays.values()]
        np.add(plan.words, addresses.take(plan.bases), out=self._words)
        self.runs_in_one_step = not plan.has_loops
        self._scratch, self._others = scratch, dict[OtherPlan, NativeInstance]()
        self._entry = int(addresses[WORDS])
        self._driver = _Run(program.code.address)
        start = (_Run if plan.has_loops or plan.failures else _RunWithoutStatus)(program.code.address)
        start.needs = program, arrays  # type: ignore[attr-defined]  # it may outlive this object
        self._start = partial(start, ctypes.byref(_Job(self._entry, self._workers.team)))

    def runner(self) -> Callable[[], object]:
        program, start, finish = self._program, self._start, self._finish
        plan, wake = program.plan, self._workers.wake

        def run() -> None:
            if status := start():
                finish(status)

        def run_with_workers() -> None:
            wake(program.code, plan.serve)
            if status := start():
                finish(status)

        return run_with_workers if plan.serve else run if plan.has_loops or plan.failures else start

    def _finish(self, status: int) -> None:
        while status not in (DONE, FAILED):  # a long loop comes back now and then, so that Python can see a Ctrl-C
            status = self.resume(status)
        self.finish_failed()

    def finish_failed(self) -> None:
        """Raises the error for a check that has failed, or runs the plan that the check asks for."""
        if other := self._other_instance():
            other.runner()()
        else:
            self._raise_if_failed()

    def run_many(self, inputs: Sequence[Stacked], outputs: Sequence[Stacked], count: int, has_state: bool) -> None:
        from .samples import run_samples

        run_samples(self, inputs, outputs, count, threads=1 if has_state else 1 + self._workers.count)

    def repeat(self, table: Array) -> bool:
        """Runs the samples of a table that `driver.py` describes. Returns False if a check failed on one."""
        if self._program.plan.serve:
            self._workers.wake(self._program.code, self._program.plan.serve)
        position = table[1] = self._entry
        while position not in (DONE, FAILED):
            position = self._driver(_Job(position, self._workers.team, address_of(table)))
        return position == DONE

    def private_copy(self, arrays: dict[int, Array]) -> "NativeInstance":
        """An instance for another thread. `arrays` has copies of some of our arrays, by the originals' ids."""
        memory = _CopiedMemory(self._memory, arrays)
        return NativeInstance(self._program, aligned_bytes(self._program.scratch_bytes), memory, is_private=True)

    def resume(self, position: int) -> int:
        """Resumes a paused loop. Returns the position of the next pause, or DONE or FAILED at the end."""
        return int(self._driver(_Job(position, self._workers.team)))

    def _other_instance(self) -> "NativeInstance | None":
        """The one that a check has asked for. Other failed checks may then only follow from a shortcut's values."""
        failed = compress(self._program.plan.failures, self._flags)
        other = next(filter(None, (OtherPlan.asked_by(failure.message) for failure in failed)), None)
        if other and other not in self._others:
            self._others[other] = self._bind_other(other)
        return other and self._others[other]

    def _bind_other(self, other: OtherPlan) -> "NativeInstance":
        assert self._program.others
        program = self._program.others(other)
        fits = program.scratch_bytes <= self._program.scratch_bytes
        return program.bind(self._scratch if fits else aligned_bytes(program.scratch_bytes), self._memory)

    def _raise_if_failed(self) -> None:
        if (flag := self._flags.find(1)) >= 0:
            raise self._memory.error_at(*self._program.plan.failures[flag])

    def profile(self) -> dict[NodePath, float]:
        """Runs on one thread, so the times add up to CPU time and not to elapsed time."""
        alone = np.full(2 * INSTRUCTION_WORDS, END, np.int64)
        run = partial(self._driver, _Job(address_of(alone), self._workers.team))
        nothing = alone[:INSTRUCTION_WORDS].tolist()

        def time(instruction: list[int]) -> float:
            alone[:INSTRUCTION_WORDS] = instruction
            return seconds_for(run)

        # The timer can cost more than a launch, and more here than in a tight loop, so it is measured next to each one.
        overheads = deque((time(nothing) for _ in range(5)), maxlen=5)
        seconds: defaultdict[NodePath, float] = defaultdict(float)
        for index in self._calls():
            instruction = self._instruction(index)
            overheads.append(time(nothing))
            seconds[self._program.plan.nodes[index]] += time(instruction) - sorted(overheads)[2]
        if other := self._other_instance():
            for node, more in other.profile().items():
                seconds[node] += more
        else:
            self._raise_if_failed()
        return {node: max(total, _LEAST_SECONDS) for node, total in seconds.items()}

    def _instruction(self, index: int) -> list[int]:
        words: list[int] = self._words[index * INSTRUCTION_WORDS :][:INSTRUCTION_WORDS].tolist()
        return words

    def _calls(self) -> Iterator[int]:
        """Walks the instructions as the driver does, and yields the index of each call for the caller to make."""
        index = 0
        while (instruction := self._instruction(index))[0] != END:
            opcode, address, argument, _ = instruction
            index += 1
            if opcode == PARALLEL:
                tasks = self._words[(address - self._entry) // WORD :][: 2 * argument].reshape(-1, 2)
                for first, count in tasks.tolist():
                    yield from range(start := (first - self._entry) // INSTRUCTION_BYTES, start + count)
            elif self._program.plan.nodes[index - 1]:
                yield index - 1
            elif opcode == CLEAR:
                ctypes.memset(address, 0, argument)
            elif opcode == JUMP or bool(ctypes.c_byte.from_address(argument).value) == (opcode == JUMP_IF):
                index = (address - self._entry) // INSTRUCTION_BYTES
