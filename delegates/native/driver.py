"""The driver: generated functions that execute a plan's instructions, alone or with worker threads.

The caller and its workers share a team's memory, in int64 words:

    the caller's part     is a run on, the next free task, the PARALLEL instruction that is under way
    a worker's mailbox    state, its first task

Thread k starts with task k, so that its rows stay in its own cache from one phase to the next. Any free thread takes
the other tasks. The caller runs every task that no worker has claimed, so it never waits for a worker that is asleep,
late, or lost in a fork. A worker touches a plan only while the caller is in that phase.
"""

from dataclasses import dataclass

from .llvm import Function, Value
from .plan import CLEAR, DONE, END, INSTRUCTION_BYTES, JUMP, JUMP_IF, MAILBOX_BYTES, OPCODES, PARALLEL, WORD
from .targets import Target

_CYCLES_BETWEEN_PAUSES = 50_000_000
_IDLE, _POSTED, _CLAIMED = range(3)
_STATE, _FIRST_TASK = 0, WORD
_IS_ON, _NEXT_TASK, _PHASE = 0, 8 * WORD, 9 * WORD  # idle workers poll the first, so it has its own cache line


@dataclass(frozen=True)
class RunSpec:
    """run(job), where a job is (first instruction, team, samples). Returns a status, or else where to go on from.

    `samples` is zero for a single run. Otherwise it points to a table of int64 words: how many runs are left, the
    plan's first instruction, the number of outputs, and the number of outputs and inputs. Each output and input follows
    as (destination, source, bytes, the destination's step, the source's step). They are copied after each run.
    """

    def generate(self, target: Target) -> Function:
        f = Function("ptr")
        team, position, fuel = f.arguments[0].load("ptr", offset=WORD), f.stack_memory(WORD), f.stack_memory(WORD)
        position.store(f.arguments[0].load("ptr"))
        fuel.store(f.constant(_CYCLES_BETWEEN_PAUSES, "i64"))
        restore = target.flush_denormals(f)
        _publish(team.at(_IS_ON), 1)
        fetch, leave = f.label(), f.label()
        f.jump(fetch)
        f.start(fetch)
        instruction = position.load("ptr")
        opcode = _word(instruction, 0)
        position.store(instruction.at(INSTRUCTION_BYTES))
        with f.when(opcode.compare("uge", len(OPCODES)), then=fetch):
            _call(instruction)
        with f.when(opcode.compare("eq", PARALLEL), then=fetch):
            _run_in_parallel(target, instruction, team)
        with f.when(opcode.compare("eq", END), then=leave):
            position.store(status := _word(instruction, 1))
            samples = _word(f.arguments[0], 2)
            with f.when(status.compare("eq", DONE).binary("and", samples.compare("ne", 0))):
                table = _word(f.arguments[0], 2, "ptr")
                with f.when(_next_sample(table), then=fetch):
                    position.store(_word(table, 1))
        with f.when(opcode.compare("eq", CLEAR), then=fetch), f.loop(_word(instruction, 2)) as byte:
            _word(instruction, 1, "ptr").at(byte.index).store(f.constant(0, "i8"))
        with f.when(opcode.compare("eq", JUMP), then=fetch):
            position.store(_word(instruction, 1))
            fuel.store(left := fuel.load("i64") - _word(instruction, 2))
            f.branch(left.compare("slt", 0), leave, go_on := f.label())
            f.start(go_on)
        is_set = _word(instruction, 2, "ptr").load("i8").compare("ne", 0)
        with f.when(is_set.compare("eq", opcode.compare("eq", JUMP_IF))):
            position.store(_word(instruction, 1))
        f.jump(fetch)
        f.start(leave)
        _publish(team.at(_IS_ON), 0)
        restore()
        f.result = position.load("i64")
        return f


@dataclass(frozen=True)
class ServeSpec:
    """serve(own mailbox, team, spins): runs tasks, and returns once it has polled `spins` times with no run active."""

    def generate(self, target: Target) -> Function:
        f = Function("ptr", "ptr", "i64")
        mailbox, team, spins = f.arguments
        again, restore = f.label(), target.flush_denormals(f)
        f.jump(again)
        f.start(again)
        with f.loop(spins):
            target.pause(mailbox)
            with f.when(_observe(mailbox.at(_STATE)).compare("eq", _POSTED), then=again):
                _work_if_unclaimed(mailbox, team)
            f.branch(_observe(team.at(_IS_ON)).compare("ne", 0), again, rest := f.label())
            f.start(rest)
        restore()
        return f


def _word(record: Value, index: int, kind: str = "i64") -> Value:
    return record.load(kind, offset=index * WORD)


def _next_sample(table: Value) -> Value:
    """Copies the results out and, if there is another sample, its inputs in. Returns whether there is."""
    f = table.f
    table.store(left := _word(table, 0) - 1)
    goes_on = left.compare("ne", 0)
    with f.loop_if_any(goes_on.select(_word(table, 3), _word(table, 2))) as index:
        copy = table.at((index * 5 + 4) * WORD)
        destination, source, size = _word(copy, 0, "ptr"), _word(copy, 1, "ptr"), _word(copy, 2)
        with f.loop_if_any(size >> 4) as chunk:
            destination.at(chunk << 4).store(source.at(chunk << 4).load("i8", 16))
        with f.loop_if_any(size.binary("and", 15)) as byte:
            offset = size.binary("and", -16) + byte
            destination.at(offset).store(source.at(offset).load("i8"))
        copy.store(destination.at(_word(copy, 3)))
        copy.store(source.at(_word(copy, 4)), WORD)
    return goes_on


def _call(instruction: Value) -> None:
    kernel, words, table = (_word(instruction, index, "ptr") for index in range(3))
    instruction.f.line(f"call void {kernel.name}({words}, {table}, {_word(instruction, 3)})")


def _run_in_parallel(target: Target, phase: Value, team: Value) -> None:
    f, helpers = phase.f, _word(phase, 3)
    team.store(phase, _PHASE)
    team.store(helpers + 1, _NEXT_TASK)
    with f.loop_if_any(helpers) as helper:
        mailbox = team.at((helper + 1) * MAILBOX_BYTES)
        mailbox.store(helper + 1, _FIRST_TASK)
        _publish(mailbox.at(_STATE), _POSTED)
    _work(f.constant(0, "i64"), team)
    with f.loop_if_any(helpers) as helper:
        _work_if_unclaimed(team.at((helper + 1) * MAILBOX_BYTES), team)
    with f.loop_if_any(helpers) as helper:
        _wait_until_idle(target, team.at((helper + 1) * MAILBOX_BYTES))


def _work(first_task: Value, team: Value) -> None:
    """Runs one task, and then takes unclaimed ones until none is left."""
    f, phase = team.f, team.load("ptr", offset=_PHASE)
    number, again, done = f.stack_memory(WORD), f.label(), f.label()
    number.store(first_task)
    f.jump(again)
    f.start(again)
    task = _word(phase, 1, "ptr").at(number.load("i64") * (2 * WORD))
    with f.loop_if_any(_word(task, 1)) as index:
        _call(_word(task, 0, "ptr").at(index * INSTRUCTION_BYTES))
    # With one task for each thread, looking for another would only cause cache traffic.
    f.branch(_word(phase, 2).compare("sgt", _word(phase, 3) + 1), take := f.label(), done)
    f.start(take)
    number.store(following := f.emit(f"atomicrmw add {team.at(_NEXT_TASK)}, i64 1 monotonic", "i64"))
    f.branch(following.compare("slt", _word(phase, 2)), again, done)
    f.start(done)


def _work_if_unclaimed(mailbox: Value, team: Value) -> None:
    f = mailbox.f
    pair = f.emit(f"cmpxchg {mailbox.at(_STATE)}, i64 {_POSTED}, i64 {_CLAIMED} acquire monotonic", "{i64, i1}")
    with f.when(f.emit(f"extractvalue {pair}, 1", "i1")):
        _work(mailbox.load("i64", offset=_FIRST_TASK), team)
        _publish(mailbox.at(_STATE), _IDLE)


def _wait_until_idle(target: Target, mailbox: Value) -> None:
    f, look = mailbox.f, mailbox.f.label()
    f.jump(look)
    f.start(look)
    with f.when(_observe(mailbox.at(_STATE)).compare("eq", _CLAIMED), then=look):
        target.pause(mailbox)


def _publish(address: Value, number: int) -> None:
    address.f.line(f"store atomic i64 {number}, {address} release, align 8")


def _observe(address: Value) -> Value:
    return address.f.emit(f"load atomic i64, {address} acquire, align 8", "i64")
