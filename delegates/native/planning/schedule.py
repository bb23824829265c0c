"""The whole plan for a run of stages: every call in order, and the memory to ask the arena for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....kernels.tensor import ALIGNMENT
from ...ir.listing import Bindings
from ...ir.memory import Buffer
from ...ir.operations import Map
from ...protocol import Block
from ..codegen.border import CHUNK, BorderSpec
from ..codegen.dense import LANE
from ..stages import Access, Stage
from ..stages.stage import Border
from .bands import Share, share_out
from .groups import CYCLES_WORTH_A_THREAD, Group, form_groups
from .rows import row_length

_PAGE = 4096


class Ring(NamedTuple):
    """Row r of a private buffer starts at byte `lead + r % depth * pitch` of `memory`."""

    memory: Buffer
    lead: int
    depth: int
    pitch: int


@dataclass(eq=False, slots=True)
class Pass:
    """One thread's rows of one stage. It has a table of pointers, of which each call takes some lines."""

    stage: Stage
    rows: range
    rings: Mapping[Buffer, Ring]


class Call(NamedTuple):
    over: Pass
    rows: range


Task = list[Call]


class Schedule:
    """The tasks of a phase are independent. `lifetimes` counts steps, as the arena does."""

    def __init__(self, stages: Sequence[Stage], threads: int, copy_stage: Callable[[Map], Stage]) -> None:
        self.phases: list[list[Task]] = []
        self.passes: list[Pass] = []
        self.lifetimes: dict[Buffer, Block] = {}
        self._step = 0
        for group in form_groups(stages, threads, copy_stage):
            self._add_group(group, threads)

    def _add_group(self, group: Group, threads: int) -> None:
        stage, first = group.members[0].stage, len(self.passes)
        if len(group.members) == stage.rows == 1:
            tasks = self._pieces(group, threads)
        else:
            tasks = [self._task(group, share) for share in share_out(group, threads)]
        is_in_order = len(tasks) == 1 and [call.over for call in tasks[0]] == self.passes[first:]
        for each in self.passes[first:]:
            for access in each.stage.accesses:
                self._use(each.rings[access.buffer].memory if access.buffer in each.rings else access.buffer)
            self._step += is_in_order  # with one band on one thread, memory can be reused within the group
        self._step += not is_in_order
        if len(tasks) == 1 and self.phases and len(self.phases[-1]) == 1:
            self.phases[-1][0] += tasks[0]
        else:
            self.phases.append(tasks)

    def _use(self, buffer: Buffer) -> None:
        if buffer.is_temporary:
            earlier = self.lifetimes.get(buffer)
            # An integer kernel reads a whole lane, even where its window ends within one.
            self.lifetimes[buffer] = Block(buffer.nbytes + LANE, earlier.first if earlier else self._step, self._step)

    def _pass(self, stage: Stage, rows: range, rings: Mapping[Buffer, Ring]) -> Pass:
        self.passes.append(Pass(stage, rows, rings))
        return self.passes[-1]

    def _pieces(self, group: Group, threads: int) -> list[Task]:
        stage = group.members[0].stage
        pieces = stage.pieces(min(threads, int(stage.cycles / CYCLES_WORTH_A_THREAD))) if threads > 1 else [stage]
        return [[Call(self._pass(piece, range(1), {}), range(1))] for piece in pieces]

    def _task(self, group: Group, share: Share) -> Task:
        borders = _borders(group)
        rings = {buffer: _ring(buffer, depth, borders.get(buffer)) for buffer, depth in share.depths.items()}
        bands: list[Task] = [[] for _ in share.edges[0][1:]]
        for member, edges in zip(group.members, share.edges, strict=True):
            if edges[0] == edges[-1]:
                continue
            if border := borders.pop(member.output, None):
                filling = _border_stage(member.stage, member.output, rings[member.output], border)
                bands[0].append(Call(self._pass(filling, range(1), {}), range(1)))
            over = self._pass(member.stage, range(edges[0], edges[-1]), rings)
            for band, start, stop in zip(bands, edges, edges[1:], strict=False):
                if start < stop:
                    band.append(Call(over, range(start, stop)))
        return [call for band in bands for call in band]


def _borders(group: Group) -> dict[Buffer, Border]:
    borders: dict[Buffer, Border] = {}
    for access in (member.stage.accesses[-1] for member in group.members):
        if (border := access.border) and border.left + border.right:
            other = borders.get(access.buffer, border)
            borders[access.buffer] = Border(max(border.left, other.left), max(border.right, other.right), border.fill)
    return borders


def _rounded_up(size: int, unit: int) -> int:
    return size + -size % unit


def _ring(buffer: Buffer, depth: int, border: Border | None) -> Ring:
    """One gap between rows serves as the right border of one and the left border of the next."""
    row = row_length(buffer) * buffer.item_size
    if border is None:
        return Ring(Buffer("uint8", (depth * row,)), 0, depth, row)
    pitch = _rounded_up(row + max(border.left, border.right) * buffer.item_size, ALIGNMENT)
    pitch += ALIGNMENT * (pitch % _PAGE == 0)  # rows a page apart would compete for the same cache sets
    lead = _rounded_up(pitch - row, ALIGNMENT)
    return Ring(Buffer("uint8", (lead + depth * pitch,)), lead, depth, pitch)


def _border_stage(writer: Stage, buffer: Buffer, ring: Ring, border: Border) -> Stage:
    """A gap is rounded up into the row before it, which is harmless before any row is written."""
    length = _rounded_up(ring.pitch - row_length(buffer) * buffer.item_size, CHUNK)
    pattern = int(np.full(LANE // buffer.item_size, border.fill, buffer.type).view(np.int32)[0])
    gaps = Access(ring.memory, ring.lead - length, 0, 0, None, 1)
    return Stage(writer.node, BorderSpec(), [ring.depth + 1, length, ring.pitch, pattern], Bindings(), [gaps], 1, 1, 0)
