"""The native functions that walk a program's calls, alone or with worker threads.

All records are int64 words:

    call     kernel, words, table, rows
    task     first call, calls
    phase    first task, tasks             its tasks are independent, and all end before the next phase starts
    job      first phase, phases, first mailbox
    mailbox  state, task, is the job on    one for each worker, a cache line apart

The caller posts a phase's other tasks, runs the first, and then takes back any that no worker has claimed. So it never
waits for a worker that is asleep, late, or lost in a fork; and a worker touches a program only while the caller waits.
"""

from dataclasses import dataclass

from ..llvm import Function, Value
from ..targets import Target
from .frame import WORD

MAILBOX_BYTES = 128
_IDLE, _POSTED, _CLAIMED = range(3)
_STATE, _TASK, _IS_ON = (WORD * field for field in range(3))


@dataclass(frozen=True)
class RunSpec:
    """run(job)"""

    def generate(self, target: Target) -> Function:
        f = Function("ptr")
        job = f.arguments[0]
        mailboxes = job.load("ptr", offset=2 * WORD)
        restore = target.flush_denormals(f)
        _publish(mailboxes.at(_IS_ON), 1)
        with f.loop_if_any(job.load("i64", offset=WORD)) as index:
            phase = job.load("ptr").at(index * (2 * WORD))
            tasks, helpers = phase.load("ptr"), phase.load("i64", offset=WORD) - 1
            with f.loop_if_any(helpers) as helper:
                mailbox = mailboxes.at(helper * MAILBOX_BYTES)
                mailbox.store(tasks.at((helper + 1) * (2 * WORD)), _TASK)
                _publish(mailbox.at(_STATE), _POSTED)
            _run_task(tasks)
            with f.loop_if_any(helpers) as helper:
                _run_if_unclaimed(mailboxes.at(helper * MAILBOX_BYTES))
            with f.loop_if_any(helpers) as helper:
                _wait_until_idle(target, mailboxes.at(helper * MAILBOX_BYTES))
        _publish(mailboxes.at(_IS_ON), 0)
        restore()
        return f


@dataclass(frozen=True)
class ServeSpec:
    """serve(own mailbox, first mailbox, spins): runs tasks, and returns after `spins` looks with no job on."""

    def generate(self, target: Target) -> Function:
        f = Function("ptr", "ptr", "i64")
        mailbox, first, spins = f.arguments
        again, restore = f.label(), target.flush_denormals(f)
        f.jump(again)
        f.start(again)
        with f.loop(spins):
            look, work, rest = f.label(), f.label(), f.label()
            target.pause(mailbox)
            f.branch(_observe(mailbox.at(_STATE)).compare("eq", _POSTED), work, look)
            f.start(work)
            _run_if_unclaimed(mailbox)
            f.jump(again)
            f.start(look)
            f.branch(_observe(first.at(_IS_ON)).compare("ne", 0), again, rest)
            f.start(rest)
        restore()
        return f


def _run_task(task: Value) -> None:
    with task.f.loop_if_any(task.load("i64", offset=WORD)) as index:
        call = task.load("ptr").at(index * (4 * WORD))
        kernel, words, table = (call.load("ptr", offset=k * WORD) for k in range(3))
        task.f.line(f"call void {kernel.name}({words}, {table}, {call.load('i64', offset=3 * WORD)})")


def _run_if_unclaimed(mailbox: Value) -> None:
    f = mailbox.f
    pair = f.emit(f"cmpxchg {mailbox.at(_STATE)}, i64 {_POSTED}, i64 {_CLAIMED} acquire monotonic", "{i64, i1}")
    with f.when(f.emit(f"extractvalue {pair}, 1", "i1")):
        _run_task(mailbox.load("ptr", offset=_TASK))
        _publish(mailbox.at(_STATE), _IDLE)


def _wait_until_idle(target: Target, mailbox: Value) -> None:
    f = mailbox.f
    look, spin, done = f.label(), f.label(), f.label()
    f.jump(look)
    f.start(look)
    f.branch(_observe(mailbox.at(_STATE)).compare("eq", _CLAIMED), spin, done)
    f.start(spin)
    target.pause(mailbox)
    f.jump(look)
    f.start(done)


def _publish(address: Value, number: int) -> None:
    address.f.line(f"store atomic i64 {number}, {address} release, align 8")


def _observe(address: Value) -> Value:
    return address.f.emit(f"load atomic i64, {address} acquire, align 8", "i64")
