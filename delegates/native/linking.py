"""Turns a schedule and its kernels' machine code into a plan.

During linking, an address is the single number `base * _BASE_SPAN + offset`, so ordinary arithmetic works on it. Bases
and offsets are separated at the end.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from ...kernels.memory import ALIGNMENT
from ...schema import Array
from ..ir.memory import Buffer, Constant, derived, of_values
from ..protocol import Planner
from ..weights.functions import filled
from .driver import RunSpec, ServeSpec
from .launch import Launch, Operand, row_length
from .microkernels.emitter import COLUMNS, PARAMETER, Spec, pack_words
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
    JUMP_UNLESS,
    NUMBER,
    PARALLEL,
    SCRATCH,
    WORD,
    WORDS,
    Failure,
    Plan,
)
from .schedule import Jump, Label, Phase, Schedule
from .schedule.tasks import Call, RowTable, Task
from .targets import Target

_BASE_BITS = 40
_BASE_SPAN = 1 << _BASE_BITS
NO_RING = 2**62
_ENTRIES_AT_ONCE = 2**13  # each takes some 200 bytes while it is worked out


def kernels_of(schedule: Schedule) -> list[Spec]:
    """All the code that the schedule needs, in the order that `link` lays it out."""
    is_threaded = any(isinstance(item, Phase) and len(item.tasks) > 1 for item in schedule.items)
    drivers: list[Spec] = [RunSpec(), ServeSpec()] if is_threaded else [RunSpec()]
    kernels = [spec for launch in schedule.launches for spec in (launch.spec, *launch.callees)]
    return list(dict.fromkeys([*drivers, *kernels]))


def link(schedule: Schedule, code: Mapping[Spec, bytes], target: Target, planner: Planner) -> Plan:
    return _Linker(schedule, code, target, planner).plan()


class _Control(NamedTuple):
    """An instruction that calls no kernel."""

    opcode: int
    target: int | Label  # an address or a status; for PARALLEL, the number of its first task
    argument: int = 0
    helpers: int = 0


def _address(base: int, offset: int = 0) -> int:
    return base * _BASE_SPAN + offset


def _instruction_address(index: int) -> int:
    return _address(WORDS, index * INSTRUCTION_BYTES)


class _Linker:
    def __init__(self, schedule: Schedule, code: Mapping[Spec, bytes], target: Target, planner: Planner) -> None:
        self._schedule, self._code, self._target = schedule, code, target
        self._kernels = dict(zip(code, accumulate(map(len, code.values()), initial=0), strict=False))
        self._scratch_offsets, self._scratch_bytes = planner(list(schedule.lifetimes.values()))
        self._launches = schedule.launches
        buffers = [operand.buffer for launch in self._launches for operand in launch.operands]
        buffers += [item.unless.buffer for item in schedule.items if isinstance(item, Jump) and item.unless]
        self._places = list(dict.fromkeys(buffer for buffer in buffers if buffer.place))
        self._addresses = {buffer: _address(FIRST_PLACE + k) for k, buffer in enumerate(self._places)}
        self._addresses |= zip(schedule.lifetimes, (_address(SCRATCH, at) for at in self._scratch_offsets), strict=True)
        self._constants: dict[Constant, int] = {}
        self._failures = [Failure(each.node, text) for each in self._launches for text in each.bindings.failures]
        counts = (len(launch.bindings.failures) for launch in self._launches)
        self._first_flags = dict(zip(self._launches, accumulate(counts, initial=_address(FLAGS)), strict=False))

    def plan(self) -> Plan:
        schedule = self._schedule
        instructions, tasks, labels = self._in_order()
        first_task = _instruction_address(len(instructions))
        first_kernel_word = len(instructions) * INSTRUCTION_WORDS + 2 * len(tasks)
        kernel_words, word_addresses = self._kernel_words(_address(WORDS, first_kernel_word * WORD))
        pointers, line_addresses = self._row_tables(_address(WORDS, (first_kernel_word + len(kernel_words)) * WORD))
        kernels = {launch: _address(CODE, self._kernels[launch.spec]) for launch in self._launches}
        head: list[int] = []
        for item in instructions:
            if isinstance(item, Call):
                table, rows = item
                first_line = line_addresses[table][rows.start - table.rows.start]
                head += kernels[table.launch], word_addresses[table.launch], first_line, len(rows)
            elif isinstance(item.target, Label):
                head += item.opcode, _instruction_address(labels[item.target]), item.argument, item.helpers
            else:
                target = first_task + item.target * 2 * WORD if item.opcode == PARALLEL else item.target
                head += item.opcode, target, item.argument, item.helpers
        for task in tasks:
            head += _instruction_address(task.start), len(task)
        words = np.concatenate([np.array([*head, *kernel_words], np.int64), pointers])
        bases = (words + _BASE_SPAN // 2) >> _BASE_BITS
        bases[first_kernel_word + PARAMETER : first_kernel_word + len(kernel_words) : COLUMNS] = NUMBER
        blocks = [(at, *block) for at, block in zip(self._scratch_offsets, schedule.lifetimes.values(), strict=True)]
        return Plan(
            code=b"".join(self._code.values()),
            serve=self._kernels.get(ServeSpec(), 0),
            words=words - bases * _BASE_SPAN,
            bases=bases.astype(np.int32),
            places=tuple((buffer.place, buffer.nbytes) for buffer in self._places),
            constants=tuple(self._constants),
            scratch=np.array(blocks, np.int64).reshape(-1, 4),
            scratch_bytes=self._scratch_bytes,
            has_loops=any(isinstance(item, Jump) and item.cycles for item in schedule.items),
            nodes=tuple([item.table.launch.node if isinstance(item, Call) else () for item in instructions]),
            failures=tuple(self._failures),
        )

    def _in_order(self) -> tuple[list[Call | _Control], list[range], dict[Label, int]]:
        """Returns the instructions, each parallel task's range, and each label's position. Tasks come after the END."""
        instructions: list[Call | _Control] = []
        shared: list[Task] = []
        labels, failed = {}, Label()
        if self._failures:
            instructions.append(_Control(CLEAR, _address(FLAGS), len(self._failures)))
        for item in self._schedule.items:
            if isinstance(item, Label):
                labels[item] = len(instructions)
            elif isinstance(item, Phase):
                if len(item.tasks) == 1:
                    instructions += item.tasks[0]
                else:
                    instructions.append(_Control(PARALLEL, len(shared), len(item.tasks), item.helpers))
                    shared += item.tasks
                for launch in (
                    dict.fromkeys([call.table.launch for task in item.tasks for call in task]) if self._failures else ()
                ):
                    instructions += [_Control(JUMP_IF, failed, flag) for flag in self._flags(launch)]
            elif item.unless:
                condition = self._start_of(item.unless.buffer) + item.unless.offset
                instructions.append(_Control(JUMP_UNLESS, item.target, condition))
            else:
                instructions.append(_Control(JUMP, item.target, item.cycles))
        instructions.append(_Control(END, DONE))
        if self._failures:
            labels[failed] = len(instructions)
            instructions.append(_Control(END, FAILED))
        tasks = []
        for task in shared:
            tasks.append(range(len(instructions), len(instructions) + len(task)))
            instructions += task
        return instructions, tasks, labels

    def _flags(self, launch: Launch) -> range:
        return range(self._first_flags[launch], self._first_flags[launch] + len(launch.bindings.failures))

    def _kernel_words(self, start: int) -> tuple[list[int], dict[Launch, int]]:
        words: list[int] = []
        addresses = {}
        for launch in self._launches:
            tables = [self._constant(of_values(self._target.table_bytes(each))) for each in launch.bindings.tables]
            addresses[launch] = start + WORD * len(words)
            sizes = [*launch.sizes, *(_address(CODE, self._kernels[spec]) for spec in launch.callees)]
            words += pack_words(sizes, launch.bindings.parameters, tables, self._flags(launch))
        return words, addresses

    def _row_tables(self, start: int) -> tuple[Array, dict[RowTable, range]]:
        """All the pointers, and the addresses of each table's lines."""
        columns: list[Column] = []
        lines, size = {}, 0
        for table in self._schedule.tables:
            slots = sum([len(operand.taps) for operand in table.launch.operands])
            columns += self._columns(table, slots, first_entry=size)
            lines[table] = range(start + WORD * size, start + WORD * (size + slots * len(table.rows)), WORD * slots)
            size += slots * len(table.rows)
        return row_pointers(columns, size), lines

    def _columns(self, table: RowTable, slots: int, first_entry: int) -> Iterator["Column"]:
        entry, of_table = first_entry, (table.launch.height, table.rows.start, len(table.rows), slots)
        for operand in table.launch.operands:
            buffer, item = operand.buffer, operand.buffer.item_size
            if ring := table.rings.get(buffer):
                unit, depth, pitch = row_length(buffer), ring.depth, ring.pitch
                base = self._start_of(ring.memory) + ring.lead
            else:
                base, unit, depth, pitch = self._start_of(buffer), 1, NO_RING, item
            first_row, within_row = divmod(operand.offset, unit)
            memory = base + (within_row + operand.shift) * item, depth, pitch
            steps = first_row, operand.batch_step // unit, operand.row_step // unit, operand.stride
            padding = self._padding_row(operand) if operand.border else 0
            for tap in operand.taps:
                yield Column._make((*memory, *steps, tap, operand.height, padding, *of_table, entry))
                entry += 1

    def _start_of(self, buffer: Buffer) -> int:
        return self._constant(buffer.constant) if buffer.constant else self._addresses[buffer]

    def _constant(self, constant: Constant) -> int:
        return self._constants.setdefault(constant, _address(FIRST_PLACE + len(self._places) + len(self._constants)))

    def _padding_row(self, operand: Operand) -> int:
        """The address of a row that holds only the operand's padding value, as do its borders."""
        assert operand.border
        buffer, (left, right, fill) = operand.buffer, operand.border
        length = 1 << (left + row_length(buffer) + right + ALIGNMENT).bit_length()  # so that many layers share one
        row = derived(filled, buffer.type, (length,), value=fill)
        return self._constant(row) + max(operand.shift, 0) * buffer.item_size


class Column(NamedTuple):
    """One slot of one table. Each field is an int, or within this file an array of them."""

    base: Any  # row r of the buffer is at base + r % depth * pitch
    depth: Any
    pitch: Any
    first_row: Any
    batch_step: Any
    row_step: Any
    stride: Any
    tap: Any
    source_height: Any
    padding: Any  # the address for rows outside the source
    launch_height: Any
    start: Any  # the launch's row in the first line
    lines: Any
    slots: Any  # in a line of the table
    entry: Any  # where the first line's pointer goes


def row_pointers(columns: Sequence[Column], size: int) -> Array:
    table = np.empty(size, np.int64)
    for some in [columns] if 0 < size <= _ENTRIES_AT_ONCE else _in_pieces(columns):
        _fill_columns(table, some)
    return table


def _in_pieces(columns: Sequence[Column]) -> Iterator[list[Column]]:
    piece: list[Column] = []
    entries = 0
    for column in columns:
        for done in range(0, column.lines, _ENTRIES_AT_ONCE):
            lines, part = min(column.lines - done, _ENTRIES_AT_ONCE), column
            if lines < column.lines:
                part = column._replace(start=column.start + done, lines=lines, entry=column.entry + done * column.slots)
            piece.append(part)
            if (entries := entries + lines) >= _ENTRIES_AT_ONCE:
                yield piece
                piece, entries = [], 0
    if piece:
        yield piece


def _fill_columns(table: Array, columns: Sequence[Column]) -> None:
    fields = np.fromiter(chain.from_iterable(columns), np.int64).reshape(len(columns), -1).T
    lines = Column(*fields).lines
    each = Column(*fields.repeat(lines, axis=1))
    line = np.arange(each.lines.size) - (lines.cumsum() - lines).repeat(lines)
    image, y = np.divmod(each.start + line, each.launch_height)
    y = y * each.stride + each.tap
    inside = each.base + (each.first_row + image * each.batch_step + y * each.row_step) % each.depth * each.pitch
    table[each.entry + line * each.slots] = np.where((y >= 0) & (y < each.source_height), inside, each.padding)
