import re
from contextlib import closing
from random import Random

import pytest

from featherlite import Interpreter
from featherlite.delegates.native.instance import NativeInstance
from featherlite.delegates.native.plan import decode_plan
from featherlite.kernels.registry import STOCK
from featherlite.schema import write_model
from fuzzing import fuzz
from fuzzing.graphs import fixed_shape_loop, graph_models
from fuzzing.jobs import jobs
from fuzzing.mutations import mutant
from fuzzing.trial import Trial
from support.marks import thorough
from support.tiny_graphs import chain


@pytest.mark.parametrize("files", ["30", *thorough(["200"])])
def test_a_short_seeded_run_finds_nothing_and_reaches_invoke(files, capsys, tmp_path):
    assert fuzz.main(["--files", files, "--seed", "1", "--save", str(tmp_path)]) == 0
    assert re.search(r"\b[1-9]\d* invoked", capsys.readouterr().out)


def test_every_graph_seed_runs_and_mutants_are_repeatable():
    models = list(graph_models())
    assert models
    for model in models:
        assert fuzz.allocates(model)
        mutants = [mutant(model, Random(seed)) for seed in (1, 1, 2, 3)]
        assert mutants[0] == mutants[1]
        assert any(other != mutants[0] for other in mutants[2:])


def test_every_kernel_has_a_seed_that_allocates():
    seeds, kernels = fuzz.Seeds(), {op: kernel for (op, _), kernel in STOCK.items()}
    seeded = {kernels[each.op] for model in seeds.graphs for graph in model.subgraphs for each in graph.operators}
    for op, models in (item for family in seeds.families for item in family.items()):
        if kernels[op] not in seeded and any(map(fuzz.allocates, models)):
            seeded.add(kernels[op])
    assert set(kernels.values()) - seeded == set()


def test_every_job_seed_is_read_run_and_decoded():
    trials = [Trial(job.to_bytes(), "reference") for job in jobs()]
    assert {(trial.reached, *trial.problems) for trial in trials} == {("decoded",)}


def test_a_trial_notices_a_stored_plan_that_gives_another_answer(monkeypatch):
    def decode_wrongly(stored):
        monkeypatch.setattr(NativeInstance, "runner", lambda instance: lambda: None)
        return decode_plan(stored)

    trial = Trial(chain(), "native")
    trial._run_from_caches()
    monkeypatch.setattr("featherlite.delegates.native.backend.decode_plan", decode_wrongly)
    with pytest.raises(AssertionError, match="a stored plan gives another answer"):
        trial._run_from_caches()


@pytest.mark.parametrize(("error", "kind"), [(IndexError, "unchecked"), (MemoryError, "memory")])
def test_a_trial_notices_a_careless_kernel(monkeypatch, error, kind):
    def careless(self, node):
        raise error

    monkeypatch.setattr(STOCK["ADD", False], "eval", careless)
    assert Trial(chain(), "reference").problems[0].kind == kind


def test_a_trial_notices_an_accidental_value_error(monkeypatch):
    monkeypatch.setattr("featherlite.interpreter.plan.plan_arena", lambda blocks: ())
    assert Trial(chain(), "reference").problems[0].kind == "stray"


def test_a_trial_stops_a_loop_that_never_ends(backend):
    content = write_model(fixed_shape_loop(2**31 - 1, increment=0))
    if backend == "native":
        assert Interpreter(model_content=content, backend=backend).plan() == [(0, "WHILE", "native")]
    trial = Trial(content, backend)
    assert (trial.reached, trial.problems) == ("allocated", [])


@pytest.mark.thorough
def test_a_worker_that_dies_or_hangs_is_a_finding_and_is_replaced(tmp_path, monkeypatch):
    (tmp_path / "unruly.py").write_text(
        "import os, time\n"
        "def attempt(content, backend):\n"
        "    return os._exit(9) if content == b'die' else time.sleep(60)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with closing(fuzz.Worker("reference", 30, __import__("unruly").attempt)) as worker:
        assert worker.attempt(b"die", "here") == ("crash", [("crash", "here", "the worker ended with status 9")])
        worker.patience = 0.01
        assert worker.attempt(b"wait", "here")[0] == "hang"
