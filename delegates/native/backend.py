"""The native back end. With a plan in the cache, it imports nothing that lowers, schedules or compiles."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ...kernels import Node
from ...system.cores import usable_cores
from ...system.disk_cache import key_of
from ...system.forks import fork_delayed
from ..cache import PLANS
from ..dump import is_dumping
from ..ir.memory import largest_literal
from ..protocol import OtherPlan, Partition, Planner
from ..weights import Weights
from .instance import NativeProgram
from .plan import Plan, decode_plan, encode_plan
from .workers import Workers

_LARGEST_STORED_LITERAL = 2**18  # a larger one may be made from the model's weights, which the cache never holds


class Level(NamedTuple):
    name: str  # of an instruction set, such as "avx2"
    identity: str  # a digest of everything that affects its machine code


class NativeBackend:
    name = "native"
    has_lockstep = True

    def __init__(self, level: Level, threads: int, planner: Planner) -> None:
        self.level, self._planner = level, planner
        self._threads = min(threads, usable_cores())  # extra threads would compete for cores or for a CPU quota
        self._workers = Workers(self._threads - 1)

    def supported(self, nodes: Sequence[Node], key: str | None) -> list[bool]:
        key = self._key(key, "supported")
        if key and (stored := PLANS.read(key)) is not None:
            return list(map(bool, stored))
        from ..lowering import can_lower

        answers = [can_lower(node) for node in nodes]
        if key:
            PLANS.write(key, bytes(answers))
        return answers

    def compile(self, partition: Partition, weights: Weights, key: str | None) -> NativeProgram:
        @cache
        def other_program(other: OtherPlan) -> NativeProgram:
            with fork_delayed(), np.errstate(all="ignore"):
                return NativeProgram(self._stored_plan(partition, key, other), weights, self._workers)

        return NativeProgram(self._stored_plan(partition, key, other=None), weights, self._workers, other_program)

    def _stored_plan(self, partition: Partition, key: str | None, other: OtherPlan | None) -> Plan:
        key = self._key(key, other.message if other else "plan")
        if key and (stored := PLANS.read(key)):
            return decode_plan(stored)
        plan = self.plan(partition, other)
        if key and max(map(largest_literal, plan.constants), default=0) <= _LARGEST_STORED_LITERAL:
            PLANS.write(key, encode_plan(plan))
        return plan

    def plan(self, partition: Partition, other: OtherPlan | None = None) -> Plan:
        from ..lowering import lower
        from .pipeline import make_plan
        from .targets import LEVELS

        target = LEVELS[self.level.name]
        return make_plan(lower(partition), target, self._threads, partition, self._planner, other)

    def _key(self, key: str | None, kind: str) -> str | None:
        return key_of(kind, key, self.level.identity, str(self._threads)) if key and not is_dumping() else None
