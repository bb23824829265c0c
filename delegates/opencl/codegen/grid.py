"""Shares out the points of a grid among work items.

On a CPU each work item walks a long run of points. Elsewhere it takes one, and neighbouring items take neighbours
on the last axis, so their accesses coalesce. If that leaves the device idle, a team of items shares each point.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...ir.memory import power_of_two_at_most
from .values import Value
from .writer import Writer

_WORK_WORTH_A_THREAD = 1 << 14
_LEAST_SHARE = 4  # steps of a loop for each member of a team


class Span(NamedTuple):
    """An axis that is covered `step` elements at a time.

    The last step moves back to end with the axis. Some elements are then written twice, with the same value, and
    no kernel needs a second body for remainders.
    """

    size: int
    step: int = 1

    @property
    def points(self) -> int:
        return -(-self.size // self.step)


class Team(NamedTuple):
    """The names of a work item's number in its team, the team's size, and the distance between members."""

    member: str = "0"
    size: str = "1"
    spacing: str = "1"
    is_spare: str = "0"  # whether the team has no point of its own


class Point(NamedTuple):
    starts: list[str]  # the first element, on each span
    steps: list[str]  # the same, counted in steps
    team: Team


def team_size(writer: Writer, spans: Sequence[Span], loop_steps: int) -> int:
    """How many work items should share a loop that each point has."""
    idle = writer.traits.busy_items // math.prod(span.points for span in spans)
    return power_of_two_at_most(min(writer.traits.group, idle, loop_steps // _LEAST_SHARE))


@contextmanager
def grid(writer: Writer, spans: Sequence[Span], team: int = 1, is_team_adjacent: bool = False) -> Iterator[Point]:
    points = math.prod(span.points for span in spans)
    total, counts = writer.size(points), [writer.size(span.points) for span in spans]
    if writer.traits.is_cpu:
        run = -(-points // min(writer.traits.busy_items, 1 + writer.work // _WORK_WORTH_A_THREAD))
        writer.items, length = -(-points // run), writer.number(run)
        first = writer.let(f"(int)get_global_id(0) * {length}")
        steps = _split(writer, first, counts)
        with writer.loop(str(writer.let(f"min({length}, {total} - {first})"))):
            yield Point(_starts(writer, spans, steps), steps, Team())
            _advance(writer, steps, counts)
        return
    writer.items, writer.team = points, team
    if team == 1:
        writer.line(f"if (get_global_id(0) >= (size_t){total}) return;")
        first, names = writer.let("(int)get_global_id(0)"), Team()
    else:
        first, names = _join_team(writer, total, team, is_team_adjacent)
    steps = _split(writer, first, counts)
    yield Point(_starts(writer, spans, steps), steps, names)


def combine_team(writer: Writer, team: Team, total: Value, combine: Callable[[str, str], str]) -> None:
    """Leaves the whole team's total with its first member. The others are done."""
    if team == Team():
        return
    writer.line(f"__local {total.c_type} totals[{writer.traits.group}];")
    own = "totals[get_local_id(0)]"
    writer.line(f"{own} = {total};")
    with writer.block(f"for (int apart = {team.size} / 2; apart > 0; apart /= 2)"):
        writer.line("barrier(CLK_LOCAL_MEM_FENCE);")
        other = f"totals[get_local_id(0) + apart * {team.spacing}]"
        writer.line(f"if ({team.member} < apart) {own} = {combine(own, other)};")
    writer.line(f"if ({team.member} != 0 || {team.is_spare}) return;")
    writer.line(f"{total} = {own};")


def _join_team(writer: Writer, total: str, team: int, is_adjacent: bool) -> tuple[Value, Team]:
    """All must reach the barriers, so spare teams repeat the last point, and store nothing."""
    item, group = writer.let("(int)get_local_id(0)"), writer.let("(int)get_local_size(0)")
    size = writer.let(f"min({writer.size(team)}, {group})")
    teams = writer.let(f"{group} / {size}")
    member = writer.let(f"{item} % {size}" if is_adjacent else f"{item} / {teams}")
    number = f"{item} / {size}" if is_adjacent else f"{item} % {teams}"
    wanted = writer.let(f"(int)get_group_id(0) * {teams} + {number}")
    point, spacing = writer.let(f"min({wanted}, {total} - 1)"), "1" if is_adjacent else teams.code
    return point, Team(member=member.code, size=size.code, spacing=spacing, is_spare=f"{wanted} >= {total}")


def _split(writer: Writer, point: Value, counts: Sequence[str]) -> list[str]:
    steps = []
    for count in counts[:0:-1]:
        steps.append(writer.let(f"(uint){point} % (uint){count}").code)
        point = writer.let(f"(uint){point} / (uint){count}")
    return [writer.let(point).code, *steps[::-1]]


def _starts(writer: Writer, spans: Sequence[Span], steps: Sequence[str]) -> list[str]:
    starts = []
    for span, step in zip(spans, steps, strict=True):
        start = f"{step} * {span.step}"
        if span.step > 1 and (span.size % span.step or not writer.is_specialized):
            start = f"min({start}, {writer.size(span.size - span.step)})"
        starts.append(writer.let(start).code)
    return starts


def _advance(writer: Writer, steps: Sequence[str], counts: Sequence[str]) -> None:
    """Counts on like an odometer, which needs no division."""
    for step, count in zip(steps[:0:-1], counts[:0:-1], strict=True):
        writer.line(f"if (++{step} < {count}) continue;")
        writer.line(f"{step} = 0;")
    writer.line(f"++{steps[0]};")
