"""Shares a group's rows between threads, and cuts each share into bands whose data fits in cache."""

from typing import NamedTuple

from ...ir.memory import Buffer
from .groups import CYCLES_WORTH_A_THREAD, Group
from .portions import BYTES_PER_CYCLE, Portion, equal_portions, portions_for
from .rows import row_count

_BAND_BYTES = 384 * 1024
_MOST_REPEATED = 0.02  # the work that small portions may add, by computing their neighbours' rows too


class Share(NamedTuple):
    """One portion of a group."""

    edges: list[list[int]]  # for each member: its first row, then where each band ends
    depths: dict[Buffer, int]  # how many rows of each private buffer are needed at once


def share_out(group: Group, threads: int) -> list[Share]:
    launches = [member.launch for member in group.members]
    rows = max(member.launch.rows for member in group.members if member.output not in group.private)
    cycles = sum(launch.cycles for launch in launches)
    count = max(min(threads, rows, int(cycles / CYCLES_WORTH_A_THREAD)), 1)
    touched = {each.buffer for launch in launches for each in launch.operands if not each.buffer.constant}
    data, weights = sum(buffer.nbytes for buffer in touched), sum(member.weight_bytes for member in group.members)
    # Each band reads all the weights again, so it should bring as much data, or enough work to hide the wait.
    affordable = int(max(data, cycles * BYTES_PER_CYCLE) / max(weights, 1))
    bands = max(min(data // _BAND_BYTES, affordable, rows) // count, 1)
    if count == bands == 1:
        return [
            Share([[0, launch.rows] for launch in launches], {buffer: row_count(buffer) for buffer in group.private})
        ]
    all_bands, portions = count * bands, portions_for(count, rows, cycles, weights)
    equal = [_share(group, portion, all_bands) for portion in equal_portions(count)]
    if len(portions) == count:
        return equal
    dynamic = [_share(group, portion, all_bands) for portion in portions]
    return dynamic if _cycles(group, dynamic) <= _cycles(group, equal) + _MOST_REPEATED * cycles else equal


def _cycles(group: Group, shares: list[Share]) -> float:
    return sum(
        member.launch.cycles * (edges[-1] - edges[0]) / member.launch.rows
        for share in shares
        for member, edges in zip(group.members, share.edges, strict=True)
    )


def _share(group: Group, portion: Portion, all_bands: int) -> Share:
    """Works back from the rows that the group must deliver to those that each earlier launch must have made."""
    bands = max(all_bands * (portion.stop - portion.start) // portion.parts, 1)
    wanted: dict[Buffer, list[int]] = {}  # in the form of `edges`
    oldest: dict[Buffer, list[int]] = {}  # the first row that is still in use in each band
    edges: list[list[int]] = []
    for member in reversed(group.members):
        buffer, rows = member.output, member.launch.rows
        own = wanted.get(buffer)
        if buffer not in group.private:
            own = _union(own, portion.edges(rows, bands))
        own = own or [0] * (bands + 1)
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
    return Share(edges, depths)


def _union(a: list[int] | None, b: list[int]) -> list[int]:
    if a is None or a[0] == a[-1]:
        return b
    return a if b[0] == b[-1] else [min(a[0], b[0]), *map(max, a[1:], b[1:])]
