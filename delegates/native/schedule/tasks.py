"""Turns a group into tasks: lists of calls that threads can run side by side."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ....kernels.memory import ALIGNMENT
from ...ir.listing import Bindings
from ...ir.memory import Buffer
from ..launch import Border, Launch, Operand
from ..microkernels.border import CHUNK, BorderSpec
from ..packing import LANE_BYTES
from .bands import Bands, bands_by_portion, in_one_band
from .groups import Group, Member
from .portions import work_in_pieces
from .rows import row_length

_PAGE = 4096


class Ring(NamedTuple):
    """Row r of a private buffer starts at byte `lead + r % depth * pitch` of `memory`."""

    memory: Buffer
    lead: int
    depth: int
    pitch: int


@dataclass(eq=False, slots=True)
class RowTable:
    """One task's rows of one launch. It becomes a table of pointers, of which each call takes some lines."""

    launch: Launch
    rows: range
    rings: Mapping[Buffer, Ring]


class Call(NamedTuple):
    table: RowTable
    rows: range


Task = list[Call]


def tasks_of(group: Group, threads: int) -> list[Task]:
    if group.is_in_pieces:
        return _tasks_in_pieces(group, threads)
    return [_task(group, bands) for bands in bands_by_portion(group, threads)]


def _tasks_in_pieces(group: Group, most_threads: int) -> list[Task]:
    """The group is one launch, after any copy that gives its source a border. Each task makes that copy for itself."""
    *copies, last = group.members
    work, count, tasks = work_in_pieces(last.launch), last.launch.units, []
    for portion in work.portions(work.threads(most_threads)):
        pieces = [Member.of(last.launch.piece(*ends)) for ends in pairwise(portion.edges(count, work.bands()))]
        own = Group([*copies, *pieces], group.private)
        tasks.append(_task(own, in_one_band(own)))
    return tasks


def _single_call(launch: Launch) -> Call:
    return Call(RowTable(launch, range(1), rings=_workspaces([launch])), range(1))


def _workspaces(launches: Iterable[Launch]) -> dict[Buffer, Ring]:
    return {launch.workspace: _ring(launch.workspace, depth=1, border=None) for launch in launches if launch.workspace}


def _task(group: Group, portion: Bands) -> Task:
    borders = _borders(group)
    rings = {buffer: _ring(buffer, depth, borders.get(buffer)) for buffer, depth in portion.depths.items()}
    rings |= _workspaces(member.launch for member in group.members)
    bands: list[Task] = [[] for _ in portion.edges[0][1:]]
    for member, edges in zip(group.members, portion.edges, strict=True):
        if edges[0] == edges[-1]:
            continue
        if border := borders.pop(member.output, None):
            bands[0].append(_single_call(_border_launch(member.launch, rings[member.output], border)))
        table = RowTable(member.launch, range(edges[0], edges[-1]), rings)
        for band, start, stop in zip(bands, edges, edges[1:], strict=False):
            if start < stop:
                band.append(Call(table, range(start, stop)))
    return [call for band in bands for call in band]


def _borders(group: Group) -> dict[Buffer, Border]:
    borders: dict[Buffer, Border] = {}
    for operand in (operand for member in group.members for operand in member.launch.inputs):
        if (border := operand.border) and operand.needs_border:
            other = borders.get(operand.buffer, border)
            borders[operand.buffer] = Border(max(border.left, other.left), max(border.right, other.right), border.fill)
    return borders


def _rounded_up(size: int, unit: int) -> int:
    return size + -size % unit


def _ring(buffer: Buffer, depth: int, border: Border | None) -> Ring:
    """One gap between rows serves as the right border of one and the left border of the next."""
    row = row_length(buffer) * buffer.item_size
    if border is None:
        return Ring(Buffer("uint8", (depth * row,)), lead=0, depth=depth, pitch=row)
    pitch = _rounded_up(row + max(border.left, border.right) * buffer.item_size, ALIGNMENT)
    pitch += ALIGNMENT * (pitch % _PAGE == 0)  # rows a page apart would compete for the same cache sets
    lead = _rounded_up(pitch - row, ALIGNMENT)
    return Ring(Buffer("uint8", (lead + depth * pitch,)), lead=lead, depth=depth, pitch=pitch)


def _border_launch(writer: Launch, ring: Ring, border: Border) -> Launch:
    """A gap is rounded up into the row before it, which is harmless before any row is written."""
    buffer = writer.out.buffer
    length = _rounded_up(ring.pitch - row_length(buffer) * buffer.item_size, CHUNK)
    pattern = int(np.full(LANE_BYTES // buffer.item_size, border.fill, buffer.type).view(np.int32)[0])
    return Launch(
        node=writer.node,
        spec=BorderSpec(),
        sizes=[ring.depth + 1, length, ring.pitch, pattern],
        bindings=Bindings(),
        out=Operand.of_whole(ring.memory.view())._replace(offset=ring.lead - length),
        inputs=[],
    )
