"""A compiled run of nodes: one native call."""

import ctypes
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from ...kernels import KernelError
from ...kernels.blame import blame
from ...schema import Array
from .codegen.driver import RunSpec
from .jit import Compiler
from .linking import Linked
from .planning import Schedule
from .workers import Workers

_LEAST_SECONDS = 1e-8
_Run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class NativeProgram:
    def __init__(self, schedule: Schedule, compiler: Compiler, workers: Workers) -> None:
        self.scratch = list(schedule.lifetimes.values())
        self._schedule, self._workers, self._target = schedule, workers, compiler.target
        self._code = compiler.load([RunSpec(), *(each.stage.kernel for each in schedule.passes)])

    def bind(self, scratch: Sequence[Array]) -> Callable[[], object]:
        phases, workers = self._schedule.phases, self._workers
        addresses = {spec: code.address for spec, code in self._code.items()}
        self._linked = linked = Linked(self._schedule, scratch, addresses, self._target)
        job = (ctypes.c_int64 * 3)(linked.phases, len(phases), workers.mailboxes)
        native = _Run(addresses[RunSpec()])
        native.needs = linked, self._code, workers  # type: ignore[attr-defined]  # all that it points into
        run = partial(native, job)
        is_threaded = any(len(phase) > 1 for phase in phases)
        return (
            partial(_run_attended, run, workers if is_threaded else None, linked)
            if is_threaded or linked.flags
            else run
        )

    def profile(self) -> dict[int, float]:
        """On one thread, so the times add up to the work done and not to the time it takes."""
        overhead = min(self._seconds_for([]) for _ in range(5))
        seconds: defaultdict[int, float] = defaultdict(float)
        for node, call in zip(self._linked.nodes, self._linked.calls, strict=True):
            seconds[node.index] += max(self._seconds_for(call) - overhead, _LEAST_SECONDS)
        _raise_if_failed(self._linked)
        return dict(seconds)

    def _seconds_for(self, call: Sequence[int]) -> float:
        """Times a job of one call, or of none."""
        record = (ctypes.c_int64 * 4)(*call)
        task = (ctypes.c_int64 * 2)(ctypes.addressof(record), bool(call))
        phase = (ctypes.c_int64 * 2)(ctypes.addressof(task), 1)
        job = (ctypes.c_int64 * 3)(ctypes.addressof(phase), 1, self._workers.mailboxes)
        run, started = _Run(self._code[RunSpec()].address), time.perf_counter()
        run(job)
        return time.perf_counter() - started


def _run_attended(run: Callable[[], object], workers: Workers | None, linked: Linked) -> None:
    if workers:
        workers.wake()
    run()
    _raise_if_failed(linked)


def _raise_if_failed(linked: Linked) -> None:
    if (position := linked.flags.find(1)) >= 0:
        linked.flags[:] = bytes(len(linked.flags))
        node, problem = linked.failures[position]
        raise blame(node, KernelError(problem))
