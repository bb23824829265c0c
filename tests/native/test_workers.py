"""Threads. Deadlines here only end a wait that would otherwise be for ever."""

import gc
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from featherlite.delegates.native import pipeline
from support.child import output_of
from support.edge_graphs import worth_threads
from support.large_layers import attention, product
from support.native_checks import assert_all_native
from support.native_runs import assert_right, check, native, run_rounds, without_stored_plans
from support.random_models.weights import Form

_PRELUDE = """
import os, threading
from support.edge_graphs import worth_threads
from support.native_runs import assert_right, native, run_rounds

graph = worth_threads()
interpreter = native(graph, threads=3)
assert_right(graph, run_rounds(interpreter, graph))
assert threading.active_count() == 3

def keep_running():
    other = native(graph, threads=3)
    while True:
        run_rounds(other, graph)

threading.Thread(target=keep_running, daemon=True).start()
"""


@pytest.fixture(scope="module")
def graph():
    return worth_threads()


def _started(graph, threads):
    """An interpreter that has run, and the threads that this started."""
    before = set(threading.enumerate())
    interpreter = native(graph, threads)
    assert_right(graph, run_rounds(interpreter, graph))
    assert_all_native(interpreter)
    return interpreter, set(threading.enumerate()) - before


def _eventually(holds):
    deadline = time.monotonic() + 20
    while not holds():
        assert time.monotonic() < deadline


@pytest.mark.parametrize("threads", [1, 3])
def test_workers_end_with_their_interpreter(graph, threads):
    interpreter, workers = _started(graph, threads)
    assert len(workers) == threads - 1
    del interpreter
    gc.collect()
    for worker in workers:
        worker.join(20)
        assert not worker.is_alive()


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="threads have no CPU clocks here")
def test_idle_workers_sleep_and_wake_again(graph):
    interpreter, (worker,) = _started(graph, 2)
    clock = time.pthread_getcpuclockid(worker.ident)

    def has_run(during):
        before = time.clock_gettime_ns(clock)
        during()
        return time.clock_gettime_ns(clock) > before

    for _ in range(2):
        _eventually(lambda: not has_run(lambda: time.sleep(0.1)))
        _eventually(lambda: has_run(interpreter.invoke))


def test_all_the_work_is_done_where_no_thread_can_start(graph, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    check(graph, [3])


@pytest.mark.parametrize(
    "build", [lambda: product(Form("int8"), rows=40, size=1536), lambda: attention(rows=512, keys=512)]
)
def test_the_end_of_a_large_job_goes_to_whoever_is_free(build, monkeypatch):
    phases, link = [], pipeline.link
    monkeypatch.setattr(
        pipeline, "link", lambda schedule, *rest: phases.extend(schedule.items) or link(schedule, *rest)
    )
    with without_stored_plans():
        check(build(), thread_counts=(1, 2))
    assert any(len(phase.tasks) > 2 and phase.helpers == 1 for phase in phases)


def test_threaded_interpreters_run_side_by_side(graph):
    def repeat(interpreter):
        for _ in range(10):
            assert_right(graph, run_rounds(interpreter, graph))
        assert_all_native(interpreter)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(repeat, [native(graph, 2) for _ in range(3)]))


def test_invoke_releases_the_gil(graph):
    """With no switch forced on it, this thread gives way only where it lets go of the GIL."""
    interpreter, _ = _started(graph, 1)
    gate, passed, interval = threading.Lock(), [], sys.getswitchinterval()
    gate.acquire()
    sys.setswitchinterval(1000)
    try:
        threading.Thread(target=lambda: passed.append(gate.acquire())).start()
        gate.release()
        _eventually(lambda: interpreter.invoke() or passed)
    finally:
        sys.setswitchinterval(interval)


def test_a_process_can_exit_in_the_middle_of_a_run():
    assert output_of(_PRELUDE + "for _ in range(20): interpreter.invoke()\nprint('done')") == "done"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_child_starts_its_own_workers():
    forks = """
for _ in range(5):
    interpreter.invoke()
    if not (child := os.fork()):
        assert_right(graph, run_rounds(interpreter, graph))
        os._exit(threading.active_count())
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), end="")
assert_right(graph, run_rounds(interpreter, graph))
"""
    assert output_of(_PRELUDE + forks) == "33333"
