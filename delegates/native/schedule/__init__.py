"""Scheduling: puts launches in order, with jumps for branches and loops, and finds when each scratch buffer is live."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from ...ir.memory import Buffer, View
from ...ir.operations import Body, Computation, Function, If, Operation, While, all_operations, overwritten_buffers
from ...protocol import Block
from ..launch import Launch
from ..packing import LANE_BYTES
from .groups import Group, form_groups
from .tasks import RowTable, Task, tasks_of

_CYCLES_FOR_A_CALL = 20


class Phase(NamedTuple):
    """Independent tasks that run in parallel. All of them finish before the next item starts."""

    tasks: list[Task]
    helpers: int  # the threads that share them with the caller


class Label:
    """A place to jump to."""


class Jump(NamedTuple):
    target: Label
    unless: View | None = None  # one bool
    cycles: int = 0  # for the jump back of a loop: roughly what an iteration takes


class Schedule:
    """A function's phases and jumps, in order. `lifetimes` says when each scratch buffer is live."""

    def __init__(self, function: Function, launches: Mapping[Operation, Launch], threads: int) -> None:
        self.items: list[Phase | Label | Jump] = []
        self.tables: list[RowTable] = []
        self.lifetimes: dict[Buffer, Block] = {}
        self._launches, self._threads = launches, threads
        self._overwritten = overwritten_buffers(function)
        self._local = self._local_buffers(function)
        self._tick, self._cycles = 0, 0.0
        self._shared_uses: list[Buffer] = []  # each use so far of scratch that is not local
        self._add_body(function.body)
        self.launches = list(dict.fromkeys([table.launch for table in self.tables]))  # with those that it has added

    def _local_buffers(self, function: Function) -> set[Buffer]:
        """The scratch buffers that are written once, and used only within one sequence of launches with no jumps."""
        controls = [each for each in all_operations(function.body) if not isinstance(each, Computation)]
        stretches: Counter[Buffer] = Counter()
        for body in (function.body, *(body for control in controls for body in control.bodies())):
            for part in self._parts(body):
                if isinstance(part, list):
                    stretches.update({operand.buffer for launch in part for operand in launch.operands})
        local = {buffer for buffer, count in stretches.items() if count == 1 and buffer.kind == "scratch"}
        return local - self._overwritten - {control.condition.buffer for control in controls}

    def _parts(self, body: Body) -> Iterator[list[Launch] | Operation]:
        for is_straight, operations in groupby(body, lambda operation: isinstance(operation, Computation)):
            part = list(operations)
            yield from [[self._launches[operation] for operation in part]] if is_straight else part

    def _add_body(self, body: Body) -> None:
        for part in self._parts(body):
            if isinstance(part, list):
                for group in form_groups(part, self._threads, self._local, self._overwritten):
                    self._add_group(group)
            elif isinstance(part, If):
                self._add_branch(part)
            elif isinstance(part, While):
                self._add_loop(part)

    def _add_branch(self, branch: If) -> None:
        otherwise, end = Label(), Label()
        self._add_test(branch.condition, otherwise)
        self._add_body(branch.then)
        self.items += [Jump(end), otherwise]
        self._add_body(branch.otherwise)
        self.items.append(end)

    def _add_loop(self, loop: While) -> None:
        start, end = Label(), Label()
        first_tick, cycles_before, first_use = self._tick, self._cycles, len(self._shared_uses)
        self.items.append(start)
        self._add_body(loop.test)
        self._add_test(loop.condition, end)
        self._add_body(loop.body)
        self.items += [Jump(start, cycles=int(self._cycles - cycles_before) + _CYCLES_FOR_A_CALL), end]
        for buffer in set(self._shared_uses[first_use:]):  # a later iteration may need what these hold
            size, first, _ = self.lifetimes[buffer]
            self.lifetimes[buffer] = Block(size, min(first, first_tick), self._tick - 1)

    def _add_test(self, condition: View, if_false: Label) -> None:
        self.items.append(Jump(if_false, unless=condition))
        self._use(condition.buffer, is_local=False)
        self._tick += 1

    def _add_group(self, group: Group) -> None:
        tasks = tasks_of(group, self._threads)
        tables = list(dict.fromkeys([call.table for task in tasks for call in task]))
        is_in_order = len(tasks) == 1 and len(tasks[0]) == len(tables)
        for table in tables:
            for operand in table.launch.operands:
                if ring := table.rings.get(buffer := operand.buffer):
                    self._use(ring.memory, is_local=True)
                elif buffer.kind == "scratch":
                    self._use(buffer, is_local=buffer in self._local)
            self._tick += is_in_order  # with one band on one thread, memory can be reused within the group
        self._tick += not is_in_order
        self._cycles += sum(member.launch.cycles + _CYCLES_FOR_A_CALL for member in group.members)
        self.tables += tables
        self.items.append(Phase(tasks, helpers=min(len(tasks), self._threads) - 1))

    def _use(self, buffer: Buffer, is_local: bool) -> None:
        if buffer.kind == "scratch":
            earlier = self.lifetimes.get(buffer)
            # An integer kernel reads a whole lane, even where its window ends within one.
            self.lifetimes[buffer] = Block(
                buffer.nbytes + LANE_BYTES, earlier.first if earlier else self._tick, self._tick
            )
            if not is_local:
                self._shared_uses.append(buffer)
