"""How a group's work is divided: into chunks for threads, and those into bands whose data fits in cache.

Each thread begins with its own chunk, which stays in its cache from one group to the next. In a large group, the last
quarter of each thread's work is cut into small chunks for any free thread, since a core may be slow or busy.
"""

from typing import NamedTuple

from ..launch import Launch

CYCLES_WORTH_A_THREAD = 6000
_BAND_BYTES = 384 * 1024
_BYTES_PER_CYCLE = 1.5  # that can be prefetched while the arithmetic runs
_BYTES_FROM_ANOTHER_CORE = 8  # in a cycle
_CACHED_WEIGHTS = 32 * 1024
_WEIGHTS_WORTH_DIVIDING, _WEIGHTS_OVER_DATA = 256 * 1024, 3
_LEAST_BUSY = 0.8
_OWN_PARTS, _PARTS = 6, 8  # of a thread's work
_CYCLES_WORTH_A_CHUNK = 20_000
_WORK_OVER_REPEATS = 4  # in a small chunk


class Chunk(NamedTuple):
    """From part `start` to part `stop` of the work, which has `parts` in all."""

    start: int
    stop: int
    parts: int

    def edges(self, units: int, all_bands: int = 1) -> list[int]:
        """The chunk's first row or block out of `units`, followed by the end of each of its bands."""
        start, stop, parts = self
        bands = max(all_bands * (stop - start) // parts, 1)
        return [units * (start * bands + (stop - start) * band) // (parts * bands) for band in range(bands + 1)]


class Work(NamedTuple):
    units: int  # the rows or blocks between which it can be cut
    cycles: float
    data_bytes: int  # computed memory, which is divided with the work
    weight_bytes: int  # what each band must read, however small it is
    repeated_cycles: float = 0  # what each chunk must compute, however small it is

    def threads(self, most: int) -> int:
        return max(min(most, self.units, int(self.cycles / CYCLES_WORTH_A_THREAD)), 1)

    def bands(self) -> int:
        """The number of bands. Each rereads the weights, so it needs as much data, or work that hides the wait."""
        affordable = int(max(self.data_bytes, self.cycles * _BYTES_PER_CYCLE) / max(self.weight_bytes, 1))
        return max(min(self.data_bytes // _BAND_BYTES, affordable, self.units), 1)

    def chunks(self, threads: int) -> list[Chunk]:
        """The chunks, in the order in which threads take them."""
        parts, least = threads * _PARTS, _CYCLES_WORTH_A_CHUNK + self.weight_bytes / _BYTES_PER_CYCLE
        least = max(least, _WORK_OVER_REPEATS * self.repeated_cycles)
        if threads == 1 or self.units < parts or self.cycles / parts < least:
            return equal_chunks(threads)
        stretches = [(0, _OWN_PARTS), *((part, part + 1) for part in range(_OWN_PARTS, _PARTS))]
        firsts = range(0, parts, _PARTS)
        return [Chunk(first + start, first + stop, parts) for start, stop in stretches for first in firsts]


def equal_chunks(threads: int) -> list[Chunk]:
    return [Chunk(thread, thread + 1, parts=threads) for thread in range(threads)]


def work_in_pieces(launch: Launch) -> Work:
    """The work of a launch that is cut by its `split`. Bands only help to reuse weights, so without any it has one."""
    assert launch.split is not None
    buffers = [(operand.buffer, step) for operand, step in zip(launch.operands, launch.split.steps, strict=True)]
    weight_bytes = sum(buffer.nbytes for buffer, step in buffers if buffer.constant and not step)
    data_bytes = sum(buffer.nbytes for buffer, step in buffers if step) if weight_bytes > _CACHED_WEIGHTS else 0
    # Data that other threads have just written is slow to fetch, however little is done with it.
    cycles = max(launch.cycles, sum(buffer.nbytes for buffer, step in buffers if step) / _BYTES_FROM_ANOTHER_CORE)
    return Work(launch.units // launch.split.least, cycles, data_bytes, weight_bytes, launch.split.repeated_cycles)


def is_best_in_pieces(launch: Launch, threads: int) -> bool:
    """Whether to cut by `split`: either rows are too few for the threads, or each would read mostly weights."""
    if launch.split is None or (threads == 1 and launch.rows > 1):
        return False
    work = work_in_pieces(launch)
    if launch.rows == 1:
        return work.threads(threads) > 1 or work.bands() > 1
    if work.units < 2 * threads or work.cycles < threads * _CYCLES_WORTH_A_CHUNK:
        return False
    if launch.rows <= min(launch.rows_at_once, 2 * threads):  # fewer rows would take nearly as long
        return True
    moving = (operand.buffer for operand, step in zip(launch.operands, launch.split.steps, strict=True) if step)
    weight_bytes = sum(buffer.nbytes for buffer in moving if buffer.constant)
    data_bytes = sum(buffer.nbytes for buffer in launch.data)
    busy_share = launch.rows / (launch.rows + -launch.rows % threads)
    return busy_share < _LEAST_BUSY or weight_bytes >= max(_WEIGHTS_WORTH_DIVIDING, _WEIGHTS_OVER_DATA * data_bytes)
