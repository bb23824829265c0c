"""Cuts the list of stages into groups.

Within a group, rows flow from stage to stage a band at a time, and what passes between them is private to each
thread: it needs only a short ring of rows, which stays in cache and can carry a border of padding. Between groups,
buffers are whole and all threads meet. Longer groups save traffic, but threads recompute the rows where their windows
overlap, and weights are read again for each band. So a group grows up to a budget, and is cut where least crosses.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from ...ir.expr import load
from ...ir.memory import Buffer, View, temporary
from ...ir.operations import Map
from ..stages import Access, Stage
from .rows import RowMap, row_map, writes_in_step

_MOST_STAGES = 16
_MOST_WINDOWS = 3
_MOST_WEIGHTS = 256 * 1024
_MOST_OVERLAP = 0.15  # the share of a thread's rows that it may compute for a neighbour's sake
CYCLES_WORTH_A_THREAD = 6000


@dataclass(eq=False, slots=True)
class Member:
    """A stage, with the rows that each of its accesses to computed memory uses."""

    stage: Stage
    is_in_step: bool
    reads: list[tuple[Access, RowMap | None]]

    @classmethod
    def of(cls, stage: Stage) -> "Member":
        out, *inputs = stage.accesses
        reads = [(access, row_map(stage, access)) for access in inputs if access.buffer.values is None]
        return cls(stage, writes_in_step(stage, row_map(stage, out)), reads)

    @property
    def output(self) -> Buffer:
        return self.stage.accesses[0].buffer

    @property
    def weight_bytes(self) -> int:
        return sum(access.buffer.nbytes for access in self.stage.accesses if access.buffer.values is not None)


@dataclass(eq=False, slots=True)
class Group:
    members: list[Member]
    private: set[Buffer]


def form_groups(stages: Sequence[Stage], threads: int, copy_stage: Callable[[Map], Stage]) -> list[Group]:
    members = [Member.of(stage) for stage in stages]
    spans = _spans(members)
    crossing = _crossing_bytes(members, spans)
    groups, start = [], 0
    while start < len(members):
        stop, is_forced = _furthest(members, start, threads)
        if not is_forced:
            stop = min(range(stop, _earliest(members, start, stop) - 1, -1), key=crossing.__getitem__)
        own = members[start:stop]
        private = {
            m.output for m in own if m.output.is_temporary and start <= spans[m.output][0] and spans[m.output][1] < stop
        }
        private &= {access.buffer for m in own for access, _ in m.reads}  # one that nothing reads is there for a check
        # Only the rows that are read of a private buffer are computed, and a check must see them all.
        private -= {m.output for m in own if not m.is_in_step or m.stage.bindings.failures}
        private -= {access.buffer for m in own for access, rows in m.reads if rows is None}
        groups.append(_with_room_for_borders(Group(own, private), copy_stage))
        start = stop
    return groups


def _spans(members: list[Member]) -> dict[Buffer, list[int]]:
    """The first and last position that touches each buffer that is written."""
    spans: dict[Buffer, list[int]] = {}
    for position, member in enumerate(members):
        spans.setdefault(member.output, [position, position])[1] = position
        for access, _ in member.reads:
            if access.buffer in spans:
                spans[access.buffer][1] = position
    return spans


def _crossing_bytes(members: list[Member], spans: dict[Buffer, list[int]]) -> list[int]:
    """For a cut before each position. A buffer that needs a border would have to be copied, so it counts thrice."""
    bordered = {access.buffer for member in members for access, _ in member.reads if _needs_border(access)}
    changes = [0] * (len(members) + 1)
    for buffer, (first, last) in spans.items():
        weight = buffer.nbytes * (3 if buffer in bordered else 1)
        changes[first + 1] += weight
        changes[last + 1] -= weight
    return list(accumulate(changes))


def _needs_border(access: Access) -> bool:
    return access.border is not None and access.border.left + access.border.right > 0


def _halo(member: Member) -> float:
    """The share of its source's rows that two neighbouring bands both read."""
    return max(
        (max(a.taps[-1] - a.taps[0] + 1 - a.stride, 0) / (a.height * member.stage.batch) for a, _ in member.reads),
        default=0,
    )


def _furthest(members: list[Member], start: int, threads: int) -> tuple[int, bool]:
    """Where a group from `start` must stop, and whether that is for more than its budget."""
    in_step: defaultdict[Buffer, bool] = defaultdict(lambda: True)
    windows, weights, overlap = 0, 0, 0.0
    for position in range(start, len(members)):
        member = members[position]
        if _must_be_alone(member, threads):
            return max(position, start + 1), True
        fed = [(access, rows) for access, rows in member.reads if access.buffer in in_step]
        if not all(rows and in_step[access.buffer] for access, rows in fed):
            return position, True
        halo = _halo(member)
        windows, weights = windows + (halo > 0), weights + member.weight_bytes
        overlap += halo * (threads - 1) * (windows > 1)
        is_over = (
            windows > _MOST_WINDOWS or overlap > _MOST_OVERLAP or (halo > 0 and windows > 1 and weights > _MOST_WEIGHTS)
        )
        if is_over or position - start == _MOST_STAGES:
            return position, False
        in_step[member.output] &= member.is_in_step
    return len(members), True


def _earliest(members: list[Member], start: int, stop: int) -> int:
    """A group reaches at least past its first window, or it would save nothing."""
    return next((position + 1 for position in range(start, stop) if _halo(members[position])), start + 1)


def _must_be_alone(member: Member, threads: int) -> bool:
    """A variable is overwritten, so every earlier read must be over. A single row is shared out by other means."""
    stage, tensor = member.stage, member.output.tensor
    if tensor is not None and tensor.spec.is_variable:
        return True
    return threads > 1 and stage.rows == 1 and stage.split is not None and stage.cycles > 2 * CYCLES_WORTH_A_THREAD


def _with_room_for_borders(group: Group, copy_stage: Callable[[Map], Stage]) -> Group:
    """Only a private buffer can have a border, of one value. A window on any other reads a private copy."""
    members: list[Member] = []
    fills: dict[Buffer, float] = {}
    copies: dict[tuple[Buffer, float], Buffer] = {}
    for member in group.members:
        stage, source = member.stage, member.stage.accesses[-1]
        if source.border and _needs_border(source):
            buffer, fill = source.buffer, source.border.fill
            if buffer not in group.private or fills.setdefault(buffer, fill) != fill:
                if (buffer, fill) not in copies:
                    out = temporary(buffer.type, (stage.batch, source.height, *buffer.shape[-2:]))
                    members.append(Member.of(copy_stage(Map(stage.node, out, load(View(buffer, *out[1:]))))))
                    group.private.add(copies.setdefault((buffer, fill), out.buffer))
                member = Member.of(
                    replace(stage, accesses=[*stage.accesses[:-1], source._replace(buffer=copies[buffer, fill])])
                )
        members.append(member)
    return Group(members, group.private)
