"""Turns a schedule into the tables of addresses that the driver and the kernels walk."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...kernels.tensor import ALIGNMENT, address_of, aligned_bytes
from ...schema import Array
from ..ir.expr import Failure
from ..ir.memory import Buffer
from .codegen.frame import WORD, Spec, pack_words
from .planning import Schedule
from .planning.rows import row_length
from .planning.schedule import Pass
from .row_pointers import Column, row_pointers
from .stages import Access, Stage
from .targets import Target

_NO_RING = 2**62


class Linked:
    """Holds every array that its addresses point into. The records are those of `codegen/driver.py`."""

    def __init__(
        self, schedule: Schedule, scratch: Sequence[Array], kernels: Mapping[Spec, int], target: Target
    ) -> None:
        self._target = target
        self._held: list[Array] = []
        self._addresses = {
            buffer: self._hold(memory) for buffer, memory in zip(schedule.lifetimes, scratch, strict=True)
        }
        self._padding: dict[tuple[str, float], tuple[int, int]] = {}
        stages = list(dict.fromkeys(each.stage for each in schedule.passes))
        self.failures: list[Failure] = [failure for stage in stages for failure in stage.bindings.failures]
        self.flags = bytearray(len(self.failures))
        words, tables = self._words(stages), self._tables(schedule.passes)
        heads = {stage: (kernels[stage.kernel], words[stage]) for stage in stages}
        tasks = [task for phase in schedule.phases for task in phase]
        self.calls = [
            (*heads[over.stage], tables[over][0] + (rows.start - over.rows.start) * tables[over][1], len(rows))
            for task in tasks
            for over, rows in task
        ]
        self.nodes = [over.stage.node for task in tasks for over, _ in task]
        task_records = self._records(self._hold(np.array(self.calls, np.int64)), 4, tasks)
        self.phases = self._records(task_records, 2, schedule.phases)

    def _hold(self, array: Array) -> int:
        self._held.append(array)
        return address_of(array) if array.size else 0

    def _records(self, first: int, words_each: int, lists: Sequence[Sequence[object]]) -> int:
        """An (address, count) record for each list, whose items lie one after another from `first`."""
        records = []
        for items in lists:
            records.append((first, len(items)))
            first += len(items) * words_each * WORD
        return self._hold(np.array(records, np.int64))

    def _words(self, stages: list[Stage]) -> dict[Stage, int]:
        words: list[int] = []
        starts, flag = [], self._hold(np.frombuffer(self.flags, np.uint8))
        for stage in stages:
            bindings = stage.bindings
            tables = [self._hold(self._target.table_bytes(entries)) for entries in bindings.tables]
            starts.append(len(words))
            words += pack_words(stage.sizes, bindings.parameters, tables, range(flag, flag + len(bindings.failures)))
            flag += len(bindings.failures)
        base = self._hold(np.array(words, np.int64))
        return {stage: base + WORD * start for stage, start in zip(stages, starts, strict=True)}

    def _address(self, buffer: Buffer) -> int:
        if (address := self._addresses.get(buffer)) is None:
            array = buffer.values if buffer.tensor is None else buffer.tensor.array
            if array is None or array.nbytes != buffer.nbytes or not array.flags.c_contiguous:
                raise AssertionError(f"{buffer.type}{list(buffer.shape)} does not have the memory it was compiled for")
            address = self._addresses[buffer] = self._hold(array)
        return address

    def _padding_row(self, access: Access) -> int:
        """The address of a row that holds only the access's padding value, as do its borders."""
        assert access.border is not None
        buffer, (left, right, fill) = access.buffer, access.border
        length = left + row_length(buffer) + right + ALIGNMENT
        if self._padding.get((buffer.type, fill), (0, 0))[1] < length:
            row = aligned_bytes(length * buffer.item_size).view(buffer.type)
            row[...] = fill
            self._padding[buffer.type, fill] = self._hold(row), length
        return self._padding[buffer.type, fill][0] + max(access.shift, 0) * buffer.item_size

    def _placement(self, access: Access, over: Pass) -> tuple[int, ...]:
        """Base, depth, pitch, first row, batch step and row step. Row r is at base + r % depth * pitch."""
        buffer, item = access.buffer, access.buffer.item_size
        if (ring := over.rings.get(buffer)) is None:
            return self._address(buffer) + access.shift * item, _NO_RING, item, *access[1:4]
        length = row_length(buffer)
        first, start = divmod(access.offset, length)
        base = self._address(ring.memory) + ring.lead + (start + access.shift) * item
        return base, ring.depth, ring.pitch, first, access.batch_step // length, access.row_step // length

    def _tables(self, passes: list[Pass]) -> dict[Pass, tuple[int, int]]:
        """The address of each pass's table, and the size of a line."""
        columns: list[Column] = []
        places, size = [], 0
        for over in passes:
            stage, rows, entry = over.stage, over.rows, size
            slots = sum([len(access.taps) for access in stage.accesses])
            for access in stage.accesses:
                padding = self._padding_row(access) if access.border else 0
                common = (*self._placement(access, over), access.stride, access.height, padding, stage.height, slots)
                for tap in access.taps:
                    columns.append((*common, tap, rows.start, len(rows), entry))
                    entry += 1
            places.append((size, slots))
            size += slots * len(rows)
        base = self._hold(row_pointers(columns, size))
        return {over: (base + WORD * start, WORD * slots) for over, (start, slots) in zip(passes, places, strict=True)}
