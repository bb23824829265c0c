"""Runs a program on many samples, with no Python between them.

The driver copies each sample in and its results out. It is given a few hundredths of a second of work at a time, so
that Python can see Ctrl-C between two samples.
"""

import time
from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np

from ...kernels.memory import address_of
from ...schema import Array
from ...system.threads import map_in_threads
from ..protocol import Stacked, naming_sample

_SECONDS_AT_A_TIME = 0.03
_SECONDS_WORTH_SHARING = 0.001  # starting threads and their memory costs some hundreds of microseconds


class Repeatable(Protocol):
    def repeat(self, table: Array) -> bool: ...

    def finish_failed(self) -> None: ...

    def private_copy(self, arrays: dict[int, Array]) -> Self: ...


class _Lane:
    """An instance, and the arrays that it copies samples from and results to."""

    def __init__(self, instance: Repeatable, inputs: Sequence[Stacked], outputs: Sequence[Stacked]) -> None:
        self.instance, self.inputs, self.outputs = instance, inputs, outputs

    def run(self, start: int, stop: int) -> int:
        """Returns `stop`, or the number of a sample on which a check failed."""
        # `driver.py` describes this table.
        words = [stop - start, 0, len(self.outputs), len(self.outputs) + len(self.inputs)]
        for memory, samples in self.outputs:
            words += _address(samples, start), _address(memory, 0), memory.nbytes, memory.nbytes, 0
        for memory, samples in self.inputs:
            memory[...] = samples[start]
            words += _address(memory, 0), _address(samples, start + 1), memory.nbytes, 0, memory.nbytes
        table = np.array(words, np.int64)
        return stop if self.instance.repeat(table) else stop - int(table[0])

    def run_all(self, start: int, stop: int) -> None:
        while start < stop and (failed := self.run(start, stop)) < stop:
            with naming_sample(failed):
                self.instance.finish_failed()
            for memory, samples in self.outputs:
                samples[failed] = memory
            start = failed + 1

    def run_passing(self, samples: range) -> list[int]:
        """Returns the samples that failed."""
        failures, start = [], samples.start
        while start < samples.stop and (failed := self.run(start, samples.stop)) < samples.stop:
            failures.append(failed)
            start = failed + 1
        return failures

    def private_copy(self) -> "_Lane":
        arrays = {id(memory): memory.copy() for memory, _ in (*self.inputs, *self.outputs)}
        inputs, outputs = (
            [(arrays[id(memory)], each) for memory, each in side] for side in (self.inputs, self.outputs)
        )
        return _Lane(self.instance.private_copy(arrays), inputs, outputs)


def run_samples(
    instance: Repeatable, inputs: Sequence[Stacked], outputs: Sequence[Stacked], count: int, threads: int
) -> None:
    """With more than one thread, the program must have no state. The instance itself always runs the last sample."""
    own, lanes, start, size = _Lane(instance, inputs, outputs), list[_Lane](), 0, 1
    while start < count:
        started, left = time.perf_counter(), count - start
        if lanes and left > threads:
            size = min(size, (left - 1) // threads)
            parts = [range(start + k * size, start + (k + 1) * size) for k in range(threads)]
            for failures in map_in_threads(
                lambda job: job[0].run_passing(job[1]), list(zip(lanes, parts, strict=True))
            ):
                for failed in failures:
                    own.run_all(failed, failed + 1)
            start = parts[-1].stop
        else:
            size = min(size, left)
            own.run_all(start, start := start + size)
        seconds_each = max(time.perf_counter() - started, 1e-7) / size
        size = max(1, min(16 * size, int(_SECONDS_AT_A_TIME / seconds_each)))
        if not lanes and 1 < threads < count - start and seconds_each * (count - start) > _SECONDS_WORTH_SHARING:
            lanes = [own.private_copy() for _ in range(threads)]


def _address(samples: Array, index: int) -> int:
    return address_of(samples) + (index * samples.nbytes // len(samples) if index else 0) if samples.size else 0
