"""Turns a group into tasks, which are lists of kernel calls that threads can run in parallel."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ....kernels.memory import ALIGNMENT
from ...ir.flat import Bindings
from ...ir.memory import Buffer
from ..launch import Border, Launch, Operand, row_count, row_length
from ..microkernels.border import CHUNK, BorderSpec
from ..packing import LANE_BYTES
from .chunks import Chunk, Work, equal_chunks, work_in_pieces
from .groups import Group, Member

_MOST_REPEATED = 0.02  # the work that small chunks may add, by computing their neighbours' rows too
_PAGE = 4096


class Bands(NamedTuple):
    """How one chunk of a group's rows is divided into bands, whose data fits in the cache."""

    edges: list[list[int]]  # for each member: its first row, then where each band ends
    depths: dict[Buffer, int]  # how many rows of each private buffer are needed at once


def bands_by_chunk(group: Group, most_threads: int) -> list[Bands]:
    launches = [member.launch for member in group.members]
    touched = {buffer for launch in launches for buffer in launch.data}
    work = Work(
        units=max(member.launch.rows for member in group.members if member.output not in group.private),
        cycles=sum(launch.cycles for launch in launches),
        data_bytes=sum(buffer.nbytes for buffer in touched),
        weight_bytes=sum(member.weight_bytes for member in group.members),
    )
    limits = [-(-launch.rows // launch.rows_at_once) for launch in launches if launch.rows_at_once > 1]
    threads, all_bands = work.threads(most_threads), min([work.bands(), *limits])
    if threads == all_bands == 1:
        return [in_one_band(group)]
    equal, chunks = [_bands(group, chunk, all_bands) for chunk in equal_chunks(threads)], work.chunks(threads)
    if len(chunks) == threads:
        return equal
    dynamic = [_bands(group, chunk, all_bands) for chunk in chunks]
    return dynamic if _cycles(group, dynamic) <= _cycles(group, equal) + _MOST_REPEATED * work.cycles else equal


def in_one_band(group: Group) -> Bands:
    edges = [[0, member.launch.rows] for member in group.members]
    return Bands(edges, depths={buffer: row_count(buffer) for buffer in group.private})


def _cycles(group: Group, chunks: list[Bands]) -> float:
    return sum(
        member.launch.cycles * (edges[-1] - edges[0]) / member.launch.rows
        for bands in chunks
        for member, edges in zip(group.members, bands.edges, strict=True)
    )


def _bands(group: Group, chunk: Chunk, all_bands: int) -> Bands:
    """Works backwards from the rows that the group must output to the rows that each earlier launch must compute."""
    wanted: dict[Buffer, list[int]] = {}  # in the form of `edges`
    oldest: dict[Buffer, list[int]] = {}  # the first row that is still in use in each band
    edges: list[list[int]] = []
    written = {member.output for member in group.members}
    for member in reversed(group.members):
        buffer, rows = member.output, member.launch.rows
        own = wanted.get(buffer)
        if buffer not in group.private:
            own = _union(own, chunk.edges(rows, all_bands))
        own = own or chunk.edges(0, all_bands)
        edges.append(own)
        if own[0] == own[-1]:
            continue
        for operand, row_map in member.reads:
            if row_map and operand.buffer in written:
                in_use = row_map.rows_at([min(start, own[-1] - 1) for start in own[:-1]], operand.taps[0])
                lasts = row_map.rows_at([stop - 1 for stop in own[1:]], operand.taps[-1])
                needed = in_use[:1] + [
                    last + 1 if stop > own[0] else in_use[0] for last, stop in zip(lasts, own[1:], strict=True)
                ]
                wanted[operand.buffer] = _union(wanted.get(operand.buffer), needed)
                oldest[operand.buffer] = list(map(min, in_use, oldest.get(operand.buffer, in_use)))
    edges.reverse()
    depths = dict.fromkeys(group.private, 1)
    for member, own in zip(group.members, edges, strict=True):
        if member.output in group.private:
            in_use = list(map(min, own, oldest.get(member.output, own[:-1])))
            depths[member.output] = max(depths[member.output], *map(int.__sub__, own[1:], in_use))
    return Bands(edges, depths)


def _union(a: list[int] | None, b: list[int]) -> list[int]:
    if a is None or a[0] == a[-1]:
        return b
    return a if b[0] == b[-1] else [min(a[0], b[0]), *map(max, a[1:], b[1:])]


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
    return [_task(group, bands) for bands in bands_by_chunk(group, threads)]


def _tasks_in_pieces(group: Group, most_threads: int) -> list[Task]:
    """The group is one launch, after any copy that gives its source a border. Each task makes that copy for itself."""
    *copies, last = group.members
    work, count, tasks = work_in_pieces(last.launch), last.launch.units, []
    for chunk in work.chunks(work.threads(most_threads)):
        pieces = [Member.of(last.launch.piece(*ends)) for ends in pairwise(chunk.edges(count, work.bands()))]
        own = Group([*copies, *pieces], group.private)
        tasks.append(_task(own, in_one_band(own)))
    return tasks


def _single_call(launch: Launch) -> Call:
    return Call(RowTable(launch, range(1), rings=_workspaces([launch])), range(1))


def _workspaces(launches: Iterable[Launch]) -> dict[Buffer, Ring]:
    return {launch.workspace: _ring(launch.workspace, depth=1, border=None) for launch in launches if launch.workspace}


def _task(group: Group, chunk: Bands) -> Task:
    borders = _borders(group)
    rings = {buffer: _ring(buffer, depth, borders.get(buffer)) for buffer, depth in chunk.depths.items()}
    rings |= _workspaces(member.launch for member in group.members)
    bands: list[Task] = [[] for _ in chunk.edges[0][1:]]
    for member, edges in zip(group.members, chunk.edges, strict=True):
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
    for operand in [operand for member in group.members for operand in member.bordered]:
        if border := operand.border:
            other = borders.get(operand.buffer, border)
            borders[operand.buffer] = Border(max(border.left, other.left), max(border.right, other.right), border.fill)
    return borders


def _rounded_up(size: int, unit: int) -> int:
    return size + -size % unit


def _ring(buffer: Buffer, depth: int, border: Border | None) -> Ring:
    """Lays out a ring buffer. Each gap is both the right border of one row and the left border of the next."""
    row = row_length(buffer) * buffer.item_size
    if border is None:
        return Ring(Buffer("uint8", (depth * row,)), lead=0, depth=depth, pitch=row)
    pitch = _rounded_up(row + max(border.left, border.right) * buffer.item_size, ALIGNMENT)
    pitch += ALIGNMENT * (pitch % _PAGE == 0)  # rows a page apart would compete for the same cache sets
    lead = _rounded_up(pitch - row, ALIGNMENT)
    return Ring(Buffer("uint8", (lead + depth * pitch,)), lead=lead, depth=depth, pitch=pitch)


def _border_launch(writer: Launch, ring: Ring, border: Border) -> Launch:
    """Fills a ring's borders. Each write may overlap the row before it, which is harmless as no row is written yet."""
    buffer = writer.out.buffer
    length = _rounded_up(ring.pitch - row_length(buffer) * buffer.item_size, CHUNK)
    pattern = (
        int(np.full(LANE_BYTES // buffer.item_size, border.fill, buffer.type).view(np.int32)[0]) if border.fill else 0
    )
    return Launch(
        node=writer.node,
        spec=BorderSpec(),
        sizes=[ring.depth + 1, length, ring.pitch, pattern],
        bindings=Bindings(),
        out=Operand(ring.memory, ring.lead - length, batch_step=0, row_step=0, span=None, height=1),
        inputs=[],
    )
