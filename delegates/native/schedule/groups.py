"""Cuts the list of launches into groups.

Within a group, rows pass from launch to launch a few at a time, in bands. The buffers between launches are private to
each thread, and are short ring buffers that stay in cache and can have a border of padding. Between groups, buffers are
complete and the threads synchronize. Longer groups save memory traffic, but threads recompute the rows where their
windows overlap, and each band reads the weights again. A group therefore grows up to a budget, and ends where the
fewest bytes cross the cut.
"""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from itertools import accumulate

from ...ir.flat import Bindings
from ...ir.memory import Buffer, View, power_of_two_at_most, scratch
from ..launch import Launch, Operand, RowMap, row_length, row_map, writes_row_by_row
from ..microkernels.border import CopyRowsSpec
from .chunks import is_best_in_pieces

_MOST_LAUNCHES = 16
_MOST_WINDOWS = 3
_MOST_WEIGHTS = 256 * 1024
_BEYOND_THE_CACHES = 8 * 2**20  # a buffer this large is worth any number of rings
_MOST_OVERLAP = 0.15  # the share of a thread's rows that a neighbouring thread may also compute
_WIDEST_COPY = 64  # bytes


@dataclass(eq=False, slots=True)
class Member:
    """A launch in a group, with the rows that it reads of each operand that is not constant."""

    launch: Launch
    is_row_by_row: bool
    reads: list[tuple[Operand, RowMap | None]]
    output: Buffer
    weight_bytes: int
    halo: float  # the share of its source's rows that two neighbouring bands both read
    bordered: list[Operand]  # the inputs that need a border

    @classmethod
    def of(cls, launch: Launch) -> "Member":
        reads, weight_bytes, halo = [], 0, 0.0
        for operand in launch.inputs:
            if not operand.buffer.constant:
                reads.append((operand, row_map(launch, operand)))
                shared_rows = operand.taps[-1] - operand.taps[0] + 1 - operand.stride
                halo = max(halo, shared_rows / (operand.height * launch.batch))
            elif not operand.row_step:
                weight_bytes += operand.buffer.nbytes
        is_row_by_row = writes_row_by_row(launch, row_map(launch, launch.out))
        bordered = [operand for operand in launch.inputs if operand.border and operand.needs_border]
        return cls(launch, is_row_by_row, reads, launch.out.buffer, weight_bytes, halo, bordered)


@dataclass(eq=False, slots=True)
class Group:
    members: list[Member]
    private: set[Buffer]
    is_in_pieces: bool = False  # whether its last launch is cut by its `split`, and not by rows


def form_groups(launches: Sequence[Launch], threads: int, local: Set[Buffer], overwritten: Set[Buffer]) -> list[Group]:
    """`local` has the scratch whose values never leave these launches."""
    members = [Member.of(launch) for launch in launches]
    spans = _spans(members)
    crossing = _crossing_bytes(members, spans)
    groups, start = [], 0
    while start < len(members):
        stop, is_forced = _furthest(members, start, threads, overwritten)
        if not is_forced:
            stop = min(range(stop, _earliest(members, start, stop) - 1, -1), key=crossing.__getitem__)
        own = members[start:stop]
        private = {
            m.output for m in own if m.output in local and start <= spans[m.output][0] <= spans[m.output][1] < stop
        }
        # A buffer that nothing reads exists only for its check.
        private &= {operand.buffer for m in own for operand, _ in m.reads}
        # Only the rows that are read of a private buffer are computed, and a check must see them all.
        private -= {m.output for m in own if not m.is_row_by_row or m.launch.bindings.failures}
        private -= {operand.buffer for m in own for operand, rows in m.reads if rows is None}
        groups.append(_with_room_for_borders(Group(own, private, is_best_in_pieces(own[0].launch, threads))))
        start = stop
    return groups


def _spans(members: list[Member]) -> dict[Buffer, list[int]]:
    """The first and last position that touches each buffer that is written."""
    spans: dict[Buffer, list[int]] = {}
    for position, member in enumerate(members):
        spans.setdefault(member.output, [position, position])[1] = position
        for operand, _ in member.reads:
            if operand.buffer in spans:
                spans[operand.buffer][1] = position
    return spans


def _crossing_bytes(members: list[Member], spans: dict[Buffer, list[int]]) -> list[int]:
    """The bytes that cross a cut before each position. A buffer that needs a border counts triple, as it is copied."""
    bordered = {operand.buffer for member in members for operand in member.bordered}
    changes = [0] * (len(members) + 1)
    for buffer, (first, last) in spans.items():
        weight = buffer.nbytes * (3 if buffer in bordered else 1)
        changes[first + 1] += weight
        changes[last + 1] -= weight
    return list(accumulate(changes))


def _furthest(members: list[Member], start: int, threads: int, overwritten: Set[Buffer]) -> tuple[int, bool]:
    """Where a group from `start` ends at the latest, and True if it must end exactly there.

    False means that only a budget ran out, so an earlier cut may be cheaper.
    """
    in_step: defaultdict[Buffer, bool] = defaultdict(lambda: True)
    windows, weights, overlap = 0, 0, 0.0
    for position in range(start, len(members)):
        member = members[position]
        # Before a buffer is overwritten, every read of its old values must be over. Pieces are not whole rows.
        if member.output in overwritten or is_best_in_pieces(member.launch, threads):
            return max(position, start + 1), True
        if not all(rows and in_step[operand.buffer] for operand, rows in member.reads if operand.buffer in in_step):
            return position, True
        halo = member.halo
        windows, weights = windows + (halo > 0), weights + member.weight_bytes
        overlap += halo * (threads - 1) * (windows > 1)
        has_many_windows = windows > _MOST_WINDOWS and member.output.nbytes < _BEYOND_THE_CACHES
        has_many_weights = halo > 0 and windows > 1 and weights > _MOST_WEIGHTS
        if has_many_windows or has_many_weights or overlap > _MOST_OVERLAP or position - start == _MOST_LAUNCHES:
            return position, False
        in_step[member.output] &= member.is_row_by_row
    return len(members), True


def _earliest(members: list[Member], start: int, stop: int) -> int:
    """The earliest end of a group. It must include its first windowed launch, or it would save nothing."""
    return next((position + 1 for position in range(start, stop) if members[position].halo), start + 1)


def _with_room_for_borders(group: Group) -> Group:
    """Gives a window a private copy of its source where needed. Only a private buffer can have a border."""
    members: list[Member] = []
    private = set(group.private)
    fills: dict[Buffer, float] = {}
    copies: dict[tuple[Buffer, float], Buffer] = {}

    def with_room(launch: Launch, operand: Operand) -> Operand:
        if not (operand.border and operand.needs_border):
            return operand
        buffer, fill = operand.buffer, operand.border.fill
        if buffer in private and fills.setdefault(buffer, fill) == fill:
            return operand
        if (buffer, fill) not in copies:
            members.append(copy := Member.of(_copy_of_rows(launch, operand)))
            private.add(copies.setdefault((buffer, fill), copy.output))
        return operand._replace(buffer=copies[buffer, fill])

    for member in group.members:
        launch = member.launch
        if member.bordered and (inputs := [with_room(launch, operand) for operand in launch.inputs]) != launch.inputs:
            member = Member.of(replace(launch, inputs=inputs))
        members.append(member)
    return Group(members, private, group.is_in_pieces)


def _copy_of_rows(reader: Launch, source: Operand) -> Launch:
    buffer = source.buffer
    out = scratch(buffer.type, (reader.batch, source.height, *buffer.shape[-2:]))
    row_bytes = row_length(buffer) * buffer.item_size
    return Launch(
        node=reader.node,
        spec=CopyRowsSpec(chunk=min(power_of_two_at_most(row_bytes), _WIDEST_COPY)),
        sizes=[row_bytes],
        bindings=Bindings(),
        out=Operand.of_image(out),
        inputs=[Operand.of_image(View(buffer, 0, out.shape, out.strides))],
        batch=reader.batch,
        height=source.height,
        cycles=buffer.nbytes / 32,
    )
