"""Works out which rows each launch of a group computes, in each band of each portion."""

from typing import NamedTuple

from ...ir.memory import Buffer
from .groups import Group
from .portions import Portion, Work, equal_portions
from .rows import row_count

_MOST_REPEATED = 0.02  # the work that small portions may add, by computing their neighbours' rows too


class Bands(NamedTuple):
    """Those of one portion."""

    edges: list[list[int]]  # for each member: its first row, then where each band ends
    depths: dict[Buffer, int]  # how many rows of each private buffer are needed at once


def bands_by_portion(group: Group, most_threads: int) -> list[Bands]:
    launches = [member.launch for member in group.members]
    touched = {each.buffer for launch in launches for each in launch.operands if not each.buffer.constant}
    work = Work(
        units=max(member.launch.rows for member in group.members if member.output not in group.private),
        cycles=sum(launch.cycles for launch in launches),
        data_bytes=sum(buffer.nbytes for buffer in touched),
        weight_bytes=sum(member.weight_bytes for member in group.members),
    )
    threads, all_bands = work.threads(most_threads), work.bands()
    if threads == all_bands == 1:
        return [in_one_band(group)]
    equal, portions = [_bands(group, portion, all_bands) for portion in equal_portions(threads)], work.portions(threads)
    if len(portions) == threads:
        return equal
    dynamic = [_bands(group, portion, all_bands) for portion in portions]
    return dynamic if _cycles(group, dynamic) <= _cycles(group, equal) + _MOST_REPEATED * work.cycles else equal


def in_one_band(group: Group) -> Bands:
    edges = [[0, member.launch.rows] for member in group.members]
    return Bands(edges, depths={buffer: row_count(buffer) for buffer in group.private})


def _cycles(group: Group, portions: list[Bands]) -> float:
    return sum(
        member.launch.cycles * (edges[-1] - edges[0]) / member.launch.rows
        for bands in portions
        for member, edges in zip(group.members, bands.edges, strict=True)
    )


def _bands(group: Group, portion: Portion, all_bands: int) -> Bands:
    """Works back from the rows that the group must deliver to those that each earlier launch must have made."""
    wanted: dict[Buffer, list[int]] = {}  # in the form of `edges`
    oldest: dict[Buffer, list[int]] = {}  # the first row that is still in use in each band
    edges: list[list[int]] = []
    for member in reversed(group.members):
        buffer, rows = member.output, member.launch.rows
        own = wanted.get(buffer)
        if buffer not in group.private:
            own = _union(own, portion.edges(rows, all_bands))
        own = own or portion.edges(0, all_bands)
        edges.append(own)
        if own[0] == own[-1]:
            continue
        for operand, row_map in member.reads:
            if row_map:
                low = row_map.lowest(own[0])
                needed = [low] + [row_map.highest(stop - 1) + 1 if stop > own[0] else low for stop in own[1:]]
                wanted[operand.buffer] = _union(wanted.get(operand.buffer), needed)
                in_use = [row_map.lowest(min(start, own[-1] - 1)) for start in own[:-1]]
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
